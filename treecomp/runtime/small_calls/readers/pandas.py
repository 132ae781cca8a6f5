"""The readers of pandas frames and rows. Native code takes a frame's blocks, with no Python loop over them.

A block of NumPy numbers or objects is one matrix, whose rows are the frame's columns. Every other block is
one column, in one of pandas' own classes of array, which holds NumPy or Arrow arrays in its turn. All of this
is private to pandas, so a frame that is built otherwise is declined.
"""

from __future__ import annotations

from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from treecomp.forest import Array
from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.pandas import NULLABLE_ARRAYS, names_of, pandas_scalars
from treecomp.process.bounded_cache import BoundedCache
from treecomp.runtime.small_calls.python_entry import decline
from treecomp.runtime.small_calls.readers.fields import MOST_LAYOUTS, Field, FieldTable, Read

_BLOCK_VALUES = attrgetter("values")
_COLUMN_FACTS = attrgetter("position", "content", "is_read", "has_labels", "tells_nulls_apart")
_NO_LABELS = np.empty(0, object)
_LABELS_PER_TAKE = 400  # So many categories become Python objects in the time that picking a few takes.

_Parts = tuple[Any, Any, Any]  # As `compiler/python/emit_frames.py` wants them.


class _NamedReader:
    """Keeps a native reader for each way to name and order the columns."""

    def __init__(self, table: FieldTable) -> None:
        self._table = table
        self._reads = BoundedCache(MOST_LAYOUTS, self._read_for_names)
        self._last: tuple[list[Any], Any, Read] = [], None, decline

    def _read_for(self, index: pd.Index) -> Read:
        """Return the reader for those names. From pandas 3 they are in Arrow, and slow to list."""
        names, arrow_names, read = self._last
        new_arrow_names = _in_arrow(index)
        if arrow_names is not None and new_arrow_names is not None:
            if new_arrow_names.equals(arrow_names):
                return read
        elif index.tolist() == names:
            return read
        read = self._reads[names_of(index)]
        self._last = index.tolist(), new_arrow_names, read
        return read

    def _read_for_names(self, names: tuple[str, ...]) -> Read:
        positions = self._table.positions_in(names)
        return decline if positions is None else self._read_at(positions)

    def _read_at(self, positions: Any) -> Read:
        return self._table.reader("readers", position=positions)


class SeriesReader(_NamedReader):
    def read(self, row: pd.Series) -> Array | None:
        return self._read_for(row.index)([tuple(pandas_scalars(row))])


class PandasReader(_NamedReader):
    def __init__(self, table: FieldTable) -> None:
        super().__init__(table)
        self._unwrappers: list[Any] = []
        self._run_lengths: list[int] = []
        # An ensemble may have a field for each member's labels in a column, which is taken apart only once.
        for _, alike in groupby(table.fields, _COLUMN_FACTS):
            first, *later = alike
            self._unwrappers += [_Unwrapper(first).unwrap] * (1 + len(later))
            self._run_lengths += [1 + len(later)] + [0] * len(later)

    def read(self, frame: pd.DataFrame) -> Array | None:
        try:
            manager = frame._mgr
            names, row_labels = manager.axes
            row_count = len(row_labels)
            if row_count > self._table.row_limit:
                return None
            blocks = list(map(_BLOCK_VALUES, manager.blocks))
            return self._read_for(names)((row_count, blocks, manager.blknos, manager.blklocs))
        except AttributeError:
            return None

    def _read_at(self, positions: Any) -> Read:
        sources = {"unwrap": list(map(id, self._unwrappers)), "run_length": self._run_lengths}
        return self._table.reader("readers_arrays", self._unwrappers, position=positions, **sources)


class _Unwrapper:
    """Takes one field's column apart, where that is one of pandas' own arrays."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._is_category = field.content is Kind.CATEGORY
        self._has_labels = field.has_labels
        self._tells_nulls_apart = field.tells_nulls_apart
        # The last categories, the work spent on picking from them, and then all of them as objects.
        self._categories: tuple[Any, int, Array | None] = None, 0, None
        self._arrow_type: tuple[Any, tuple[int, int] | None] = None, None  # The last, with its storages.

    def unwrap(self, array: Any) -> _Parts | None:
        array_type = type(array)
        if array_type is pd.Categorical:
            known, _, labels = self._categories
            if array._dtype._categories is known and labels is not None:  # An Index never changes.
                return array._ndarray, None, labels
            return self._unwrap_categorical(array._ndarray, array._dtype._categories)
        if array_type in NULLABLE_ARRAYS:
            return None if self._is_category else (array._data, array._mask, None)
        if array_type is pd.arrays.StringArray:
            return (array._ndarray, None, None) if self._field.content is Kind.TEXT else None
        if not hasattr(array, "_pa_array"):
            return None
        if self._tells_nulls_apart and array._pa_array.null_count and array.dtype.na_value is pd.NA:
            return None  # Native code would take it for NaN.
        return self._unwrap_arrow(array._pa_array)

    def _unwrap_categorical(self, codes: Array, categories: pd.Index) -> _Parts | None:
        """Pick only the rows' own labels, until that has taken as long as making objects of all would."""
        if not self._has_labels:
            return (codes, None, _NO_LABELS) if self._is_category else None
        if not self._is_category:
            return None
        known, work, labels = self._categories
        if labels is not None and _are_equal_in_arrow(categories, known):
            self._categories = categories, work, labels
            return codes, None, labels
        work = (work if categories is known else 0) + _LABELS_PER_TAKE + len(codes)
        if categories.dtype == object or work >= len(categories):
            labels = _as_objects(categories)
            self._categories = categories, work, labels
            return codes, None, labels
        self._categories = categories, work, None
        return _as_objects(categories.take(codes)), codes < 0, None

    def _unwrap_arrow(self, chunks: Any) -> _Parts | None:
        known, storages = self._arrow_type
        if known is None or not chunks.type.equals(known):
            from treecomp.inputs.kinds.arrow import arrow_content
            from treecomp.runtime.small_calls.readers.arrow import storages_of

            may_take = self._field.may_take(arrow_content(chunks.type))
            storages = storages_of(self._field, chunks.type) if may_take else None
            self._arrow_type = chunks.type, storages
        return None if storages is None else (chunks.__arrow_c_stream__(), *storages)


def _in_arrow(index: pd.Index) -> Any:
    """Return the Arrow array that holds it, or None."""
    return getattr(getattr(index, "_data", None), "_pa_array", None)


def _are_equal_in_arrow(index: pd.Index, other: pd.Index) -> bool:
    """Return whether both are the same values in Arrow, which is much quicker to compare than to list."""
    array = _in_arrow(index)
    other_array = _in_arrow(other)
    return array is not None and other_array is not None and bool(array.equals(other_array))


def _as_objects(labels: pd.Index) -> Array:
    objects: Array = (
        labels.to_numpy() if labels.dtype == object else np.fromiter(pandas_scalars(labels), object)
    )
    return objects
