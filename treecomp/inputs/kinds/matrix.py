"""Rows held in a NumPy array."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from treecomp.forest import Schema
from treecomp.inputs.columns import ArrayColumn, Column
from treecomp.inputs.content import Kind, rounds_twice
from treecomp.inputs.frame import FeatureColumn, requests_of
from treecomp.inputs.kinds.array_labels import column_name, match_array, reads_categories
from treecomp.inputs.kinds.objects import ObjectColumn
from treecomp.inputs.labels.rule import EXACT_INTEGERS, Unseen
from treecomp.inputs.request import AS_STORED, Reading, Request, RequestGroup, Values, group_by_reading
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

_ONE_ROW_REMEDY = "A 1-D input is one row; for one column, use reshape(-1, 1)."
_WHOLE_ROW_SPEEDUP = 4  # Per value, of converting whole rows over picking the wanted columns first.


class MatrixRows(Rows):
    def __init__(
        self,
        values: Values,
        mask: Values | None = None,
        *,
        holds_codes: bool = False,
        labels: Values | None = None,
    ) -> None:
        """Take one row or a matrix of numbers. `mask` is true where a value is missing.

        `holds_codes`: its labels have been recoded, even for a model that reads labels from arrays.
        `labels` has the same cells as Python objects, where the numbers would not do for labels.
        """
        self._labels = None if labels is None else np.atleast_2d(labels)
        self._holds_codes = holds_codes
        self._is_one_row = values.ndim == 1
        self._values = values[None] if self._is_one_row else values
        self._mask = None if mask is None else mask.reshape(self._values.shape)
        # NumPy widens rows of narrow integers more quickly than a kernel picks them out.
        self._kernels_can_read = mask is None and values.dtype in COLUMN_TYPES and values.itemsize >= 4
        self.count, self._width = self._values.shape
        self.row_bytes = self._width * values.itemsize
        self.layout = ("matrix", self._width, values.dtype)

    def _select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen
    ) -> tuple[Request, ...]:
        may_be_a_column = self._is_one_row and schema.feature_count == 1
        check_width(self._width, schema, _ONE_ROW_REMEDY if may_be_a_column else "")
        if reads_categories(schema, unseen) and not self._holds_codes:
            return requests_of(self.match(schema, unseen), features, unseen)
        return _requests(features, self._number_reading(schema))

    def match(self, schema: Schema, unseen: Unseen) -> list[FeatureColumn]:
        """Return how each feature is read, for a model of this width that `reads_categories`."""
        return match_array(schema, self._contents(), self._number_reading(schema), unseen)

    def sliced(self, start: int, stop: int) -> Values | MatrixRows:
        """Return those rows of a list as input that is read alike. A list's dtype depends on all of it."""
        values = self._values[start:stop]
        return values if self._labels is None else MatrixRows(values, labels=self._labels[start:stop])

    def _number_reading(self, schema: Schema) -> Reading:
        dtype = self._values.dtype
        if schema.conventions.rounds_arrays_unless_native_floats:
            to_float32 = dtype != np.float64 and not np.can_cast(dtype, np.float32)
        else:
            to_float32 = schema.rounds_wide_integers_once and rounds_twice(dtype)
        return Reading.for_model(schema, to_float32=to_float32)

    def _contents(self) -> list[Kind]:
        return [Kind.BOOLEAN if self._values.dtype == bool else Kind.NUMBER] * self._width

    def _label_column(self, position: int) -> Column:
        if self._labels is not None:
            return ObjectColumn(column_name(position), self._labels[:, position])
        mask = None if self._mask is None else self._mask[:, position]
        return ArrayColumn(column_name(position), self._values[:, position], mask)

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        groups = group_by_reading(tuple(requests))
        converted_columns = sum(
            self._converted_width(group) for group in groups if not self._reads_in_place(group)
        )
        return even_spans(self.count, span_length(longest, converted_columns))

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        table = np.empty((len(requests), LOCATION_FIELDS), np.int64)
        buffers = []
        for group in group_by_reading(requests):
            block = self._values[start:stop]
            block_columns = group.columns
            if group.reading.encoding is not None:
                labelled = map(self._label_column, group.columns.tolist())
                block = np.stack([column.read(start, stop, group.reading) for column in labelled]).T
                block_columns = np.arange(len(group.columns))
            elif not self._reads_in_place(group):
                picked: slice | Values = slice(None)
                if self._converted_width(group) != self._width:
                    picked = group.columns
                    block_columns = np.arange(len(picked))
                block = group.reading.convert(block[:, picked])
                if self._mask is not None:
                    block = np.where(self._mask[start:stop, picked], np.nan, block)
            table[group.request_indices] = describe_columns(block, block_columns)
            buffers.append(block)
        return Piece(table, buffers)

    def _reads_in_place(self, group: RequestGroup) -> bool:
        return self._kernels_can_read and group.reading == AS_STORED

    def _converted_width(self, group: RequestGroup) -> int:
        """Return how many columns to convert: all of them, unless the group wants only a few."""
        wanted_count = len(group.columns)
        if group.reading.encoding is not None:
            return wanted_count
        return self._width if _WHOLE_ROW_SPEEDUP * wanted_count >= self._width else wanted_count


def may_have_rounded_integers(values: Values) -> bool:
    """Return whether NumPy may have rounded a list's long integers, as it does beside floats."""
    return values.dtype == np.float64 and bool((abs(values) >= EXACT_INTEGERS).any())


@functools.lru_cache(maxsize=256)  # Making them anew would be a quarter of a small call.
def _requests(features: tuple[int, ...], reading: Reading) -> tuple[Request, ...]:
    return tuple(Request(feature, reading) for feature in features)
