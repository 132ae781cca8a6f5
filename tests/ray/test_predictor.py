"""`Predictor` on single batches. No cluster is started."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treecomp
from tests.ray.models import assert_same, codes, frame, matrix, train_lightgbm, train_xgboost
from tests.support.processes import run_python
from treecomp import InputError
from treecomp.ray import Predictor

ROWS = matrix(50, seed=99)
BATCH = pd.DataFrame(ROWS, np.arange(50)[::-1], list("abcd")).assign(id=np.arange(50))
FORMS = {
    "pandas": lambda batch: batch,
    "pyarrow": lambda batch: pa.Table.from_pandas(batch, preserve_index=False),
    "numpy": lambda batch: {name: column.to_numpy() for name, column in batch.items()},
}


@pytest.fixture(scope="module")
def model():
    """Its columns have no names."""
    return treecomp.compile(train_lightgbm(matrix(500)))


@pytest.fixture(scope="module")
def ensemble():
    return treecomp.compile_many(
        {"x": train_lightgbm(matrix(500), 3), "y": train_lightgbm(matrix(500, 1), 3)}
    )


def columns(batch):
    names = batch.column_names if isinstance(batch, pa.Table) else batch
    return {name: np.asarray(batch[name]) for name in names}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("count", [0, 50])
def test_a_batch_gives_its_own_kind(model, form, count):
    result = Predictor(model, keep="id", output="margin", raw_score=True)(form(BATCH[:count]))
    assert type(result) is type(form(BATCH))
    found = columns(result)
    assert list(found) == ["id", "margin"]
    assert_same(found["id"], np.arange(count))
    assert_same(found["margin"], model.predict(ROWS[:count], raw_score=True))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_kept_column_is_no_feature_by_position(model, form):
    with pytest.raises(InputError, match="has that many only with 'id', which it keeps"):
        Predictor(model, keep="id")(form(BATCH.drop(columns="d")))


def test_a_matrix_is_read_unless_the_features_have_columns_of_their_own():
    booster = train_lightgbm(BATCH[["a", "b"]].sample(500, replace=True, random_state=0))
    model, rows = treecomp.compile(booster), ROWS[:, :2]
    for options in ({}, {"columns": "position"}):
        found = Predictor(model, keep="id", **options)({"data": rows, "id": ROWS[:, 0]})
        assert_same(found["prediction"], booster.predict(rows))
    found = Predictor(model, keep=["a", "b"])({"a": rows[:, 0], "b": rows[:, 1], "embedding": ROWS[:, 2:]})
    assert_same(found["prediction"], booster.predict(rows))


def test_wide_results_are_named_by_member_and_class(ensemble):
    found = columns(Predictor(ensemble)(BATCH[list("abcd")]))
    assert list(found) == [f"prediction_{member}_{number}" for member in "xy" for number in range(3)]
    assert_same(found["prediction_y_1"], ensemble.predict(ROWS)[:, 1, 1])


def test_keys_come_from_a_column_but_not_of_a_numpy_batch(ensemble):
    keys = ["x", "y"] * 25
    predictor = Predictor(ensemble, keep="id", method="predict_routed", keys="who")
    for form in ("pandas", "pyarrow"):
        routed = predictor(FORMS[form](BATCH.assign(who=keys)))
        assert_same(columns(routed)["prediction_2"], ensemble.predict_routed(ROWS, keys)[:, 2])
    with pytest.raises(InputError, match="'who' holds the routing keys, and NumPy batches can corrupt"):
        predictor(FORMS["numpy"](BATCH.assign(who=keys)))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_margins_come_from_a_column(form):
    model = treecomp.compile(train_xgboost(matrix(500), classes=2))
    shifted = Predictor(model, base_margin="id", raw_score=True)(form(BATCH))
    assert_same(columns(shifted)["prediction"], model.predict(ROWS, base_margin=range(50), raw_score=True))


@pytest.mark.parametrize("form", ["pandas", "pyarrow"])
def test_categories_need_the_models_labels(form):
    model = treecomp.compile(train_lightgbm(codes(500), categorical_feature=[4]))
    with pytest.raises(InputError, match="'city' holds categories, and the model stores no labels"):
        Predictor(model)(FORMS[form](frame(50)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "predict_mean"}, "not a method of this Model"),
        ({"rawscore": True}, "unexpected keyword argument 'rawscore'"),
        ({"base_margin": np.zeros(50)}, "Put it in a column"),
        ({"keep": ["key"]}, "no column 'key'"),
        ({"keep": ["id"], "output": "id"}, "would replace the kept column 'id'"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(InputError, match=message):
        Predictor(model, **options)(BATCH)


def test_without_ray_the_error_says_what_to_install():
    script = """
        import sys, treecomp
        sys.modules["ray"] = None
        try:
            treecomp.ray
        except treecomp.MissingDependencyError as error:
            print(error)
    """
    assert "pip install 'ray[data]'" in run_python(script)


def test_the_trainers_spellings(model, ensemble):
    batch = FORMS["pyarrow"](BATCH)
    leaves = Predictor(model, keep="id", pred_leaf=True, iteration_range=(0, 2), num_threads=1)(batch)
    assert_same(np.asarray(leaves["prediction_1"]), model.predict_leaves(ROWS)[:, 1])
    means = Predictor(ensemble, keep="id", method="predict_mean", output_margin=True)(batch)
    assert_same(np.asarray(means["prediction_2"]), ensemble.predict_mean(ROWS, raw_score=True)[:, 2])
    against = Predictor(model, keep="id", method="explain", background=ROWS[:9])(batch)
    assert_same(np.asarray(against["prediction_1"]), model.explain(ROWS, background=ROWS[:9])[:, 1])
    pairs = Predictor(model, keep="id", pred_interactions=True)(batch)
    assert_same(
        np.column_stack([pairs[name] for name in pairs.column_names[1:]]),
        model.explain_interactions(ROWS).reshape(len(ROWS), -1),
    )
    with pytest.raises(InputError, match="pred_early_stop=True is not supported"):
        Predictor(model, pred_early_stop=True)
    with pytest.raises(InputError, match="Did you mean 'pred_leaf'"):
        Predictor(model, pred_leafs=True)


def test_unvalidated_features_go_by_position_without_the_kept_columns():
    named = treecomp.compile(train_xgboost(BATCH.drop(columns="id"), classes=2))
    result = Predictor(named, keep="id", validate_features=False)(BATCH.set_axis([*"wxyz", "id"], axis=1))
    assert_same(result["prediction"].to_numpy(), named.predict(ROWS))


def test_quantiles_and_deviations(ensemble):
    found = Predictor(ensemble, keep="id", method="predict_quantiles", quantiles=[0.1, 1])(BATCH)
    assert list(found)[1:] == [f"prediction_q{each}_{number}" for each in (0.1, 1.0) for number in range(3)]
    assert_same(found["prediction_q1.0_2"].to_numpy(), ensemble.predict(ROWS)[:, :, 2].max(axis=1))
    median = Predictor(ensemble, keep="id", method="predict_quantiles", quantiles=0.5)(BATCH)
    assert_same(median["prediction_1"].to_numpy(), ensemble.predict_quantiles(ROWS, 0.5)[:, 1])
    deviations = Predictor(ensemble, keep="id", method="predict_std", output="std")(BATCH)
    assert_same(deviations["std_0"].to_numpy(), ensemble.predict_std(ROWS)[:, 0])
    with pytest.raises(InputError, match="are not quantiles"):
        Predictor(ensemble, method="predict_quantiles", quantiles=[50])
    with pytest.raises(InputError, match="default='z' is not a member"):
        Predictor(ensemble, method="predict_routed", keys="who", default="z")


@pytest.fixture(scope="module")
def unlike():
    return treecomp.compile_many(
        {
            "narrow": train_lightgbm(frame(500)[["c", "a"]]),
            "wide": train_lightgbm(frame(500)),
            "coded": train_lightgbm(codes(500), categorical_feature=[4]),
        }
    )


@pytest.mark.parametrize("form", ["pandas", "pyarrow"])
def test_shap_values_are_named_by_feature(ensemble, unlike, form):
    named = unlike[["narrow", "wide"]]
    found = columns(Predictor(named, method="explain", output="shap")(FORMS[form](frame(50))))
    assert list(found) == ["shap_c", "shap_a", "shap_b_b", "shap_d", "shap_city", "shap_bias"]
    assert_same(np.column_stack(list(found.values())), named.explain(frame(50)))
    by_position = columns(Predictor(ensemble, keep="id", method="explain", output="shap")(FORMS[form](BATCH)))
    assert_same(by_position["shap_b_2"], ensemble.explain(ROWS)[:, 1, 2])


@pytest.mark.parametrize("form", FORMS)
def test_members_that_read_no_row_refuse_no_batch(unlike, form):
    rows = frame(50)[["c", "a"]] if form == "numpy" else frame(50)
    batch = FORMS[form](rows.assign(who=pd.Categorical(["narrow", "other"] * 25)))
    expected = unlike["narrow"].predict(rows)
    if form != "numpy":
        routed = Predictor(unlike, keep="a", method="predict_routed", keys="who", default=np.nan)(batch)
        assert_same(columns(routed)["prediction"][::2].copy(), expected[::2].copy())
        assert np.isnan(columns(routed)["prediction"][1::2]).all()
    blended = Predictor(unlike, method="predict_mean", weights=[1, 0, 0])(batch)
    assert_same(columns(blended)["prediction"], expected)


def test_a_large_ensemble_warns_once_of_batches_that_stay_short(model):
    predictor = Predictor(treecomp.compile_many(dict.fromkeys(range(100), model)), method="predict_mean")
    short, long = {"rows": matrix(10)}, {"rows": matrix(2048)}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for batch in [*[short] * 19, long, *[short] * 19]:
            predictor(batch)
        assert not caught
        for batch in [short] * 25:
            predictor(batch)
    assert ["batch_size=16384" in str(each.message) for each in caught] == [True]
