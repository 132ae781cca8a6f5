"""Lists of varying length are kept end to end in one array, with a second array of where each starts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def starts(sizes: ArrayLike) -> Array:
    """Return where each of consecutive pieces starts, and where the last ends: [2, 3] gives [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def positions(sizes: Array) -> Array:
    """Return each entry's position within its piece: [2, 3] gives [0, 1, 0, 1, 2]."""
    within: Array = np.arange(sizes.sum()) - np.repeat(starts(sizes)[:-1], sizes)
    return within
