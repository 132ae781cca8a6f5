"""Rows held in a NumPy array of Python objects or of text, such as `frame.values` of mixed columns."""

from __future__ import annotations

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Schema
from treecomp.inputs.content import Kind
from treecomp.inputs.frame import FeatureColumn
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.labels.rule import Unseen, pandas_missing_value
from treecomp.inputs.request import Reading, Request, Values
from treecomp.inputs.rows import Matching

_REMEDY = "Convert it, or pass category labels in a dict or a data frame."
_CONVERSION_ERRORS = TypeError, ValueError, OverflowError


class ObjectRows(MatrixRows):
    """Its numbers are a float64 matrix. Whether a column that has none is an error depends on the model."""

    def __init__(self, objects: Values, *, is_text: bool) -> None:
        """`is_text`: NumPy took it for an array of text, which most trainers refuse."""
        self._objects = np.atleast_2d(objects)
        self._is_text = is_text
        numbers, self._bad_rows = _as_numbers(self._objects)
        super().__init__(numbers.reshape(objects.shape), labels=objects)
        self._kinds = [Kind.WIDE_NUMBER] * self._width
        for column, cells in enumerate(self._objects.T):
            if column in self._bad_rows or (len(cells) and isinstance(cells[0], str)):
                self._kinds[column] = Kind.TEXT
        self.layout = ("objects", is_text, tuple(self._kinds), tuple(self._bad_rows))

    def match(self, schema: Schema, unseen: Unseen) -> list[FeatureColumn]:
        matched = super().match(schema, unseen)
        number_columns = [request.column for request, _, _ in matched if not request.reading.encoding]
        self._refuse_bad_cells(number_columns, schema)
        return matched

    def select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen = None
    ) -> tuple[Request, ...]:
        if not schema.takes_labels_in_arrays:
            if self._is_text:
                raise InputError(f"The data holds text, not real numbers. {_REMEDY}")
            self._refuse_bad_cells(list(self._bad_rows), schema)
        return super().select(schema, features, columns, unseen)

    def sliced(self, start: int, stop: int) -> Values:
        return self._objects[start:stop]

    def _number_reading(self, schema: Schema) -> Reading:
        """Return how its numbers are read. Most trainers round Python objects to float32."""
        return Reading.for_model(schema, to_float32=not schema.reads_float64)

    @property
    def contents(self) -> list[Kind]:
        return self._kinds

    def _refuse_bad_cells(self, columns: list[int], schema: Schema) -> None:
        bad_columns = self._bad_rows.keys() & set(columns).difference(schema.dropped_features)
        if cells := [(self._bad_rows[column], column) for column in bad_columns]:
            row, column = min(cells)
            index = [column] if self._is_one_row else [row, column]
            cell = self._objects[row, column]
            raise InputError(f"The data holds {cell!r:.60} at {index}, which is not a number. {_REMEDY}")


def _as_numbers(objects: Values) -> tuple[Values, dict[int, int]]:
    """Return them as float64, and the first bad row of each column that has one. None is a missing value."""
    try:
        return objects.astype(np.float64), {}
    except _CONVERSION_ERRORS:
        numbers = np.full(objects.shape, np.nan, order="F")
    bad_rows = {}
    for column, cells in enumerate(objects.T):
        try:
            numbers[:, column] = cells
        except _CONVERSION_ERRORS:
            if (row := _convert_one_by_one(cells, numbers[:, column])) is not None:
                bad_rows[column] = row
    return numbers, bad_rows


def _convert_one_by_one(cells: Values, numbers: Values) -> int | None:
    """Convert the cells, and return the first bad row. NumPy neither tells that nor converts pandas.NA."""
    pandas_missing = pandas_missing_value()
    for row, cell in enumerate(cells):
        try:
            numbers[row] = None if cell is pandas_missing else cell
        except _CONVERSION_ERRORS:
            return row
    return None
