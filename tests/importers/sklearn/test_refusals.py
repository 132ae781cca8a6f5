"""What compiled code could not reproduce is refused by name."""

import copy

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import dummy, ensemble, linear_model, tree
from sklearn._loss.link import LogLink
from sklearn._loss.loss import HalfBinomialLoss, HalfPoissonLoss
from sklearn.base import clone

import treecomp
from tests.support.forests import assert_same_bits
from tests.support.sklearn_models import CASES, POSITIVE, ROWS, SIGNAL, TWO, fitted
from treecomp import InputError, ModelError, UnsupportedModelError


@pytest.mark.parametrize("name", ["tree", "forest", "boosting", "hist", "isolation"])
def test_not_fitted(name):
    with pytest.raises(ModelError, match=r"is not fitted\. Call fit"):
        treecomp.compile(clone(CASES[name][0]))


def test_an_old_release(monkeypatch):
    regressor = fitted("tree")
    monkeypatch.setattr(sklearn, "__version__", "1.3.2")
    with pytest.raises(UnsupportedModelError, match=r"scikit-learn 1\.3\.2.*1\.4 and later"):
        treecomp.compile(regressor)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("tree", "predict"),
        ("forest-binary", "predict_proba"),
        ("forest-binary", "decision_function"),
        ("boosting", "_raw_predict"),
        ("hist-binary", "decision_function"),
        ("isolation", "score_samples"),
    ],
)
def test_a_method_of_the_users_own(name, method):
    patched = copy.copy(fitted(name))
    setattr(patched, method, lambda X: X)
    derived = copy.copy(fitted(name))
    derived.__class__ = type("Derived", (type(derived),), {method: lambda self, X: X})
    for estimator in (patched, derived):
        with pytest.raises(UnsupportedModelError, match=f"{type(estimator).__name__} has its own {method},"):
            treecomp.compile(estimator)


def test_a_forest_with_one_tree_of_the_users_own():
    forest = copy.deepcopy(fitted("forest"))
    forest.estimators_[1].predict = lambda X, check_input: X[:, 0]
    with pytest.raises(UnsupportedModelError, match="DecisionTreeRegressor has its own predict"):
        treecomp.compile(forest)


def test_a_subclass_that_only_trains_differently():
    class Weighted(tree.DecisionTreeRegressor):
        def fit(self, X, y):
            return super().fit(X, y, sample_weight=np.abs(y))

    regressor = Weighted(max_depth=3).fit(ROWS, SIGNAL)
    assert_same_bits(treecomp.compile(regressor).predict(ROWS), regressor.predict(ROWS))


class DummyRegressor(dummy.DummyRegressor):
    def predict(self, X):
        return X[:, 0]


@pytest.mark.parametrize(
    ("booster", "target"),
    [
        (ensemble.GradientBoostingRegressor(init=linear_model.Ridge()), SIGNAL),
        (ensemble.GradientBoostingRegressor(init=DummyRegressor()), SIGNAL),
        (ensemble.GradientBoostingClassifier(init=dummy.DummyClassifier(strategy="stratified")), TWO),
    ],
)
def test_a_start_that_differs_by_row(booster, target):
    with pytest.raises(UnsupportedModelError, match=f"predictions of a {type(booster.init).__name__}.*init="):
        treecomp.compile(booster.set_params(n_estimators=1).fit(ROWS, target))


def test_a_link_of_the_users_own():
    loss = HalfPoissonLoss()
    loss.link = type("LogLink", (LogLink,), {"inverse": lambda self, raw: 2**raw})()
    booster = ensemble.HistGradientBoostingRegressor(loss=loss, max_iter=1).fit(ROWS, POSITIVE)
    with pytest.raises(UnsupportedModelError, match="loss HalfPoissonLoss with the link LogLink"):
        treecomp.compile(booster)


def test_probabilities_of_the_users_own():
    loss = type("Tempered", (HalfBinomialLoss,), {"predict_proba": lambda self, raw: raw})()
    booster = ensemble.HistGradientBoostingClassifier(loss=loss, max_iter=1).fit(ROWS, TWO)
    with pytest.raises(UnsupportedModelError, match="loss Tempered"):
        treecomp.compile(booster)


@pytest.mark.parametrize(
    ("labels", "fault"),
    [
        ([np.nan, None], "in column 'kind', None as a category.*Replace None"),
        ([pd.Interval(0, 1), pd.Interval(1, 2)], "in column 'kind', the category Interval.*Convert"),
    ],
)
def test_labels_that_cannot_be_stored(labels, fault):
    frame = pd.DataFrame({"kind": pd.Series(labels * 120, dtype=object)})
    booster = ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]).fit(frame, SIGNAL)
    with pytest.raises(UnsupportedModelError, match=fault):
        treecomp.compile(booster)


@pytest.mark.parametrize(
    ("estimator", "advice"),
    [
        (ensemble.RandomTreesEmbedding(2), "predicts nothing"),
        (ensemble.AdaBoostRegressor(n_estimators=2), "give it to treecomp.sklearn.compile"),
    ],
)
def test_other_estimators(estimator, advice):
    with pytest.raises(ModelError, match=f"{type(estimator).__name__}.*{advice}"):
        treecomp.compile(estimator.fit(ROWS, SIGNAL))


def test_a_forest_is_not_a_list_of_models():
    with pytest.raises(InputError, match=r"one RandomForestRegressor\. Put it in a list"):
        treecomp.compile_many(fitted("forest"))


def test_options_of_other_libraries():
    with pytest.raises(InputError, match="scikit-learn has no missing="):
        treecomp.compile(fitted("tree"), missing=-999)
    with pytest.raises(InputError, match="base_margin"):
        treecomp.compile(fitted("tree")).predict(ROWS, base_margin=SIGNAL)
