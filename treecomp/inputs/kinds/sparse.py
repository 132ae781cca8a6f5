"""Rows held in a SciPy sparse matrix.

A model with the sparse kernels reads the stored entries as they are, through `CsrRows`. For any other, the
rows and columns of one piece are made dense.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from treecomp.compiler.interface import CSR_MATRIX, SPARSE_TYPE
from treecomp.compiler.tables import records
from treecomp.forest import ZERO_BAND, Precision, Schema
from treecomp.inputs.columns import ArrayColumn
from treecomp.inputs.content import rounds_twice
from treecomp.inputs.kinds.arrays import ArrayRows, Block, block_of_codes
from treecomp.inputs.labels.rule import Unseen
from treecomp.inputs.request import AS_STORED, Reading, Request, RequestGroup, Values
from treecomp.inputs.rows import COLUMN_TYPES, Matching, Piece, check_width, even_spans, span_length
from treecomp.process.forks import cached_property

_ENTRIES_PER_SCAN = 1 << 15  # Keeps the temporary arrays of the search for tiny values in the cache.
_SCRATCH_CELLS_PER_ENTRY = 3  # The temporary arrays that a stored entry takes, whether it is used or not.


class SparseRows(ArrayRows):
    def __init__(self, matrix: Any, *, is_flushed: bool) -> None:
        """`is_flushed`: LightGBM would take this matrix by columns, and so flush tiny values to zero."""
        self._matrix = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
        self._is_flushed = is_flushed
        self._summed: dict[Precision, Any] = {}
        self.count, self._width = map(int, self._matrix.shape)
        self.layout = ("sparse", self._width, self._matrix.dtype)

    def as_stored(self, unseen: Unseen = None) -> SparseRows:
        """Return the same rows for the sparse kernels, unless their codes must be checked."""
        return self if unseen == "error" else CsrRows(self._matrix, is_flushed=self._is_flushed)

    def sliced(self, start: int, stop: int) -> Any:
        """Return those rows as a matrix that is read alike."""
        return self._matrix[start:stop].asformat("csc" if self._is_flushed else "csr")

    def take(self, row_indices: Values) -> Self:
        return type(self)(self._matrix[row_indices], is_flushed=self._is_flushed)

    def to_dense(self, schema: Schema) -> Values:
        """Return every column as the model reads it."""
        columns = np.arange(self._width)
        block, positions = self._block(
            RequestGroup(self._number_reading(schema), columns, columns), 0, self.count
        )
        return block[:, positions]

    @cached_property
    def keeps_tiny_values(self) -> bool:
        stored = self._matrix.data[: self._matrix.nnz]
        if self._is_flushed or stored.dtype.kind != "f":
            return False
        for start, stop in even_spans(len(stored), _ENTRIES_PER_SCAN):
            magnitudes = np.abs(stored[start:stop])
            if ((magnitudes > 0) & (magnitudes <= ZERO_BAND)).any():
                return True
        return False

    def _number_reading(self, schema: Schema) -> Reading:
        to_float32 = schema.rounds_wide_integers_once and rounds_twice(self._matrix.dtype)
        precision: Precision = "float64" if schema.reads_float64 else "float32"
        return Reading.for_model(schema, to_float32=to_float32)._replace(
            absent_is_missing=schema.conventions.absent_entries_are_missing,
            adds_repeats_in=precision if adds_repeated_entries(schema, self._matrix) else None,
        )

    def _matrix_for(self, reading: Reading) -> Any:
        precision = reading.adds_repeats_in
        if precision is None or self._matrix.has_canonical_format:
            return self._matrix
        if precision not in self._summed:
            summed = self._matrix.copy().astype(precision, copy=False)
            summed.sum_duplicates()
            self._summed[precision] = summed
        return self._summed[precision]

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        scratch_per_row = _SCRATCH_CELLS_PER_ENTRY * self._matrix.nnz // max(self.count, 1)
        return even_spans(self.count, span_length(longest, len(requests) + scratch_per_row))

    def _block(self, group: RequestGroup, start: int, stop: int) -> Block:
        """Scatter the stored entries into a dense block, in which each column is contiguous."""
        reading = group.reading
        row_count = stop - start
        # Each column's index in the block. Unwanted columns all go to 0.
        dense_column = np.zeros(self._width, np.int32)  # Zeroed lazily, so a great width costs little.
        dense_column[group.columns] = np.arange(1, len(group.columns) + 1)
        matrix = self._matrix_for(reading)
        row_starts = matrix.indptr[start : stop + 1]
        entries = slice(row_starts[0], row_starts[-1])
        entry_rows = np.repeat(np.arange(row_count), np.diff(row_starts))
        values = matrix.data[entries]
        if reading.encoding is None:
            values = reading.convert(values)
        elif reading.absent_is_missing:
            values = AS_STORED.convert(values)  # Only floats can hold NaN.
        absent_value = np.nan if reading.absent_is_missing else 0
        dense = np.full((len(group.columns) + 1, row_count), absent_value, values.dtype)
        dense.reshape(-1)[dense_column[matrix.indices[entries]] * np.intp(row_count) + entry_rows] = values
        wanted_columns = dense_column[group.columns].astype(np.intp)
        if reading.encoding is None:
            return dense.T, wanted_columns
        columns = map(ArrayColumn, map(str, group.columns), dense[wanted_columns])
        return block_of_codes(columns, 0, row_count, reading)


def adds_repeated_entries(schema: Schema, matrix: Any) -> bool:
    """Return whether the trainer adds up what this matrix stores twice. Otherwise the last counts."""
    rule = schema.conventions.repeated_entries
    return rule == "sum" or (rule != "last" and matrix.dtype != np.float32)


class CsrRows(SparseRows):
    """A model makes one request, for all its features, and gets a column of SPARSE_TYPE."""

    @property
    def entries_per_row(self) -> float:
        return float(self._matrix.nnz / max(self.count, 1))

    def select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen = None
    ) -> tuple[Request, ...]:
        check_width(self._width, schema)
        reading = self._number_reading(schema)
        return (Request(0, reading._replace(absent_is_missing=False)),)  # The model's tables know that.

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        """Return spans that are sized as if all values needed converting, and so copying."""
        return even_spans(self.count, span_length(longest, math.ceil(self.entries_per_row) * len(requests)))

    def is_in_place(self, requests: Sequence[Request]) -> bool:
        matrix = self._matrix
        arrays = matrix.data, matrix.indices
        return (
            all(array.flags.c_contiguous for array in arrays)
            and matrix.indices.dtype == matrix.indptr.dtype
            and all(reading.keeps(matrix.dtype) for _, reading in requests)
        )

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        table = []
        buffers: list[object] = []
        for _, reading in requests:
            matrix = self._matrix_for(reading)
            has_narrow_indices = matrix.indices.dtype == matrix.indptr.dtype == np.int32
            index_dtype = np.dtype(np.int32 if has_narrow_indices else np.int64)
            entries = slice(matrix.indptr[start], matrix.indptr[stop])
            row_starts = np.subtract(matrix.indptr[start : stop + 1], entries.start, dtype=index_dtype)
            features = np.ascontiguousarray(matrix.indices[entries], index_dtype)
            values = np.ascontiguousarray(reading.convert(matrix.data[entries]))
            described = records(
                CSR_MATRIX,
                1,
                values=values.ctypes.data,
                value_type=COLUMN_TYPES[values.dtype],
                features=features.ctypes.data,
                row_starts=row_starts.ctypes.data,
                index_type=COLUMN_TYPES[index_dtype],
                entry_count=min(len(values), len(features)),
            )
            table.append((described.ctypes.data, 0, SPARSE_TYPE, 0))
            buffers += [row_starts, features, values, described]
        return Piece(np.array(table, np.int64), buffers)
