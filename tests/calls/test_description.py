"""A model tells its features, labels and counts as its trainer does."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import treecomp
from tests.ray.models import codes, frame, matrix, train_lightgbm, train_xgboost
from tests.support import sklearn_models
from tests.support.catboost_models import CORPUS_NAMES, stored

CITIES = ("oslo", "bern", "rome", "kyiv")


def test_lightgbm():
    booster = train_lightgbm(frame(200), classes=3)
    for model in (treecomp.compile(booster), pickle.loads(pickle.dumps(treecomp.compile(booster)))):
        assert list(model.feature_names) == booster.feature_name()
        assert model.categories == {"city": CITIES}
        assert model.n_features == booster.num_feature()
        assert model.n_outputs == booster.num_model_per_iteration()
        assert model.n_iterations == booster.current_iteration()


def test_xgboost():
    booster = train_xgboost(frame(200), classes=2)
    model = treecomp.compile(booster)
    assert list(model.feature_names) == booster.feature_names
    assert model.categories == ({"city": CITIES} if hasattr(booster, "get_categories") else {})
    assert (model.n_features, model.n_outputs) == (booster.num_features(), 1)
    assert model.n_iterations == booster.num_boosted_rounds()


def test_a_model_of_codes_has_no_names_and_no_labels():
    model = treecomp.compile(train_lightgbm(codes(200), categorical_feature=[4]))
    assert (model.feature_names, model.categories, model.n_features) == (None, {}, 5)


def test_the_labels_of_unnamed_features_go_by_position():
    rows = frame(200)
    generated_names = [f"Column_{number}" for number in range(5)]
    model = treecomp.compile(train_lightgbm(rows, feature_name=generated_names, categorical_feature=[4]))
    assert (model.feature_names, model.categories) == (None, {4: CITIES})


def test_labels_whose_owner_is_unknown_are_not_guessed():
    """LightGBM splits an ordered category as a number, and the one categorical feature has no labels."""
    random = np.random.default_rng(0)
    size = pd.Categorical.from_codes(random.integers(3, size=200), ["s", "m", "l"], ordered=True)
    rows = pd.DataFrame({"size": size, "shop": random.integers(3, size=200)})
    data = lightgbm.Dataset(rows, rows["shop"] + size.codes, categorical_feature=["shop"])
    assert treecomp.compile(lightgbm.train({"verbose": -1, "num_threads": 1}, data, 2)).categories is None


@pytest.mark.skipif(not hasattr(xgboost.Booster, "get_categories"), reason="this XGBoost stores no labels")
def test_labels_that_the_file_has_lost_are_none():
    rows = frame(200)
    rows["city"] = rows["city"].cat.rename_categories({"bern": "zürich"})
    labels = treecomp.compile(train_xgboost(rows, classes=2)).categories["city"]
    assert labels in (None, tuple(rows["city"].cat.categories))  # XGBoost 3.4 keeps them.


def test_callers_cannot_change_the_model():
    model = treecomp.compile(train_lightgbm(frame(200)))
    model.categories.clear()
    assert model.categories == {"city": CITIES}
    with pytest.raises(AttributeError):
        model.feature_names = ()


def test_an_ensemble_names_each_column_once():
    rows = frame(200).drop(columns="city")
    members = [train_lightgbm(rows[["c", "b b"]]), train_xgboost(rows, classes=2)]
    ensemble = treecomp.compile_many(members)
    assert ensemble.feature_names == ("c", "b b", "a", "d")
    assert ensemble.predict(rows[list(ensemble.feature_names)]).shape == (200, 2)
    assert treecomp.compile_many([*members, train_lightgbm(matrix(200))]).feature_names is None


CLASSIFIERS = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1),
    "catboost": lambda: catboost.CatBoostClassifier(
        2, verbose=False, allow_writing_files=False, thread_count=1
    ),
    "forest": lambda: RandomForestClassifier(2, max_depth=2, random_state=0),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=2),
}


def assert_classes(model, classes):
    """1, 1.0 and True are equal, so their types are compared by way of their text."""
    assert repr(model.classes) == repr(classes)
    assert repr(pickle.loads(pickle.dumps(model)).classes) == repr(classes)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_classifiers_with_the_same_trees_keep_their_own_classes(kind):
    rows = matrix(200)
    for classes in [(0, 1), (0.0, 1.0), (False, True), ("no", "yes")]:
        classifier = CLASSIFIERS[kind]().fit(rows, np.take(classes, rows[:, 0] > 0))
        assert_classes(treecomp.compile(classifier), tuple(classifier.classes_.tolist()))


def test_xgboost_has_classes_only_in_a_classifier():
    rows = matrix(200)
    classifier = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(rows, np.arange(200) % 3)
    assert_classes(treecomp.compile(classifier), (0, 1, 2))
    assert_classes(treecomp.compile(classifier.get_booster()), None)
    assert_classes(treecomp.compile(xgboost.XGBRegressor(n_estimators=2).fit(rows, np.arange(200))), None)


@pytest.mark.parametrize("name", CORPUS_NAMES)
def test_a_catboost_file_has_its_classes(name):
    path = stored(name)[0]
    classes = catboost.CatBoost().load_model(path).classes_
    assert_classes(treecomp.compile(path), tuple(classes.tolist()) or None)


def test_classes_of_several_targets_and_of_other_types():
    assert_classes(treecomp.compile(sklearn_models.fitted("forest-two-labels")), ((0, 10, 20), (0, 1)))
    days = np.array(["2024-01-01", "2024-02-01"], "datetime64[D]")
    classifier = CLASSIFIERS["forest"]().fit(matrix(200), np.resize(days, 200))
    assert_classes(treecomp.compile(classifier), ("2024-01-01", "2024-02-01"))
