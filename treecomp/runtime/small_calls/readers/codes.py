"""Answer for the values that a native reader does not know: a new label, a Decimal, `pandas.NA`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.objects import as_float, content_of_type
from treecomp.inputs.labels.rule import Encoding, is_missing

_MOST_UNSEEN_LABELS = 4096  # That one column remembers.
_LONGEST_UNSEEN_TEXT = 256


class LabelCodes(dict[Any, float]):
    """The codes of the labels met so far. Native code looks here first, and calls it for any other label.

    Each holds one type of value, since 1, 1.0 and True are one key to a dict but not always one label.
    """

    def __init__(self, encoding: Encoding, value_type: type) -> None:
        self._encoding = encoding
        self._value_type = value_type

    def __call__(self, value: Any) -> float | None:
        code = _code(self._encoding, self._value_type(value))
        is_unlisted = code != code or not self._encoding.codebook.labels
        is_long_and_unseen = is_unlisted and isinstance(value, str) and len(value) > _LONGEST_UNSEEN_TEXT
        if code is not None and not is_long_and_unseen:
            if len(self) >= len(self._encoding.codebook.labels) + _MOST_UNSEEN_LABELS:
                self.clear()
            self[value] = code
        return code


@functools.lru_cache(maxsize=4096)
def label_codes(encoding: Encoding, value_type: type) -> LabelCodes:
    """Models with equal labels share them."""
    return LabelCodes(encoding, value_type)


def convert_other(
    accepted: frozenset[Kind], encoding: Encoding | None, rounds_integers: bool, value: Any
) -> float | None:
    """The number or code of a value of a type that native code does not read, or None to decline."""
    content = content_of_type(type(value))
    try:
        if is_missing(value):
            return math.nan
        if content not in accepted:
            return None
        if encoding is not None:
            return _code(encoding, value)
        if content is Kind.TEXT:  # Of a feature that no tree uses.
            return 0.0
        with np.errstate(all="ignore"):
            return as_float(value, rounds_integers=rounds_integers)
    except (ArithmeticError, ValueError):
        return None


def _code(encoding: Encoding, value: Any) -> float | None:
    with np.errstate(all="ignore"):
        finding = encoding.find(value)
    return None if finding.error else float(finding.code)
