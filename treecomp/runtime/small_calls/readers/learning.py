"""Make a reader from a call that took the general path, and keep the last few for each class of input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.forest import Array, Schema
from treecomp.inputs import Matching
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.inputs.kinds.recognition import InputKind, kind_of
from treecomp.process.bounded_cache import BoundedCache
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.python_entry import decline
from treecomp.runtime.small_calls.readers.containers import (
    arrays_reader,
    dict_reader,
    label_array_reader,
    list_reader,
)
from treecomp.runtime.small_calls.readers.fields import MOST_ROWS, Addresses, Field, FieldTable, Locate, Read

_MOST_READERS = 16  # For one class of input.


class Readers:
    """Threads share it without a lock: at worst it forgets a reader."""

    def __init__(self) -> None:
        self._known: dict[type, BoundedCache[Hashable, Read]] = {}
        self._newest_first: dict[type, tuple[Read, ...]] = {}

    def read(self, data: Any) -> Array | None:
        """Return a matrix of rows by fields, or None if the data needs the general path."""
        for read in self._newest_first.get(type(data), ()):
            matrix = read(data)
            if matrix is not None:
                return matrix
        return None

    def newest(self, data_type: type) -> Read:
        """Return the reader that was learned last for that class."""
        return self._newest_first.get(data_type, (decline,))[0]

    def learn_lists(self, addresses: Addresses, data: Any, schema: Schema) -> None:
        """Read lists of numbers from now on, if the data is a list."""
        if type(data) in (list, tuple):
            self._add(data, "numbers", lambda: list_reader(addresses, schema))

    def learn_label_array(self, addresses: Addresses, data: Any, fields: Sequence[Field]) -> None:
        """Read arrays or lists like this from now on, for a model that reads labels from them."""
        if type(data) in (list, tuple, np.ndarray):
            dtype = getattr(data, "dtype", None)
            key = tuple(fields), repr(dtype)
            self._add(data, key, lambda: label_array_reader(FieldTable(addresses, fields), dtype))

    def learn(
        self,
        addresses: Addresses,
        data: Any,
        rows: FrameRows,
        fields: Sequence[Field],
        locate: Locate | None = None,
    ) -> None:
        """Read data like this from now on, if native code can. `rows` is the data, opened.

        With `locate`, the reader also takes frames whose columns are in another order or among others.
        """
        if not fields:
            return
        if not isinstance(rows, DictRows):
            if make := _frame_reader(kind_of(data)):
                key = tuple(fields), rows.names
                self._add(data, key, lambda: make(FieldTable(addresses, fields, rows.names, locate)).read)
            return
        keys = tuple(rows.keys[field.position] for field in fields)
        column_types = {type(rows.columns[key]) for key in keys}
        has_arrays = column_types == {np.ndarray} and isinstance(data, Mapping)
        if has_arrays or column_types <= {list, tuple}:
            reader = arrays_reader if has_arrays else dict_reader
            self._add(
                data, (tuple(fields), keys, reader), lambda: reader(FieldTable(addresses, fields), keys, data)
            )

    def _add(self, data: Any, key: Hashable, make: Callable[[], Read]) -> None:
        if cpython.is_supported():
            known = self._known.setdefault(type(data), BoundedCache(_MOST_READERS))
            read = known.pop(key, None)
            known.add(key, make() if read is None else read)
            self._newest_first[type(data)] = tuple(known.values())[::-1]


def may_have_reader(rows: FrameRows, columns: Matching) -> bool:
    """Return whether it is worth finding the fields for such rows."""
    if isinstance(rows, DictRows):
        return columns == "name"  # A reader finds the values by key.
    return rows.count <= MOST_ROWS


def _frame_reader(kind: InputKind) -> Callable[[FieldTable], Any] | None:
    """Return the class of reader for that kind. It is imported once the caller has shown such a frame."""
    match kind:
        case InputKind.PANDAS_FRAME | InputKind.PANDAS_SERIES:
            from treecomp.runtime.small_calls.readers.pandas import PandasReader, SeriesReader

            return PandasReader if kind is InputKind.PANDAS_FRAME else SeriesReader
        case InputKind.POLARS_FRAME:
            from treecomp.runtime.small_calls.readers.polars import PolarsReader

            return PolarsReader
        case InputKind.ARROW_TABLE:
            from treecomp.runtime.small_calls.readers.arrow import ArrowReader

            return ArrowReader
    return None
