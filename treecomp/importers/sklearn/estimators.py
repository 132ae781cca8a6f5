"""Which of scikit-learn's objects are tree models, and the checks that come before one is saved."""

from __future__ import annotations

import copy
import sys
from typing import Any

from treecomp.errors import UnsupportedModelError
from treecomp.importers.later_releases import PREDICTING_METHODS, LaterReleases
from treecomp.importers.sklearn import cart, histogram
from treecomp.importers.sklearn.saved import Kind
from treecomp.importers.wrappers import Saved, installed_release, not_fitted, refuse_override
from treecomp.process.libraries import is_instance

# An ExtraTree is a DecisionTree too, so it comes first.
KINDS = {
    ("sklearn.tree", "ExtraTreeClassifier"): Kind.TREE,
    ("sklearn.tree", "ExtraTreeRegressor"): Kind.TREE,
    ("sklearn.tree", "DecisionTreeClassifier"): Kind.TREE,
    ("sklearn.tree", "DecisionTreeRegressor"): Kind.TREE,
    ("sklearn.ensemble", "RandomForestClassifier"): Kind.FOREST,
    ("sklearn.ensemble", "RandomForestRegressor"): Kind.FOREST,
    ("sklearn.ensemble", "ExtraTreesClassifier"): Kind.FOREST,
    ("sklearn.ensemble", "ExtraTreesRegressor"): Kind.FOREST,
    ("sklearn.ensemble", "GradientBoostingClassifier"): Kind.BOOSTING,
    ("sklearn.ensemble", "GradientBoostingRegressor"): Kind.BOOSTING,
    ("sklearn.ensemble", "HistGradientBoostingClassifier"): Kind.HISTOGRAM,
    ("sklearn.ensemble", "HistGradientBoostingRegressor"): Kind.HISTOGRAM,
    ("sklearn.ensemble", "IsolationForest"): Kind.ISOLATION,
}
_SAVERS = {
    Kind.TREE: cart.save_tree,
    Kind.FOREST: cart.save_forest,
    Kind.BOOSTING: cart.save_boosting,
    Kind.HISTOGRAM: histogram.save,
    Kind.ISOLATION: cart.save_isolation_forest,
}
_OLDEST_RELEASE = (1, 4)  # Before it, a classifier's leaves held counts, and categories had no labels.
_ATTRIBUTES_WITH_TREES = ("tree_", "estimators_", "_predictors")
# The public methods, and the private ones through which they reach the trees.
_METHODS_THAT_REACH_TREES = (
    *PREDICTING_METHODS,
    "predict_log_proba",
    "apply",
    "_validate_X_predict",
    "_preprocess_X",
    "_raw_predict",
    "_raw_predict_init",
    "_predict_iterations",
    "_score_samples",
    "_compute_chunked_score_samples",
    "_compute_score_samples",
)


def kind_of(value: object) -> Kind | None:
    """Return the kind of one of scikit-learn's tree models, or None for any other value."""
    return next((kind for class_name, kind in KINDS.items() if is_instance(value, *class_name)), None)


def reads_its_trees_itself(value: object) -> bool:
    """Tell whether it is a forest of any kind, such as RandomTreesEmbedding, whose trees must stay."""
    return is_instance(value, "sklearn.ensemble._forest", "BaseForest")


def is_fitted(estimator: object) -> bool:
    return any(name in vars(estimator) for name in _ATTRIBUTES_WITH_TREES)


def check_and_save(estimator: Any) -> Saved:
    kind = kind_of(estimator)
    assert kind is not None
    if installed_release("sklearn") < _OLDEST_RELEASE:
        raise UnsupportedModelError(
            f"This {type(estimator).__name__} is from scikit-learn {sys.modules['sklearn'].__version__}, "
            "and treecomp reads 1.4 and later. Upgrade scikit-learn, and fit it again."
        )
    if not is_fitted(estimator):
        raise not_fitted(estimator)
    for part in (estimator, *called_trees(estimator)):
        for method in _METHODS_THAT_REACH_TREES:
            refuse_override(part, method, "sklearn", "Fit scikit-learn's own class")
    return _SAVERS[kind](estimator), {}


def called_trees(estimator: Any) -> list[object]:
    """Return the trees whose own methods it calls to predict: one for each class and set of attributes.

    To check them all would take longer than to save them.
    """
    if kind_of(estimator) not in (Kind.FOREST, Kind.ISOLATION):
        return []
    return list({(type(tree), *vars(tree)): tree for tree in estimator.estimators_}.values())


def _predict(estimator: Any, rows: Any, raw_score: bool) -> Any:
    if kind_of(estimator) is Kind.ISOLATION:
        return None if raw_score else estimator.score_samples(rows)
    if raw_score:
        return estimator.decision_function(rows) if hasattr(estimator, "decision_function") else None
    if kind_of(estimator) is Kind.FOREST:  # Its threads would add up the trees in any order.
        estimator = copy.copy(estimator)
        estimator.n_jobs = 1
    is_classifier = is_instance(estimator, "sklearn.base", "ClassifierMixin")
    return estimator.predict_proba(rows) if is_classifier else estimator.predict(rows)


LATER_RELEASES = LaterReleases(
    newest_tested=(1, 10, 0),
    attributes="""
        tree_ estimators_ estimators_features_ _predictors _bin_mapper n_trees_per_iteration_ n_estimators
        n_features_in_ feature_names_in_ n_outputs_ classes_ n_classes_
        categorical_features is_categorical_ _is_categorical_remapped _preprocessor _categorical_encoder
        _categorical_counts max_bins
        init_ _baseline_prediction learning_rate _loss
        _average_path_length_per_tree _decision_path_lengths _max_features _max_samples offset_
        splitter monotonic_cst n_jobs verbose
    """,
    predict=_predict,
    parts=called_trees,
)
