import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treecomp.sklearn
from tests.importers.kinds import assert_identical, trained, training_data
from treecomp.errors import InputError, ModelError

ROWS, SIGNAL = training_data()
TWO, THREE = (SIGNAL > 0).astype(int), np.digitize(SIGNAL, [-0.5, 0.5])
WORDS = np.array(["low", "mid", "high"])
GROUPS = {"group": [20] * 20}


def lgb(kind="Classifier", **options):
    return getattr(lightgbm, f"LGBM{kind}")(**{"n_estimators": 5, "verbose": -1, "n_jobs": 1, **options})


def xgb(kind="Classifier", **options):
    return getattr(xgboost, f"XGB{kind}")(**{"n_estimators": 5, "verbosity": 0, "n_jobs": 1, **options})


def squared_error(labels, predicted):
    return predicted - labels, np.ones_like(predicted)


CASES = {
    "lgb regressor": (lgb("Regressor"), SIGNAL, {}),
    "lgb ranker": (lgb("Ranker"), THREE, GROUPS),
    "lgb binary": (lgb(), TWO * 10 - 3, {}),
    "lgb booleans": (lgb(), TWO.astype(bool), {}),
    "lgb strings": (lgb(), WORDS[THREE], {}),
    "lgb two strings": (lgb(), WORDS[TWO].astype(object), {}),
    "lgb one class": (lgb(), TWO * 0, {}),
    "lgb ova": (lgb(objective="multiclassova"), THREE, {}),
    "lgb softmax of two": (lgb(objective="multiclass", num_class=2), TWO, {}),
    "lgb custom": (lgb(objective=squared_error), TWO, {}),
    "xgb regressor": (xgb("Regressor"), SIGNAL, {}),
    "xgb two targets": (xgb("Regressor"), np.column_stack([SIGNAL, TWO]), {}),
    "xgb ranker": (xgb("Ranker"), THREE, GROUPS),
    "xgb binary": (xgb(), TWO, {}),
    "xgb softprob": (xgb(), THREE, {}),
    "xgb softmax": (xgb(objective="multi:softmax"), THREE, {}),
    "xgb softprob of two": (xgb(objective="multi:softprob", num_class=2), TWO, {}),
    "xgb labels": (xgb(), np.column_stack([TWO, THREE == 1, THREE == 0]), {}),
    "xgb custom": (xgb(objective=squared_error), TWO, {}),
    "xgb forest": (xgb("RFClassifier"), THREE, {}),
    "xgb dart": (xgb(booster="dart", rate_drop=0.5), TWO, {}),
    "xgb missing": (xgb(missing=0), TWO, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_same_answers_as_the_wrapper(case):
    wrapper, labels, fit_options = CASES[case]
    compiled = treecomp.sklearn.compile(wrapper.fit(ROWS, labels, **fit_options))
    assert (is_classifier(compiled), is_regressor(compiled)) == (
        is_classifier(wrapper),
        is_regressor(wrapper),
    )
    assert compiled.n_features_in_ == wrapper.n_features_in_
    assert hasattr(compiled, "predict_proba") == is_classifier(wrapper)
    assert_identical(compiled.predict(ROWS), wrapper.predict(ROWS))
    if is_classifier(wrapper):
        assert_identical(compiled.classes_, wrapper.classes_)
        assert_identical(compiled.predict_proba(ROWS), wrapper.predict_proba(ROWS))


@pytest.mark.parametrize(
    ("wrapper", "options"),
    [
        (lgb(), {"raw_score": True}),
        (lgb(), {"start_iteration": 1, "num_iteration": 2}),
        (xgb(), {"output_margin": True}),
        (xgb(), {"output_margin": True, "iteration_range": (1, 3), "validate_features": False}),
        (xgb(), {"output_margin": True, "iteration_range": (0, 0), "base_margin": ROWS[:, [0, 2, 0]]}),
    ],
)
def test_the_wrappers_own_options(wrapper, options):
    compiled = treecomp.sklearn.compile(wrapper.fit(ROWS, THREE))
    assert_identical(compiled.predict(ROWS, **options), wrapper.predict(ROWS, **options))


@pytest.mark.parametrize(
    "wrapper",
    [
        lgb(n_estimators=50, learning_rate=1, early_stopping_round=3),
        xgb(n_estimators=50, learning_rate=1, early_stopping_rounds=3),
    ],
)
def test_early_stopping(wrapper):
    wrapper.fit(ROWS[:200], TWO[:200], eval_set=[(ROWS[200:], TWO[200:])])
    assert_identical(treecomp.sklearn.compile(wrapper).predict_proba(ROWS), wrapper.predict_proba(ROWS))


@pytest.mark.parametrize(
    ("wrapper", "scoring"), [(lgb(), "roc_auc"), (xgb(), "neg_log_loss"), (xgb("Regressor"), "r2")]
)
def test_as_the_last_step_of_a_pipeline(wrapper, scoring):
    frame = pd.DataFrame(ROWS, columns=["a", "b c", "d", "e", "f"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), wrapper).fit(frame, TWO)
    swapped = make_pipeline(pipeline[0], treecomp.sklearn.compile(wrapper))
    for candidate in (swapped, pickle.loads(pickle.dumps(swapped))):
        assert_identical(candidate.predict(frame), pipeline.predict(frame))
        assert candidate.score(frame, TWO) == pipeline.score(frame, TWO)
        assert get_scorer(scoring)(candidate, frame, TWO) == get_scorer(scoring)(pipeline, frame, TWO)
    assert_identical(swapped[-1].feature_names_in_, wrapper.feature_names_in_)
    assert "Compiled" in repr(swapped)
    assert clone(swapped[-1]) is swapped[-1]
    with pytest.raises(InputError, match="cannot be fitted"):
        swapped.fit(frame, TWO)


def test_unpickles_where_the_trainer_is_absent():
    wrapper = lgb().fit(ROWS, WORDS[THREE])
    program = """if True:
        import pickle, sys
        sys.modules["lightgbm"] = None
        estimator, rows = pickle.load(sys.stdin.buffer)
        print(*estimator.predict(rows))
    """
    sent = pickle.dumps((treecomp.sklearn.compile(wrapper), ROWS))
    output = subprocess.check_output([sys.executable, "-c", program], input=sent)
    assert output.decode().split() == wrapper.predict(ROWS).tolist()


def test_what_is_not_a_fitted_wrapper():
    for other in (trained("lgb/binary"), make_pipeline(lgb()), "model.txt"):
        with pytest.raises(ModelError, match="compile the last step"):
            treecomp.sklearn.compile(other)
    with pytest.raises(ModelError, match="not fitted"):
        treecomp.sklearn.compile(lgb())
