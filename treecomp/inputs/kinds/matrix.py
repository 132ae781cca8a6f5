"""Rows held in a NumPy array."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from treecomp.forest import Schema
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.inputs.columns import ArrayColumn, Column
from treecomp.inputs.content import Kind, rounds_twice
from treecomp.inputs.kinds.arrays import ArrayRows, Block, block_of_codes
from treecomp.inputs.kinds.objects import ObjectColumn
from treecomp.inputs.request import AS_STORED, Reading, Request, RequestGroup, Values, group_by_reading
from treecomp.inputs.rows import COLUMN_TYPES, even_spans, span_length

_WHOLE_ROW_SPEEDUP = 4  # Per value, of converting whole rows over picking the wanted columns first.


class MatrixRows(ArrayRows):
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

    def sliced(self, start: int, stop: int) -> Values | MatrixRows:
        """Return those rows of a list as input that is read alike. A list's dtype depends on all of it."""
        values = self._values[start:stop]
        return values if self._labels is None else MatrixRows(values, labels=self._labels[start:stop])

    def take(self, row_indices: Values) -> MatrixRows:
        mask, labels = (None if each is None else each[row_indices] for each in (self._mask, self._labels))
        return MatrixRows(self._values[row_indices], mask, labels=labels)

    def _number_reading(self, schema: Schema) -> Reading:
        dtype = self._values.dtype
        if schema.conventions.rounds_arrays_unless_native_floats:
            to_float32 = dtype != np.float64 and not np.can_cast(dtype, np.float32)
        else:
            to_float32 = schema.rounds_wide_integers_once and rounds_twice(dtype)
        return Reading.for_model(schema, to_float32=to_float32)

    @property
    def contents(self) -> list[Kind]:
        return [Kind.BOOLEAN if self._values.dtype == bool else Kind.NUMBER] * self._width

    def column(self, position: int) -> Column:
        if self._labels is not None:
            return ObjectColumn(str(position), self._labels[:, position])
        mask = None if self._mask is None else self._mask[:, position]
        return ArrayColumn(str(position), self._values[:, position], mask)

    def spans(self, requests: Sequence[Request], longest: int) -> Iterable[tuple[int, int]]:
        groups = group_by_reading(tuple(requests))
        converted_columns = sum(
            self._converted_width(group) for group in groups if not self._reads_in_place(group)
        )
        return even_spans(self.count, span_length(longest, converted_columns))

    def is_in_place(self, requests: Sequence[Request]) -> bool:
        return all(map(self._reads_in_place, group_by_reading(tuple(requests))))

    def _block(self, group: RequestGroup, start: int, stop: int) -> Block:
        if group.reading.encoding is not None:
            return block_of_codes(map(self.column, group.columns.tolist()), start, stop, group.reading)
        if self._reads_in_place(group):
            return self._values[start:stop], group.columns
        converts_all = self._converted_width(group) == self._width
        picked: slice | Values = slice(None) if converts_all else group.columns
        values = group.reading.convert(self._values[start:stop, picked])
        if self._mask is not None:
            values = np.where(self._mask[start:stop, picked], np.nan, values)
        return values, group.columns if converts_all else np.arange(len(group.columns))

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
