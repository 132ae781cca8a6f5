"""The interface between any kind of input and the kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.compiler.interface import ColumnType
from treecomp.errors import InputError
from treecomp.forest import Schema
from treecomp.forest.number_types import DType
from treecomp.inputs.labels.rule import Unseen
from treecomp.inputs.request import Request, Values

Matching = Literal["name", "position"]

_CONVERTED_CELLS = 1 << 19  # The copies made for a piece stay within 4 MB.
_FEWEST_ROWS = 32  # In a piece, however many columns are copied.

# The fields of a COLUMN: the first row's address, the stride, a ColumnType, and the validity bitmap or 0.
Location = tuple[int, int, int, int]
LOCATION_FIELDS = 4

# The types that kernels read in place.
COLUMN_TYPES = {each.dtype: each for each in ColumnType if each is not ColumnType.ROUNDED_INT64}
COLUMN_TYPES[np.dtype(bool)] = ColumnType.UINT8


class Piece(NamedTuple):
    """Consecutive rows, ready for a kernel. Keep it until the kernel returns."""

    table: NDArray[np.int64]  # A Location for each request.
    buffers: object  # What the addresses point into.


class Rows(ABC):
    """Input to a prediction. It is only read, and may be shared between threads."""

    count: int
    layout: Hashable  # `select` depends on nothing else of the rows.
    dtypes: tuple[DType, ...] = ()  # By column, for rows that reach a model opened. See `column_types.py`.

    @abstractmethod
    def select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen = None
    ) -> tuple[Request, ...]:
        """Return one request per given feature, and then any that only check a column.

        Raises an InputError if the rows do not fit the model. The options have passed `check_options`.
        """

    def piece(self, requests: Sequence[Request], start: int, stop: int) -> Piece:
        """Make the rows from `start` to `stop` ready for a kernel, copying only what must be converted."""
        if not 0 <= start <= stop <= self.count:  # Native code checks nothing.
            raise IndexError(f"rows {start} to {stop} are not among {self.count}")
        return self._piece(tuple(requests), start, stop)

    @abstractmethod
    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        """Return consecutive (start, stop) that cover the rows, of at most `longest` and cheap to read."""

    @abstractmethod
    def take(self, row_indices: Values) -> Rows:
        """Return those rows, for pieces of the requests that these rows have given."""

    def is_in_place(self, requests: Sequence[Request]) -> bool:
        """Return whether a piece of any length is made without copying its values."""
        return False

    @property
    def keeps_tiny_values(self) -> bool:
        """Return whether LightGBM would see values here that it flushes to zero in other input."""
        return False

    @abstractmethod
    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece: ...


class NoRows(Rows):
    """An empty list, which fits any model."""

    count = 0
    layout = "no rows"

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        return ()

    def select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen = None
    ) -> tuple[Request, ...]:
        return tuple(map(Request, features))

    def take(self, row_indices: Values) -> Rows:
        return self

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        return Piece(np.zeros((len(requests), LOCATION_FIELDS), np.int64), None)


def check_options(columns: Matching, unseen: Unseen) -> None:
    if columns not in ("name", "position"):
        raise InputError(f"columns={columns!r} is not a way to match columns. Use 'name' or 'position'.")
    if unseen not in (None, "missing", "error"):
        raise InputError(f"unseen={unseen!r} is not a way to treat labels. Use 'missing', 'error' or None.")


def span_length(longest: int, converted_columns: int) -> int:
    """Return how many rows a piece may have when that many of its columns are copies."""
    if not converted_columns:
        return longest
    rows = _CONVERTED_CELLS // converted_columns
    rows_in_whole_blocks = rows - rows % WIDEST_BLOCK_ROWS
    return min(longest, rows_in_whole_blocks or max(rows, _FEWEST_ROWS))


def even_spans(count: int, length: int) -> Iterable[tuple[int, int]]:
    return ((start, min(start + length, count)) for start in range(0, count, length))


def describe_columns(matrix: Values, columns: NDArray[np.intp]) -> NDArray[np.int64]:
    """Return the Location of each of those columns of a matrix."""
    table = np.empty((len(columns), LOCATION_FIELDS), np.int64)
    table[:] = matrix.ctypes.data, matrix.strides[0], COLUMN_TYPES[matrix.dtype], 0
    table[:, 0] += columns * matrix.strides[1]  # The addresses.
    return table


def check_width(width: int, schema: Schema, remedy: str = "") -> None:
    if width != schema.feature_count:
        noun = "column" if width == 1 else "columns"
        remedy = remedy or "Pass the columns that it was trained on, in the same order."
        raise InputError(f"The data has {width} {noun}, but the model takes {schema.feature_count}. {remedy}")
