"""Plan the shared ranks: merge the members' bounds, and restate each one's conditions on the result.

It reads the members' finished tables and changes none, so an ensemble can change with nothing compiled again.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.tables import CHANNEL, COLUMNS_PER_GROUP, NumericTables, read_conditions
from treecomp.compiler.ensemble.plan_search import SearchTrees, plan_search_trees
from treecomp.compiler.ensemble.tables import MEMBER_CHANNEL, MOST_DIGIT_BITS, MOST_DIGITS, SHARED_CHANNEL
from treecomp.compiler.plan import Plan
from treecomp.compiler.tables import divide_up, records
from treecomp.forest import ZERO_BAND, Array, positions, starts


class SharedRanks(NamedTuple):
    channels: Array  # SHARED_CHANNEL.
    bounds: Array
    masks_per_block: int
    ranking_cycles: float  # For each row.
    member_channels: Array  # MEMBER_CHANNEL, for each member in turn. Likewise the next.
    digit_offsets: Array
    first_channels: Array  # By member, and one more. Likewise the next.
    first_offsets: Array
    saved_cycles: Array  # By member, for each row.


class _MemberTables(NamedTuple):
    """Parts of a member's NumericTables."""

    channels: Array
    bounds: Array
    conditions: Array


def plan_shared_ranks(
    plans: Sequence[Plan], first_columns: Array, column_indices: Array
) -> SharedRanks | None:
    """Return the shared ranks, or None if the members have too few columns in common.

    `column_indices` has each member's staged columns, from its entry of `first_columns` on.
    """
    block_rows = plans[0].config.block_rows
    column_counts = np.diff(first_columns)
    tables = [
        _member_tables(plan) if count and plan.config.block_rows == block_rows else _NO_TABLES
        for plan, count in zip(plans, column_counts.tolist(), strict=True)
    ]
    channels, bounds, conditions = map(end_to_end, zip(*tables, strict=True))
    first_channels, first_bounds, first_conditions = (
        starts(list(map(len, arrays))) for arrays in zip(*tables, strict=True)
    )
    member = np.repeat(np.arange(len(plans)), np.diff(first_channels))
    column = column_indices[first_columns[member] + channels["column"]]
    readings, shared_channel = np.unique(2 * column + channels["zero_is_missing"], return_inverse=True)
    if costs.BIN_VALUE * len(channels) <= costs.RANKED_VALUE * len(readings):
        return None

    condition_counts = (channels["end_condition"] - channels["first_condition"]).astype(np.int64)
    first_condition = first_conditions[member] + channels["first_condition"]
    first_bound = first_bounds[member] + channels["first_bound"]
    mask_bytes = block_rows // 8
    unions = []
    offsets = [np.zeros(0, np.uint16)] * len(channels)
    by_shared_channel = np.argsort(shared_channel, kind="stable")
    for readers in np.split(by_shared_channel, starts(np.bincount(shared_channel))[1:-1]):
        counts = condition_counts[readers]
        indices = np.repeat(first_condition[readers], counts) + positions(counts)
        rank, missing_goes_right = read_conditions(conditions[indices], mask_bytes)
        has_bound = rank >= 0
        bound_indices = (np.repeat(first_bound[readers], counts) + rank)[has_bound]
        union, rank_in_union = np.unique(bounds[bound_indices], return_inverse=True)
        unions.append(union)

        least_rank = np.zeros(len(indices), np.int32)
        least_rank[has_bound] = rank_in_union + 1
        channel_offsets = _mask_indices(least_rank, missing_goes_right, len(union).bit_length()) * mask_bytes
        for reader, (first, end) in zip(readers.tolist(), pairwise(starts(counts).tolist()), strict=True):
            offsets[reader] = channel_offsets[first:end]

    trees = plan_search_trees(unions, plans[0].config)
    rank_bits = [len(union).bit_length() for union in unions]
    shared, masks_per_block = _shared_channels(readings, trees, rank_bits)
    digit_counts = shared["digit_count"][shared_channel]
    member_channels = records(
        MEMBER_CHANNEL,
        len(channels),
        first_mask=shared["first_mask"][shared_channel],
        digit_count=digit_counts,
        end_condition=channels["end_condition"],
    )
    further_digits = digit_counts - 2  # A member's own bins have two.
    saved_cycles = costs.BIN_VALUE - costs.SHARED_DIGIT * further_digits * condition_counts / block_rows
    return SharedRanks(
        channels=shared,
        bounds=trees.nodes,
        masks_per_block=masks_per_block,
        ranking_cycles=costs.RANKED_VALUE * len(shared) + costs.RANK_BIT * sum(rank_bits),
        member_channels=member_channels,
        digit_offsets=np.concatenate(offsets, axis=None),
        first_channels=first_channels,
        first_offsets=starts(digit_counts * condition_counts)[first_channels],
        saved_cycles=np.bincount(member, saved_cycles, len(plans)),
    )


