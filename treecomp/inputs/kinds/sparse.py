"""Rows held in a SciPy sparse matrix.

A model with the sparse kernels reads the stored entries as they are, through `CsrRows`. For any other, the
rows and columns of one piece are made dense.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treecomp.compiler.interface import CSR_MATRIX, SPARSE_TYPE
from treecomp.compiler.tables import records
from treecomp.forest import ZERO_BAND, Precision, Schema
from treecomp.inputs.columns import ArrayColumn
from treecomp.inputs.content import Kind, rounds_twice
from treecomp.inputs.frame import requests_of
from treecomp.inputs.kinds.array_labels import column_name, match_array, reads_categories
from treecomp.inputs.labels.rule import Unseen
from treecomp.inputs.request import Reading, Request, RequestGroup, Values, group_by_reading
from treecomp.inputs.rows import (
    COLUMN_TYPES,
    LOCATION_FIELDS,
    Matching,
    Piece,
    Rows,
    check_width,
    describe_columns,
    even_spans,
    span_length,
)
from treecomp.process.forks import cached_property

_ENTRIES_PER_SCAN = 1 << 18  # Bounds the temporary arrays of the search for tiny values.
_SCRATCH_CELLS_PER_ENTRY = 3  # The temporary arrays that a stored entry takes, whether it is used or not.


class SparseRows(Rows):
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

    def _select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen
    ) -> tuple[Request, ...]:
        check_width(self._width, schema)
        conventions = schema.conventions
        to_float32 = schema.rounds_wide_integers_once and rounds_twice(self._matrix.dtype)
        reading = Reading.for_model(
            schema, to_float32=to_float32, absent_is_missing=conventions.absent_entries_are_missing
        )
        if reads_categories(schema, unseen):
            matched = match_array(schema, [Kind.NUMBER] * self._width, reading, unseen)
            requests = requests_of(matched, features, unseen)
        else:
            requests = self._requests(features, reading)
        if not adds_repeated_entries(schema, self._matrix):
            return requests
        precision: Precision = "float64" if schema.reads_float64 else "float32"
        return tuple(Request(column, each._replace(adds_repeats_in=precision)) for column, each in requests)

    def _matrix_for(self, reading: Reading) -> Any:
        precision = reading.adds_repeats_in
        if precision is None or self._matrix.has_canonical_format:
            return self._matrix
        if precision not in self._summed:
            summed = self._matrix.copy().astype(precision, copy=False)
            summed.sum_duplicates()
            self._summed[precision] = summed
        return self._summed[precision]

    def _requests(self, features: tuple[int, ...], reading: Reading) -> tuple[Request, ...]:
        return tuple(Request(feature, reading) for feature in features)

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        scratch_per_row = _SCRATCH_CELLS_PER_ENTRY * self._matrix.nnz // max(self.count, 1)
        return even_spans(self.count, span_length(longest, len(requests) + scratch_per_row))

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        """Scatter the stored entries into a dense block, in which each column is contiguous."""
        row_count = stop - start
        table = np.empty((len(requests), LOCATION_FIELDS), np.int64)
        buffers = []
        for group in group_by_reading(requests):
            dense_column, dense_width = self._dense_columns(group)
            matrix = self._matrix_for(group.reading)
            row_starts = matrix.indptr[start : stop + 1]
            entries = slice(row_starts[0], row_starts[-1])
            entry_rows = np.repeat(np.arange(row_count), np.diff(row_starts))
            values = matrix.data[entries]
            if group.reading.encoding is None:
                values = group.reading.convert(values)
            absent_value = np.nan if group.reading.absent_is_missing else 0
            block = np.full((dense_width, row_count), absent_value, values.dtype)
            block.reshape(-1)[dense_column[matrix.indices[entries]] * np.intp(row_count) + entry_rows] = (
                values
            )
            wanted_columns = dense_column[group.columns].astype(np.intp)
            if group.reading.encoding is not None:
                block = _recoded(block[wanted_columns], group)
                wanted_columns = np.arange(len(block))
            table[group.request_indices] = describe_columns(block.T, wanted_columns)
            buffers.append(block)
        return Piece(table, buffers)

    def _dense_columns(self, group: RequestGroup) -> tuple[Values, int]:
        """Return each column's index in a dense block, and its width. Unwanted columns all go to 0."""
        dense_width = len(group.columns) + 1
        dense_column = np.zeros(self._width, np.int32)  # Zeroed lazily, so a great width costs little.
        dense_column[group.columns] = np.arange(1, dense_width)
        return dense_column, dense_width


def adds_repeated_entries(schema: Schema, matrix: Any) -> bool:
    """Return whether the trainer adds up what this matrix stores twice. Otherwise the last counts."""
    rule = schema.conventions.repeated_entries
    return rule == "sum" or (rule != "last" and matrix.dtype != np.float32)


def _recoded(columns: Values, group: RequestGroup) -> Values:
    names = map(column_name, group.columns.tolist())
    return np.stack(
        [each.read(0, columns.shape[1], group.reading) for each in map(ArrayColumn, names, columns)]
    )


class CsrRows(SparseRows):
    """A model makes one request, for all its features, and gets a column of SPARSE_TYPE."""

    @property
    def entries_per_row(self) -> float:
        return float(self._matrix.nnz / max(self.count, 1))

    def take(self, row_numbers: Values) -> CsrRows:
        return CsrRows(self._matrix[row_numbers], is_flushed=self._is_flushed)

    def _requests(self, features: tuple[int, ...], reading: Reading) -> tuple[Request, ...]:
        return (Request(0, reading._replace(absent_is_missing=False)),)  # The model's tables know that.

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        """Return spans that are sized as if all values needed converting, and so copying."""
        return even_spans(self.count, span_length(longest, math.ceil(self.entries_per_row) * len(requests)))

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
