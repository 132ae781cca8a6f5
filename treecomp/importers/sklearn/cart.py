"""Save the models that are made of `sklearn.tree`'s trees: all but HistGradientBoosting."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Link
from treecomp.importers.sklearn.attributes import head_of, link_of, name_of
from treecomp.importers.sklearn.cart_nodes import read_trees
from treecomp.importers.sklearn.categories import Categories, read_categories
from treecomp.importers.sklearn.saved import Kind, to_bytes
from treecomp.importers.wrappers import installed_release, is_overridden
from treecomp.process.libraries import is_instance

_RANDOM_STRATEGY = "stratified"  # A DummyClassifier's probabilities then differ by row.


def save_tree(tree: Any) -> bytes:
    # A lone tree returns its leaf as it is. Only -0.0 can be added to every float and change none.
    return _save_mean(tree, Kind.TREE, [tree], start=-0.0)


def save_forest(forest: Any) -> bytes:
    return _save_mean(forest, Kind.FOREST, forest.estimators_, start=0.0)


def _save_mean(estimator: Any, kind: Kind, members: list[Any], start: float) -> bytes:
    class_counts = np.atleast_1d(getattr(estimator, "n_classes_", ())).tolist()
    categories = read_categories(estimator, "categorical")
    trees = [
        tree._replace(leaf_value=_side_by_side(tree.leaf_value, class_counts))
        for tree in read_trees(estimator, members, categories)
    ]
    head = head_of(
        estimator,
        kind=kind,
        objective=name_of(estimator.criterion),
        leaves_hold_two_classes=class_counts == [2],
        # It depends on the release, the criterion and the constraints. A forest asks its first tree too.
        refuses_missing_values=not members[0]._support_missing_values(np.empty((0, 0))),
        **categories._asdict(),
    )
    return to_bytes(head, np.full(trees[0].leaf_value.shape[1], start), trees)


def _side_by_side(values: Array, class_counts: list[int]) -> Array:
    """Return, per leaf, each target's value, or for a classifier each target's probabilities."""
    if not class_counts:
        return values[:, :, 0]
    return np.hstack([values[:, target, :count] for target, count in enumerate(class_counts)])


def save_boosting(booster: Any) -> bytes:
    # Its regressors apply no link, whatever the loss.
    link, link_scale = link_of(booster) if hasattr(booster, "classes_") else (Link.IDENTITY, 1.0)
    head = head_of(
        booster,
        kind=Kind.BOOSTING,
        objective=name_of(booster.loss),
        link=link,
        link_scale=link_scale,
        refuses_missing_values=True,
    )
    trees = [
        tree._replace(leaf_value=float(booster.learning_rate) * tree.leaf_value[:, 0])
        for tree in read_trees(booster, booster.estimators_.ravel(), Categories())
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
    for index, tree in enumerate(read_trees(forest, forest.estimators_, Categories())):
        nodes_on_path = forest._decision_path_lengths[index]
        path_length = nodes_on_path + forest._average_path_length_per_tree[index] - 1.0
        feature = tree.feature
        if picks_features:
            feature = forest.estimators_features_[index][feature]
        trees.append(tree._replace(feature=feature, leaf_value=path_length[tree.left < 0, None]))
    head = head_of(
        forest,
        kind=Kind.ISOLATION,
        objective="isolation",
        link=Link.ISOLATION,
        link_scale=_usual_path_length(forest),
        refuses_missing_values=installed_release("sklearn") < (1, 6),
    )
    return to_bytes(head, np.zeros(1), trees)


def _usual_path_length(forest: Any) -> float:
    """Return the c(n) by which an isolation forest divides. Its own function gives the last bit."""
    average_path_length = sys.modules["sklearn.ensemble._iforest"]._average_path_length
    return float(average_path_length([forest._max_samples])[0])
