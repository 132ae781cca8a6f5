"""Codebooks that are made from no list of labels, and so have a code for any value."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from treecomp.inputs.city_hash import city_hash, city_hashes
from treecomp.inputs.labels import Codebook, LabelError, is_number, parse_numeral
from treecomp.inputs.request import Values

_HASH_BITS = 32
_FEWEST_HASHED_TOGETHER = 100  # Fewer are quicker one by one.


class _Hashes(Codebook):
    """A label's code is the low 32 bits of its text's hash, unsigned. A whole number is its decimal text."""

    has_text = True
    takes_numbers = True
    labels_are_codes = False
    refuses_missing = True

    def find(self, value: Any) -> int:
        try:
            return city_hash(label_text(value).encode()) % (1 << _HASH_BITS)
        except UnicodeError:
            raise LabelError(f"{value!r:.60}, which is not valid Unicode. Correct it.") from None

    def find_all(self, values: Sequence[Any]) -> Values | None:
        if len(values) < _FEWEST_HASHED_TOGETHER:
            return None
        try:
            are_plain = set(map(type, values)) <= {str, int}
            texts = list(map(str.encode, map(str if are_plain else label_text, values)))
        except (LabelError, UnicodeError):
            return None
        return city_hashes(texts).astype(np.uint32)


class _OwnValues(Codebook):
    """For a category column that the model takes as the numbers that its labels are."""

    has_text = False
    takes_numbers = True

    def find(self, value: Any) -> Any:
        number = parse_numeral(value) if isinstance(value, str) else value
        if not (is_number(number) or isinstance(number, bool | np.bool_)):
            raise LabelError(f"{value!r:.60}, but the model takes numbers there. Convert it as for training.")
        return float(number)  # type: ignore[arg-type]


class GrowingCodebook(Codebook):
    """It finds any value, and gives a new one a new number. 1, 1.0 and True are not always one label."""

    MISSING = 0  # No value gets this number.
    takes_numbers = True

    def __init__(self) -> None:
        super().__init__(())
        self.values: dict[int, Any] = {self.MISSING: None}
        self._numbers: dict[tuple[type, Any], int] = {}
        self._unused_numbers = itertools.count(self.MISSING + 1)

    def find(self, value: Any) -> int:
        key = type(value), value
        if key not in self._numbers:
            number = next(self._unused_numbers)
            self.values[number] = value
            self._numbers[key] = number
        return self._numbers[key]


HASHES = _Hashes(())
OWN_VALUES = _OwnValues(())


def label_text(label: Any) -> str:
    """What is hashed."""
    if isinstance(label, str):
        return label
    if isinstance(label, int | Integral | np.bool_):
        return str(int(label))
    if not (is_number(label) and np.isfinite(float(label)) and label == int(label)):
        raise LabelError(
            f"{label!r:.60}, and the model's labels are text or whole numbers. "
            "Convert it as you did for training."
        )
    if isinstance(label, float | np.floating) and label + 1 == label:
        raise LabelError(
            f"floats, which cannot tell the label {int(label)} from its neighbours. "
            "Keep the column as integers or as text."
        )
    return str(int(label))
