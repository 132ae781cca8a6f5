"""Save the models that are made of `sklearn.tree`'s trees: all but HistGradientBoosting."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Link
from treecomp.importers.sklearn.attributes import feature_names, link_of, name_of
from treecomp.importers.sklearn.saved import Head, Kind, Nodes, to_bytes
from treecomp.importers.wrappers import is_overridden
from treecomp.process.libraries import is_instance

_RANDOM_STRATEGY = "stratified"  # A DummyClassifier's probabilities then differ by row.


def save_tree(tree: Any) -> bytes:
    # A lone tree returns its leaf as it is. Only -0.0 can be added to every float and change none.
    return _save_mean(tree, Kind.TREE, [tree], start=-0.0)


def save_forest(forest: Any) -> bytes:
    return _save_mean(forest, Kind.FOREST, forest.estimators_, start=0.0)


def _save_mean(estimator: Any, kind: Kind, members: list[Any], start: float) -> bytes:
    class_counts = np.atleast_1d(getattr(estimator, "n_classes_", ())).tolist()
    trees = [_nodes(member.tree_, _node_values(member.tree_, class_counts)) for member in members]
    head = Head(
        kind=kind,
        objective=name_of(estimator.criterion),
        feature_count=int(estimator.n_features_in_),
        feature_names=feature_names(estimator),
        leaves_hold_two_classes=class_counts == [2],
    )
    return to_bytes(head, np.full(trees[0].leaf_value.shape[1], start), trees)


def _node_values(tree: Any, class_counts: list[int]) -> Array:
    """Per node: each target's value, or for a classifier each target's probabilities, side by side."""
    values: Array = tree.value  # (nodes, targets, the most classes that a target has)
    if not class_counts:
        return values[:, :, 0]
    return np.hstack([values[:, target, :count] for target, count in enumerate(class_counts)])


def save_boosting(booster: Any) -> bytes:
    # Its regressors apply no link, whatever the loss.
    link, link_scale = link_of(booster) if hasattr(booster, "classes_") else (Link.IDENTITY, 1.0)
    head = Head(
        kind=Kind.BOOSTING,
        objective=name_of(booster.loss),
        link=link,
        link_scale=link_scale,
        feature_count=int(booster.n_features_in_),
        feature_names=feature_names(booster),
    )
    trees = [
        _nodes(member.tree_, float(booster.learning_rate) * member.tree_.value[:, 0])
        for member in booster.estimators_.ravel()
    ]
    return to_bytes(head, _starting_scores(booster), trees)


def _starting_scores(booster: Any) -> Array:
    if not _is_constant(booster.init_):
        raise UnsupportedModelError(
            f"This {type(booster).__name__} starts from the predictions of a {type(booster.init_).__name__}, "
            "which can differ by row. Fit it with init=None or init='zero'."
        )
    any_row = np.zeros((1, booster.n_features_in_), np.float32)
    scores: Array = booster._raw_predict_init(any_row)[0]
    return scores


def _is_constant(init: Any) -> bool:
    if isinstance(init, str):
        return init == "zero"
    return (
        any(is_instance(init, "sklearn.dummy", name) for name in ("DummyClassifier", "DummyRegressor"))
        and init.strategy != _RANDOM_STRATEGY
        and not any(is_overridden(init, method, "sklearn") for method in ("predict", "predict_proba"))
    )


def save_isolation_forest(forest: Any) -> bytes:
    # With all the features, the trees are given the rows as they are, whatever `estimators_features_` says.
    picks_features = forest._max_features != forest.n_features_in_
    trees = []
    for number, member in enumerate(forest.estimators_):
        nodes_on_path = forest._decision_path_lengths[number]
        path_length = nodes_on_path + forest._average_path_length_per_tree[number] - 1.0
        nodes = _nodes(member.tree_, path_length[:, None])
        if picks_features:
            nodes = nodes._replace(feature=forest.estimators_features_[number][nodes.feature])
        trees.append(nodes)
    head = Head(
        kind=Kind.ISOLATION,
        objective="isolation",
        link=Link.ISOLATION,
        link_scale=_usual_path_length(forest),
        feature_count=int(forest.n_features_in_),
        feature_names=feature_names(forest),
    )
    return to_bytes(head, np.zeros(1), trees)


def _usual_path_length(forest: Any) -> float:
    """The c(n) by which an isolation forest divides. Its own function is called, for the last bit."""
    average_path_length = sys.modules["sklearn.ensemble._iforest"]._average_path_length
    return float(average_path_length([forest._max_samples])[0])


def _nodes(tree: Any, node_values: Array) -> Nodes:
    """`tree` is a `tree_`. What a leaf has in the fields of a split is cleared, since it may be unset."""
    is_split = tree.children_left >= 0
    return Nodes(
        left=tree.children_left,
        right=tree.children_right,
        feature=np.where(is_split, tree.feature, 0),
        threshold=np.where(is_split, tree.threshold, 0.0),
        is_categorical=np.zeros(len(is_split), bool),
        missing_goes_left=is_split & (tree.missing_go_to_left != 0),
        cover=tree.weighted_n_node_samples,
        leaf_value=node_values[~is_split],
    )
