"""Ways to order and index a forest's nodes, which several planners share.

Nodes are indexed as in `Forest.children`: all splits first, and then all leaves.
"""

from __future__ import annotations

import numpy as np

from treecomp.forest import Array, Forest, positions, starts


def reach_probabilities(forest: Forest) -> Array:
    """Return each split's chance that a row reaches it, by the covers. Without any, each side gets half."""
    if forest.is_symmetric:
        return np.ones(forest.split_count)
    covers = np.concatenate([forest.split_cover, forest.leaf_cover])
    child_fractions = np.full((forest.split_count, 2), 0.5)
    if len(covers):
        # Halved, so that the sum cannot overflow.
        halves = np.where((covers > 0) & (covers < np.inf), covers / 2, 0)
        child_covers = halves.take(forest.children)
        totals = child_covers[:, :1] + child_covers[:, 1:]
        np.divide(child_covers, totals, out=child_fractions, where=totals > 0)
    probability = np.ones(forest.node_count)
    for splits in forest.levels:  # `take` is several times as quick as indexing here.
        fractions = child_fractions.take(splits, axis=0)
        probability[forest.children.take(splits, axis=0)] = probability.take(splits)[:, None] * fractions
    return probability[: forest.split_count]


def ranks_by_reach(forest: Forest, reach_probability: Array) -> Array:
    """Return each split's rank in its tree, the likeliest first. The sort is stable, so parents lead."""
    ranks = np.empty(forest.split_count, np.int64)
    by_tree_and_reach = np.lexsort((-reach_probability, forest.split_tree))
    ranks[by_tree_and_reach] = np.arange(forest.split_count) - forest.tree_start[forest.split_tree]
    return ranks


def subtree_sums(forest: Forest, levels: list[Array], per_split: Array) -> Array:
    """Return, for each node, the sum over it and those below it. Only the splits in `levels` count."""
    sums = np.zeros(forest.node_count, np.int64)
    for splits in reversed(levels):
        left, right = forest.children.take(splits, axis=0).T
        sums[splits] = per_split[splits] + sums[left] + sums[right]
    return sums


def depth_first_starts(forest: Forest, first: Array, second: Array, subtree_sizes: Array) -> Array:
    """Return each split's index in a list where it is followed by its children's subtrees, in that order."""
    start = np.zeros(forest.node_count, np.int64)
    start[forest.roots] = starts(subtree_sizes[forest.roots])[:-1]
    for splits in forest.levels:
        start[first[splits]] = start[splits] + 1
        start[second[splits]] = start[splits] + 1 + subtree_sizes[first[splits]]
    return start[: forest.split_count]


def depth_first_order(forest: Forest, reach_probability: Array, is_chosen: Array) -> Array:
    """Order the chosen splits depth first, the likelier child first, so that a row meets few cache lines."""
    if not is_chosen.any():
        return np.zeros(0, np.int64)
    node_probability = np.zeros(forest.node_count)
    node_probability[: forest.split_count] = reach_probability
    left, right = forest.children.T
    first, second = np.where(node_probability[left] >= node_probability[right], (left, right), (right, left))
    subtree_splits = subtree_sums(forest, forest.levels, np.ones(forest.split_count, bool))
    order = np.empty(forest.split_count, np.int64)
    order[depth_first_starts(forest, first, second, subtree_splits)] = np.arange(forest.split_count)
    return order[is_chosen[order]]


def node_slots(forest: Forest, right_child_slot: Array) -> Array:
    """Return each node's slot. A root has slot 0, and a left child keeps its parent's."""
    slot = np.zeros(forest.node_count, np.int64)
    for splits in forest.levels:
        left, right = forest.children[splits].T
        slot[left] = slot[splits]
        slot[right] = right_child_slot[splits]
    return slot


def by_tree_and_bit(forest: Forest, per_split: Array, *, padding: int) -> Array:
    """Lay symmetric trees' values out as [tree][bit of a leaf's number], padded to the deepest's depth."""
    table = np.full((forest.tree_count, forest.depth), padding)
    table[forest.split_tree, positions(np.diff(forest.tree_start))] = per_split
    return table


def in_lanes(leaves: Array, lanes: int) -> Array:
    """Turn [leaf][output] into [group of outputs][leaf][lane]. The last group is padded with zeros."""
    padding = -leaves.shape[1] % lanes
    padded = np.pad(leaves, [(0, 0), (0, padding)]) if padding else leaves
    return padded.reshape(len(leaves), padded.shape[1] // lanes, lanes).transpose(1, 0, 2)
