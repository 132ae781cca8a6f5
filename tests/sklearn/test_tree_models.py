"""The stand-ins for scikit-learn's own models give its bits and its labels, and reject what it rejects."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import ensemble
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor

import treecomp.sklearn
from tests.support.sklearn_models import CASES, ROWS, SIGNAL, fitted, probes, takes
from tests.support.stand_ins import assert_acts_alike, assert_same_results, tags_of
from treecomp import InputError

FRAME = pd.DataFrame(ROWS, columns=list("abcd"))


@pytest.mark.parametrize("name", CASES)
def test_every_method(name):
    original = fitted(name)
    compiled = pickle.loads(pickle.dumps(treecomp.sklearn.compile(original)))
    rows = probes(original)
    assert_acts_alike(compiled, original, rows)
    assert_acts_alike(compiled, original, rows[:1])
    assert tags_of(compiled) == tags_of(original)
    for is_of_kind in (is_classifier, is_regressor, is_outlier_detector):
        assert is_of_kind(compiled) == is_of_kind(original)
    assert hasattr(compiled, "score") == hasattr(original, "score")
    target = CASES[name][1]
    if target is not None and "labels" not in name:  # scikit-learn has no accuracy for several targets.
        assert compiled.score(rows[: len(target)], target) == original.score(rows[: len(target)], target)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("forest-two-labels", "classes_ n_classes_ n_outputs_ n_features_in_ feature_importances_"),
        ("boosting-binary", "classes_ n_estimators_ train_score_ feature_importances_"),
        ("hist-categories", "n_iter_ is_categorical_"),
        ("isolation", "offset_ max_samples_"),
    ],
)
def test_fitted_attributes(name, attributes):
    compiled = treecomp.sklearn.compile(fitted(name))
    for attribute in attributes.split():
        assert_same_results(getattr(compiled, attribute), getattr(fitted(name), attribute))
    assert b"sklearn.tree" not in pickle.dumps(compiled)
    assert clone(compiled) is compiled
    assert type(compiled).__module__ == "treecomp.sklearn"


def test_a_forest_breaks_a_tie_by_both_columns():
    """Both are rounded, so the second can be just above a half and still not the greater."""
    forest = copy.deepcopy(fitted("forest-binary"))
    for member in forest.estimators_:
        member.tree_.value[:] = 0.5 + 1e-15
    assert (forest.predict_proba(ROWS)[:, 1] > 0.5).all()
    assert (forest.predict(ROWS) == "no").all()
    assert_acts_alike(treecomp.sklearn.compile(forest), forest, ROWS)


@pytest.mark.parametrize(
    ("booster", "label"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=1), 1),
        (ensemble.HistGradientBoostingClassifier(max_iter=1), 0),
    ],
)
def test_a_raw_score_of_zero(booster, label):
    rows = np.zeros((4, 1))
    booster.fit(rows, [0, 1, 0, 1])
    assert not booster.decision_function(rows).any()
    assert (treecomp.sklearn.compile(booster).predict(rows) == label).all()
    assert (booster.predict(rows) == label).all()


def test_the_row_that_sets_an_isolation_forests_offset_is_no_outlier():
    rows = ROWS[:101]
    forest = ensemble.IsolationForest(n_estimators=7, contamination=0.1, random_state=0).fit(rows)
    assert (forest.decision_function(rows) == 0).any()
    assert_acts_alike(treecomp.sklearn.compile(forest), forest, rows)


FORMS = {
    "one row": lambda rows: rows[-1:],
    "many rows": lambda rows: np.tile(rows, (20, 1)),
    "strided": lambda rows: rows[::-1],
    "list": lambda rows: rows.tolist(),
    "objects": lambda rows: rows.astype(object),
    "masked": lambda rows: np.ma.masked_greater(rows, 1),
    "frame": pd.DataFrame,
}


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize(
    "name", ["tree-two-values", "forest", "forest-monotonic", "boosting", "hist", "isolation"]
)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39, -3e38])
def test_values_that_the_original_may_reject(name, value):
    compiled = treecomp.sklearn.compile(fitted(name))
    rows = ROWS.copy()
    rows[-1, 0] = value
    for form in FORMS.values():
        if takes(fitted(name), value):
            assert_same_results(compiled.predict(form(rows)), fitted(name).predict(form(rows)))
        else:
            with pytest.raises(InputError, match="contains NaN" if np.isnan(value) else "contains infinity"):
                compiled.predict(form(rows))


@pytest.mark.parametrize("name", ["forest", "boosting", "isolation"])
def test_nan_in_a_sparse_matrix(name):
    compiled = treecomp.sklearn.compile(fitted(name))
    matrix = scipy.sparse.csr_matrix(np.maximum(ROWS, 0))
    assert_same_results(compiled.predict(matrix), fitted(name).predict(matrix))
    matrix.data[0] = np.nan
    with pytest.raises(InputError, match="contains NaN"):
        compiled.predict(matrix)


def test_columns_are_found_by_name():
    booster = ensemble.GradientBoostingRegressor(n_estimators=3).fit(FRAME, SIGNAL)
    compiled = treecomp.sklearn.compile(booster)
    wanted = booster.predict(FRAME)
    assert_same_results(compiled.feature_names_in_, booster.feature_names_in_)
    assert_same_results(compiled.predict(FRAME.iloc[:, ::-1]), wanted)
    assert_same_results(compiled.predict(FRAME.iloc[0, ::-1]), wanted[:1])
    renamed = FRAME.rename(columns={"a": "z"})
    assert_same_results(compiled.predict(renamed, columns="position", n_jobs=1), wanted)
    with pytest.raises(InputError, match="lacks the model's column 'a'"):
        compiled.predict(renamed)


def test_what_a_stand_in_does_not_take():
    compiled = treecomp.sklearn.compile(fitted("tree"))
    assert_same_results(compiled.predict(ROWS, check_input=True), fitted("tree").predict(ROWS))
    with pytest.raises(TypeError, match=r"no option 'raw_score'.*its `model`"):
        compiled.predict(ROWS, raw_score=True)
    with pytest.raises(InputError, match="not a matrix of numbers"):
        compiled.predict([["a", "b", "c", "d"]])
    with pytest.raises(InputError, match="cannot be fitted"):
        compiled.fit(ROWS, SIGNAL)


def test_a_score_of_the_users_own_is_not_replaced():
    regressor = copy.copy(fitted("tree"))
    regressor.__class__ = type("Scored", (type(regressor),), {"score": lambda self, X, y: 0.0})
    assert not hasattr(treecomp.sklearn.compile(regressor), "score")
