"""Splits on a *combination* of features, as CatBoost's one-hot and CTR features make them.

A combination's *parts* are numbers that each come from one feature, in CatBoost the first a hash. Its key
starts at 0 and absorbs each in turn, modulo 2 ** 64:

    key = KEY_MULTIPLIER * (key + KEY_MULTIPLIER * part)

Its table gives a byte of *answers* for each known key, and one for all others. A split is one bit of that
byte, and a row goes right if it is 1.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from treecomp.forest.arrays import Array

KEY_MULTIPLIER = 0x4906BA494954CB65
ANSWER_BITS = 8
HASH_BITS = 32  # A feature holds a label's hash as an unsigned number.


class PartKind(IntEnum):
    HASH = 0  # The feature's value, as a signed number of HASH_BITS.
    EQUAL = 1  # 1 if x == part_value, else 0. Likewise the next two.
    ABOVE = 2  # x > part_value, once x has the forest's input precision.
    ABOVE_OR_MISSING = 3


def part_weights(part_start: Array) -> Array:
    """Return each part's factor as uint64. A key is linear in its parts."""
    part_counts = np.diff(part_start)
    later_parts = np.repeat(part_start[1:], part_counts) - 1 - np.arange(part_start[-1])
    weights: Array = np.uint64(KEY_MULTIPLIER) ** (later_parts + 2).astype(np.uint64)
    return weights
