"""Save a HistGradientBoosting model, which has trees of its own and an encoder for its categories."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Label
from treecomp.importers.sklearn.attributes import feature_names, link_of, name_of
from treecomp.importers.sklearn.saved import Head, Kind, Nodes, to_bytes


def save(booster: Any) -> bytes:
    link, link_scale = link_of(booster)
    head = Head(
        kind=Kind.HISTOGRAM,
        objective=name_of(booster.loss),
        link=link,
        link_scale=link_scale,
        feature_count=int(booster.n_features_in_),
        feature_names=feature_names(booster),
        labels=_labels(booster),
    )
    columns = _columns(booster)
    trees = []
    sets = []
    set_count = 0
    for iteration in booster._predictors:
        for predictor in iteration:
            trees.append(_nodes(predictor.nodes, columns, first_set=set_count))
            sets.append(predictor.raw_left_cat_bitsets.astype("<u4"))
            set_count += len(sets[-1])
    # scikit-learn adds it to zeros, which makes 0.0 of -0.0.
    base_margin = 0.0 + np.ravel(booster._baseline_prediction)
    return to_bytes(head, base_margin, trees, sets)


def _columns(booster: Any) -> Array:
    """The input's column for each feature of the trees. The encoder puts the categorical ones first."""
    if booster._preprocessor is None:
        return np.arange(booster.n_features_in_)
    return np.append(np.flatnonzero(booster.is_categorical_), np.flatnonzero(~booster.is_categorical_))


def _nodes(nodes: Array, columns: Array, first_set: int) -> Nodes:
    is_split = nodes["is_leaf"] == 0
    is_categorical = is_split & (nodes["is_categorical"] != 0)
    set_number = first_set + nodes["bitset_idx"].astype(np.int64)
    return Nodes(
        left=np.where(is_split, nodes["left"].astype(np.int64), -1),
        right=np.where(is_split, nodes["right"].astype(np.int64), -1),
        feature=columns[nodes["feature_idx"]],
        threshold=np.where(is_categorical, set_number, nodes["num_threshold"]),
        is_categorical=is_categorical,
        missing_goes_left=nodes["missing_go_to_left"] != 0,
        cover=nodes["count"],
        leaf_value=nodes["value"][~is_split, None],
    )


def _labels(booster: Any) -> list[list[Label]] | None:
    if booster._preprocessor is None:
        return None
    labels: list[list[Label]] = [[] for _ in range(booster.n_features_in_)]
    encoder = booster._preprocessor.named_transformers_["encoder"]
    for column, categories in zip(np.flatnonzero(booster.is_categorical_), encoder.categories_, strict=True):
        # If training had NaN, it is listed last, and has no code.
        labels[column] = [_label(each, booster, int(column)) for each in categories if not _is_nan(each)]
    return labels


def _is_nan(category: object) -> bool:
    return isinstance(category, float | np.floating) and bool(np.isnan(category))


def _label(category: object, booster: Any, column: int) -> Label:
    is_numpy_label = isinstance(category, np.generic) and category.dtype.kind in "biufU"
    label = category.item() if is_numpy_label else category  # type: ignore[attr-defined]
    if isinstance(label, Label):
        return label
    names = feature_names(booster)
    where = f"This {type(booster).__name__} has, in column {repr(names[column]) if names else column},"
    if label is None:
        raise UnsupportedModelError(
            f"{where} None as a category of its own, and treecomp reads None as a missing value. "
            "Replace None with NaN or with a word, and fit it again."
        )
    raise UnsupportedModelError(
        f"{where} the category {label!r:.60}, which is neither text nor a number. "
        "Convert the column to text, and fit it again."
    )
