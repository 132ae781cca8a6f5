"""Keep a reader for each of the last few layouts of input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.forest import Array, Schema
from treecomp.inputs import Matching
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.process.libraries import is_instance
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.readers.arrays import arrays_reader
from treecomp.runtime.small_calls.readers.columns import MOST_ROWS, most_rows
from treecomp.runtime.small_calls.readers.containers import dict_reader, label_array_reader, list_reader
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Reader

_MOST_READERS = 16  # For one class of input.

_Read = Callable[[Any], Array | None]


class Readers:
    """Threads share it without a lock: it replaces its collections, and at worst forgets a reader."""

    def __init__(self) -> None:
        self._by_layout: dict[type, dict[Hashable, _Read]] = {}  # The newest comes last.
        self._newest_first: dict[type, tuple[_Read, ...]] = {}

    def read(self, data: Any) -> Array | None:
        """Return a matrix of rows by fields, or None if the data needs the general path."""
        for read in self._newest_first.get(type(data), ()):
            matrix = read(data)
            if matrix is not None:
                return matrix
        return None

    def learn_lists(self, addresses: Addresses, data: Any, schema: Schema) -> None:
        """Read lists of numbers from now on, if the data is a list."""
        if type(data) in (list, tuple) and cpython.is_supported():
            self._add(type(data), (), list_reader(addresses, schema))

    def learn_label_array(self, addresses: Addresses, data: Any, fields: Sequence[Field]) -> None:
        """The same for arrays and lists, for a model that reads labels from them."""
        if type(data) in (list, tuple, np.ndarray) and cpython.is_supported():
            self._add(type(data), tuple(fields), label_array_reader(addresses, fields, data))

    def learn(self, addresses: Addresses, data: Any, rows: FrameRows, fields: Sequence[Field]) -> None:
        """Read data like this from now on, if native code can. `rows` is the data, opened."""
        if fields and cpython.is_supported() and (reader := _make_reader(addresses, data, rows, fields)):
            self._add(type(data), tuple(fields), reader)

    def _add(self, data_type: type, fields: tuple[Field, ...], reader: Reader) -> None:
        key = fields, reader.layout
        others = [each for each in self._by_layout.get(data_type, {}).items() if each[0] != key]
        by_layout = dict([*others, (key, _refusing_missing(reader.read, fields))][-_MOST_READERS:])
        self._by_layout[data_type] = by_layout
        self._newest_first[data_type] = tuple(reversed(by_layout.values()))


def _refusing_missing(read: _Read, fields: Sequence[Field]) -> _Read:
    """Native code takes a missing value in any field. Where it is an error, the general path must see it."""
    columns = np.array([number for number, field in enumerate(fields) if field.refuses_missing], np.intp)
    if not len(columns):
        return read

    def read_whole(data: Any) -> Array | None:
        matrix = read(data)
        return None if matrix is None or np.count_nonzero(np.isnan(matrix.take(columns, axis=1))) else matrix

    return read_whole


def may_have_reader(rows: FrameRows, columns: Matching) -> bool:
    """A quick test, before the work of finding the fields."""
    if isinstance(rows, DictRows):
        return columns == "name"  # A reader finds the values by key.
    return rows.count <= MOST_ROWS


def _make_reader(addresses: Addresses, data: Any, rows: FrameRows, fields: Sequence[Field]) -> Reader | None:
    """A library's reader is imported only once the caller has shown one of its frames."""
    is_small = rows.count <= most_rows(fields)
    if isinstance(rows, DictRows):
        columns = [rows.columns[rows.keys[field.position]] for field in fields]
        if all(type(column) in (list, tuple) for column in columns):
            return dict_reader(addresses, fields, rows.keys, data)
        if is_small and isinstance(data, Mapping) and all(type(column) is np.ndarray for column in columns):
            return arrays_reader(addresses, fields, rows.keys, data)
        return None
    if not is_small:
        return None
    if is_instance(data, "pandas", "DataFrame"):
        from treecomp.runtime.small_calls.readers.pandas import pandas_reader

        return pandas_reader(addresses, fields, data)
    if is_instance(data, "pandas", "Series"):
        from treecomp.runtime.small_calls.readers.pandas import series_reader

        return series_reader(addresses, fields, data)
    if is_instance(data, "polars", "DataFrame"):
        from treecomp.runtime.small_calls.readers.polars import polars_reader

        return polars_reader(addresses, fields, data)
    if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        from treecomp.runtime.small_calls.readers.arrow import arrow_reader

        return arrow_reader(addresses, fields, data)
    return None
