import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import ClassifierMixin, clone, is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treecomp.sklearn
from tests.support.kinds import XGBOOST_VERSION, assert_identical, trained, training_data
from treecomp.errors import InputError, ModelError, UnsupportedModelError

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
        (lgb(), {"pred_leaf": True, "num_threads": 1}),
        (lgb(), {"pred_leaf": False, "pred_contrib": False, "validate_features": False, "nthread": 0}),
        (xgb(), {"output_margin": True}),
        (xgb(), {"output_margin": True, "iteration_range": (2, 0)}),
        (xgb(), {"output_margin": False, "iteration_range": None, "base_margin": None}),
        (xgb(), {"iteration_range": np.array([1, 3])}),
        (xgb(), {"output_margin": True, "iteration_range": (1, 3), "validate_features": False}),
        (xgb(), {"output_margin": True, "iteration_range": (0, 0), "base_margin": ROWS[:, [0, 2, 0]]}),
    ],
)
def test_the_wrappers_own_options(wrapper, options):
    compiled = treecomp.sklearn.compile(wrapper.fit(ROWS, THREE))
    assert_identical(compiled.predict(ROWS, **options), wrapper.predict(ROWS, **options))


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_a_classifier_gives_leaves_and_contributions_as_they_are(method):
    wrapper = lgb().fit(ROWS, WORDS[TWO])
    ours = getattr(treecomp.sklearn.compile(wrapper), method)
    theirs = getattr(wrapper, method)
    assert_identical(ours(ROWS, pred_leaf=True), theirs(ROWS, pred_leaf=True))
    np.testing.assert_allclose(
        ours(ROWS, pred_contrib=True), theirs(ROWS, pred_contrib=True), atol=1e-12, strict=True
    )
    with pytest.raises(InputError, match="no strict_shape"):
        ours(ROWS, strict_shape=True)
    with pytest.raises(TypeError, match="Did you mean 'pred_leaf'"):
        ours(ROWS, pred_leafs=True)


def test_probabilities_of_softmax_take_options_that_are_off():
    wrapper = xgb(objective="multi:softmax").fit(ROWS, THREE)
    found = treecomp.sklearn.compile(wrapper).predict_proba(ROWS, output_margin=False, iteration_range=(1, 3))
    assert_identical(found, wrapper.predict_proba(ROWS, iteration_range=(1, 3)))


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
        with pytest.raises(ModelError, match=r"nothing to compile.*use treecomp.compile"):
            treecomp.sklearn.compile(other)
    with pytest.raises(ModelError, match="not fitted"):
        treecomp.sklearn.compile(lgb())


class Doubling:
    def predict(self, X):
        return 2 * super().predict(X)


def overriding(base, method):
    def doubled(self, X):
        return 2 * getattr(base, method)(self, X)

    return type("Custom", (base,), {method: doubled})


def fitted(wrapper_class):
    quiet = {"verbose": -1} if issubclass(wrapper_class, lightgbm.LGBMModel) else {}
    return wrapper_class(n_estimators=2, n_jobs=1, **quiet).fit(ROWS, TWO)


@pytest.mark.parametrize("base", [lightgbm.LGBMClassifier, xgboost.XGBClassifier])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_a_method_of_the_users_own_is_refused(base, method):
    patched = fitted(base)
    setattr(patched, method, lambda X: X)
    for wrapper in (fitted(overriding(base, method)), patched):
        with pytest.raises(UnsupportedModelError, match=f"its own {method},.*booster"):
            treecomp.sklearn.compile(wrapper)


