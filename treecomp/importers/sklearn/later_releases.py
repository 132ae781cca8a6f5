"""How to check a live object from a release that is newer than the tested ones."""

from __future__ import annotations

import copy
from typing import Any

from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.sklearn.estimators import called_trees, kind_of
from treecomp.importers.sklearn.saved import Kind
from treecomp.process.libraries import is_instance

_ATTRIBUTES = """
    tree_ estimators_ estimators_features_ _predictors _bin_mapper n_trees_per_iteration_ n_estimators
    n_features_in_ feature_names_in_ n_outputs_ classes_ n_classes_
    categorical_features is_categorical_ _is_categorical_remapped _preprocessor _categorical_encoder
    _categorical_counts max_bins
    init_ _baseline_prediction learning_rate _loss
    _average_path_length_per_tree _decision_path_lengths _max_features _max_samples offset_
    splitter monotonic_cst n_jobs verbose
"""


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
    newest_tested=(1, 10, 0), attributes=set(_ATTRIBUTES.split()), predict=_predict, parts=called_trees
)
