"""Columns of Python objects. They have no type of their own, so their values say what they hold."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.inputs.columns import ArrayColumn, Column
from treecomp.inputs.content import OBJECT_KINDS, Content, Kind, content_of
from treecomp.inputs.labels.distinct import Dictionary, Factorized, factorize
from treecomp.inputs.labels.rule import is_missing, pandas_missing_value
from treecomp.inputs.request import Reading, Values


def content_of_type(value_type: type) -> Content:
    """Return what a value of that type is. Any Python number may be an integer too wide for a float."""
    if issubclass(value_type, str | bytes):
        return Kind.TEXT
    if issubclass(value_type, bool | np.bool_):
        return Kind.BOOLEAN
    if issubclass(value_type, Real | Decimal) and not issubclass(value_type, np.timedelta64):
        return Kind.WIDE_NUMBER
    return Kind.MISSING if value_type in (type(None), type(pandas_missing_value())) else value_type.__name__


def content_of_values(values: Sequence[Any] | Values) -> Content:
    """Return what they hold. Text outweighs numbers, and numbers outweigh booleans. NaN is missing."""
    contents = set(map(content_of_type, set(map(type, values))))
    if unreadable := [content for content in contents if isinstance(content, str)]:
        return min(unreadable)
    if Kind.TEXT in contents:
        return Kind.TEXT
    if Kind.WIDE_NUMBER in contents and any(map(_is_present_number, values)):
        return Kind.WIDE_NUMBER
    return Kind.BOOLEAN if Kind.BOOLEAN in contents else Kind.MISSING


def content_of_array(array: Any) -> Content:
    if array.ndim != 1:
        return f"an array of shape {array.shape}"
    if array.dtype != object:
        return content_of(array.dtype)
    if len(array) and isinstance(array[0], str):  # The usual case needs no pass over the values.
        return Kind.TEXT
    content = content_of_values(array)
    return Kind.TEXT if isinstance(content, str) else content


def array_column(name: str, values: Values, mask: Values | None) -> Column:
    """Return an array of any type as a column. `mask` is true where a value is missing."""
    if values.dtype.kind not in OBJECT_KINDS:
        return ArrayColumn(name, values, mask)
    return ObjectColumn(name, values if mask is None else np.where(mask, np.array(np.nan, object), values))


class ObjectColumn(Column):
    """Numbers or labels in a list, or in an array of text or of Python objects."""

    def __init__(self, name: str, values: Any) -> None:
        self.name = name
        self._values = values

    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        values = self._values[start:stop]
        return reading.of_codes().convert(self._as_numbers(values, rounds_integers=reading.to_float32))

    def labels(self, start: int, stop: int) -> Factorized:
        try:
            indices, distinct = self._factorize(self._values[start:stop])
        except TypeError as error:
            raise InputError(f"Column {self.name!r} holds objects that cannot be labels: {error}.") from error
        return Factorized(indices, Dictionary.of(distinct, holds_objects=True))

    def plain_labels(self, start: int, stop: int) -> Values | None:
        values = self._values[start:stop]
        if start == stop or type(values[0]) not in (str, int):
            return None
        return np.asarray(values, object) if hasattr(values, "dtype") else np.fromiter(values, object)

    def _as_numbers(self, values: Any, *, rounds_integers: bool) -> Values:
        try:
            try:
                numbers = np.array(values, np.float64)
            except TypeError:  # NumPy cannot convert pandas.NA.
                numbers = np.array([None if is_missing(value) else value for value in values], np.float64)
        except (OverflowError, ValueError) as error:
            raise InputError(f"Column {self.name!r} holds a number that no float can: {error}.") from None
        if rounds_integers:
            for index in np.flatnonzero(np.abs(numbers) >= EXACT_INTEGERS).tolist():
                numbers[index] = as_float(values[index], rounds_integers=True)
        return numbers

    def _factorize(self, values: Any) -> tuple[Values, list[Any]]:
        return factorize(values)


def as_float(number: Any, *, rounds_integers: bool) -> float:
    """Return it as a float. `rounds_integers` takes an integer straight to float32, as a column goes."""
    if rounds_integers and isinstance(number, Integral):
        return float(np.array(int(number)).astype(np.float32))
    return float(number)


def _is_present_number(value: Any) -> bool:
    return not isinstance(value, bool | np.bool_) and not is_missing(value)
