"""The shape of CatBoost's trees: symmetric ones, and those that Depthwise and Lossguide grow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, positions, starts
from treecomp.forest.limits import SYMMETRIC_DEPTH_LIMIT
from treecomp.importers.catboost.container import Body
from treecomp.importers.catboost.flatbuffers import Table


class Trees(NamedTuple):
    tree_start: Array
    tests: Array  # Per split.
    children: Array  # (splits, 2), as `Forest` indexes them. Symmetric trees have none.
    leaf_rows: Array  # Per leaf, like the next: its row among the file's values.
    leaf_ids: Array


def read_trees(body: Table, row_count: int, row_width: int) -> Trees:
    """Return the shape of the trees of a file that has so many rows of leaf values."""
    sizes = body.array(Body.TREE_SIZES, "<i4").astype(np.int64)
    tests = body.array(Body.TESTS, "<i4")
    first_tests = starts(sizes)
    follow_each_other = np.array_equal(first_tests[:-1], body.array(Body.TREE_STARTS, "<i4"))
    require(
        follow_each_other and (sizes >= 0).all() and first_tests[-1] == len(tests), "its trees do not add up"
    )
    steps = body.array(Body.STEPS, np.dtype(("<u2", 2)))
    if not len(steps):
        return _symmetric_trees(sizes, tests, row_count)
    value_offsets = body.array(Body.NODE_VALUES, "<u4")
    require(len(steps) == len(value_offsets) == len(tests) and sizes.all(), "its nodes do not add up")
    return _branching_trees(sizes, tests, steps, value_offsets, row_count, row_width)


def _symmetric_trees(depths: Array, tests: Array, row_count: int) -> Trees:
    SYMMETRIC_DEPTH_LIMIT.check(int(depths.max(initial=0)))
    leaf_counts = 1 << depths
    require(
        leaf_counts.sum() == row_count, f"it has {leaf_counts.sum():,} leaves and values for {row_count:,}"
    )
    return Trees(starts(depths), tests, np.zeros((0, 2)), np.arange(row_count), positions(leaf_counts))


def _branching_trees(
    sizes: Array, tests: Array, steps: Array, value_offsets: Array, row_count: int, row_width: int
) -> Trees:
    """Read trees whose `steps` say how far on a node's children are. A step of 0 ends at the node's value.

    So a node can be a split, a leaf, or a split and one of its own children.
    """
    tree = np.repeat(np.arange(len(sizes)), sizes)
    is_split = steps.any(axis=1)
    is_leaf = ~steps.all(axis=1)
    split_counts = np.bincount(tree[is_split], minlength=len(sizes))
    leaf_counts = np.bincount(tree[is_leaf], minlength=len(sizes))
    require((leaf_counts == split_counts + 1).all(), "a tree's splits do not fit its leaves")
    as_leaf = np.zeros(len(tree), np.int64)
    as_leaf[is_leaf] = ~positions(leaf_counts)
    as_child = as_leaf.copy()
    as_child[is_split] = positions(split_counts)

    splits = np.flatnonzero(is_split)[:, None]
    child_nodes = splits + steps[is_split]
    require((child_nodes < starts(sizes)[tree[splits] + 1]).all(), "a child is out of range")
    children = np.where(child_nodes == splits, as_leaf[splits], as_child[child_nodes])

    leaf_rows, misalignments = np.divmod(value_offsets[is_leaf].astype(np.int64), row_width)
    require((leaf_rows < row_count).all() and not misalignments.any(), "a leaf's value is out of range")
    require(len(leaf_rows) <= row_count, "it has more leaves than values")
    first_rows = np.minimum.reduceat(leaf_rows, starts(leaf_counts)[:-1])
    leaf_ids = leaf_rows - np.repeat(first_rows, leaf_counts)
    return Trees(starts(split_counts), tests[is_split], children, leaf_rows, leaf_ids)