_NO_TABLES = _MemberTables(
    np.zeros(0, CHANNEL), np.zeros(0), np.zeros(0, NumericTables.array_elements()["conditions"])
)


def _member_tables(plan: Plan) -> _MemberTables:
    if plan.config.walk:
        return _NO_TABLES
    group_count = divide_up(len(plan.features), COLUMNS_PER_GROUP)
    channel_count = int(NumericTables.read_array(plan.tables, "first_channels", group_count + 1)[-1])
    if not channel_count:
        return _NO_TABLES
    channels = NumericTables.read_array(plan.tables, "channels", channel_count)
    last = channels[-1]
    return _MemberTables(
        channels,
        NumericTables.read_array(plan.tables, "bounds", int(last["first_bound"] + last["bound_count"])),
        NumericTables.read_array(plan.tables, "conditions", int(last["end_condition"])),
    )


def end_to_end(arrays: Sequence[Array]) -> Array:
    """Join them as bytes, since NumPy would compare the fields of each pair of arrays."""
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)


def missing_bands(readings: Array) -> Array:
    """Return each one's `missing_band`. A reading is twice a column, plus 1 if zero is missing."""
    return np.where(readings % 2, ZERO_BAND, -1.0)


def _digit_bits(rank_bits: int) -> list[int]:
    """Return each digit's bits, lowest first. The highest is the narrowest, since it has its masks twice."""
    count = max(divide_up(rank_bits, MOST_DIGIT_BITS), 1)
    assert count <= MOST_DIGITS  # Tables that large could not be held.
    return [(rank_bits + spare) // count for spare in reversed(range(count))]


def _mask_indices(least_rank: Array, missing_goes_right: Array, rank_bits: int) -> Array:
    """Return [condition][digit]: the digit's mask among those of its channel."""
    digit_bits = _digit_bits(rank_bits)
    indices = np.empty((len(least_rank), len(digit_bits)), np.uint16)
    first_mask = 0
    for digit, bits in enumerate(digit_bits):
        indices[:, digit] = first_mask + (least_rank & ((1 << bits) - 1))
        least_rank = least_rank >> bits
        first_mask += _mask_count(bits)
    indices[missing_goes_right, -1] += _mask_count(digit_bits[-1])
    return indices


def _mask_count(bits: int) -> int:
    return (1 << bits) + 1


def _shared_channels(readings: Array, trees: SearchTrees, rank_bits: list[int]) -> tuple[Array, int]:
    """Return them, and their count of masks."""
    digits = list(map(_digit_bits, rank_bits))
    first_masks = starts([sum(map(_mask_count, [*bits, bits[-1]])) for bits in digits])
    channels = records(
        SHARED_CHANNEL,
        len(readings),
        column=readings // 2,
        missing_band=missing_bands(readings),
        first_bound=trees.first_bounds,
        levels=trees.levels,
        first_mask=first_masks[:-1],
        digit_count=list(map(len, digits)),
        digit_bits=[bits + [0] * (MOST_DIGITS - len(bits)) for bits in digits],
    )
    return channels, int(first_masks[-1])
