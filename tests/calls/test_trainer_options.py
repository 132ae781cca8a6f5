"""The trainers' spellings of `predict`'s options give the trainer's result, or say what to do."""

import inspect

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import treecomp
from tests.support.kinds import assert_identical
from treecomp import InputError
from treecomp.calls.trainer_options import check_names

ROWS = np.random.default_rng(0).normal(size=(120, 3))
FRAME = pd.DataFrame(ROWS, columns=list("abc"))
CLASSES = np.digitize(ROWS.sum(axis=1), [-0.5, 0.5])
XGBOOST_KINDS = {
    "one output": ({}, 4),
    "one tree": ({}, 1),
    "forests of classes": ({"objective": "multi:softmax", "num_class": 3, "num_parallel_tree": 2}, 4),
}


def train_xgboost(parameters, rounds):
    return xgboost.train(parameters | {"nthread": 1, "max_depth": 3}, xgboost.DMatrix(FRAME, CLASSES), rounds)


@pytest.fixture(scope="module")
def lgb():
    parameters = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(FRAME, CLASSES), 4)
    return booster, treecomp.compile(booster)


@pytest.fixture(scope="module")
def xgb():
    booster = train_xgboost({"objective": "count:poisson"}, 4)
    return booster, treecomp.compile(booster)


def assert_same_result(found, expected, options):
    if options.get("pred_contrib") or options.get(
        "pred_contribs"
    ):  # SHAP values are summed in another order.
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
    else:
        assert_identical(found, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"pred_leaf": True, "start_iteration": 1, "num_iteration": 2},
        {"pred_leaf": True, "raw_score": True},
        {"pred_contrib": True, "raw_score": True, "num_iteration": -1},
        {"pred_leaf": False, "pred_contrib": False, "data_has_header": True, "validate_features": True},
        *({name: count} for name in ("num_threads", "num_thread", "nthread", "nthreads") for count in (0, 1)),
        {"num_threads": -1, "verbose": -1},
        {"num_threads": np.int64(1), "n_jobs": 1},
        {"pred_early_stop": False, "pred_early_stop_freq": 1, "pred_early_stop_margin": 0.1},
        {"pred_early_stop": "false", "predict_disable_shape_check": True},
    ],
    ids=str,
)
def test_lightgbm(lgb, options):
    booster, model = lgb
    for rows in (FRAME, ROWS[:1]):
        assert_same_result(
            model.predict(data=rows, **options), booster.predict(data=rows, **options), options
        )


@pytest.mark.parametrize("kind", XGBOOST_KINDS)
@pytest.mark.parametrize("strict_shape", [False, True])
def test_the_results_and_shapes_of_xgboost(kind, strict_shape):
    booster = train_xgboost(*XGBOOST_KINDS[kind])
    model = treecomp.compile(booster)
    for flag in ("training", "output_margin", "pred_leaf", "pred_contribs"):
        for bounds in [(0, 0), (0, 1)]:
            options = {flag: flag != "training", "iteration_range": bounds, "strict_shape": strict_shape}
            expected = booster.predict(xgboost.DMatrix(FRAME), **options)
            assert_same_result(model.predict(FRAME, **options), expected, options)


@pytest.mark.parametrize(
    "options",
    [
        {"iteration_range": (1, 3), "predict_type": "margin"},
        {"iteration_range": [2, 0], "predict_type": "value"},
        {"iteration_range": np.array([0, 4]), "missing": np.nan, "validate_features": False},
        {"base_margin": ROWS[:, 0], "strict_shape": True},
    ],
    ids=lambda options: " ".join(options),
)
def test_inplace_predict(xgb, options):
    booster, model = xgb
    assert_identical(model.predict(ROWS, **options), booster.inplace_predict(ROWS, **options))


def test_after_early_stopping_a_booster_uses_all_trees_and_a_wrapper_its_best():
    wrapper = xgboost.XGBRegressor(n_estimators=30, learning_rate=1, early_stopping_rounds=2, n_jobs=1)
    wrapper.fit(ROWS[:60], CLASSES[:60], eval_set=[(ROWS[60:], CLASSES[60:])], verbose=False)
    booster = wrapper.get_booster()
    rounds = booster.num_boosted_rounds()
    assert wrapper.best_iteration + 1 < rounds
    for source, predict in [(wrapper, wrapper.predict), (booster, booster.inplace_predict)]:
        model = treecomp.compile(source)
        assert model.n_iterations == rounds
        for bounds in [(0, 0), (0, rounds)]:
            assert_identical(
                model.predict(ROWS, iteration_range=bounds), predict(ROWS, iteration_range=bounds)
            )


def test_unvalidated_features_go_by_position(lgb, xgb):
    turned = FRAME[list("cba")]
    for model, predict in [(lgb[1], lgb[0].predict), (xgb[1], xgb[0].inplace_predict)]:
        expected = predict(turned, validate_features=False)
        assert_identical(model.predict(turned, validate_features=False), expected)


