"""Scales, which spread a channel's bounds over a range of integers, whatever their distribution.

The bits of a positive float, read as an integer, grow like its logarithm. So the bits of
|x - origin| + knee grow evenly up to the knee, and like a logarithm beyond it. Less the knee's own bits, and
shifted right, they are the *magnitude* of x. With the origin 0, the knee 4 and a shift of 21:

    x           0  1  2  3  4  6  8  12  20  28  60
    magnitude   0  1  2  3  4  5  6   8  10  12  16

A wide knee suits even bounds, and a narrow one suits amounts and counts. Each use tries several.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.forest import Array, starts

# A knee is the distance from the origin to the bound that is this many sixteenths along its channel.
_KNEE_SIXTEENTHS = np.array([0, 1, 3, 6, 9, 11, 14, 16])
_KNEE_EXPONENTS = -100, 100  # Well within float32's normal numbers.


class Scales(NamedTuple):
    """The arrays are broadcast against the values. It is the arithmetic of `emit_search.scaled`."""

    origin: Array
    knee: Array

    @np.errstate(over="ignore")
    def apply(self, values: Array) -> tuple[Array, Array]:
        """Return the unshifted magnitudes of float32 values, and the bits of their signed offsets."""
        offset = values - self.origin
        beyond_knee = np.abs(offset)
        beyond_knee += self.knee
        magnitude = beyond_knee.view(np.int32)
        magnitude -= self.knee.view(np.int32)
        return magnitude, offset.view(np.int32)

    def take(self, index: tuple[Array | slice, ...] | Array) -> Scales:
        return Scales(self.origin[index], self.knee[index])


class Candidates(NamedTuple):
    """Several scales for each channel, and what they make of its finite bounds."""

    scales: Scales  # [candidate][channel]
    first: Array  # Per channel, like the next: its first bound.
    last: Array
    channel: Array  # Per bound.
    magnitude: Array  # [candidate][bound], like the next.
    offset_bits: Array

    def chosen(self, candidate: Array) -> Scales:
        """Return each channel's scale, given the index of its candidate."""
        return self.scales.take((candidate, np.arange(len(candidate))))


@np.errstate(over="ignore")
def candidate_scales(channel_bounds: list[Array]) -> Candidates:
    narrow = [bounds.astype(np.float32) for bounds in channel_bounds]
    finite = [each if len(each := bounds[np.isfinite(bounds)]) else np.zeros(1, "f4") for bounds in narrow]
    sizes = np.array([len(bounds) for bounds in finite])
    bounds = np.concatenate(finite)
    first = starts(sizes)[:-1]
    last = first + sizes - 1

    origins = np.stack([np.zeros(len(sizes), np.float32), bounds[first], bounds[first + sizes // 2]])
    bounds_at_knees = bounds[first + _KNEE_SIXTEENTHS[:, None] * (sizes - 1) // 16].astype(np.float64)
    _, exponents = np.frexp(bounds_at_knees[:, None] - origins)
    knees = np.ldexp(np.float32(1), exponents.clip(*_KNEE_EXPONENTS)).reshape(-1, len(sizes))
    scales = Scales(np.tile(origins, (len(_KNEE_SIXTEENTHS), 1)), knees)

    per_bound = Scales(*(np.repeat(each, sizes, axis=1) for each in scales))
    return Candidates(scales, first, last, np.repeat(np.arange(len(sizes)), sizes), *per_bound.apply(bounds))


def bit_lengths(numbers: Array) -> Array:
    lengths: Array = np.frexp(numbers.astype(np.float64))[1]
    return lengths