@pytest.mark.parametrize("base", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
def test_a_mixin_counts_only_where_it_is_called(base):
    wrapper = fitted(base)
    wrapper.__class__ = type("Shadowed", (base, Doubling), {})
    assert_identical(treecomp.sklearn.compile(wrapper).predict(ROWS), wrapper.predict(ROWS))
    wrapper.__class__ = type("Doubled", (Doubling, base), {})
    for compiler in (treecomp.compile, treecomp.sklearn.compile):
        with pytest.raises(UnsupportedModelError, match="Doubled has its own predict"):
            compiler(wrapper)


def test_a_patched_class_is_refused(monkeypatch):
    wrapper = fitted(xgboost.XGBRegressor)
    monkeypatch.setattr(xgboost.XGBModel, "predict", lambda self, X: X)
    with pytest.raises(UnsupportedModelError, match="its own predict"):
        treecomp.sklearn.compile(wrapper)


@pytest.mark.parametrize("base", [lightgbm.LGBMClassifier, xgboost.XGBClassifier])
def test_a_model_stands_for_a_classifiers_probabilities(base):
    wrapper = fitted(overriding(base, "predict"))
    assert_identical(treecomp.compile(wrapper).predict(ROWS), wrapper.predict_proba(ROWS)[:, 1])
    with pytest.raises(UnsupportedModelError, match="its own predict_proba"):
        treecomp.compile(fitted(overriding(base, "predict_proba")))


@pytest.mark.parametrize("base", [lightgbm.LGBMClassifier, xgboost.XGBRFRegressor])
def test_a_subclass_that_only_trains_differently(base):
    class Weighted(base):
        def fit(self, X, y):
            return super().fit(X, y, sample_weight=1 + y)

    wrapper = fitted(Weighted)
    assert_identical(treecomp.sklearn.compile(wrapper).predict(ROWS), wrapper.predict(ROWS))


def test_a_mixin_of_scikit_learn_does_not_make_a_classifier():
    class Tagged(xgboost.XGBModel, ClassifierMixin):
        pass

    wrapper = Tagged(n_estimators=2, objective="binary:logistic", n_jobs=1).fit(ROWS, TWO)
    assert_identical(treecomp.sklearn.compile(wrapper).predict(ROWS), wrapper.predict(ROWS))


@pytest.mark.parametrize(
    ("wrapper", "labels", "changes"),
    [
        (lgb(), TWO, {"sigmoid": 3, "n_estimators": 2, "num_iteration": 1, "raw_score": True}),
        (lgb(), TWO, {"objective": squared_error}),
        (lgb(), TWO, {"importance_type": "novel"}),
        (xgb(), TWO, {"missing": 0, "n_estimators": 2}),
        (xgb(), TWO, {"base_score": 0.9}),
        (xgb(), TWO, {"objective": "binary:logitraw"}),
        (xgb(), TWO, {"importance_type": "novel"}),
        (xgb(), THREE, {"objective": "multi:softmax"}),
    ],
)
def test_parameters_set_after_fitting(wrapper, labels, changes):
    compiled = treecomp.sklearn.compile(wrapper.fit(ROWS, labels).set_params(**changes))
    assert_identical(compiled.predict(ROWS), wrapper.predict(ROWS))
    assert_identical(compiled.predict_proba(ROWS), wrapper.predict_proba(ROWS))


@pytest.mark.parametrize("wrapper", [lgb("Regressor", importance_type="gain"), xgb("Regressor")])
def test_feature_importances(wrapper):
    compiled = treecomp.sklearn.compile(wrapper.fit(ROWS, SIGNAL))
    assert_identical(compiled.feature_importances_, wrapper.feature_importances_)


@pytest.mark.parametrize(("importance_type", "first_release"), [("gain", (3, 2)), ("weight", (3, 0))])
def test_feature_importances_of_vector_leaves(importance_type, first_release):
    trained_wrapper = xgb("Regressor", multi_strategy="multi_output_tree").fit(ROWS, ROWS[:, [0, 2]])
    wrapper = xgb("Regressor", importance_type=importance_type)  # It does not know its multi_strategy.
    wrapper.load_model(trained_wrapper.get_booster().save_raw())
    compiled = treecomp.sklearn.compile(wrapper)
    assert_identical(compiled.predict(ROWS), wrapper.predict(ROWS))
    if first_release <= XGBOOST_VERSION:
        assert_identical(compiled.feature_importances_, wrapper.feature_importances_)
    else:
        assert not hasattr(compiled, "feature_importances_")
