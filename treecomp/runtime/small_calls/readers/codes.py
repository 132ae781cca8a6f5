"""Answer for the values that a native reader does not know: a new label, a Decimal, `pandas.NA`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from treecomp.compiler.python.tables import Search
from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.objects import as_float, content_of_type
from treecomp.inputs.labels.coder import KnownCodes
from treecomp.inputs.labels.open_codebooks import HASHES
from treecomp.inputs.labels.rule import Encoding, LabelError, is_missing


class LabelCodes(KnownCodes):
    """The codes of values of one type. Native code looks here first, and calls it for any other label."""

    def __init__(self, encoding: Encoding, value_type: type) -> None:
        super().__init__(encoding, (value_type,))
        self._value_type = value_type

    @np.errstate(all="ignore")
    def __call__(self, value: Any) -> float | None:
        try:
            return float(self[self._value_type(value)])
        except LabelError:
            return None


@functools.lru_cache(maxsize=4096)
def search_for(encoding: Encoding, value_type: type) -> tuple[Search, object]:
    """Return how native code finds the codes of that type, and where. Models with equal labels share them."""
    if encoding.codebook is HASHES and value_type in (str, int):
        return Search.HASHED, None
    exact_codes = encoding.exact_codes(value_type)
    if exact_codes is not None:
        return Search.EXACT, dict(zip(exact_codes, map(float, exact_codes.values()), strict=True))
    return Search.REMEMBERED, LabelCodes(encoding, value_type)


def convert_other(
    accepted: frozenset[Kind], encoding: Encoding | None, rounds_integers: bool, limit: float, value: Any
) -> float | None:
    """Return the number or code of a value of a type that native code does not read, or None to decline."""
    content = content_of_type(type(value))
    try:
        if content not in accepted and not is_missing(value):
            return None
        if encoding is not None:
            with np.errstate(all="ignore"):
                code, error = encoding.find(value)
            return None if error else float(code)
        if content is Kind.TEXT or is_missing(value):  # Text is of a feature that no tree uses.
            return math.nan
        with np.errstate(all="ignore"):
            number = as_float(value, rounds_integers=rounds_integers)
        return None if limit <= abs(number) < math.inf else number
    except (ArithmeticError, ValueError):
        return None
