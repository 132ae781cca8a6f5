"""Codebooks that are made from no list of labels, and so have a code for any value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from treecomp.forest import Array, Labels
from treecomp.forest.city_hash import city_hash, city_hashes
from treecomp.inputs.labels.rule import Cell, Codebook, Encoding, LabelError, Unseen, is_number, parse_numeral

MISSING_CODE = -1  # As in pandas.

_HASH_BITS = 32
_FEWEST_HASHED_TOGETHER = 100  # Fewer are quicker one by one.


class _Irregular(Codebook):
    """It has a `find` of its own, which every value must go through."""

    def exact_codes(self, value_type: type) -> None:
        return None


class _Hashes(_Irregular):
    """A label's code is the low 32 bits of its text's hash, unsigned. A whole number is its decimal text."""

    has_text = True
    takes_numbers = True
    refuses_missing = True
    # It hashes what `Column.plain_labels` gives, or declines. The runtime sets it once the code is linked.
    hash_natively: Callable[[Any], Array | None] | None = None

    def find(self, value: Any) -> int:
        try:
            return city_hash(_label_bytes(value)) % (1 << _HASH_BITS)
        except UnicodeError:
            raise LabelError(f"{value!r:.60}, which is not valid Unicode. Correct it.") from None

    def find_all(self, values: Sequence[Any]) -> Array | None:
        are_plain = type(values[0]) in (str, int)
        if are_plain and self.hash_natively:
            return self.hash_natively(np.fromiter(values, object, len(values)))
        if len(values) < _FEWEST_HASHED_TOGETHER:
            return None
        try:
            texts = list(map(str.encode, map(str, values)) if are_plain else map(_label_bytes, values))
        except (LabelError, UnicodeError):
            return None
        return city_hashes(texts).astype(np.uint32)


class _OwnValues(_Irregular):
    """For a category column that the model takes as the numbers that its labels are."""

    has_text = False
    takes_numbers = True

    def find(self, value: Any) -> Any:
        value = value.text if isinstance(value, Cell) else value
        number = parse_numeral(value) if isinstance(value, str) else value
        if not (is_number(number) or isinstance(number, bool | np.bool_)):
            raise LabelError(f"{value!r:.60}, but the model takes numbers there. Convert it as for training.")
        return float(number)  # type: ignore[arg-type]


class _Codes(_Irregular):
    """For a column that holds a model's codes. A number that is none of them is an unseen label."""

    takes_numbers = True

    def __init__(self, labels: Labels, missing_value: float | None) -> None:
        super().__init__(labels)
        self._missing_values = MISSING_CODE, missing_value

    def find(self, value: Any) -> Any:
        is_known = self.is_code(value) or isinstance(value, bool) or value in self._missing_values
        return float(value) if is_known else None


@functools.lru_cache(maxsize=4096)
def checked_codes(labels: Labels, missing_value: float | None, unseen: Unseen) -> Encoding:
    """Return the encoding that leaves the codes of those labels as they are, and takes no other number."""
    return Encoding(_Codes(labels, missing_value), unseen)


HASHES = _Hashes(())
OWN_VALUES = _OwnValues(())


def _label_bytes(label: Any) -> bytes:
    return label if isinstance(label, bytes) else label_text(label).encode()


def label_text(label: Any) -> str:
    """Return the text that is hashed."""
    if isinstance(label, str):
        return label
    if isinstance(label, Cell):
        if label.hash_error:
            raise LabelError(label.hash_error)
        return label.hashed_text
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
