"""A deployment answers, and refuses, as what it deploys does."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import ray
import scipy.sparse

import treecomp
from scripts import blend
from tests.ray.models import assert_same, codes, frame, matrix, train_lightgbm, train_linear, train_xgboost
from tests.support.plans import stored_of
from treecomp import ClusterError, InputError
from treecomp.ray.deployment.shards import open_input

ROWS, FRAME = matrix(1000, seed=99), frame(1000, seed=99)
SPARSE = scipy.sparse.csr_matrix(np.nan_to_num(ROWS).clip(0))
UNSEEN = FRAME.assign(city=FRAME["city"].cat.rename_categories({"bern": "lima"}))
RECORDS = FRAME.to_dict("records")
MARGINS = np.random.default_rng(0).normal(size=(1000, 3))
NAMES = ["north", 7, "south"]
KEYS = [NAMES[number] for number in np.random.default_rng(0).integers(3, size=1000)]
STRAYS = [*KEYS[3:], "west", None, "7"]
KEYED = pd.DataFrame(ROWS).assign(who=[str(key) for key in STRAYS]).iloc[:, [0, 4, 1, 2, 3]]
# Each has only the keys of its own member, and one that cannot be pickled.
UNLIKE = [
    {"who": "narrow", "a": row["a"], "c": row["c"], "hook": lambda: 0}
    if number % 3
    else row | {"who": "wide"}
    for number, row in enumerate(RECORDS)
]


@pytest.fixture(scope="module")
def pairs(deploy):
    """Each model, with its deployment."""
    members = [train_lightgbm(matrix(500, seed), classes=3) for seed in range(3)]
    models = {
        "lightgbm": treecomp.compile(members[0]),
        "xgboost": treecomp.compile(train_xgboost(matrix(500))),
        "named": treecomp.compile(train_xgboost(frame(500))),
        "unlabelled": treecomp.compile(train_lightgbm(codes(500), categorical_feature=[4])),
        "ensemble": treecomp.compile_many(dict(zip(NAMES, members, strict=True))),
        "numbered": treecomp.compile_many([train_lightgbm(frame(500, seed)) for seed in range(3)]),
        "unlike": treecomp.compile_many(
            {
                "linear": train_linear(frame(500)[["a", "d"]]),
                "wide": train_lightgbm(frame(500)),
                "narrow": train_lightgbm(frame(500)[["c", "a"]]),
            }
        ),
    }
    return {name: (model, deploy(model, "native", shard_rows=300)) for name, model in models.items()}


CALLS = [
    ("lightgbm", "predict", ROWS, {"start_iteration": 2, "num_iteration": 3, "raw_score": True}),
    ("lightgbm", "predict", ROWS, {"n_jobs": 1}),
    ("lightgbm", "predict", ROWS[0], {}),
    ("lightgbm", "predict", ROWS[:0], {}),
    ("lightgbm", "predict", SPARSE, {"n_jobs": -1}),
    ("lightgbm", "predict_leaves", ROWS, {"start_iteration": 1, "num_iteration": 4}),
    ("lightgbm", "explain", ROWS, {"start_iteration": 1, "num_iteration": 4}),
    ("xgboost", "predict", ROWS, {"base_margin": MARGINS}),
    ("xgboost", "predict", ROWS.tolist(), {"base_margin": MARGINS.ravel().tolist()}),
    ("xgboost", "explain", ROWS, {"base_margin": MARGINS, "num_iteration": 5}),
    ("lightgbm", "predict", ROWS, {"pred_leaf": True, "num_threads": 1}),
    ("xgboost", "predict", ROWS, {"pred_contribs": True, "base_margin": MARGINS, "strict_shape": True}),
    ("named", "predict", FRAME.set_axis(list("vwxyz"), axis=1), {"validate_features": False}),
    ("ensemble", "predict_mean", ROWS, {"output_margin": True, "num_threads": 0}),
    ("named", "predict", FRAME.assign(note="x").iloc[:, ::-1], {}),
    ("named", "predict", FRAME.set_axis(list("vwxyz"), axis=1), {"columns": "position"}),
    ("named", "predict", pa.table(FRAME), {}),
    ("named", "predict", pl.from_pandas(FRAME), {}),
    ("unlabelled", "predict", pl.from_pandas(FRAME).sort("city", descending=True), {}),
    ("unlabelled", "predict", pa.table(FRAME.sort_values("city").reset_index(drop=True)), {}),
    ("named", "predict", pa.table(FRAME)[:0], {}),
    ("named", "predict", pa.table(pl.from_pandas(FRAME).cast({"city": pl.String})), {}),
    ("named", "predict_leaves", FRAME, {}),
    ("named", "predict", RECORDS[0], {}),
    ("named", "predict", RECORDS, {}),
    ("named", "explain", FRAME.to_dict("list"), {}),
    ("numbered", "predict_mean", RECORDS, {}),
    ("named", "predict", UNSEEN, {"unseen": "missing"}),
    ("ensemble", "predict", ROWS, {"raw_score": True}),
    ("ensemble", "predict_sum", ROWS, {"weights": [1, -2, 0.5], "raw_score": True}),
    ("ensemble", "predict_mean", ROWS, {"weights": {7: 1, "south": 2, "north": 4}}),
    ("ensemble", "predict_routed", ROWS, {"keys": KEYS, "raw_score": True}),
    ("numbered", "predict", FRAME, {}),
    ("numbered", "predict_routed", FRAME, {"keys": pd.Series(np.arange(1000) % 3, np.arange(1000)[::-1])}),
    ("ensemble", "predict_quantiles", ROWS, {"quantiles": [0.1, 0.5], "raw_score": True}),
    ("numbered", "predict_quantiles", FRAME, {"quantiles": 0.9}),
    ("numbered", "predict_std", FRAME, {}),
    ("ensemble", "explain", ROWS, {"weights": [1, 0, 3]}),
    ("unlike", "explain", FRAME.assign(note="x"), {"weights": [0, 1, 2]}),
    ("unlike", "predict_mean", FRAME[["a", "c"]], {"weights": [0, 0, 1]}),
    ("ensemble", "predict_routed", ROWS, {"keys": STRAYS, "default": np.nan}),
    ("ensemble", "predict_routed", ROWS, {"keys": STRAYS, "default": "7"}),
    ("ensemble", "predict_routed", KEYED, {"keys": "who", "default": "south"}),
    (
        "ensemble",
        "predict_routed",
        KEYED.to_dict("list"),
        {"keys": "who", "default": 7, "columns": "position"},
    ),
    ("numbered", "predict_routed", pa.table(FRAME.assign(who=np.arange(1000) % 3)), {"keys": "who"}),
    ("numbered", "predict_routed", pl.from_pandas(FRAME), {"keys": "city", "default": 1}),
    ("unlike", "predict_routed", FRAME[["a", "c"]].assign(who="narrow"), {"keys": "who"}),
    ("unlike", "predict_routed", UNLIKE, {"keys": "who"}),
    ("unlike", "predict_routed", UNLIKE[1], {"keys": "who"}),
    ("unlike", "predict_routed", [], {"keys": "who"}),
    ("lightgbm", "explain", ROWS, {"background": ROWS[:70], "num_iteration": 4}),
    ("named", "explain", FRAME, {"background": RECORDS[:70]}),
    ("named", "explain_interactions", FRAME, {"features": ["city", "a"]}),
    ("xgboost", "predict", ROWS, {"pred_interactions": True, "base_margin": MARGINS}),
    ("ensemble", "explain", ROWS, {"weights": [1, 0, 3], "background": ROWS[:70]}),
    ("ensemble", "explain_routed", ROWS, {"keys": STRAYS, "default": np.nan}),
    ("ensemble", "explain_routed", KEYED, {"keys": "who", "default": "south", "background": ROWS[:70]}),
    ("unlike", "explain_routed", UNLIKE, {"keys": "who", "background": FRAME[:70]}),
]
FAULTS = [
    ("lightgbm", "explain", ROWS, {"background": ROWS[:0]}),
    ("named", "explain", FRAME, {"background": FRAME.drop(columns="c")}),
    ("named", "explain_interactions", FRAME, {"features": ["town"]}),
    ("ensemble", "explain_routed", KEYED, {"keys": "who"}),
    ("ensemble", "predict_quantiles", ROWS, {"quantiles": [50]}),
    ("ensemble", "explain", ROWS, {"weights": [1, -1, 0]}),
    ("ensemble", "predict_routed", ROWS, {"keys": KEYS, "default": "west"}),
    ("ensemble", "predict_routed", ROWS, {"keys": "who"}),
    ("ensemble", "predict_routed", KEYED, {"keys": "who"}),
    ("numbered", "predict_routed", FRAME.assign(note="x"), {"keys": "who"}),
    ("unlike", "predict_routed", [*UNLIKE, {"who": "narrow", "a": 1}], {"keys": "who"}),
    ("lightgbm", "predict", ROWS[:, :3], {}),
    ("lightgbm", "predict", "rows.csv", {}),
    ("lightgbm", "predict", [*ROWS.tolist(), [1, None, "x", 2]], {}),
    ("ensemble", "predict_mean", [*ROWS.tolist(), [1, None, "x", 2]], {}),
    ("ensemble", "predict", np.array([*ROWS.tolist(), [1, None, "x", 2]], object), {}),
    ("lightgbm", "predict", ROWS, {"base_margin": MARGINS}),
    ("lightgbm", "predict", ROWS, {"columns": "guess"}),
    ("lightgbm", "predict", ROWS, {"n_jobs": 0}),
    ("xgboost", "predict", ROWS, {"base_margin": MARGINS[1:]}),
    ("xgboost", "predict", ROWS, {"num_iteration": 100}),
    ("xgboost", "explain", ROWS, {"start_iteration": 1}),
    ("numbered", "predict_mean", UNSEEN, {"unseen": "error"}),
    ("named", "predict", FRAME.rename(columns={"c": "C"}), {}),
    ("named", "predict", FRAME.assign(city=["oslo"] * 999 + ["lima"]), {}),
    ("ensemble", "predict_mean", ROWS, {"weights": [1, -1, 0]}),
    ("ensemble", "predict_sum", ROWS, {"weights": [1]}),
    ("ensemble", "predict_routed", ROWS, {"keys": KEYS[1:]}),
    ("ensemble", "predict_routed", ROWS, {"keys": [*KEYS[1:], "west"]}),
    ("numbered", "predict", FRAME.drop(columns="a"), {}),
    ("named", "predict", [*RECORDS, {"a": 1}], {}),
]


def rows_scored(deployment):
    return sum(node.rows for node in deployment.report().nodes)


@pytest.mark.parametrize(("name", "method", "rows", "options"), CALLS)
def test_answers_are_the_models(pairs, name, method, rows, options):
    model, deployment = pairs[name]
    before, found = rows_scored(deployment), getattr(deployment, method)(rows, **options)
    assert_same(found, getattr(model, method)(rows, **options))
    assert found.flags.writeable
    assert rows_scored(deployment) - before == len(found)


def test_the_rows_may_come_as_data_and_the_description_is_the_models(pairs):
    model, deployment = pairs["named"]
    assert_same(deployment.predict(data=FRAME), model.predict(FRAME))
    for name in ("feature_names", "categories", "n_features", "n_outputs", "n_iterations"):
        assert getattr(deployment, name) == getattr(model, name)
    assert pairs["numbered"][1].feature_names == pairs["numbered"][0].feature_names


def test_a_background_serves_the_cluster_and_the_driver(pairs):
    model, deployment = pairs["named"]
    for owner in (model, deployment):
        background = owner.background(FRAME[:70], weights=np.arange(70))
        wanted = model.explanation(FRAME, background=background)
        found = deployment.explanation(FRAME, background=background)
        assert_same(found.values, wanted.values)
        assert found.feature_names == wanted.feature_names


def test_a_member_without_shap_values_is_named(pairs):
    with pytest.raises(treecomp.UnsupportedModelError, match=r"Member 'linear'.*weight 0"):
        pairs["unlike"][1].explain(FRAME)


def test_a_bad_key_in_the_last_row_stops_the_call_before_any_work(pairs):
    deployment = pairs["ensemble"][1]
    before = rows_scored(deployment)
    with pytest.raises(InputError, match="'west', and no member is so named"):
        deployment.predict_routed(KEYED[:-2], "who", n_jobs=1)
    assert rows_scored(deployment) == before


@pytest.mark.parametrize("name", ["lightgbm", "ensemble"])
@pytest.mark.parametrize("rows", [SPARSE, SPARSE.tocsc()])
def test_sparse_explanations_stay_sparse(pairs, name, rows):
    model, deployment = pairs[name]
    for found, expected in zip(deployment.explain(rows), model.explain(rows), strict=True):
        assert type(found) is type(expected)
        assert_same(found.toarray(), expected.toarray())


@pytest.mark.parametrize(("name", "method", "rows", "options"), FAULTS)
def test_errors_are_the_models(pairs, name, method, rows, options):
    errors = []
    for scorer in pairs[name]:
        with pytest.raises(InputError) as raised:
            getattr(scorer, method)(rows, **options)
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pa.table, pl.from_pandas, lambda rows: pa.table(pl.from_pandas(rows))]
)
def test_a_shard_travels_without_the_rest_of_its_frame(pairs, convert):
    rows = frame(200_000).astype({"a": "float64[pyarrow]", "city": "string[pyarrow]"})
    shard = ray.put(
        open_input(convert(rows), [stored_of(pairs["named"][0]).schema], "name").cut(5000, 10_000)
    )
    assert 100_000 < ray.experimental.get_local_object_locations([shard])[shard]["object_size"] < 500_000


@pytest.mark.parametrize(("n_jobs", "most"), [(None, 6), (2, 2)])
def test_work_in_flight_is_bounded(pairs, monkeypatch, n_jobs, most):
    sizes, wait = [], ray.wait
    monkeypatch.setattr(
        ray, "wait", lambda tasks, **options: sizes.append(len(tasks)) or wait(tasks, **options)
    )
    pairs["lightgbm"][1].predict(matrix(9000), n_jobs=n_jobs)
    assert max(sizes) == most


def test_shards_find_their_own_length_and_a_closed_deployment_refuses(pairs, deploy):
    model, rows = pairs["numbered"][0], frame(300_000)
    with deploy(model, "native") as deployment:
        assert_same(deployment.predict_mean(rows), model.predict_mean(rows))
    assert rows_scored(deployment) == len(rows)
    with pytest.raises(ClusterError, match="closed"):
        deployment.predict(rows)


def test_codes_that_the_members_read_differently_are_refused(deploy):
    rows = frame(500)
    reordered = rows.assign(city=rows["city"].cat.reorder_categories(["bern", "kyiv", "oslo", "rome"]))
    members = [train_lightgbm(rows), train_lightgbm(reordered), train_linear(rows[["a", "d"]].assign(z=0))]
    deployment = deploy(treecomp.compile_many(members), "native", strategy="local")
    with pytest.raises(treecomp.InputError, match="code column 4 differently"):
        deployment.predict_mean(codes(10), weights=[1, 1, 0])
    coded = rows.assign(city=rows["city"].cat.codes)  # It lacks a column of the last member.
    with pytest.raises(treecomp.InputError, match="code column 'city' differently"):
        deployment.predict_mean(coded, weights=[1, 1, 0])
    assert_same(deployment.predict_mean(coded, weights=[1, 0, 0]), members[0].predict(rows))
    assert len(deployment.predict_routed(coded, [0, 1] * 250)) == 500


def test_a_blend_of_every_library(deploy):
    members, (rows, _) = blend.train(), blend.sample(1, 3000)
    ensemble = treecomp.compile_many(members, n_jobs=1)
    deployment = deploy(ensemble, "native", "nehalem", shard_rows=500)
    assert_same(deployment.predict(rows, raw_score=True), blend.raw_scores(members, rows))
    deployment = deploy(ensemble["catboost"], "native", shard_rows=500)
    for labels in (rows.to_numpy(object), rows.to_numpy(object).tolist(), pl.from_pandas(rows)):
        assert_same(deployment.predict(labels), members["catboost"].predict_proba(rows)[:, 1].copy())
