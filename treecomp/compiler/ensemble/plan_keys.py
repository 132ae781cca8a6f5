"""Plan the shared keys: tables that give the row kernel's keys for a whole *squad* of members at once.

A key counts the bounds of one member that a value exceeds. So as the value rises past a bound, some keys go
up by one, and each of those is a *change*. A *checkpoint* has all the column's keys after a round number of
changes. One search among all the squad's bounds then tells the keys. With a checkpoint every two changes:

    bounds of "a"   2.5       6.5        changes         a b | a b
    bounds of "b"        4.0  6.5        checkpoints   0 0   1 1   2 2
    change counts  0    1    2    4      The value 3 has one change after the first checkpoint: a = 1, b = 0.

A squad's keys for a row fit the first-level cache, and threads can take different squads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.tables import NumericTables
from treecomp.compiler.ensemble.plan_ranks import end_to_end, missing_bands
from treecomp.compiler.ensemble.plan_search import plan_search_trees
from treecomp.compiler.ensemble.tables import (
    CHANGES_PER_CHECKPOINT,
    MOST_SHARED_KEYS,
    NO_ARRAY,
    SQUAD_CHANNEL,
)
from treecomp.compiler.plan import Plan
from treecomp.compiler.row.tables import KEYS_PER_GROUP, RowBinTables
from treecomp.compiler.tables import divide_up, records
from treecomp.forest import Array, positions, starts


class Squad(NamedTuple):
    first_keys: Array  # By member. NO_ARRAY if it makes its own.
    key_count: int
    arrays: dict[str, Array]  # By their fields in a SQUAD.


class _Keys(NamedTuple):
    """An array for each fact about some keys."""

    indices: Array  # Among the squad's.
    reading: Array  # As in `plan_ranks.py`.
    first_bound: Array  # Among the squad's.
    bound_count: Array
    floor: Array
    missing: Array


class _Channel(NamedTuple):
    """A channel's part of each of a squad's arrays."""

    bounds: Array  # Distinct and in order.
    change_counts: Array  # By the number of those that a value exceeds.
    changes: Array  # The index of the key that each raises.
    checkpoints: Array  # [checkpoint][key of the channel]
    key_indices: Array


def plan_squad(plans: Sequence[Plan], first_columns: Array, column_indices: Array) -> Squad | None:
    """Return a squad's shared keys, or None if it has too few columns in common.

    The arguments are as for `plan_shared_ranks`.
    """
    key_counts = np.array([RowBinTables.section(plan.tables)["numeric_count"] for plan in plans])
    key_counts[(key_counts > MOST_SHARED_KEYS) | (np.diff(first_columns) == 0)] = 0
    keys, bounds = _read_keys(plans, key_counts, first_columns, column_indices)
    readings = np.unique(keys.reading)
    if (costs.ROW_KEY - costs.SHARED_KEY) * key_counts.sum() <= costs.SQUAD_CHANNEL * len(readings):
        return None

    channels = [
        _plan_channel(_Keys(*(each[keys.reading == reading] for each in keys)), bounds)
        for reading in readings
    ]
    parts = dict(zip(_Channel._fields, zip(*channels, strict=True), strict=True))
    first = _Channel(*(starts([part.size for part in of_one_array]) for of_one_array in parts.values()))
    arrays = {name: np.concatenate(of_one_array, axis=None) for name, of_one_array in parts.items()}
    trees = plan_search_trees(parts["bounds"], plans[0].config)
    arrays["bounds"] = trees.nodes
    arrays["channels"] = records(
        SQUAD_CHANNEL,
        len(readings),
        column=readings // 2,
        missing_band=missing_bands(readings),
        first_bound=trees.first_bounds,
        levels=trees.levels,
        first_count=first.change_counts[:-1],
        first_change=first.changes[:-1],
        first_checkpoint=first.checkpoints[:-1],
        first_key=first.key_indices[:-1],
        key_count=np.diff(first.key_indices),
    )
    return Squad(np.where(key_counts, starts(key_counts)[:-1], NO_ARRAY), len(keys.indices), arrays)


def _read_keys(
    plans: Sequence[Plan], key_counts: Array, first_columns: Array, column_indices: Array
) -> tuple[_Keys, Array]:
    """Return the first so many keys of each member, and all their bounds."""
    groups = [
        RowBinTables.read_array(plan.tables, "groups", divide_up(count, KEYS_PER_GROUP))
        for plan, count in zip(plans, key_counts.tolist(), strict=True)
    ]
    member = np.repeat(np.arange(len(plans)), key_counts)
    lanes = starts(list(map(len, groups)))[member] * KEYS_PER_GROUP + positions(key_counts)
    all_groups = end_to_end(groups)
    column, zero_is_missing, first_bound, end_bound, floor, missing = (
        all_groups[name].ravel()[lanes].astype(np.int64)
        for name in ("column", "zero_is_missing", "first_bound", "end_bound", "floor", "missing")
    )

    bound_counts = np.zeros(len(plans), np.int64)
    np.maximum.at(bound_counts, member, end_bound)
    bounds = [
        NumericTables.read_array(plan.tables, "bounds", count)
        for plan, count in zip(plans, bound_counts.tolist(), strict=True)
    ]
    keys = _Keys(
        indices=np.arange(len(member), dtype=np.uint16),
        reading=2 * column_indices[first_columns[member] + column] + zero_is_missing,
        first_bound=starts(bound_counts)[member] + first_bound,
        bound_count=np.where(floor, 0, end_bound - first_bound),  # A key with a floor cannot rise.
        floor=floor.astype(np.uint8),
        missing=missing.astype(np.uint8),
    )
    return keys, np.concatenate(bounds)


def _plan_channel(keys: _Keys, all_bounds: Array) -> _Channel:
    key_count = len(keys.indices)
    key_of_bound = np.repeat(np.arange(key_count), keys.bound_count)
    bounds = all_bounds[keys.first_bound[key_of_bound] + positions(keys.bound_count)]
    order = np.argsort(bounds)
    in_order = np.append(bounds[order], np.inf)
    change_counts = np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1]))
    changed_key = key_of_bound[order]

    checkpoint_count = len(bounds) // CHANGES_PER_CHECKPOINT + 1
    next_checkpoint = np.arange(len(bounds)) // CHANGES_PER_CHECKPOINT + 1
    rises = np.bincount(
        next_checkpoint * key_count + changed_key, minlength=(checkpoint_count + 1) * key_count
    )
    checkpoints = rises.reshape(-1, key_count)[:checkpoint_count].cumsum(axis=0, dtype=np.uint8)
    return _Channel(
        bounds=in_order[change_counts[:-1]],
        change_counts=change_counts.astype(np.uint32),
        changes=keys.indices[changed_key],
        checkpoints=np.vstack([keys.missing, checkpoints | keys.floor]),
        key_indices=keys.indices,
    )
