"""Tiny scikit-learn models of every kind, and their answers.

It imports no other trainer, so that it runs beside any release of scikit-learn.
"""

import re
from functools import cache

import numpy as np
import pandas as pd
import sklearn
from sklearn import dummy, ensemble, tree
from sklearn.base import clone, is_classifier

from treecomp.importers import import_forest, read_source

RELEASE = tuple(map(int, re.findall(r"\d+", sklearn.__version__)[:2]))
MOST_ULPS = 4  # Between a model's predictions and scikit-learn's, for models of this size.

_RANDOM = np.random.default_rng(0)
ROWS = _RANDOM.normal(size=(240, 4))
HOLED_ROWS = np.where(_RANDOM.random(ROWS.shape) < [0.15, 0, 0.15, 0], np.nan, ROWS)
# It depends on a hole, so that some splits only ask whether a value is missing.
SIGNAL = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2] + ROWS[:, 3] ** 2 + 2 * np.isnan(HOLED_ROWS[:, 2]) - 1
POSITIVE = np.exp(SIGNAL / 3)
TWO = np.array(["no", "yes"])[(SIGNAL > 0).astype(int)]
THREE = np.digitize(SIGNAL, [-0.5, 0.8]) * 10
TEN = np.digitize(SIGNAL, np.quantile(SIGNAL, np.arange(1, 10) / 10))  # NumPy sums over eight in pairs.
TWO_VALUES = np.column_stack([SIGNAL, POSITIVE])
TWO_LABELS = np.column_stack([THREE, SIGNAL > 0])

SHOPS = [-4, 3, 7, 40, 412, 2**24 + 1, np.nan]
CITIES = ["Oslo", "Bern", "Łódź", "Lima", np.nan]
_SHOP = _RANDOM.integers(len(SHOPS), size=len(ROWS))
_CITY = _RANDOM.integers(len(CITIES), size=len(ROWS))
BY_CATEGORY = SIGNAL + 3 * np.sin(2 * _SHOP) + 3 * np.cos(2 * _CITY)
SHOP_ROWS = np.insert(HOLED_ROWS, 2, np.take(SHOPS, _SHOP), axis=1)
FRAME = pd.DataFrame(SHOP_ROWS, columns=["a", "b c", "shop", "d", "e"])
FRAME["city"] = pd.Categorical([CITIES[city] for city in _CITY])


def _trees(estimator_class, **options):
    return estimator_class(n_estimators=3, max_leaf_nodes=12, **options)


def _hist(role, **options):
    estimator_class = getattr(ensemble, f"HistGradientBoosting{role}")
    return estimator_class(**{"max_iter": 3, "max_leaf_nodes": 6, "min_samples_leaf": 5, **options})


def _boosting(role, **options):
    return getattr(ensemble, f"GradientBoosting{role}")(n_estimators=3, learning_rate=0.13, **options)


def _isolation(**options):
    return ensemble.IsolationForest(**{"n_estimators": 7, "max_samples": 24, **options})


# By name: the estimator, and its target.
CASES = {
    "tree": (tree.DecisionTreeRegressor(min_samples_leaf=4), SIGNAL),
    "tree-pruned": (tree.DecisionTreeClassifier(ccp_alpha=0.01), TWO),
    "tree-one-class": (tree.DecisionTreeClassifier(), THREE * 0),
    "tree-two-labels": (tree.ExtraTreeClassifier(max_depth=4), TWO_LABELS),
    "tree-two-values": (tree.ExtraTreeRegressor(max_depth=4), TWO_VALUES),
    "forest": (_trees(ensemble.RandomForestRegressor, criterion="poisson"), POSITIVE),
    "forest-monotonic": (_trees(ensemble.RandomForestClassifier, monotonic_cst=[1, 0, 0, 0]), TWO),
    "forest-binary": (_trees(ensemble.RandomForestClassifier), TWO),
    "forest-three-classes": (_trees(ensemble.RandomForestClassifier, class_weight="balanced"), THREE),
    "forest-two-labels": (_trees(ensemble.ExtraTreesClassifier), TWO_LABELS),
    "forest-two-values": (_trees(ensemble.ExtraTreesRegressor), TWO_VALUES),
    "boosting": (_boosting("Regressor"), SIGNAL),
    "boosting-from-zero": (_boosting("Regressor", loss="huber", init="zero", subsample=0.5), SIGNAL),
    "boosting-from-median": (_boosting("Regressor", init=dummy.DummyRegressor(strategy="median")), SIGNAL),
    "boosting-binary": (_boosting("Classifier"), TWO),
    "boosting-exponential": (_boosting("Classifier", loss="exponential"), TWO),
    "boosting-ten-classes": (_boosting("Classifier", max_depth=1), TEN),
    "hist": (_hist("Regressor", loss="quantile", quantile=0.3), SIGNAL),
    "hist-poisson": (_hist("Regressor", loss="poisson"), POSITIVE),
    "hist-no-splits": (_hist("Regressor", min_samples_leaf=500), SIGNAL),
    "hist-binary": (_hist("Classifier", early_stopping=True), TWO),
    "hist-ten-classes": (_hist("Classifier", max_leaf_nodes=3, max_iter=2), TEN),
    "hist-categories": (_hist("Regressor", categorical_features=[2]), BY_CATEGORY),
    "isolation": (_isolation(), None),
    "isolation-some-features": (_isolation(max_features=2, contamination=0.1), None),
    "isolation-one-sample": (_isolation(max_samples=1), None),
}

