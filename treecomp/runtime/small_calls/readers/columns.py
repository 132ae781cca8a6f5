"""What the readers of frames share: their limits, and the call of a native function that fills columns."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.compiler.python.tables import Storage
from treecomp.forest import Array
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Source, reader_context

# Past these, copying a frame costs more than the general path's work for each column.
MOST_ROWS = 8192
_MOST_CELLS = 1 << 21

_NUMPY_STORAGES = {np.dtype(each.name.lower()): each for each in Storage if each <= Storage.OBJECT}
# READ_COLUMNS. It keeps the GIL, and raises any exception that the function leaves.
_READ_COLUMNS = ctypes.PYFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64, ctypes.c_void_p
)


def most_rows(fields: Sequence[Field]) -> int:
    return min(MOST_ROWS, _MOST_CELLS // len(fields))


def numpy_source(array: Any, position: int) -> Source | None:
    """None if native code does not read such an array."""
    storage = _NUMPY_STORAGES.get(array.dtype) if type(array) is np.ndarray else None
    return None if storage is None else Source(position, storage=storage, type_number=array.dtype.num)


class ColumnFiller:
    """Fills the columns of some fields. `function` names a READ_COLUMNS among the addresses."""

    def __init__(
        self, addresses: Addresses, function: str, fields: Sequence[Field], sources: Mapping[int, Source]
    ) -> None:
        self._function = _READ_COLUMNS(addresses[function])
        self._context = reader_context(fields, sources)
        self._context_address = self._context.ctypes.data
        self._width = len(fields)

    def fill(self, source: object, columns: Array) -> bool:
        """`columns` is [field][row]. False means that the source is declined."""
        assert len(columns) == self._width
        return bool(self._function(self._context_address, source, columns.shape[1], columns.ctypes.data))

    def read(self, source: object, row_count: int) -> Array | None:
        """Return a new matrix, of rows by fields."""
        columns = np.zeros((self._width, row_count))
        return columns.T if self.fill(source, columns) else None


class MatrixLayout:
    """For a library that can itself make one matrix of a frame's numbers. `positions` is by field."""

    def __init__(self, positions: list[int]) -> None:
        self._positions = None if positions == list(range(len(positions))) else positions

    def by_field(self, matrix: Array) -> Array:
        if self._positions is not None:
            matrix = matrix.T[self._positions].T
        return matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)


def fits_a_matrix(field: Field, *, is_int64: bool) -> bool:
    """Whether a column of numbers may simply be cast to float64."""
    return not field.has_labels and not (is_int64 and field.request.reading.to_float32)
