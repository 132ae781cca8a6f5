"""Apply the rule for labels to a whole column: each distinct value is looked up once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import InputError
from treecomp.inputs.labels.rule import Codebook, Encoding, Finding, is_missing, is_number
from treecomp.inputs.request import Reading, Values

MISSING_INDEX = -1  # As in pandas. It picks the last entry of a `_RecodingTable`.

_FEWEST_COUNTED = 512
_MIXED_ERROR = (
    "both text and numbers, which for these labels are codes. Make them all labels, or missing values."
)


class _RecodingTable(NamedTuple):
    """Per entry of a dictionary, and last for a missing value."""

    findings: dict[int, Finding]  # At least those that are reported.
    codes: Values
    is_reported: Values  # Whether it has an error.


class Dictionary:
    """The values that a column's indices stand for. `MISSING_INDEX` stands for a missing value."""

    def __init__(self, name: str, values: Sequence[Any], *, holds_objects: bool = False) -> None:
        """`holds_objects`: the column has no type of its own, and has text among its values."""
        self._name = name
        self.values = values
        self._holds_objects = holds_objects
        self._tables: dict[Encoding, _RecodingTable] = {}

    def recode(self, indices: Values, reading: Reading) -> Values:
        """Return the model's code for each index. Only labels that occur cause an error."""
        assert reading.encoding is not None
        if reading.encoding not in self._tables:
            self._tables[reading.encoding] = self._make_table(reading.encoding)
        table = self._tables[reading.encoding]
        codes = table.codes.take(indices)
        if table.is_reported.any():
            for index in indices[table.is_reported.take(indices)][:1].tolist():
                error = table.findings[index % len(table.codes)].error
                raise InputError(f"Column {self._name!r} holds {error}")
        return reading.convert(codes)

    def _make_table(self, encoding: Encoding) -> _RecodingTable:
        if (known_codes := encoding.codebook.find_all(self.values)) is not None:
            missing = encoding.find(None)
            is_reported = np.append(np.zeros(len(known_codes), bool), bool(missing.error))
            return _RecodingTable(
                {len(known_codes): missing}, np.append(known_codes, missing.code), is_reported
            )
        values: list[Any] = [*self.values, None]
        findings = [encoding.find(value) for value in values]
        if self._holds_objects and not encoding.codebook.takes_numbers:
            for position, value in enumerate(values):
                if is_number(value) and not is_missing(value):
                    findings[position] = Finding(math.nan, error=_MIXED_ERROR)
        codes = np.array([finding.code for finding in findings], np.float64)
        is_reported = np.array([bool(finding.error) for finding in findings])
        return _RecodingTable(dict(enumerate(findings)), codes, is_reported)


def quiet_code(reading: Reading, value: Any) -> float | None:
    """A value's code. None unless it is sure that `Dictionary.recode` has no error for it."""
    assert reading.encoding is not None
    code, error = reading.encoding.find(value)
    if error or (not reading.encoding.codebook.takes_numbers and is_number(value)):
        return None
    return math.nan if code == reading.missing_value else code


def recode_numbers(name: str, numbers: Values, is_present: Values | None, reading: Reading) -> Values:
    """Take plain numbers or booleans as labels."""
    distinct, indices = _factorize(numbers)
    if is_present is not None:
        indices = np.where(is_present, indices, MISSING_INDEX)
    return Dictionary(name, scalars(distinct)).recode(indices, reading)


def _factorize(numbers: Values) -> tuple[Values, Values]:
    """Return the distinct numbers, and each one's index among them. A short range needs no sort."""
    if numbers.dtype.kind == "f" and len(numbers) >= _FEWEST_COUNTED:
        return _factorize_floats(numbers)
    if numbers.dtype.kind in "iu" and numbers.dtype != np.uint64 and len(numbers) >= _FEWEST_COUNTED:
        lowest = int(numbers.min())
        if int(numbers.max()) - lowest < len(numbers):
            offsets = np.subtract(numbers, lowest, dtype=np.int64)
            occurs = np.bincount(offsets) > 0
            return np.flatnonzero(occurs) + lowest, (np.cumsum(occurs) - 1).take(offsets)
    return np.unique(numbers, return_inverse=True)


def _factorize_floats(numbers: Values) -> tuple[Values, Values]:
    """They are usually whole, or NaN."""
    numbers = np.ascontiguousarray(numbers)
    is_missing = np.isnan(numbers)
    with np.errstate(invalid="ignore"):
        integers = np.where(is_missing, np.fmin.reduce(numbers), numbers).astype(np.int32)
    if not ((integers == numbers) | is_missing).all() or is_missing.all():
        return np.unique(numbers, return_inverse=True)
    distinct, indices = _factorize(integers)
    return distinct.astype(numbers.dtype), np.where(is_missing, MISSING_INDEX, indices)


def scalars(array: Values) -> list[Any]:
    """The values as Python's own, except that a float32 keeps the type that shows its precision."""
    return list(array) if array.dtype.type is np.float32 else list(array.tolist())


def column_encoding(dictionaries: Sequence[Dictionary]) -> Encoding:
    """The codes that a category column gives its values, for a model that stores no labels."""
    values = (value for dictionary in dictionaries for value in dictionary.values if not is_missing(value))
    return Encoding(_ExactCodebook(tuple(dict.fromkeys(values))), "missing")


class _ExactCodebook(Codebook):
    """For a column's own values, which may be of any type."""

    def find(self, value: Any) -> int | None:
        return self._code_by_label.get(value)
