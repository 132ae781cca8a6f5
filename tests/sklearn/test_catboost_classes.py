"""The stand-ins for CatBoost's classes, alone and inside other estimators."""

import pickle

import catboost
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treecomp.sklearn
from scripts import catboost_cases as cases
from tests.support.catboost_models import assert_near, trained
from tests.support.processes import run_python
from treecomp.sklearn.finding import find

QUIET = {"iterations": 8, "thread_count": 1, "logging_level": "Silent", "allow_writing_files": False}
METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")
KINDS_WITH_A_TARGET = [kind for kind, settings in cases.KINDS.items() if "target" in settings]


def assert_same_answers(got, wanted, raw):
    got, wanted = np.asarray(got), np.asarray(wanted)
    if wanted.dtype.kind == "f":
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted))
        assert_near(got[np.isfinite(wanted)], wanted[np.isfinite(wanted)], raw)
    else:
        assert (got.shape, got.tolist()) == (wanted.shape, wanted.tolist())


@pytest.mark.parametrize("kind", [*KINDS_WITH_A_TARGET, "uncertainty"])
def test_each_method_answers_as_the_original(kind):
    live, rows = trained(kind)
    stand_in, raw = treecomp.sklearn.compile(live), cases.raw_scores(live, rows)
    assert [hasattr(stand_in, name) for name in METHODS] == [hasattr(live, name) for name in METHODS]
    for data in (rows, rows[:1], rows.iloc[0], rows.iloc[0].tolist()):
        assert_same_answers(stand_in.predict(data), live.predict(data), raw)
        if hasattr(live, "predict_proba"):
            assert_same_answers(stand_in.predict_proba(data), live.predict_proba(data), raw)
            # A logarithm near 0 magnifies the last bit of a probability.
            np.testing.assert_allclose(
                stand_in.predict_log_proba(data), live.predict_log_proba(data), 0, 1e-14
            )
    np.testing.assert_array_equal(stand_in.classes_, live.classes_)


@pytest.mark.parametrize("kind", ["logloss", "multiclass", "numeric", "multi-rmse", "uncertainty"])
def test_score(kind):
    live, _ = trained(kind)
    frame, signal = cases.sample(5, 200)
    rows, target = (
        frame[live.feature_names_],
        cases.targets(signal)[cases.KINDS[kind].get("target", "number")],
    )
    assert treecomp.sklearn.compile(live).score(rows, target) == live.score(rows, target)


@pytest.mark.parametrize("classes", [[0.0, 2.5], [0.1, 0.2, 0.3], ["a", "b", "c"]])
def test_score_with_any_classes(classes):
    frame, signal = cases.sample(0, 100)
    rows = frame[cases.NUMBERS]
    target = np.take(classes, signal.argsort().argsort() * len(classes) // len(rows))
    live = classifier().fit(rows, target)
    stand_in = treecomp.sklearn.compile(live)
    for y in (target, target.tolist(), pd.DataFrame(target)):
        assert stand_in.score(rows, y) == live.score(rows, y)
    with pytest.raises(treecomp.InputError, match="needs 100 true values"):
        stand_in.score(rows)
    with pytest.raises(treecomp.InputError, match="Convert y to those classes"):
        stand_in.score(rows, np.zeros(100, int if "a" in classes else str))


@pytest.mark.parametrize("kind", [kind for kind in KINDS_WITH_A_TARGET if kind != "ranker"])
def test_the_exponent_is_of_the_first_output(kind):
    live, rows = trained(kind)
    found = treecomp.sklearn.compile(live).predict(rows, "Exponent")
    assert_same_answers(found, live.predict(rows, "Exponent"), cases.raw_scores(live, rows))


def test_catboosts_options():
    live, rows = trained("logloss")
    stand_in = treecomp.sklearn.compile(live)
    np.testing.assert_array_equal(stand_in.predict_proba(rows, 2, 7), live.predict_proba(rows, 2, 7))
    for options in (
        {"ntree_start": 3, "ntree_end": 5},
        {"ntree_end": 4, "thread_count": -1, "verbose": False},
    ):
        wanted = live.predict(rows, prediction_type="RawFormulaVal", **options)
        for compiled in (stand_in, stand_in.model):
            np.testing.assert_array_equal(
                compiled.predict(rows, prediction_type="RawFormulaVal", **options), wanted
            )
    with pytest.raises(treecomp.InputError, match="prediction_type='Odds' does not fit"):
        stand_in.predict(rows, "Odds")
    with pytest.raises(treecomp.InputError, match=r"prediction_type='Class'.*treecomp\.sklearn\.compile"):
        stand_in.model.predict(rows, prediction_type="Class")


@pytest.mark.parametrize("threshold", [0.2, 0.9])
def test_a_probability_threshold(threshold):
    live, rows = trained("logloss")
    moved = live.copy()
    moved.set_probability_threshold(threshold)
    assert (moved.predict(rows) != live.predict(rows)).any()
    assert (treecomp.sklearn.compile(moved).predict(rows) == moved.predict(rows)).all()


def classifier():
    return catboost.CatBoostClassifier(**QUIET)


def regressor():
    return catboost.CatBoostRegressor(**QUIET)


@pytest.mark.parametrize(
    ("make", "target"),
    [
        (lambda: make_pipeline(StandardScaler(), classifier()), "yes or no"),
        (lambda: GridSearchCV(regressor(), {"depth": [2, 3]}, cv=2), "number"),
        (lambda: CalibratedClassifierCV(classifier(), cv=2), "yes or no"),
        (lambda: StackingClassifier([("a", classifier()), ("b", RandomForestClassifier(3))], cv=2), "evens"),
        (lambda: VotingRegressor([("a", regressor()), ("b", regressor())]), "number"),
        (lambda: MultiOutputRegressor(regressor()), "pair"),
        (lambda: OneVsRestClassifier(classifier()), "letters"),
    ],
)
def test_inside_other_estimators(make, target):
    frame, signal = cases.sample(0, 200)
    rows = frame[cases.NUMBERS]
    original = make().fit(rows, cases.targets(signal)[target])
    compiled = treecomp.sklearn.compile(original)
    assert not find(compiled, lambda value: isinstance(value, catboost.CatBoost) and value.is_fitted())
    np.testing.assert_array_equal(compiled.predict(rows), original.predict(rows))
    if hasattr(original, "predict_proba"):
        np.testing.assert_allclose(compiled.predict_proba(rows), original.predict_proba(rows), rtol=1e-13)


def test_a_frozen_model():
    frozen = pytest.importorskip("sklearn.frozen")
    live, rows = trained("logloss")
    compiled = treecomp.sklearn.compile(make_pipeline(frozen.FrozenEstimator(live)))
    np.testing.assert_array_equal(compiled.predict_proba(rows), live.predict_proba(rows))
    assert not find(compiled, lambda value: isinstance(value, catboost.CatBoost))


def test_a_pickle_needs_no_catboost(tmp_path):
    live, rows = trained("logloss")
    (tmp_path / "both").write_bytes(pickle.dumps((treecomp.sklearn.compile(live), rows[:9])))
    program = f"""
import pickle, sys
sys.modules["catboost"] = None
stand_in, rows = pickle.load(open({str(tmp_path / "both")!r}, "rb"))
print(*stand_in.predict(rows))
"""
    assert run_python(program).split() == live.predict(rows[:9]).tolist()
