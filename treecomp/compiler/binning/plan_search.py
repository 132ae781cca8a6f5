"""Plan the search for each channel's bins: how many of its sorted bounds a value exceeds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.plan_grid import plan_grids
from treecomp.compiler.binning.plan_pivots import plan_pivots
from treecomp.compiler.binning.plan_scales import candidate_scales
from treecomp.compiler.binning.tables import CHANNEL, SPARE_STEPS, Search
from treecomp.compiler.config import Lookup
from treecomp.compiler.tables import records
from treecomp.forest import Array, starts

_CHANNELS_AT_ONCE = 256  # It bounds the working memory.
_MOST_COUNTED_BOUNDS = 3  # Beside a search of pivots.
_MOST_COUNTED_BOUNDS_BESIDE_GRID = 10


class Searches(NamedTuple):
    channels: Array  # With the fields that the searches read.
    cells: Array
    bounds: Array
    pivots: Array


def plan_searches(channel_bounds: list[Array], lookup: Lookup, *, rounds_input: bool) -> Searches:
    """Plan each channel's search. All get a grid, for the row kernel and as the others' fallback."""
    channels = records(CHANNEL, len(channel_bounds), bound_count=[len(bounds) for bounds in channel_bounds])
    cells = []
    trees = []
    for first in range(0, len(channels), _CHANNELS_AT_ONCE):
        part = slice(first, first + _CHANNELS_AT_ONCE)
        with np.errstate(over="ignore"):
            narrow_bounds = np.concatenate(channel_bounds[part]).astype(np.float32)
        candidates = candidate_scales(channel_bounds[part])
        cells += plan_grids(narrow_bounds, candidates, channels[part])
        trees += plan_pivots(narrow_bounds, candidates, channels[part], lookup)

    farthest_probes = (1 << channels["search_steps"].clip(min=SPARE_STEPS)) - 1
    padded_bounds = [
        np.append(bounds, np.full(farthest_probe, np.inf))
        for bounds, farthest_probe in zip(channel_bounds, farthest_probes, strict=True)
    ]
    channels["cell_zero"] = _first_indices(cells) - channels["lowest"]
    channels["first_bound"] = _first_indices(padded_bounds)
    channels["first_pivot"] = _first_indices(trees)
    may_often_tie = np.array([rounds_input and _are_round(bounds) for bounds in channel_bounds], bool)
    channels["search"] = _quickest(channels, lookup, may_often_tie)
    return Searches(channels, _end_to_end(cells), _end_to_end(padded_bounds), _end_to_end(trees))


def _quickest(channels: Array, lookup: Lookup, may_often_tie: Array) -> Array:
    if lookup is Lookup.VPERMI2:
        return np.full(len(channels), Search.PIVOTS)
    takes_grid = (may_often_tie & (channels["search_steps"] == 1)) | (lookup is Lookup.LOADS)
    most_counted = np.where(takes_grid, _MOST_COUNTED_BOUNDS_BESIDE_GRID, _MOST_COUNTED_BOUNDS)
    is_counted = channels["bound_count"] <= most_counted
    return np.select([is_counted, takes_grid], [Search.COUNT, Search.GRID], Search.PIVOTS)


@np.errstate(all="ignore")
def _are_round(bounds: Array) -> bool:
    """Tell whether most of the next float32 values have few decimals.

    XGBoost's thresholds are values of the data. Round ones suggest few distinct values, and so many ties.
    """
    thresholds = np.nextafter(bounds.astype(np.float32), np.float32(np.inf))
    is_round = thresholds.astype(np.float64).round(2).astype(np.float32) == thresholds
    return 2 * int(is_round.sum()) > len(bounds)


def _end_to_end(pieces: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.uint8), *pieces])


def _first_indices(pieces: list[Array]) -> Array:
    return starts([len(piece) for piece in pieces])[:-1]
