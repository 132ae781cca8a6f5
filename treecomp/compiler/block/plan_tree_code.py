"""Each tree's top as straight-line operations on masks, which find every row's leaf number.

Number the leaves from left to right, and let split i be the one between leaves i - 1 and i. The rows that are
*past* split i are those whose leaf number is at least i. If `low` and `high` are its nearest ancestors to the
left and to the right, the rows that reach it are past `low` and not past `high`. So:

    past[i] = past[low] where the split's mask is set, and past[high] elsewhere
    plane[the number of zeros that end i] ^= past[i]

At a tree's edges, all rows are past `low` and none is past `high`. Counting from i - 1 to i in Gray code
flips just the bit of that plane, so the planes end as the Gray code of each row's leaf number.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.plan_scales import bit_lengths
from treecomp.compiler.block.plan_top import Tops
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.machine.operations import OPERATION, REGISTER_COUNT, Kind
from treecomp.compiler.tables import records
from treecomp.forest import Array, Forest, starts

_EDGE = REGISTER_COUNT  # In place of the register of an ancestor that does not exist.
_IN_MEMORY = -1  # In place of a plane's register.


class TreeCode(NamedTuple):
    operations: Array
    chunk_starts: Array  # Per chunk of trees: the first operation of its function.
    split_starts: Array  # Per split of `Tops.splits`: its first operation.


class _Timed(NamedTuple):
    """Operations, and when to run each. Those of one time keep the order in which they are listed."""

    operations: Array
    time: Array


def plan_tree_code(
    forest: Forest, config: KernelConfig, tops: Tops, mask_offset: Array, tree_order: Array
) -> TreeCode:
    """Return the tops' operations. `mask_offset` is per split, and `tree_order` is the kernels' order."""
    assert config.instruction_set.vector_bytes <= config.mask_bytes, "The tree code would overrun the masks."
    # Each split of a tree has a time of its own, and then so does the tree's end.
    tree_position = np.argsort(tree_order)
    tree_starts = starts(tops.split_counts[tree_order] + 1)
    end_time = tree_starts[1:] - 1
    split_position = tree_position[forest.split_tree[tops.splits]]
    visit, finding_rows = _visit_splits(forest, tops, mask_offset)
    split_time = tree_starts[split_position] + visit

    chunk_firsts = np.arange(0, forest.tree_count, config.chunk_trees)
    chunk_lasts = np.minimum(chunk_firsts + config.chunk_trees, forest.tree_count) - 1
    parts = [
        _Timed(finding_rows, split_time),
        *_build_planes(config, tops, finding_rows["target"], split_position, split_time, end_time),
        _Timed(records(OPERATION, len(chunk_lasts), kind=Kind.RETURN), end_time[chunk_lasts]),
    ]
    time = np.concatenate([part.time for part in parts])
    order = np.argsort(time, kind="stable")
    first_at_time = starts(np.bincount(time))
    return TreeCode(
        # As plain words, since NumPy copies records slowly.
        operations=np.concatenate([part.operations.view(np.uint64) for part in parts])[order].view(OPERATION),
        chunk_starts=first_at_time[tree_starts[chunk_firsts]],
        split_starts=first_at_time[split_time],
    )


def _visit_splits(forest: Forest, tops: Tops, mask_offset: Array) -> tuple[Array, Array]:
    """Return each split's place in its tree's order of visits, and the operation that finds its `past`.

    The order is depth first. A subtree that waits *pins* the two registers that it will start from. The
    smaller one goes first, so at most log2(leaves) wait at a time.
    """
    size = tops.subtree_splits
    visit = np.zeros(forest.node_count, np.int64)
    past = np.zeros(forest.node_count, np.int64)
    low = np.full(forest.node_count, _EDGE)
    high = np.full(forest.node_count, _EDGE)
    pinned = np.zeros(forest.node_count, np.int64)  # A bit for each register.
    for splits in tops.levels:
        left, right = forest.children.take(splits, axis=0).T
        left_size, right_size = size[left], size[right]
        split_low, split_high, split_pinned = low[splits], high[splits], pinned[splits]
        low_bit = 1 << split_low
        high_bit = 1 << split_high
        # Taking over the register of `low` spares some instruction sets a move.
        low_is_free = (left_size == 0) & (split_pinned & low_bit == 0) & (split_low != _EDGE)
        lowest_free = _trailing_zeros(~(split_pinned | low_bit | high_bit))
        past[splits] = split_past = np.where(low_is_free, split_low, lowest_free)
        low[left], high[left] = split_low, split_past
        low[right], high[right] = split_past, split_high

        left_is_first = left_size <= right_size
        first = np.where(left_is_first, left, right)
        second = np.where(left_is_first, right, left)
        visit[first] = first_visit = visit[splits] + 1
        visit[second] = first_visit + np.minimum(left_size, right_size)
        pinned[first] = split_pinned | 1 << split_past | np.where(left_is_first, high_bit, low_bit)
        pinned[second] = split_pinned
    assert past.max(initial=0) < REGISTER_COUNT
    splits = tops.splits
    return visit[splits], _find_rows_past(past[splits], low[splits], high[splits], mask_offset[splits])


def _find_rows_past(past: Array, low: Array, high: Array, mask_offset: Array) -> Array:
    """Return each split's operation, given the registers of the rows past it and past its two ancestors."""
    has_low = low != _EDGE
    has_high = high != _EDGE
    return records(
        OPERATION,
        len(past),
        kind=np.select([has_low & has_high, has_low, has_high], [Kind.SELECT, Kind.AND_INPUT, Kind.OR_INPUT]),
        target=past,
        first=np.where(has_low, low, high),
        second=high,
        offset=mask_offset,
    )


