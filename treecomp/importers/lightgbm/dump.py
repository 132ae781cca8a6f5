"""Flatten the nested JSON of LightGBM's `dump_model` into the fields of its text format."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from treecomp.errors import UnsupportedModelError, require
from treecomp.forest import Forest
from treecomp.importers.fields import Fields, get, get_count, get_list, quoted, refuse_unknown, unknown
from treecomp.importers.lightgbm.codes import ValueRanges
from treecomp.importers.lightgbm.model import LightgbmModel, to_forest
from treecomp.importers.lightgbm.splits import (
    CATEGORICAL_BIT,
    DEFAULT_LEFT_BIT,
    MISSING_TYPE_SHIFT,
    MISSING_TYPES,
)

# fmt: off
_MODEL_KEYS = {
    "name", "version", "num_class", "num_tree_per_iteration", "label_index", "max_feature_idx", "objective",
    "average_output", "feature_names", "monotone_constraints", "feature_infos", "tree_info",
    "feature_importances", "pandas_categorical",
}
_TREE_KEYS = {"tree_index", "num_leaves", "num_cat", "shrinkage", "tree_structure"}
_SPLIT_KEYS = {
    "split_index", "split_feature", "split_gain", "threshold", "decision_type", "default_left",
    "missing_type", "internal_value", "internal_weight", "internal_count", "left_child", "right_child",
}
_LEAF_KEYS = {
    "leaf_index", "leaf_value", "leaf_weight", "leaf_count", "leaf_const", "leaf_features", "leaf_coeff",
}
# fmt: on
# JSON has no infinity, so a dump has this in its place. In format v2 the trees themselves hold this number.
_DUMPED_INFINITY = 1e300


def is_dump(document: Fields) -> bool:
    return "tree_info" in document


def parse(document: Fields, options: Fields) -> Forest:
    refuse_unknown(document, _MODEL_KEYS)
    get(document, "average_output", bool, False)  # Only checks its type.
    names = get_list(document, "feature_names", str)
    infos_by_name = get(document, "feature_infos", dict, {})
    infinity = _DUMPED_INFINITY if document.get("version") == "v2" else math.inf
    trees = [_flatten_tree(tree, infinity) for tree in get_list(document, "tree_info", dict)]
    has_linear_terms = any("is_linear" in tree for tree in trees)
    # Format v3 is that of 2.3 to 3.3, and these importances came with 3.0.
    if document.get("version") == "v3" and "feature_importances" in document and not has_linear_terms:
        raise UnsupportedModelError(
            "This dump may be from LightGBM 3.2, which leaves out the terms of linear trees without a trace. "
            "Give the Booster, or the text that save_model writes. If the model was trained without "
            'linear_tree, you can instead change the dump\'s "version" to "v4".'
        )
    feature_infos = [get(infos_by_name, name, dict, {}) for name in names]
    model = LightgbmModel(
        header=document,
        trees=trees,
        feature_names=names,
        categorical_features={feature for feature, info in enumerate(feature_infos) if info.get("values")},
        value_ranges=_value_ranges(feature_infos),
        pandas_categorical=document.get("pandas_categorical"),
        is_before_3_3=document.get("version") in ("v2", "v3") and not has_linear_terms,
    )
    return to_forest(model, options)


def _value_ranges(feature_infos: list[dict[str, Any]]) -> ValueRanges:
    ranges = {}
    for feature, info in enumerate(feature_infos):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            least = 0 if info["values"] else info["min_value"]  # A missing category is listed as -1.
            ranges[feature] = float(least), float(info["max_value"])
    return ranges


def _flatten_tree(tree: Fields, infinity: float) -> dict[str, Any]:
    refuse_unknown(tree, _TREE_KEYS)
    splits, leaves = _splits_and_leaves(get(tree, "tree_structure", dict))
    fields: dict[str, Any] = {"num_leaves": get_count(tree, "num_leaves")}
    for key in ("split_feature", "internal_count"):
        fields[key] = [split.get(key) for split in splits]
    for key in ("left_child", "right_child"):
        fields[key] = [_as_child(split[key]) for split in splits]
    for key in ("leaf_value", "leaf_count"):
        fields[key] = [leaf.get(key) for leaf in leaves]
    fields["decision_type"] = [_decision_type(split) for split in splits]
    fields |= _threshold_fields(splits, infinity)
    if any("leaf_const" in leaf for leaf in leaves):
        fields |= _linear_fields(leaves)
    return fields


def _splits_and_leaves(root: Fields) -> tuple[list[Fields], list[Fields]]:
    """Return the splits and the leaves, each by index. It does not recurse, as trees can be very deep."""
    splits = {}
    leaves = {}
    pending = [root]
    while pending:
        node = pending.pop()
        if "split_index" in node:
            refuse_unknown(node, _SPLIT_KEYS)
            splits[_as_child(node)] = node
            pending += [get(node, "left_child", dict), get(node, "right_child", dict)]
        else:
            refuse_unknown(node, _LEAF_KEYS)
            leaves[~_as_child(node)] = node
    have_no_gaps = all(sorted(nodes) == list(range(len(nodes))) for nodes in (splits, leaves))
    root_is_first = _as_child(root) in (0, ~0)
    require(have_no_gaps and root_is_first, "a tree's nodes are not numbered from 0")
    return [splits[index] for index in sorted(splits)], [leaves[index] for index in sorted(leaves)]


def _as_child(node: Fields) -> int:
    """Return a child as the text has it: a split's index, or the bitwise complement of a leaf's."""
    if "split_index" in node:
        return get_count(node, "split_index")
    return ~get_count(node, "leaf_index", 0)  # The only leaf of a tree has no index.


def _decision_type(split: Fields) -> int:
    operator = get(split, "decision_type", str)
    missing_type = get(split, "missing_type", str)
    if operator not in ("<=", "==") or missing_type not in MISSING_TYPES:
        raise unknown(f"a split of type {quoted(operator)} with the missing type {quoted(missing_type)}")
    decision_type = MISSING_TYPES.index(missing_type) << MISSING_TYPE_SHIFT
    if operator == "==":
        decision_type |= CATEGORICAL_BIT
    if get(split, "default_left", bool):
        decision_type |= DEFAULT_LEFT_BIT
    return decision_type


def _threshold_fields(splits: list[Fields], infinity: float) -> dict[str, Any]:
    """Return the thresholds' fields. Sets of categories stay as lists, under a key that the text lacks."""
    thresholds: list[Any] = []
    category_sets: list[list[int]] = []
    for split in splits:
        threshold: Any = split.get("threshold")
        if split["decision_type"] == "==":
            category_sets.append(_categories(threshold))
            threshold = len(category_sets) - 1
        elif threshold in (_DUMPED_INFINITY, -_DUMPED_INFINITY):
            threshold = math.copysign(infinity, threshold)
        thresholds.append(threshold)
    return {"threshold": thresholds, "num_cat": len(category_sets), "category_sets": category_sets}


def _categories(threshold: object) -> list[int]:
    """Read a set such as "1||4||7"."""
    words = [word for word in str(threshold).split("||") if word]
    return sorted({get_count({"a category": word}, "a category") for word in words})


def _linear_fields(leaves: list[Fields]) -> dict[str, Any]:
    fields: dict[str, Any] = {"is_linear": 1, "leaf_const": [leaf.get("leaf_const") for leaf in leaves]}
    for key in ("leaf_features", "leaf_coeff"):
        fields[key] = [term for leaf in leaves for term in get(leaf, key, list)]
    fields["num_features"] = [len(leaf["leaf_features"]) for leaf in leaves]
    coefficient_counts = [len(leaf["leaf_coeff"]) for leaf in leaves]
    counts_agree = fields["num_features"] == coefficient_counts
    require(counts_agree, "a linear leaf has not as many coefficients as features")
    return fields
