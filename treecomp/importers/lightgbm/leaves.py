"""The optional parts of LightGBM's trees: covers and linear leaves, by their names in `Forest`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, starts
from treecomp.importers.columns import column, counts
from treecomp.importers.fields import Fields


def cover_arrays(trees: Sequence[Fields], leaf_counts: Array) -> dict[str, Array]:
    """Return the covers. LightGBM's SHAP values weigh a node by its training rows, and not by its hessian."""
    # A tree that is one leaf may lack its count, and any positive one serves.
    has_splits = leaf_counts > 1
    counted_trees = [tree if keep else {} for tree, keep in zip(trees, has_splits.tolist(), strict=True)]
    if not all("leaf_count" in tree and "internal_count" in tree for tree in counted_trees if tree):
        return {}
    leaf_cover = np.ones(leaf_counts.sum())
    is_counted_leaf = np.repeat(has_splits, leaf_counts)
    leaf_cover[is_counted_leaf] = column(counted_trees, "leaf_count", np.where(has_splits, leaf_counts, 0))
    split_cover = column(counted_trees, "internal_count", leaf_counts - 1)
    return {"split_cover": split_cover, "leaf_cover": leaf_cover}


def linear_leaf_arrays(trees: Sequence[Fields], leaf_counts: Array, leaf_value: Array) -> dict[str, Array]:
    """Return the linear leaves, if any tree has some. A plain tree's become constants with no terms."""
    is_linear_tree = counts(trees, "is_linear", 0, limit=1) > 0
    if not is_linear_tree.any():
        require(not any("leaf_coeff" in tree for tree in trees), "it has leaf_coeff but no linear tree")
        return {}
    linear_leaf_counts = np.where(is_linear_tree, leaf_counts, 0)
    is_linear_leaf = np.repeat(is_linear_tree, leaf_counts)

    leaf_constant = leaf_value.copy()
    leaf_constant[is_linear_leaf] = column(trees, "leaf_const", linear_leaf_counts, np.float64)
    terms_per_leaf = np.zeros(len(leaf_value), np.int64)
    terms_per_leaf[is_linear_leaf] = column(trees, "num_features", linear_leaf_counts)
    term_start = starts(terms_per_leaf)
    terms_per_tree = np.diff(term_start[starts(leaf_counts)])
    return {
        "leaf_constant": leaf_constant,
        "term_start": term_start,
        "term_feature": column(trees, "leaf_features", terms_per_tree),
        "term_coefficient": column(trees, "leaf_coeff", terms_per_tree, np.float64),
    }
