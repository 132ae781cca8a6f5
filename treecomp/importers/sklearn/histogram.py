"""Save a HistGradientBoosting model, which has trees of its own and an encoder for its categories."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.forest import Array
from treecomp.importers.fields import refuse_unknown
from treecomp.importers.sklearn.attributes import head_of, link_of, name_of
from treecomp.importers.sklearn.categories import read_categories, with_nulls_as_missing
from treecomp.importers.sklearn.saved import Kind, Nodes, to_bytes

# fmt: off
_NODE_FIELDS = {
    "is_leaf", "left", "right", "feature_idx", "num_threshold", "missing_go_to_left", "is_categorical",
    "bitset_idx", "value", "count", "gain", "depth", "bin_threshold",
}
# fmt: on
_PREDICTOR_ATTRIBUTES = {"nodes", "raw_left_cat_bitsets", "binned_left_cat_bitsets"}


def save(booster: Any) -> bytes:
    link, link_scale = link_of(booster)
    categories = read_categories(booster, "encoder")
    head = head_of(
        booster,
        kind=Kind.HISTOGRAM,
        objective=name_of(booster.loss),
        link=link,
        link_scale=link_scale,
        **categories._asdict(),
    )
    columns = _columns(booster)
    trees = [
        with_nulls_as_missing(_tree(predictor, columns), categories)
        for iteration in booster._predictors
        for predictor in iteration
    ]
    # scikit-learn adds it to zeros, which makes 0.0 of -0.0.
    base_margin = 0.0 + np.ravel(booster._baseline_prediction)
    return to_bytes(head, base_margin, trees)


def _columns(booster: Any) -> Array:
    """Return the input's column for each feature of the trees. The encoder puts categorical ones first."""
    if booster._preprocessor is None:
        return np.arange(booster.n_features_in_)
    return np.append(np.flatnonzero(booster.is_categorical_), np.flatnonzero(~booster.is_categorical_))


def _tree(predictor: Any, columns: Array) -> Nodes:
    refuse_unknown(vars(predictor), _PREDICTOR_ATTRIBUTES)
    records = predictor.nodes
    refuse_unknown(records.dtype.names, _NODE_FIELDS)
    is_split = records["is_leaf"] == 0
    is_categorical = is_split & (records["is_categorical"] != 0)
    return Nodes(
        left=np.where(is_split, records["left"].astype(np.int64), -1),
        right=np.where(is_split, records["right"].astype(np.int64), -1),
        feature=columns[records["feature_idx"]],
        threshold=np.where(is_categorical, records["bitset_idx"], records["num_threshold"]),
        is_categorical=is_categorical,
        missing_goes_left=records["missing_go_to_left"] != 0,
        cover=records["count"],
        leaf_value=records["value"][~is_split, None],
        sets=predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8),
    )
