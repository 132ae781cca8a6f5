"""What a column holds, as far as its type tells."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np

_FLOAT64_BYTES = 8


class Kind(Enum):
    """What a column holds. Each value is how messages say it."""

    NUMBER = "numbers"
    WIDE_NUMBER = "64-bit integers"
    BOOLEAN = "booleans"
    CATEGORY = "categories"
    TEXT = "text or Python objects"
    MISSING = "only missing values"  # They show no type, so they fit any feature.


# The kind of a column, or the name of a type that no model reads.
Content = Kind | str

OBJECT_KINDS = "OSUT"  # The kinds of dtype whose cells are read as Python objects.


def content_of(dtype: np.dtype[Any]) -> Content:
    if dtype.kind == "b":
        return Kind.BOOLEAN
    if dtype.kind in "iuf":
        return Kind.WIDE_NUMBER if rounds_twice(dtype) else Kind.NUMBER
    return Kind.TEXT if dtype.kind in OBJECT_KINDS else str(dtype)


def rounds_twice(dtype: np.dtype[Any]) -> bool:
    """Return whether going to float32 through float64, as the kernels do, can change the result."""
    return dtype.itemsize > _FLOAT64_BYTES or (dtype.kind in "iu" and dtype.itemsize == _FLOAT64_BYTES)
