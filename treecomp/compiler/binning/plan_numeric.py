"""Tables that turn a numeric column into bins, and bins into one mask for each distinct condition.

Sorting the splits by column, bound and missing side makes each channel, bound and condition a run:

    column   0    0    0    0    1
    bound    2.5  2.5  2.5  6.5  10
    missing  L    L    R    L    L
    rank     0    0    0    1    0
    mask     1    1    3    2    4

A channel's masks start with one for each rank, in order. Its other conditions follow.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.plan_bounds import exact_bounds
from treecomp.compiler.binning.plan_search import plan_searches
from treecomp.compiler.binning.tables import (
    COLUMNS_PER_GROUP,
    FIRST_CONDITION_MASK,
    NumericTables,
    SplitConditions,
    make_conditions,
)
from treecomp.compiler.config import KernelConfig
from treecomp.forest import Array, Forest, SplitKind

BOUNDS_PER_CHANNEL = 255  # A bin is one byte.


class _Splits(NamedTuple):
    """An array for each fact about the splits, in the order of the sort's keys."""

    column: Array
    zero_is_missing: Array
    has_bound: Array  # Without one, every number goes right.
    bound: Array
    missing_goes_right: Array


def plan_numeric(forest: Forest, config: KernelConfig, conditions: SplitConditions) -> NumericTables:
    """Return the tables for the numeric splits, and fill in those splits' `conditions`."""
    splits, split_indices = _sorted_splits(forest, conditions.column)

    # A column is read twice if only some of its splits take zero for a missing value.
    starts_reading = _starts_run(splits.column) | _starts_run(splits.zero_is_missing)
    starts_bound = starts_reading | _starts_run(splits.has_bound) | _starts_run(splits.bound)
    starts_condition = starts_bound | _starts_run(splits.missing_goes_right)
    condition = np.cumsum(starts_condition) - 1

    is_distinct_bound = starts_bound & splits.has_bound
    bounds_so_far = np.cumsum(is_distinct_bound)
    bounds_before: Array = bounds_so_far - is_distinct_bound
    reading = np.cumsum(starts_reading) - 1
    rank_in_reading = bounds_so_far - bounds_before[starts_reading][reading] - 1

    channel_in_reading = np.maximum(rank_in_reading, 0) // BOUNDS_PER_CHANNEL
    rank = rank_in_reading - channel_in_reading * BOUNDS_PER_CHANNEL
    starts_channel = starts_reading | _starts_run(channel_in_reading)
    channel = np.cumsum(starts_channel) - 1
    firsts = np.flatnonzero(starts_condition)
    order = np.lexsort((~is_distinct_bound[firsts], channel[firsts]))
    conditions.mask[split_indices] = FIRST_CONDITION_MASK + np.argsort(order)[condition]
    conditions.channel[split_indices] = channel
    conditions.rank[split_indices] = rank

    channel_bounds = np.split(splits.bound[is_distinct_bound], bounds_before[starts_channel])[1:]
    rounds_input = forest.input_precision == "float32"
    searches = plan_searches(channel_bounds, config.lookup, rounds_input=rounds_input)
    first_conditions = np.append(condition[starts_channel], starts_condition.sum())
    channels = searches.channels
    channels["column"] = splits.column[starts_channel]
    channels["zero_is_missing"] = splits.zero_is_missing[starts_channel]
    channels["first_condition"] = first_conditions[:-1]
    channels["end_condition"] = first_conditions[1:]
    return NumericTables(
        rounds_input=rounds_input,
        first_channels=first_channels_by_group(forest, channels["column"]),
        **searches._asdict(),
        conditions=make_conditions(
            rank[firsts[order]], splits.missing_goes_right[firsts[order]], config.mask_bytes
        ),
    )


def first_channels_by_group(forest: Forest, channel_columns: Array) -> Array:
    """Return the first channel of each group of columns, and then the end of the last group's."""
    first_columns = np.arange(0, len(forest.used_features) + COLUMNS_PER_GROUP, COLUMNS_PER_GROUP)
    return np.searchsorted(channel_columns, first_columns)


def _sorted_splits(forest: Forest, column: Array) -> tuple[_Splits, Array]:
    """Return the numeric splits in sorted order, and their indices in the forest."""
    split_indices = np.flatnonzero(forest.is_numeric)
    bound = exact_bounds(forest, split_indices)
    has_bound = ~np.isnan(bound)
    unsorted = _Splits(
        column=column[split_indices],
        zero_is_missing=forest.kind[split_indices] == SplitKind.ZERO_MISSING,
        has_bound=has_bound,
        bound=np.where(has_bound, bound, 0),
        missing_goes_right=~forest.default_left[split_indices],
    )
    order = np.lexsort(unsorted[::-1])  # It takes the most significant key last.
    return _Splits(*(values[order] for values in unsorted)), split_indices[order]


def _starts_run(values: Array) -> Array:
    """Return, for each value, whether it differs from the one before it."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs
