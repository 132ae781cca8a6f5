"""The shape of XGBoost's trees: which nodes exist, and which are splits and leaves.

A tree has one array for each property of its nodes, with splits and leaves mixed. Here the arrays of all
trees lie end to end, so a node's index is its index in its tree plus the nodes of earlier trees.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, starts
from treecomp.forest.limits import DEPTH_LIMIT
from treecomp.importers import columns
from treecomp.importers.fields import Fields, get, refuse_unknown

# fmt: off
ARRAY_KEYS = (
    "left_children", "right_children", "parents", "default_left",
    "split_indices", "split_conditions", "split_type", "base_weights", "leaf_weights", "leaf_child_counts",
    "loss_changes", "sum_hessian",
    "categories", "categories_nodes", "categories_segments", "categories_sizes",
)
# fmt: on
_TREE_KEYS = {"id", "tree_param", *ARRAY_KEYS}
_PARAMETER_KEYS = {"num_deleted", "num_feature", "num_nodes", "size_leaf_vector"}
NO_CHILD = -1  # The left child of a leaf.

Trees = Sequence[Fields]


class Nodes(NamedTuple):
    counts: Array  # Per tree.
    leaf_widths: Array  # Per tree: how many outputs a leaf adds to.
    start: Array  # Per tree, and one more: its first node, which is its root.
    tree: Array  # Per node.
    left: Array  # Per node: its child, indexed within the tree.
    right: Array
    splits: Array  # The nodes that a row can reach, by tree and then by depth.
    leaves: Array


def read_nodes(trees: Trees, output_count: int) -> Nodes:
    parameters = [get(tree, "tree_param", dict) for tree in trees]
    refuse_unknown(chain.from_iterable(trees), _TREE_KEYS)
    refuse_unknown(chain.from_iterable(parameters), _PARAMETER_KEYS)
    require(np.array_equal(columns.counts(trees, "id"), np.arange(len(trees))), "its trees are out of order")
    leaf_widths = columns.counts(parameters, "size_leaf_vector", 1).clip(min=1)  # Older releases write 0.
    are_as_wide = np.isin(leaf_widths, (1, output_count)).all()
    require(are_as_wide, "a tree's leaves are not as wide as the model's output")
    counts = columns.counts(parameters, "num_nodes")
    require(counts.all(), "a tree has no nodes")

    start = starts(counts)
    left = columns.column(trees, "left_children", counts)
    right = columns.column(trees, "right_children", counts)
    tree = np.repeat(np.arange(len(trees)), counts)
    reachable = _reachable_nodes(left, right, tree, start)
    is_leaf = left[reachable] == NO_CHILD
    return Nodes(
        counts, leaf_widths, start, tree, left, right, splits=reachable[~is_leaf], leaves=reachable[is_leaf]
    )


def _reachable_nodes(left: Array, right: Array, node_tree: Array, node_start: Array) -> Array:
    """Search breadth first from all roots at once, so that parents come before their children.

    The file's order will not do: pruning leaves dead nodes in the arrays, and their indices are reused.
    """
    is_visited = np.zeros(len(node_tree), bool)
    visit_count = 0
    levels = [node_start[:-1]]
    while len(level := levels[-1]):
        visit_count += len(level)
        are_new = visit_count <= len(is_visited) and not is_visited[level].any()
        require(are_new, "a child points back and makes a cycle")
        DEPTH_LIMIT.check(len(levels) - 1)
        is_visited[level] = True
        splits = level[left[level] != NO_CHILD]
        tree = node_tree[splits, None]
        children = np.column_stack([left[splits], right[splits]]) + node_start[tree]
        in_same_tree = (children >= node_start[tree]) & (children < node_start[tree + 1])
        require(in_same_tree.all(), "a child is out of range")
        levels.append(children.ravel())
    require(is_visited.sum() == visit_count, "a node has two parents")
    by_depth = np.concatenate(levels)
    by_tree: Array = by_depth[np.argsort(node_tree[by_depth], kind="stable")]
    return by_tree


def column_and_sizes(trees: Trees, key: str, dtype: type[np.generic] = np.int64) -> tuple[Array, Array]:
    """Return a field whose length no other field states, and its length in each tree."""
    sizes = np.array([length_of(tree, key) for tree in trees])
    return columns.column(trees, key, sizes, dtype), sizes


def length_of(tree: Fields, key: str) -> int:
    """Count the numbers in one of the tree's arrays, without parsing them. An absent one has none."""
    array = tree.get(key, b"")
    if isinstance(array, bytes | memoryview):
        text = bytes(array).strip()
        return text.count(b",") + 1 if text else 0
    require(isinstance(array, list | np.ndarray), f"{key} is not a list of numbers")
    return len(array)
