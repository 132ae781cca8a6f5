"""A grid cuts a scale into cells, and stores for each how many bounds lie in lower cells.

With bounds 2.5 and 6.5 and cells 4 wide, 7 is in the second cell, above one bound, and one comparison with
6.5 finishes the search. The fuller the fullest cell, the more steps of binary search it takes.
"""

from __future__ import annotations

import numpy as np

from treecomp.compiler.binning.plan_scales import Candidates, bit_lengths
from treecomp.forest import Array, starts

MAX_CELLS = 4096  # A finer grid costs more in cache misses than the search step that it saves.
_MOST_SHIFT = 23  # A cell is then an octave wide, so infinite bounds still have cells of their own.
_MOST_STEPS = 8


@np.errstate(over="ignore")
def plan_grids(narrow_bounds: Array, candidates: Candidates, channels: Array) -> list[Array]:
    """Return each channel's cells, and fill in its grid in `channels`, but for where those start."""
    positions = _positions(candidates.magnitude, candidates.offset_bits)
    candidate, shift = _coarsest_with_fewest_steps(candidates, positions)
    scales = candidates.chosen(candidate)
    lowest = (positions[candidate, candidates.first] >> shift) - 1
    highest = (positions[candidate, candidates.last] >> shift) + 1

    channel = np.repeat(np.arange(len(channels)), channels["bound_count"])
    cell = _positions(*scales.take(channel).apply(narrow_bounds)) >> shift[channel]
    first_cell = starts(highest - lowest + 1)
    cell_index = cell.clip(lowest[channel], highest[channel]) + (first_cell[:-1] - lowest)[channel]
    bounds_in_cell = np.bincount(cell_index, minlength=first_cell[-1])
    channels["origin"], channels["knee"] = scales
    channels["shift"] = shift
    channels["lowest"] = lowest
    channels["highest"] = highest
    channels["search_steps"] = bit_lengths(np.maximum.reduceat(bounds_in_cell, first_cell[:-1])).clip(min=1)
    return [np.cumsum(counts) - counts for counts in np.split(bounds_in_cell, first_cell[1:-1])]


def _positions(magnitude: Array, offset_bits: Array) -> Array:
    """Return signed positions on the scale, so that the two sides of the origin never share a cell."""
    positions: Array = magnitude ^ (offset_bits >> 31)
    return positions


def _coarsest_with_fewest_steps(candidates: Candidates, positions: Array) -> tuple[Array, Array]:
    """Return each channel's candidate and shift."""
    channel = candidates.channel
    channels = np.arange(len(candidates.first))
    candidate = np.full(len(channels), -1)
    shift = np.zeros(len(channels), np.int32)
    for steps in range(1, _MOST_STEPS + 1):
        # Two bounds this far apart must be in different cells: they must differ in a bit that is kept.
        distance = (1 << steps) - 1
        differences = np.full(positions.shape, 1 << _MOST_SHIFT, np.uint32)
        in_one_channel = channel[distance:] == channel[:-distance]
        differing_bits = (positions[:, distance:] ^ positions[:, :-distance]).view(np.uint32)
        np.copyto(differences[:, :-distance], differing_bits, where=in_one_channel)
        shifts = bit_lengths(np.minimum.reduceat(differences, candidates.first, axis=1)) - 1

        ends = (
            positions[:, [candidates.first, candidates.last]].astype(np.int64) >> shifts.clip(min=0)[:, None]
        )
        cell_counts = np.where(shifts >= 0, ends[:, 1] - ends[:, 0], MAX_CELLS)
        best = cell_counts.argmin(axis=0)
        is_settled_now = (candidate < 0) & (cell_counts[best, channels] < MAX_CELLS)
        candidate[is_settled_now] = best[is_settled_now]
        shift[is_settled_now] = shifts[best, channels][is_settled_now]
        if (candidate >= 0).all():
            break
    return candidate, shift
