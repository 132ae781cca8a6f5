"""Copy the nodes of one of `sklearn.tree`'s trees.

From 1.10 a split can be categorical. The best splitter stores the set of codes that go left. The random one
stores a seed, and a code goes left if its hash with that seed is odd. Both are saved as sets.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array
from treecomp.forest.limits import SET_LIMIT
from treecomp.importers.fields import refuse_unknown
from treecomp.importers.sklearn.categories import Categories, with_nulls_as_missing
from treecomp.importers.sklearn.saved import Nodes

_STATE_KEYS = {"max_depth", "node_count", "nodes", "values"}
# fmt: off
_NODE_FIELDS = {
    "left_child", "right_child", "feature", "threshold", "missing_go_to_left", "split_kind",
    "left_cat_bitset", "impurity", "n_node_samples", "weighted_n_node_samples",
}
# fmt: on
# The values of `split_kind`.
_NUMERIC = 0
_BITSET = 1
_HASH = 2


def read_trees(estimator: Any, members: list[Any], categories: Categories) -> list[Nodes]:
    """Copy the trees of these members of the estimator.

    `leaf_value` keeps scikit-learn's shape: (leaves, targets, the most classes that a target has).
    """
    states = [member.tree_.__getstate__() for member in members]
    for state in states:
        refuse_unknown(state, _STATE_KEYS)
        refuse_unknown(state["nodes"].dtype.names, _NODE_FIELDS)
    kinds = [_split_kinds(state["nodes"]) for state in states]
    set_count = sum(map(np.count_nonzero, kinds))
    encoders = [getattr(member, "_preprocessor", None) for member in members if member is not estimator]
    if (set_count and categories.labels is None) or any(encoder is not None for encoder in encoders):
        raise UnsupportedModelError(
            f"This {type(estimator).__name__} has trees with categorical splits, but not the one encoder "
            "that gives their labels codes. Compile the tree or the forest that fit was called on."
        )
    code_counts = categories.code_counts()
    SET_LIMIT.check(set_count * int(code_counts.max(initial=0)))
    trees = [_tree(state, its_kinds, code_counts) for state, its_kinds in zip(states, kinds, strict=True)]
    return [with_nulls_as_missing(tree, categories) for tree in trees]


def _split_kinds(nodes: Array) -> Array:
    """Return each node's kind of split. A leaf counts as numeric."""
    if "split_kind" not in (nodes.dtype.names or ()):
        return np.full(len(nodes), _NUMERIC)
    kinds = np.where(nodes["left_child"] >= 0, nodes["split_kind"], _NUMERIC)
    refuse_unknown(np.unique(kinds).tolist(), (_NUMERIC, _BITSET, _HASH), "split_kind")
    return kinds


def _tree(state: dict[str, Any], kinds: Array, code_counts: Array) -> Nodes:
    records = state["nodes"]
    # What a leaf has in the fields of a split is cleared, since it may be unset.
    is_split = records["left_child"] >= 0
    is_categorical = kinds != _NUMERIC
    threshold = np.where(is_split, records["threshold"], 0.0)
    threshold[is_categorical] = np.arange(is_categorical.sum())
    return Nodes(
        left=records["left_child"],
        right=records["right_child"],
        feature=np.where(is_split, records["feature"], 0),
        threshold=threshold,
        is_categorical=is_categorical,
        missing_goes_left=is_split & (records["missing_go_to_left"] != 0),
        cover=records["weighted_n_node_samples"],
        leaf_value=state["values"][~is_split],
        sets=_sets(records[is_categorical], code_counts),
    )


def _sets(splits: Array, code_counts: Array) -> Array:
    """Return a row of bits for each of these categorical splits, set for the codes that go left."""
    codes = np.arange(code_counts.max(initial=0), dtype=np.uint32)
    goes_left = np.zeros((len(splits), len(codes)), bool)
    if len(splits):
        words = splits["left_cat_bitset"].astype("<u4")
        goes_left[:] = np.unpackbits(words.view(np.uint8), axis=1, count=len(codes), bitorder="little")
        is_hashed = splits["split_kind"] == _HASH
        goes_left[is_hashed] = _hash(words[is_hashed, :1] ^ codes) & 1
        goes_left &= codes < code_counts[splits["feature"], None]
    return np.packbits(goes_left, axis=1, bitorder="little")


def _hash(numbers: Array) -> Array:
    """Return the "lowbias32" hash of each uint32, as scikit-learn's `mix_uint32` does."""
    numbers = (numbers ^ numbers >> 16) * np.uint32(0x7FEB352D)
    numbers = (numbers ^ numbers >> 15) * np.uint32(0x846CA68B)
    hashes: Array = numbers ^ numbers >> 16
    return hashes
