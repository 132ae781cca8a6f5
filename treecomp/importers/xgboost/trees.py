"""XGBoost's nodes to the split and leaf arrays of `Forest`, for all trees at once."""

from __future__ import annotations

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, SplitKind, positions, starts
from treecomp.importers.columns import column
from treecomp.importers.xgboost import categories
from treecomp.importers.xgboost.nodes import NO_CHILD, Nodes, Trees, column_and_sizes, length_of, read_nodes
from treecomp.importers.xgboost.releases import takes_large_categories_as_missing
from treecomp.importers.xgboost.sections import Version


def tree_arrays(trees: Trees, tree_output: Array, output_count: int, saved_by: Version) -> dict[str, Array]:
    """Return the arrays that describe trees, by their names in `Forest`."""
    nodes = read_nodes(trees, output_count)
    # It holds a split's threshold, and a leaf's value.
    condition = column(trees, "split_conditions", nodes.counts, np.float32)
    arrays = _split_arrays(trees, nodes, condition, saved_by)
    arrays["leaf_id"] = nodes.leaves - nodes.start[nodes.tree[nodes.leaves]]

    scalar_values = condition[nodes.leaves]
    if (nodes.leaf_widths > 1).any():
        arrays["leaf_value"] = _as_vector_leaves(trees, nodes, scalar_values, tree_output, output_count)
        arrays["tree_output"] = np.zeros_like(tree_output)
    else:
        arrays["leaf_value"] = scalar_values[:, None]
        arrays["tree_output"] = tree_output

    # XGBoost's SHAP values weigh each node by its sum of hessians.
    if all(length_of(tree, "sum_hessian") for tree in trees):
        cover = column(trees, "sum_hessian", nodes.counts, np.float32)
        arrays["split_cover"] = cover[nodes.splits]
        arrays["leaf_cover"] = cover[nodes.leaves]
    return arrays


def _split_arrays(trees: Trees, nodes: Nodes, condition: Array, saved_by: Version) -> dict[str, Array]:
    splits = nodes.splits
    split_tree = nodes.tree[splits]
    split_counts = np.bincount(split_tree, minlength=len(trees))

    # How `Forest` names each node as a child: a split by its index in the tree, a leaf by the complement.
    as_child = np.zeros(len(nodes.tree), np.int64)
    as_child[splits] = positions(split_counts)
    as_child[nodes.leaves] = ~positions(split_counts + 1)
    left = as_child[nodes.left[splits] + nodes.start[split_tree]]
    right = as_child[nodes.right[splits] + nodes.start[split_tree]]

    is_categorical = categories.is_categorical_node(trees, nodes)[splits]
    threshold = _inclusive_thresholds(condition[splits])
    threshold[is_categorical] = np.arange(is_categorical.sum())
    default_flag = column(trees, "default_left", nodes.counts)[splits]
    default_left = default_flag == 1
    require((default_left | (default_flag == 0)).all(), "default_left holds something other than 0 and 1")

    sets = categories.set_arrays(trees, nodes, splits[is_categorical]) if is_categorical.any() else {}
    # XGBoost sends the members of a set right, and `Forest` sends them left, so the sides are swapped.
    is_swapped = is_categorical
    if sets and takes_large_categories_as_missing(saved_by):
        # Where those go right, it is the categories that go left which can be listed.
        sets = categories.complemented(sets, ~default_left[is_categorical])
        is_swapped = is_categorical & default_left
    return {
        "tree_start": starts(split_counts),
        "kind": np.where(is_categorical, SplitKind.CATEGORICAL, SplitKind.NUMERIC),
        "feature": column(trees, "split_indices", nodes.counts)[splits],
        "threshold": threshold,
        "default_left": np.where(is_swapped, ~default_left, default_left),
        "left": np.where(is_swapped, right, left),
        "right": np.where(is_swapped, left, right),
        **sets,
    }


def _inclusive_thresholds(bounds: Array) -> Array:
    """Return the float32 before each bound, as XGBoost tests x < bound and `Forest` tests x <= threshold.

    Nothing is below -inf, and nothing is at most NaN.
    """
    with np.errstate(all="ignore"):
        previous = np.nextafter(bounds, np.float32(-np.inf))
        return np.where(bounds == -np.inf, np.nan, previous).astype(np.float64)


def _as_vector_leaves(
    trees: Trees, nodes: Nodes, scalar_values: Array, tree_output: Array, output_count: int
) -> Array:
    """Give every leaf a value for each output, since all leaves of a `Forest` have one width."""
    leaf_count = len(nodes.leaves)
    leaf_tree = nodes.tree[nodes.leaves]
    # A scalar tree among vector trees adds -0.0, which changes nothing, to the other outputs.
    values = np.full((leaf_count, output_count), -0.0, np.float32)
    values[np.arange(leaf_count), tree_output[leaf_tree]] = scalar_values
    is_vector = nodes.leaf_widths[leaf_tree] > 1
    values[is_vector] = _stored_vectors(trees, nodes, nodes.leaves[is_vector], output_count)
    return values


def _stored_vectors(trees: Trees, nodes: Nodes, leaves: Array, width: int) -> Array:
    has_vectors = nodes.leaf_widths > 1
    vector_trees = [tree if keep else {} for tree, keep in zip(trees, has_vectors, strict=True)]
    leaf_tree = nodes.tree[leaves]
    if any("leaf_weights" in tree for tree in vector_trees):
        # From 3.2, a leaf's right child is its row of leaf_weights.
        weights, weight_counts = column_and_sizes(vector_trees, "leaf_weights", np.float32)
        row_in_tree = nodes.right[leaves]
    else:
        # Before, base_weights had a row for each node.
        weight_counts = np.where(has_vectors, nodes.counts * width, 0)
        weights = column(vector_trees, "base_weights", weight_counts, np.float32)
        row_in_tree = leaves - nodes.start[leaf_tree]
        require((nodes.right[leaves] == NO_CHILD).all(), "leaf_weights is missing")
    row_counts, leftovers = np.divmod(weight_counts, width)
    rows_exist = ((row_in_tree >= 0) & (row_in_tree < row_counts[leaf_tree])).all()
    require(rows_exist and not leftovers.any(), "a leaf's vector is out of range")
    vectors: Array = weights.reshape(-1, width)[starts(row_counts)[leaf_tree] + row_in_tree]
    return vectors
