"""Find where a monotone step's result passes a cut: the greatest input that is still on the first side.

Floats are in the order of their *keys*, which are unsigned integers, so the search is a bisection of those.
All cuts of all columns are searched for together, and each call of the step tries several keys for each.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.forest import Array, positions
from treecomp.importers.pipelines.operations import Monotone

_CELLS_PER_CALL = 1 << 14  # So many take about as long as the checks that each call makes.
_MOST_CELLS_PER_CALL = 1 << 22
_MOST_PROBES = 255
# A curve's order is checked for every float this near to a bound. Where it fails, so many more are checked.
_NEAR = 16
_WIDEST_WOBBLE = 1024


class WobbleError(Exception):
    """A step does not keep the order of the numbers around a bound."""


def preimages(operation: Monotone, dtype: type, columns: Array, cuts: Array) -> tuple[Array, Array]:
    """Return the cuts on the step's input, and for each the index of the cut on its output that it is for.

    `columns` has the position of each cut's column. Inputs have that type of float.
    """
    search = _Search(operation, dtype, columns, cuts)
    limits = np.finfo(dtype)
    lowest = limits.smallest_subnormal if operation.lowest > 0 else max(operation.lowest, float(limits.min))
    ends = _keys(np.array([lowest, limits.max], dtype))
    end_sides = search.sides(np.tile(ends, (len(cuts), 1)))
    passed = np.flatnonzero(end_sides[:, 0] != end_sides[:, 1])
    if not len(passed):
        return np.zeros(0), passed
    search = _Search(operation, dtype, columns[passed], cuts[passed])
    first_sides = end_sides[passed, :1]
    bounds = _bisect(search, ends, first_sides)
    indices = np.arange(len(passed))
    if operation.may_wobble:
        bounds, indices = _with_wobbles(search, ends, first_sides, bounds)
    return _floats(bounds, dtype).astype(np.float64), passed[indices]


class _Search:
    def __init__(self, operation: Monotone, dtype: type, columns: Array, cuts: Array) -> None:
        self.dtype = dtype
        self._all = operation, columns, cuts
        used, self._column, counts = np.unique(columns, return_inverse=True, return_counts=True)
        self._operation = operation.only(used)
        self._row = np.empty(len(cuts), np.intp)
        self._row[np.argsort(columns, kind="stable")] = positions(counts)
        self._shape = int(counts.max()), len(used)
        self._cuts = cuts[:, None]
        self.cell_count = self._shape[0] * self._shape[1]

    def only(self, indices: Array) -> _Search:
        operation, columns, cuts = self._all
        return _Search(operation, self.dtype, columns[indices], cuts[indices])

    def sides(self, keys: Array) -> Array:
        """Tell whether the step's result is at most the cut, for a row of keys for each cut."""
        part_count = -(-keys.shape[1] * self.cell_count // _MOST_CELLS_PER_CALL)
        return np.hstack(
            [self._sides(part) for part in np.array_split(keys, min(part_count, keys.shape[1]), 1)]
        )

    def _sides(self, keys: Array) -> Array:
        height, width = self._shape
        inputs: Array = np.ones((height, keys.shape[1], width), self.dtype)
        inputs[self._row, :, self._column] = _floats(keys, self.dtype) + 0  # -0.0 would be an absent entry.
        results = self._operation.unchecked(inputs.reshape(-1, width)).reshape(inputs.shape)
        sides: Array = results[self._row, :, self._column] <= self._cuts
        return sides


def _bisect(search: _Search, ends: Array, first_sides: Array) -> Array:
    """Return, for each cut, the last key on its first side."""
    probe_count = min(max(_CELLS_PER_CALL // search.cell_count, 1), _MOST_PROBES)
    low = np.full((len(first_sides), 1), ends[0])
    high = np.full_like(low, ends[1])
    multiples = np.arange(1, probe_count + 1, dtype=np.uint64)
    cuts = np.arange(len(low))[:, None]
    while (high - low > 1).any():
        stride = np.maximum((high - low) // np.uint64(probe_count + 1), np.uint64(1))
        probes = np.minimum(low + stride * multiples, high)
        has_passed = np.hstack([search.sides(probes) != first_sides, np.ones_like(first_sides)])
        first_passed = has_passed.argmax(axis=1)[:, None]
        keys = np.hstack([low, probes, high])
        low, high = keys[cuts, first_passed], keys[cuts, first_passed + 1]
    return low[:, 0]


def _with_wobbles(search: _Search, ends: Array, first_sides: Array, bounds: Array) -> tuple[Array, Array]:
    """Check the floats around each bound. Return all changes of side, and the index of each one's cut."""
    far = 1 << np.arange(_NEAR.bit_length(), np.finfo(search.dtype).nmant + 1)
    offsets = np.concatenate([-far, np.arange(-_NEAR, _NEAR + 1), far])
    keys = _shifted(bounds, offsets, ends)
    is_wrong = (search.sides(keys) == first_sides) != (keys <= bounds[:, None])
    if is_wrong[:, np.abs(offsets) > _WIDEST_WOBBLE].any():
        raise WobbleError
    wobbling = np.flatnonzero(is_wrong.any(axis=1))
    indices = np.arange(len(bounds))
    if not len(wobbling):
        return bounds, indices
    offsets = np.arange(-2 * _WIDEST_WOBBLE, 2 * _WIDEST_WOBBLE + 1)
    keys = _shifted(bounds[wobbling], offsets, ends)
    sides = search.only(wobbling).sides(keys)
    cut, change = np.nonzero(sides[:, 1:] != sides[:, :-1])
    if (np.abs(offsets[change]) > _WIDEST_WOBBLE).any():
        raise WobbleError
    return np.append(bounds, keys[cut, change]), np.append(indices, wobbling[cut])


def _shifted(keys: Array, offsets: Array, ends: Array) -> Array:
    """Return (keys, offsets), within the ends. No sum wraps around: beyond the ends lie the keys of NaNs."""
    shifted: Array = np.clip(keys[:, None] + offsets.astype(np.uint64), *ends)
    return shifted


def _keys(floats: Array) -> Array:
    bits = floats.view(f"u{floats.itemsize}")
    return np.where(np.signbit(floats), ~bits, bits | _sign_bit(bits)).astype(np.uint64)


def _floats(keys: Array, dtype: type) -> Array:
    bits = keys.astype(f"u{np.dtype(dtype).itemsize}")
    sign_bit = _sign_bit(bits)
    return np.where(bits >= sign_bit, bits ^ sign_bit, ~bits).view(dtype)


def _sign_bit(bits: Array) -> Any:
    return bits.dtype.type(1 << (8 * bits.itemsize - 1))
