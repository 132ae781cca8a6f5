"""Plan the shared keys: tables that give the row kernel's keys for a whole *squad* of members at once.

A key counts the bounds of one member that a value exceeds. So as the value rises past a bound, some keys go
up by one, and each of those is a *change*. A *checkpoint* has all the column's keys after a round number of
changes. One search among all the squad's bounds then tells the keys. With a checkpoint every two changes:

    bounds of "a"   2.5       6.5        changes         a b | a b
    bounds of "b"        4.0  6.5        checkpoints   0 0   1 1   2 2
    change counts  0    1    2    4      the value 3 has 1 change after the first checkpoint: a = 1, b = 0

A squad's keys for a row fit the first-level cache, and threads can take different squads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.tables import NumericTables
from treecomp.compiler.ensemble.plan_ranks import end_to_end
from treecomp.compiler.ensemble.tables import CHANGES_PER_CHECKPOINT, MOST_SQUAD_KEYS, NO_ARRAY, SQUAD_CHANNEL
from treecomp.compiler.plan import Plan
from treecomp.compiler.row.tables import KEY_GROUP, KEYS_PER_GROUP, RowBinTables
from treecomp.compiler.tables import records
from treecomp.forest import ZERO_BAND, Array, positions, starts


class Squad(NamedTuple):
    members: range
    first_keys: Array  # By member.
    key_count: int = 0
    search_steps: int = 0
    arrays: dict[str, Array] = {}  # By their fields in a SQUAD.


class _Channel(NamedTuple):
    """A channel's part of each of a squad's arrays."""

    bounds: Array  # Distinct and in order, and then an infinite one.
    change_counts: Array  # For a value that exceeds the bounds before that one.
    changes: Array  # The index of the key that each raises.
    checkpoints: Array  # [checkpoint][key of the channel]
    key_indices: Array


def plan_shared_keys(plans: Sequence[Plan], first_columns: Array, column_indices: Array) -> Iterator[Squad]:
    """Yield squads that together have all the members. The last two arguments are `plan_shared_ranks`'s."""
    groups = [
        _key_groups(plan) if count else np.zeros(0, KEY_GROUP)
        for plan, count in zip(plans, np.diff(first_columns).tolist(), strict=True)
    ]
    first_keys = starts([len(each) * KEYS_PER_GROUP for each in groups])
    first_members = np.flatnonzero(np.diff(first_keys[:-1] // MOST_SQUAD_KEYS, prepend=-1))
    for first, end in pairwise([*first_members.tolist(), len(plans)]):
        members = slice(first, end)
        squad = _plan_squad(plans[members], groups[members], first_columns[members], column_indices)
        yield Squad(range(first, end), *squad)


def _key_groups(plan: Plan) -> Array:
    group_count = int(RowBinTables.section(plan.tables)["group_count"])
    is_shared = group_count * KEYS_PER_GROUP <= MOST_SQUAD_KEYS
    return RowBinTables.read_array(plan.tables, "groups", group_count if is_shared else 0)


def _plan_squad(plans: Sequence[Plan], groups: Sequence[Array], first_columns: Array, column_indices: Array):
    key_counts = KEYS_PER_GROUP * np.array(list(map(len, groups)))
    joined = end_to_end(groups)
    member = np.repeat(np.arange(len(plans)), key_counts)
    column = column_indices[first_columns[member] + joined["column"].ravel()]
    first_bound, end_bound, floor, missing = (
        joined[name].ravel().astype(np.int64) for name in ("first_bound", "end_bound", "floor", "missing")
    )
    readings, channel_of_key = np.unique(2 * column + joined["zero_is_missing"].ravel(), return_inverse=True)
    if costs.ROW_KEY * len(member) <= costs.SHARED_KEY * len(member) + costs.SHARED_KEY_CHANNEL * len(
        readings
    ):
        return (np.full(len(plans), NO_ARRAY),)

    bound_counts = np.zeros(len(plans), np.int64)
    np.maximum.at(bound_counts, member, end_bound)
    bounds = np.concatenate(
        [
            NumericTables.read_array(plan.tables, "bounds", count)
            for plan, count in zip(plans, bound_counts.tolist(), strict=True)
        ]
    )
    key_bound_counts = np.where(floor, 0, end_bound - first_bound)
    first_bound += starts(bound_counts)[member]
    # The padding of a member's last group repeats a key, and is never read.
    is_padding = np.zeros(len(member), bool)
    is_padding[1:] = (
        (np.diff([first_bound, floor, missing]) == 0).all(axis=0)
        & (np.diff(channel_of_key) == 0)
        & (np.diff(member) == 0)
    )

    channels = []
    for reading in range(len(readings)):
        keys = np.flatnonzero((channel_of_key == reading) & ~is_padding)
        counts = key_bound_counts[keys]
        key_bounds = bounds[np.repeat(first_bound[keys], counts) + positions(counts)]
        channels.append(_plan_channel(keys, counts, key_bounds, floor[keys], missing[keys]))
    pieces = _Channel(*zip(*channels, strict=True))
    first = _Channel(*(starts([each.size for each in arrays]) for arrays in pieces))
    arrays = {name: np.concatenate(arrays, axis=None) for name, arrays in pieces._asdict().items()}
    arrays["channels"] = records(
        SQUAD_CHANNEL,
        len(readings),
        column=readings // 2,
        missing_band=np.where(readings % 2, ZERO_BAND, -1.0),
        first_bound=first.bounds[:-1],
        last_bound=first.bounds[1:] - 1,
        first_change=first.changes[:-1],
        first_checkpoint=first.checkpoints[:-1],
        first_key=first.key_indices[:-1],
        key_count=np.diff(first.key_indices),
    )
    search_steps = int(np.diff(first.bounds).max() - 1).bit_length()
    return np.where(key_counts, starts(key_counts)[:-1], NO_ARRAY), len(member), search_steps, arrays


def _plan_channel(keys: Array, bound_counts: Array, bounds: Array, floor: Array, missing: Array) -> _Channel:
    """Plan for those keys, whose bounds are end to end. The other arguments have a value for each."""
    order = np.argsort(bounds)
    in_order = np.append(bounds[order], np.inf)
    change_counts = np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1]))
    changed = np.repeat(np.arange(len(keys)), bound_counts)[order]

    checkpoint_count = len(bounds) // CHANGES_PER_CHECKPOINT + 1
    next_checkpoint = np.arange(len(bounds)) // CHANGES_PER_CHECKPOINT + 1
    rises = np.bincount(next_checkpoint * len(keys) + changed, minlength=(checkpoint_count + 1) * len(keys))
    checkpoints = rises.reshape(-1, len(keys))[:checkpoint_count].cumsum(
        axis=0, dtype=np.uint8
    ) | floor.astype(np.uint8)
    return _Channel(
        bounds=in_order[change_counts],
        change_counts=change_counts.astype(np.uint32),
        changes=keys[changed].astype(np.uint16),
        checkpoints=np.vstack([missing.astype(np.uint8), checkpoints]),
        key_indices=keys.astype(np.uint16),
    )