# These are fitted with a categorical feature, which takes scikit-learn 1.10.
ALL_CATEGORY_CASES = {
    "tree-categories": (tree.DecisionTreeRegressor(max_depth=5, ccp_alpha=0.01), BY_CATEGORY),
    "tree-hashed-categories": (tree.ExtraTreeClassifier(max_depth=5), TWO_LABELS),
    "forest-categories": (_trees(ensemble.RandomForestRegressor), BY_CATEGORY),
    "forest-binary-categories": (_trees(ensemble.RandomForestClassifier), BY_CATEGORY > 0),
    "forest-hashed-categories": (_trees(ensemble.ExtraTreesClassifier), np.digitize(BY_CATEGORY, [-2, 2])),
}
CATEGORY_CASES = ALL_CATEGORY_CASES if RELEASE >= (1, 10) else {}


@cache
def fitted(name):
    """It is trained with missing values if this release takes them."""
    estimator, target = (CASES | CATEGORY_CASES)[name]
    estimator = clone(estimator).set_params(random_state=0)
    if name in CATEGORY_CASES:
        return estimator.set_params(categorical_features=[2]).fit(SHOP_ROWS, target)
    if name == "hist-categories":
        return estimator.fit(SHOP_ROWS, target)
    try:
        return estimator.fit(HOLED_ROWS, target)
    except ValueError:
        return estimator.fit(ROWS, target)


@cache
def fitted_on_frame():
    return _hist("Regressor", categorical_features=["shop", "city"], max_iter=6).fit(FRAME, BY_CATEGORY)


def forest_of(source):
    return import_forest(read_source(source))


def assert_within_ulps(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_array_max_ulp(got, wanted, MOST_ULPS)


def takes(estimator, value):
    """Whether the estimator accepts the value in its first column."""
    row = np.zeros((1, estimator.n_features_in_))
    row[0, 0] = value
    try:
        estimator.predict(row)
    except ValueError:
        return False
    return True


def probes(estimator, count=400):
    """Rows of thresholds, their neighbours in both precisions, and the odd values that it accepts."""
    random = np.random.default_rng(0)
    forest = forest_of(estimator)
    odd = [0.0, -0.0, 1e-40, 3e38, *(each for each in (np.nan, np.inf, -np.inf) if takes(estimator, each))]
    rows = np.empty((count, estimator.n_features_in_))
    for feature in range(rows.shape[1]):
        cuts = forest.threshold[(forest.feature == feature) & np.isfinite(forest.threshold)]
        near = [np.nextafter(cuts.astype(kind), kind(to)) for kind in (np.float32, float) for to in (-9, 9)]
        values = np.concatenate([cuts, *near, odd, random.normal(size=len(cuts) + 5)])
        if feature in forest.schema.categorical_features:
            values = [*SHOPS, 0, 1, 2, 3.5, -1, 2**24]
        rows[:, feature] = random.choice(values, count)
    return rows


def predictions(estimator, rows):
    """What `Model.predict` must give."""
    if isinstance(estimator, ensemble.IsolationForest):
        return estimator.score_samples(rows)
    if not is_classifier(estimator):
        return estimator.predict(rows)
    probabilities = estimator.predict_proba(rows)
    if isinstance(probabilities, list):
        return np.hstack(probabilities)
    return probabilities if probabilities.shape[1] > 2 else probabilities[:, -1]


def raw_scores(estimator, rows):
    if isinstance(estimator, ensemble.IsolationForest):
        return _mean_path_length(estimator, rows)
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(rows)
    if isinstance(estimator, ensemble.HistGradientBoostingRegressor):
        return estimator._raw_predict(rows)[:, 0]
    return predictions(estimator, rows)


def leaves(estimator, rows):
    """Return (rows, trees), or None for HistGradientBoosting, which does not tell."""
    if hasattr(estimator, "apply"):
        return estimator.apply(rows).reshape(len(rows), -1).astype(np.int32)
    if not isinstance(estimator, ensemble.IsolationForest):
        return None
    rows = rows.astype(np.float32)
    picks_features = estimator.max_features != 1.0
    members = zip(estimator.estimators_, estimator.estimators_features_, strict=True)
    found = [member.tree_.apply(rows[:, columns] if picks_features else rows) for member, columns in members]
    return np.column_stack(found).astype(np.int32)


def _mean_path_length(forest, rows):
    """scikit-learn does not return it, so this adds up its numbers as it does."""
    total = np.zeros(len(rows))
    for number, leaf in enumerate(leaves(forest, rows).T):
        depth = forest._decision_path_lengths[number][leaf]
        total += depth + forest._average_path_length_per_tree[number][leaf] - 1.0
    return total / len(forest.estimators_)