@pytest.mark.parametrize(
    "method",
    [
        lightgbm.Booster.predict,
        lightgbm.LGBMClassifier.predict_proba,
        xgboost.Booster.predict,
        xgboost.Booster.inplace_predict,
        xgboost.XGBClassifier.predict,
    ],
    ids=lambda method: method.__qualname__,
)
def test_every_option_of_the_installed_trainers_is_known_and_its_default_accepted(xgb, method):
    parameters = inspect.signature(method).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    check_names(defaults.keys() - inspect.signature(treecomp.Model.predict).parameters.keys())
    _, model = xgb
    assert_identical(model.predict(FRAME, **defaults), model.predict(FRAME))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"raw_score": True, "output_margin": False}, "output_margin=False conflicts with raw_score=True"),
        ({"output_margin": False, "predict_type": "margin"}, "conflicts"),
        ({"predict_type": "value", "output_margin": True}, "conflicts"),
        ({"predict_type": "leaf"}, "Use 'value' or 'margin'"),
        ({"pred_leaf": True, "pred_contribs": True}, "Make two calls"),
        ({"pred_contrib": True, "pred_contribs": False}, "conflicts"),
        ({"iteration_range": (0, 2), "num_iteration": 3}, "conflicts with num_iteration=3"),
        ({"iteration_range": (0, 2), "start_iteration": 1}, "conflicts with start_iteration=1"),
        ({"iteration_range": (2, 2)}, "is empty"),
        ({"iteration_range": (0, -1)}, "is negative"),
        ({"iteration_range": 3}, "two whole numbers"),
        ({"iteration_range": (0, 5)}, "has 4 iterations"),
        ({"num_threads": 1, "n_jobs": 2}, "conflicts"),
        ({"num_threads": 1, "nthread": 2}, "conflicts"),
        ({"num_threads": "all"}, "num_threads must be a whole number"),
        ({"validate_features": True, "columns": "position"}, "conflicts"),
        ({"data": ROWS}, "given twice"),
        ({"missing": -999}, r"treecomp.compile\(source, missing=-999\)"),
        ({"pred_contribs": True, "approx_contribs": True}, "only exact SHAP values"),
        ({"pred_interactions": True, "pred_leaf": True}, "pred_interactions"),
        ({"pred_early_stop": True}, "num_iteration"),
        ({"training": True}, "Leave it out"),
        ({"task_type": "GPU"}, "runs on the CPU"),
        ({"ntree_limit": 2}, "iteration_range"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_refusals(xgb, options, message):
    with pytest.raises(InputError, match=message):
        xgb[1].predict(ROWS, **options)


@pytest.mark.parametrize(("typo", "meant"), [("num_iterations", "num_iteration"), ("predleaf", "pred_leaf")])
def test_a_typo_is_refused(lgb, typo, meant):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{typo}'. Did you mean '{meant}'"):
        lgb[1].predict(ROWS, **{typo: 1})


def test_sparse_contributions(lgb):
    booster, model = lgb
    rows = scipy.sparse.csr_matrix(ROWS.clip(0))
    pairs = zip(model.predict(rows, pred_contrib=True), booster.predict(rows, pred_contrib=True), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-12)
    with pytest.raises(InputError, match="Leave out strict_shape"):
        model.predict(rows, pred_contrib=True, strict_shape=True)


def test_what_only_a_trainer_reads_is_refused_with_the_remedy(xgb):
    _, model = xgb
    for data in (xgboost.DMatrix(ROWS), lightgbm.Dataset(ROWS)):
        with pytest.raises(InputError, match="Pass the data that it was made from"):
            model.predict(data, output_margin=True)
    with pytest.raises(InputError, match="treecomp predict"):
        model.predict("rows.csv", data_has_header=True)
    with pytest.raises(InputError, match="Pass "):
        model.predict()


def test_ensembles(xgb):
    booster, _ = xgb
    ensemble = treecomp.compile_many([booster, booster])
    expected = booster.inplace_predict(FRAME, predict_type="margin").astype(np.float64)
    options = {"output_margin": True, "nthread": 1, "iteration_range": (0, 0), "validate_features": False}
    renamed = FRAME.set_axis(list("xyz"), axis=1)
    assert_identical(ensemble.predict(renamed, **options)[:, 1], expected)
    assert_identical(ensemble.predict_sum(renamed, **options), 2 * expected)
    assert_identical(ensemble.predict_mean(renamed, **options), expected)
    assert_identical(ensemble.predict_routed(renamed, CLASSES % 2, **options), expected)
    for refused in ({"pred_leaf": True}, {"iteration_range": (0, 2)}, {"strict_shape": True}):
        with pytest.raises(InputError, match=r"ensemble.member\(name\)"):
            ensemble.predict(ROWS, **refused)
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'num_iteration'$"):
        ensemble.predict(ROWS, num_iteration=2)
