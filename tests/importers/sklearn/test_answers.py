"""Compiled models against the installed scikit-learn, on and beside every threshold."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, tree
from sklearn._loss.loss import HalfBinomialLoss, HalfTweedieLoss
from sklearn.base import is_classifier

import treecomp
from tests.support import sklearn_models as models
from tests.support.forests import assert_same_bits
from tests.support.sklearn_models import CASES, ROWS, assert_within_ulps, fitted, probes
from treecomp.importers import read_source


def assert_same_answers(estimator, rows):
    model = treecomp.compile(estimator)
    for batch in (rows, rows[:1], rows.astype(np.float32)):
        assert_same_bits(model.predict(batch, raw_score=True), models.raw_scores(estimator, batch))
        assert_within_ulps(model.predict(batch), models.predictions(estimator, batch))


@pytest.mark.parametrize("name", CASES)
def test_scores(name):
    assert_same_answers(fitted(name), probes(fitted(name)))


@pytest.mark.parametrize("name", CASES)
def test_the_schema_says_whether_it_takes_missing_values(name):
    takes_them = models.takes(fitted(name), np.nan)
    assert models.forest_of(fitted(name)).schema.refuses_missing_values is not takes_them


@pytest.mark.parametrize("name", ["tree-pruned", "forest", "boosting-ten-classes", "isolation-some-features"])
def test_leaves_are_those_of_apply(name):
    rows = probes(fitted(name))
    assert_same_bits(treecomp.compile(fitted(name)).predict_leaves(rows), models.leaves(fitted(name), rows))


RANDOM_MODELS = {
    "tree": lambda size: tree.DecisionTreeRegressor(max_depth=size),
    "forest": lambda size: ensemble.RandomForestRegressor(size),
    "extra trees": lambda size: ensemble.ExtraTreesClassifier(size, min_samples_leaf=3),
    "boosting": lambda size: ensemble.GradientBoostingClassifier(n_estimators=size, learning_rate=1 / 3),
    "histogram": lambda size: ensemble.HistGradientBoostingRegressor(max_iter=size, min_samples_leaf=2),
    "isolation": lambda size: ensemble.IsolationForest(n_estimators=size, bootstrap=True),
}


@pytest.mark.parametrize("family", RANDOM_MODELS)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**31),
    size=st.integers(1, 7),
    scale=st.sampled_from([1.0, 1e-5, 1e9, 1e30]),
    has_ties=st.booleans(),
    has_holes=st.booleans(),
)
def test_random_models(family, seed, size, scale, has_ties, has_holes):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(40, 3))
    signal = rows[:, 0] * rows[:, 1] + random.normal(size=len(rows))
    rows = scale * (np.round(2 * rows) if has_ties else rows)
    estimator = RANDOM_MODELS[family](size).set_params(random_state=seed)
    target = signal > np.median(signal) if is_classifier(estimator) else signal
    weights = random.uniform(0.5, 2, len(rows))
    estimator.fit(rows, target, sample_weight=weights)
    if has_holes and models.takes(estimator, np.nan):
        estimator.fit(np.where(random.random(rows.shape) < 0.2, np.nan, rows), target, sample_weight=weights)
    assert_same_answers(estimator, probes(estimator))


@pytest.mark.parametrize("loss", [HalfTweedieLoss(power=1.5), HalfBinomialLoss()], ids=["log", "logit"])
def test_a_loss_given_as_an_object(loss):
    booster = ensemble.HistGradientBoostingRegressor(loss=loss, max_iter=3)
    booster.fit(ROWS, models.POSITIVE / models.POSITIVE.max())
    assert_same_answers(booster, probes(booster))


def test_a_lone_tree_keeps_the_sign_of_zero():
    regressor = copy.deepcopy(fitted("tree"))
    regressor.tree_.value[::2] = -0.0
    assert np.signbit(regressor.predict(ROWS)[regressor.predict(ROWS) == 0]).any()
    assert_same_answers(regressor, ROWS)


def test_a_range_of_a_forest_is_the_mean_of_those_trees():
    shortened = copy.copy(fitted("forest"))
    shortened.estimators_ = shortened.estimators_[1:3]
    found = treecomp.compile(fitted("forest")).predict(ROWS, start_iteration=1, num_iteration=2)
    assert_same_bits(found, shortened.predict(ROWS))


@pytest.mark.parametrize("name", ["boosting-ten-classes", "hist-ten-classes"])
def test_the_first_iterations_are_a_stage(name):
    model = treecomp.compile(fitted(name))
    for count, stage in enumerate(fitted(name).staged_decision_function(ROWS), 1):
        assert_same_bits(model.predict(ROWS, raw_score=True, num_iteration=count), stage)


@pytest.mark.parametrize("name", ["forest-binary", "boosting", "hist-categories", "isolation"])
def test_equal_models_are_saved_as_equal_bytes(name):
    saved = read_source(fitted(name)).data
    assert read_source(pickle.loads(pickle.dumps(fitted(name)))).data == saved
    assert read_source(fitted.__wrapped__(name)).data == saved
