"""Symmetric trees written out as ordinary ones, for what needs each node: SHAP values.

splits  a b        b          leaf 2 * b + a
                 a   a
                0 1 2 3
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from treecomp.forest.arrays import Array, positions, starts
from treecomp.forest.limits import EXPANDED_SPLIT_LIMIT
from treecomp.forest.trees import Forest


def expanded(forest: Forest) -> Forest:
    """Return the model with ordinary trees, and its leaves in order. A tree's last split becomes its root."""
    split_counts = np.diff(forest.leaf_start) - 1
    EXPANDED_SPLIT_LIMIT.check(int(split_counts.sum()))
    node = positions(split_counts)  # Breadth first, so the children of n are 2n + 1 and 2n + 2.
    _, levels_from_one = np.frexp(node + 1)
    source = np.repeat(forest.tree_start[1:], split_counts) - levels_from_one
    first_leaf_node = np.repeat(split_counts, split_counts)

    def as_child(child: Array) -> Array:
        return np.where(child < first_leaf_node, child, ~(child - first_leaf_node))

    without_covers = replace(
        forest,
        tree_start=starts(split_counts),
        kind=forest.kind[source],
        feature=forest.feature[source],
        threshold=forest.threshold[source],
        default_left=forest.default_left[source],
        left=as_child(2 * node + 1),
        right=as_child(2 * node + 2),
        leaf_cover=np.zeros(0),
    )
    return with_covers(without_covers, forest.leaf_cover)


def with_covers(forest: Forest, leaf_cover: Array) -> Forest:
    """Give each split of ordinary trees the sum of the covers below it. Without any, change nothing."""
    if not len(leaf_cover):
        return forest
    cover = np.concatenate([np.zeros(forest.split_count), leaf_cover])
    with np.errstate(all="ignore"):
        for splits in reversed(forest.levels):
            cover[splits] = cover[forest.children[splits]].sum(axis=1)
    return replace(forest, split_cover=cover[: forest.split_count], leaf_cover=leaf_cover)