def _build_planes(
    config: KernelConfig, tops: Tops, past: Array, tree_position: Array, time: Array, end_time: Array
) -> list[_Timed]:
    """XOR the rows past each split into its planes, and store every plane of every tree.

    `end_time` is by a tree's position, and the other arrays are per split of the tops.
    """
    plane_count = config.planes_per_tree
    split, plane = _updates(config, tops)
    update_time = time[split]

    # The planes of all trees are indexed in one run.
    updated = tree_position[split] * plane_count + plane
    update_counts = np.bincount(updated, minlength=len(end_time) * plane_count)
    every_plane = np.arange(len(update_counts))
    offset = every_plane % (config.chunk_trees * plane_count) * config.mask_bytes
    register = _plane_registers(config, first_free=int(past.max(initial=0)) + 1)[every_plane % plane_count]
    register[update_counts == 1] = _IN_MEMORY
    is_empty = update_counts == 0
    register[is_empty] = 0  # No split needs it at a tree's end.

    first_time = np.repeat(end_time, plane_count)
    np.minimum.at(first_time, updated, update_time)
    is_first = update_time == first_time[updated]
    kind = np.where(
        register[updated] == _IN_MEMORY,
        np.where(is_first, Kind.STORE, Kind.XOR_OUTPUT),
        np.where(is_first, Kind.MOVE, Kind.XOR),
    )
    updates = records(
        OPERATION, len(kind), kind=kind, target=register[updated], first=past[split], offset=offset[updated]
    )
    has_empty_plane = is_empty.reshape(-1, plane_count).any(axis=1)
    clears = records(OPERATION, int(has_empty_plane.sum()), kind=Kind.CLEAR, target=0)
    stored = np.flatnonzero(register != _IN_MEMORY)
    stores = records(OPERATION, len(stored), kind=Kind.STORE, first=register[stored], offset=offset[stored])
    return [
        _Timed(updates, update_time),
        _Timed(clears, end_time[has_empty_plane]),
        _Timed(stores, end_time[stored // plane_count]),
    ]


def _updates(config: KernelConfig, tops: Tops) -> tuple[Array, Array]:
    """Return pairs of an index in `tops.splits` and a plane that the rows past that split are XORed into.

    With tails there is one more plane, which flips wherever an open leaf is next to a closed one.
    """
    at_open_edge = np.flatnonzero(tops.is_at_open_edge)
    split = np.append(np.arange(len(tops.splits)), at_open_edge)
    plane = np.append(_trailing_zeros(tops.right_leaf_number), np.full(len(at_open_edge), config.top_bits))
    return split, plane


def _plane_registers(config: KernelConfig, first_free: int) -> Array:
    """Return each plane's register. Each is updated half as often as the one before, so the last lack one."""
    by_use = list(range(config.top_bits))
    if config.has_tail:
        by_use.insert(1, config.top_bits)
    registers = np.full(config.planes_per_tree, _IN_MEMORY)
    for plane, register in zip(by_use, range(first_free, REGISTER_COUNT), strict=False):
        registers[plane] = register
    return registers


def _trailing_zeros(numbers: Array) -> Array:
    return bit_lengths(numbers & -numbers).astype(np.int64) - 1
