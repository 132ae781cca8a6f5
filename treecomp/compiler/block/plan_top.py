"""Decide which splits of each tree are traversed, and number the leaves.

A node that ends the top is a leaf of the top, and is *open* if a tail starts there. Those come first, from
left to right. An open one passes its number down to its leftmost leaf, and the tails' other leaves follow:

    A  *  D        numbers   A 0   B 1   D 2   C 3
      B C
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.nodes import ranks_by_reach, subtree_sums
from treecomp.forest import Array, Forest, positions, starts


class Tops(NamedTuple):
    splits: Array  # Those in a top.
    levels: list[Array]  # The same, by depth.
    right_leaf_number: Array  # Per split of `splits`, like the next: that of the first leaf to its right.
    is_at_open_edge: Array  # Whether just one of the leaves on its two sides is open.
    split_counts: Array  # Per tree, like the next.
    starts_open: Array  # Whether leaf 0 is open.
    open_leaves: Array  # The splits at which a tail starts.
    subtree_splits: Array  # Per node, like the next: how many splits of the top it and those below it are.
    leaf_number: Array  # For a split, that of its leftmost leaf.


def splits_in_top(forest: Forest, reach_probability: Array, block_rows: int, top_leaves: int) -> Array:
    """Return, per split, whether a block traverses it more cheaply than its rows descend it one by one."""
    in_top: Array = reach_probability * block_rows * costs.TAIL_SPLIT > costs.TOP_SPLIT
    if np.diff(forest.tree_start).max(initial=0) >= top_leaves:
        in_top &= ranks_by_reach(forest, reach_probability) < top_leaves - 1
    return in_top


def traversed_splits(forest: Forest, config: KernelConfig, reach_probability: Array) -> Array:
    """Return, per split, whether it is in the top under that configuration."""
    if not config.has_tail:
        return np.ones(forest.split_count, bool)
    return splits_in_top(forest, reach_probability, config.block_rows, config.top_leaves)


def tail_pays(forest: Forest, reach_probability: Array, in_top: Array, block_rows: int) -> bool:
    """Tell whether leaving the other splits out of the tops saves more than finding their rows costs."""
    saved_per_row = costs.TOP_SPLIT / block_rows - costs.TAIL_SPLIT * reach_probability[~in_top]
    finding_per_block = costs.TAIL_TREE * forest.tree_count + costs.OPEN_EDGE * in_top.sum()
    return bool(saved_per_row.sum() > finding_per_block / block_rows)


def plan_tops(forest: Forest, in_top: Array) -> Tops:
    levels = [traversed for splits in forest.levels if len(traversed := splits[in_top[splits]])]
    subtree_splits = subtree_sums(forest, levels, in_top)
    split_counts = subtree_splits[forest.roots]
    leaf_number = _number_leaves(forest, in_top, subtree_splits, split_counts)

    splits = np.flatnonzero(in_top)
    below_top = np.append(forest.roots, forest.children[splits])
    open_leaves = below_top[(below_top < forest.split_count) & (subtree_splits[below_top] == 0)]
    first_top_leaf = starts(split_counts + 1)
    is_open = np.zeros(first_top_leaf[-1], bool)
    is_open[first_top_leaf[forest.split_tree[open_leaves]] + leaf_number[open_leaves]] = True

    right_leaf_number = leaf_number[forest.children[splits, 1]]
    leaf_to_right = first_top_leaf[forest.split_tree[splits]] + right_leaf_number
    return Tops(
        splits=splits,
        levels=levels,
        right_leaf_number=right_leaf_number,
        is_at_open_edge=is_open[leaf_to_right] != is_open[leaf_to_right - 1],
        split_counts=split_counts,
        starts_open=is_open[first_top_leaf[:-1]],
        open_leaves=open_leaves,
        subtree_splits=subtree_splits,
        leaf_number=leaf_number,
    )


def _number_leaves(forest: Forest, in_top: Array, subtree_splits: Array, split_counts: Array) -> Array:
    tail = np.flatnonzero(~in_top)
    tail_counts = np.diff(forest.tree_start) - split_counts
    leaf_number = np.zeros(forest.node_count, np.int64)
    leaf_number[forest.children[tail, 1]] = split_counts[forest.split_tree[tail]] + 1 + positions(tail_counts)
    for splits in forest.levels:
        left, right = forest.children[splits].T
        leaf_number[left] = leaf_number[splits]
        after_left_leaves = leaf_number[splits] + subtree_splits[left] + 1
        leaf_number[right] = np.where(in_top[splits], after_left_leaves, leaf_number[right])
    return leaf_number
