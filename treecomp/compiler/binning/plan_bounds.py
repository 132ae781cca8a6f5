"""Thresholds as float64 bounds on the input as given, so that kernels neither round nor flush it.

XGBoost rounds a value to float32 before it compares it. Where float32(x) <= 1.0 goes left, so does every
float64 up to 1.00000006, halfway to the next float32, and that is the bound.
"""

from __future__ import annotations

import numpy as np

from treecomp.forest import ZERO_BAND, Array, Forest
from treecomp.forest.rounding import greatest_rounding_to


def exact_bounds(forest: Forest, splits: Array) -> Array:
    """Return, for each of these numeric splits, the greatest float64 that goes left; NaN if none does."""
    bounds = forest.threshold[splits]
    if forest.input_precision == "float32":
        bounds = greatest_rounding_to(bounds)
    if forest.flushes_zeros:  # All of the band goes the way that zero does.
        band_edge = np.where(bounds < 0, np.nextafter(-ZERO_BAND, -np.inf), ZERO_BAND)
        bounds = np.where(np.abs(bounds) <= ZERO_BAND, band_edge, bounds)
    positive_zeros: Array = bounds + 0.0  # The grid tells -0.0 from 0.0.
    return positive_zeros
