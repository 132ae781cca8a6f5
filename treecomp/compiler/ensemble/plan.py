"""Plan the shared ranks: merge the members' bounds, and restate each one's conditions on the result.

It reads the members' finished tables and changes none, so an ensemble can change with nothing compiled again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.tables import CHANNEL, COLUMNS_PER_GROUP, NumericTables, read_conditions
from treecomp.compiler.ensemble.tables import (
    MASKS_PER_NIBBLE,
    MEMBER_CHANNEL,
    MOST_NIBBLES,
    NIBBLE_BITS,
    SHARED_CHANNEL,
)
from treecomp.compiler.plan import Plan
from treecomp.compiler.tables import divide_up, records
from treecomp.forest import ZERO_BAND, Array, positions, starts


class SharedRanks(NamedTuple):
    channels: Array  # SHARED_CHANNEL.
    bounds: Array
    masks_per_block: int
    member_channels: Array  # MEMBER_CHANNEL, for each member in turn. Likewise the next.
    conditions: Array
    first_channels: Array  # By member, and one more. Likewise the next.
    first_conditions: Array
    saved_cycles: Array  # By member, for each row.


class _OwnTables(NamedTuple):
    """Parts of a member's NumericTables."""

    channels: Array
    bounds: Array
    conditions: Array


def search_cycles(channels: Array) -> float:
    """What ranking a row costs in those shared channels."""
    return float(costs.RANKED_VALUE * len(channels) + costs.RANK_LEVEL * channels["levels"].sum())


def plan_shared_ranks(
    plans: Sequence[Plan], first_columns: Array, column_numbers: Array, block_rows: int
) -> SharedRanks | None:
    """`column_numbers` has each member's staged columns, from its entry of `first_columns` on.

    None means that the members have too few columns in common, or too many bounds on one.
    """
    column_counts = np.diff(first_columns)
    own = [
        _own_tables(plan) if count and plan.config.block_rows == block_rows else _NO_TABLES
        for plan, count in zip(plans, column_counts.tolist(), strict=True)
    ]
    channels, bounds, conditions = map(_end_to_end, zip(*own, strict=True))
    first_channels, first_bounds, first_conditions = (
        starts(list(map(len, arrays))) for arrays in zip(*own, strict=True)
    )
    member = np.repeat(np.arange(len(plans)), np.diff(first_channels))
    column = column_numbers[first_columns[member] + channels["column"]]
    readings, shared_channel = np.unique(2 * column + channels["zero_is_missing"], return_inverse=True)
    if costs.BIN_VALUE * len(channels) <= costs.RANKED_VALUE * len(readings):
        return None

    condition_counts = (channels["end_condition"] - channels["first_condition"]).astype(np.int64)
    first_condition = first_conditions[member] + channels["first_condition"]
    first_bound = first_bounds[member] + channels["first_bound"]
    shared_conditions = np.empty(len(conditions), np.uint32)
    trees = []
    by_shared_channel = np.argsort(shared_channel, kind="stable")
    for readers in np.split(by_shared_channel, starts(np.bincount(shared_channel))[1:-1]):
        counts = condition_counts[readers]
        numbers = np.repeat(first_condition[readers], counts) + positions(counts)
        rank, missing_goes_right = read_conditions(conditions[numbers], block_rows // 8)
        has_bound = rank >= 0
        bound_numbers = (np.repeat(first_bound[readers], counts) + rank)[has_bound]
        union, rank_in_union = np.unique(bounds[bound_numbers], return_inverse=True)
        nibble_count = _nibble_count(len(union).bit_length())
        if nibble_count > MOST_NIBBLES:
            return None
        restated = missing_goes_right * (MASKS_PER_NIBBLE << NIBBLE_BITS * (nibble_count - 1))
        restated[has_bound] += rank_in_union + 1
        shared_conditions[numbers] = restated
        trees.append(_eytzinger_tree(union))

    shared = _shared_channels(readings, trees)
    member_channels = records(
        MEMBER_CHANNEL,
        len(channels),
        first_mask=shared["first_mask"][shared_channel],
        nibble_count=shared["nibble_count"][shared_channel],
        end_condition=channels["end_condition"],
    )
    further_nibbles = member_channels["nibble_count"].astype(np.int64) - 2  # A member's own bins have two.
    saved_cycles = costs.BIN_VALUE - costs.SHARED_NIBBLE * further_nibbles * condition_counts / block_rows
    return SharedRanks(
        channels=shared,
        bounds=np.concatenate(trees),
        masks_per_block=MASKS_PER_NIBBLE * int((shared["nibble_count"] + 1).sum()),
        member_channels=member_channels,
        conditions=shared_conditions,
        first_channels=first_channels,
        first_conditions=first_conditions,
        saved_cycles=np.bincount(member, saved_cycles, len(plans)),
    )


_NO_TABLES = _OwnTables(
    np.zeros(0, CHANNEL), np.zeros(0), np.zeros(0, NumericTables.array_elements()["conditions"])
)


def _own_tables(plan: Plan) -> _OwnTables:
    if plan.config.walk:
        return _NO_TABLES
    group_count = divide_up(len(plan.features), COLUMNS_PER_GROUP)
    channel_count = int(NumericTables.read_array(plan.tables, "first_channels", group_count + 1)[-1])
    if not channel_count:
        return _NO_TABLES
    channels = NumericTables.read_array(plan.tables, "channels", channel_count)
    last = channels[-1]
    return _OwnTables(
        channels,
        NumericTables.read_array(plan.tables, "bounds", int(last["first_bound"] + last["bound_count"])),
        NumericTables.read_array(plan.tables, "conditions", int(last["end_condition"])),
    )


def _end_to_end(arrays: Sequence[Array]) -> Array:
    """As bytes, since NumPy would compare the fields of each pair of arrays."""
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)


def _nibble_count(levels: int) -> int:
    return max(divide_up(levels, NIBBLE_BITS), 1)


def _eytzinger_tree(bounds: Array) -> Array:
    """Node k has the children 2k and 2k + 1. The tree is filled up with infinities."""
    levels = len(bounds).bit_length()
    in_order = np.full(1 << levels, np.inf)
    in_order[1 : len(bounds) + 1] = bounds
    steps = [1 << level for level in reversed(range(levels))]
    return np.concatenate([in_order[:1], *(in_order[step :: 2 * step] for step in steps)])


def _shared_channels(readings: Array, trees: Sequence[Array]) -> Array:
    """A reading is twice a staged column, plus one if zero is a missing value."""
    levels = [len(tree).bit_length() - 1 for tree in trees]
    nibble_counts = np.array(list(map(_nibble_count, levels)))
    return records(
        SHARED_CHANNEL,
        len(readings),
        column=readings // 2,
        missing_band=np.where(readings % 2, ZERO_BAND, -1.0),
        first_bound=starts(list(map(len, trees)))[:-1],
        levels=levels,
        nibble_count=nibble_counts,
        first_mask=MASKS_PER_NIBBLE * starts(nibble_counts + 1)[:-1],
    )
