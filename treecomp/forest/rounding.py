"""What floats can hold, and which float64 values round to which side of a float32 threshold."""

from __future__ import annotations

import numpy as np

from treecomp.forest.arrays import Array

EXACT_INTEGERS = 2.0**53  # A float64 holds all up to this size.
_FLOAT32_OVERFLOW = 2.0**128  # Rounding treats infinity as the next power of two.


@np.errstate(over="ignore", invalid="ignore")
def greatest_rounding_to(thresholds: Array) -> Array:
    """Return the greatest float64 whose float32 is at most the threshold."""
    below = thresholds.astype(np.float32)
    below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
    above = np.nextafter(below, np.float32(np.inf))
    middle = (_widened(below) + _widened(above)) / 2
    rounds_down = np.float32(middle) <= below  # A tie goes to the even neighbour.
    bounds = np.where(rounds_down, middle, np.nextafter(middle, -np.inf))
    return np.where(below == np.inf, np.inf, bounds)


def _widened(values: Array) -> Array:
    return np.clip(values.astype(np.float64), -_FLOAT32_OVERFLOW, _FLOAT32_OVERFLOW)
