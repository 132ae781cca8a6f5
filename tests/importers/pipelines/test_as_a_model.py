"""A compiled Pipeline is a model like any other."""

import pickle
import subprocess
import sys

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest, RandomForestRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MaxAbsScaler, OneHotEncoder, StandardScaler, TargetEncoder

import treecomp
import treecomp.sklearn
from tests.support import predict_command
from tests.support.explaining import assert_close, shapley_values
from tests.support.libraries import export_library
from tests.support.pipelines import usual_pipeline
from tests.support.plans import stored_of
from tests.support.processes import run_python
from treecomp import InputError, UnsupportedModelError
from treecomp.forest import ZERO_BAND

NUMBERS = ["amount", "age", "ratio"]


def xgb():
    return xgboost.XGBRegressor(n_estimators=30, n_jobs=1)


def lgb():
    return lightgbm.LGBMRegressor(n_estimators=30, verbose=-1, n_jobs=1)


@pytest.fixture(scope="module")
def usual():
    """A Pipeline, its model, and rows with unseen labels. XGBoost's bounds lie on the training values."""
    pipeline, rows = usual_pipeline(xgb())
    rows.loc[::7, "city"] = "Nowhere"
    rows.loc[::11, "shop"] = 77
    return pipeline, treecomp.compile(pipeline), rows


def as_float32(rows):
    return rows.astype(dict.fromkeys(NUMBERS, "float32"))


def test_it_takes_the_pipelines_own_columns(usual):
    pipeline, model, rows = usual
    assert model.feature_names == tuple(rows)
    assert set(model.categories) == {"city", "shop"}
    expected = pipeline.predict(rows)
    for given in (
        rows,
        rows.iloc[:, ::-1],
        rows.drop(columns="id"),
        rows.assign(id=pd.Timestamp(0)),
        rows.to_numpy(),
    ):
        for _ in range(2):
            assert np.array_equal(model.predict(given), expected)
    with pytest.raises(InputError, match="lacks the model's key 'age'"):
        model.predict(rows.drop(columns="age").iloc[0].to_dict())


def test_float32_has_bounds_of_its_own(usual):
    pipeline, model, rows = usual
    narrow = as_float32(rows.fillna({"age": 30}))
    expected = pipeline.predict(narrow)
    widened = narrow.astype(dict.fromkeys(NUMBERS, "float64"))
    assert not np.array_equal(expected, pipeline.predict(widened))
    for _ in range(2):
        assert np.array_equal(model.predict(narrow), expected)
        assert np.array_equal(model.predict({name: narrow[name].to_numpy() for name in narrow}), expected)
        for other in (widened, narrow.astype({"age": "int64"}), narrow.astype({"age": "Float32"})):
            assert np.array_equal(model.predict(other), pipeline.predict(other))
        assert np.array_equal(model.predict(narrow.astype({"age": "int8"})), expected)


def test_leaves_and_ranges_are_the_models(usual):
    pipeline, model, rows = usual
    given = pipeline[:-1].transform(rows)
    assert np.array_equal(model.predict_leaves(rows), pipeline[-1].apply(given))
    assert np.array_equal(
        model.predict(rows, iteration_range=(0, 7)), pipeline.predict(rows, iteration_range=(0, 7))
    )

    last = catboost.CatBoostRegressor(20, verbose=0, thread_count=1, allow_writing_files=False)
    pipeline, rows = usual_pipeline(last)
    leaves = last.calc_leaf_indexes(pipeline[:-1].transform(rows))
    assert np.array_equal(treecomp.compile(pipeline).predict_leaves(rows), leaves)


def test_searches_classes_and_outliers():
    pipeline, rows = usual_pipeline(HistGradientBoostingClassifier(max_iter=5))
    search = GridSearchCV(pipeline, {"model__max_depth": [2, 3]}, cv=2).fit(
        rows, np.where(rows.age > 30, "old", "young")
    )
    model = treecomp.compile(search)
    assert model.classes == ("old", "young")
    assert np.array_equal(model.predict(rows, raw_score=True), search.decision_function(rows))

    pipeline, rows = usual_pipeline(IsolationForest(n_estimators=10))
    np.testing.assert_array_max_ulp(treecomp.compile(pipeline).predict(rows), pipeline.score_samples(rows), 2)


def test_the_global_choice_of_output():
    with sklearn.config_context(transform_output="pandas"):
        pipeline, rows = usual_pipeline(xgb())
        assert np.array_equal(
            treecomp.compile(pipeline).predict(as_float32(rows)), pipeline.predict(as_float32(rows))
        )


@pytest.mark.parametrize("container", ["default", "polars"])
def test_lightgbm_flushes_tiny_values_in_some_containers(container):
    rows = pd.DataFrame({"x": [-1.0, 0, 1] * 50})
    pipeline = make_pipeline(MaxAbsScaler(), lgb()).set_output(transform=container).fit(rows, rows.x)
    tiny = pd.DataFrame({"x": [-ZERO_BAND, -ZERO_BAND / 2, 0, ZERO_BAND]})
    assert np.array_equal(treecomp.compile(pipeline).predict(tiny), pipeline.predict(tiny))


def test_equal_pipelines_share_a_cache_entry(usual):
    assert treecomp.compile(pickle.loads(pickle.dumps(usual[0]))).origin == "cache"


def test_an_artifact_needs_no_library(usual, tmp_path):
    pipeline, model, rows = usual
    model.save(tmp_path / "model.tcm")
    given = rows, as_float32(rows)
    columns = [{name: each[name].to_numpy() for name in each} for each in given]
    (tmp_path / "case").write_bytes(pickle.dumps((columns, list(map(pipeline.predict, given)))))
    run_python(
        "import sys; sys.modules.update(sklearn=None, xgboost=None, scipy=None, pandas=None)\n"
        "import pickle, treecomp\n"
        "model = treecomp.load('model.tcm', jit=False)\n"
        "for rows, expected in zip(*pickle.load(open('case', 'rb'))):\n"
        "    assert (model.predict(rows) == expected).all()",
        cwd=tmp_path,
    )
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(rows), pipeline.predict(rows))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_files(usual, suffix, tmp_path):
    pipeline, model, rows = usual
    model.save(tmp_path / "model.tcm")
    path = tmp_path / f"rows.{suffix}"
    if suffix == "csv":
        rows.to_csv(path, index=False)
    elif suffix == "jsonl":
        rows = rows.round(6)
        rows.to_json(path, orient="records", lines=True)
    else:
        rows = as_float32(rows)
        rows.to_parquet(path)
    out = tmp_path / "out.parquet"
    result = predict_command.run(str(tmp_path / "model.tcm"), str(path), "-o", str(out), "--keep", "id")
    assert "as its encoder does" in " ".join(result.stderr.split())
    assert np.array_equal(pd.read_parquet(out)["prediction"], pipeline.predict(rows))


@pytest.fixture(scope="module")
def members(usual):
    """Pipelines with other labels each, and a plain model of one of their columns."""
    first, _, rows = usual
    second, _ = usual_pipeline(xgb(), sparse=True, count=40, seed=1)
    third, _ = usual_pipeline(lgb(), seed=2)
    plain = lgb().fit(rows[["age"]], rows.age)
    scorers = {"first": first.predict, "second": second.predict, "third": third.predict}
    scorers["plain"] = lambda X: plain.predict(X[["age"]])
    ensemble = treecomp.compile_many({"first": first, "second": second, "third": third, "plain": plain})
    return ensemble, lambda X: np.column_stack([score(X) for score in scorers.values()])


@pytest.mark.parametrize("narrow", [False, True])
def test_ensembles_and_routing(usual, members, narrow):
    ensemble, score_each = members
    rows = as_float32(usual[2]) if narrow else usual[2]
    expected = score_each(rows)
    chosen = np.arange(len(rows)) % len(ensemble)
    keyed = rows.assign(key=np.take(ensemble.names, chosen))
    routed = expected[np.arange(len(rows)), chosen]
    for count in (len(rows), len(rows), len(rows), 9, 9, 9, 9, 9, 1, 1):
        assert np.array_equal(ensemble.predict(rows[:count]), expected[:count])
        assert np.array_equal(ensemble.predict_routed(keyed[:count], "key"), routed[:count])
        if not narrow:
            assert np.array_equal(
                ensemble.predict_routed(keyed[:count].to_dict("records"), "key"), routed[:count]
            )
    np.testing.assert_allclose(ensemble.explain(rows[:50]).sum(axis=1), expected[:50].mean(axis=1), rtol=1e-5)


def test_ray_datas_batches(usual):
    from treecomp.ray import Predictor

    pipeline, model, rows = usual
    for given in (rows, as_float32(rows)):
        for batch in (given, pa.table(given)):  # Arrow has made nulls of the NaNs.
            scored = Predictor(model, keep="id")(batch)
            assert np.array_equal(scored["prediction"], pipeline.predict(given))


def test_shap_values_are_by_input_column():
    pipeline, rows = usual_pipeline(lgb())
    model = treecomp.compile(pipeline)
    rows = rows[:60]
    values = model.explain(rows)
    assert values.shape == (60, 7) and values[:, 3].any() and not values[:, 5].any()
    assert_close(values.sum(axis=1), pipeline.predict(rows), pipeline.predict(rows))
    codes = rows.assign(id=0)
    for name, labels in model.categories.items():
        codes[name] = rows[name].map({label: code for code, label in enumerate(labels)})
    assert_close(
        values, shapley_values(stored_of(model).forest, codes.to_numpy(float)), pipeline.predict(rows)
    )

    # Behind steps that give one column for each, they are the model's own.
    numbers = rows[NUMBERS].fillna(1)
    scaled = make_pipeline(StandardScaler(), lgb()).fit(numbers, numbers.age * numbers.ratio)
    expected = scaled.predict(numbers, pred_contrib=True)
    assert_close(treecomp.compile(scaled).explain(numbers), expected, scaled.predict(numbers))


def test_shap_values_of_one_hot_bins_are_those_of_the_same_bins_as_labels():
    rows = np.random.default_rng(0).normal(size=(600, 3))
    target = np.sin(3 * rows).sum(axis=1)
    binned = make_pipeline(KBinsDiscretizer(6, strategy="uniform"), lgb()).fit(rows, target)
    bins = KBinsDiscretizer(6, strategy="uniform", encode="ordinal").fit_transform(rows)
    labelled = make_pipeline(OneHotEncoder(categories=[np.arange(6.0)] * 3), lgb()).fit(bins, target)
    assert stored_of(treecomp.compile(binned)).forest.combination_count
    assert_close(
        treecomp.compile(binned).explain(rows), treecomp.compile(labelled).explain(bins), binned.predict(rows)
    )


def encoded(library, rows):
    """Return the library's rows. A missing value is NaN, and not the text of one."""
    return np.where(rows[library.names()].isna(), np.nan, library.encode(rows))


def test_a_shared_library(usual, tmp_path):
    pipeline, model, rows = usual
    library = export_library(model, tmp_path)
    assert np.array_equal(
        library.score(library.predict, encoded(library, rows).copy()), pipeline.predict(rows)
    )
    narrow = encoded(library, rows).astype("f4", order="C")
    assert np.array_equal(library.score(library.predict_float, narrow), pipeline.predict(as_float32(rows)))
    narrow[-1, 0] = np.inf
    assert library.predict_float(narrow.ctypes.data, len(narrow), 0, np.empty(len(narrow)).ctypes.data) == 4


def test_an_ensembles_library(usual, members, tmp_path):
    ensemble, score_each = members
    rows = usual[2]
    by_category = lgb().fit(rows[["city"]].astype("category"), rows.city.isna() * 1.0)
    library = export_library(treecomp.compile_many({**ensemble, "categories": by_category}), tmp_path)
    rows = rows.assign(city=rows.city.replace("Nowhere", "Elsewhere"))
    expected = np.column_stack([score_each(rows), by_category.predict(rows[["city"]].astype("category"))])
    found = library.score(library.predict_each, encoded(library, rows).copy(), copies=5)
    assert np.array_equal(found.reshape(5, -1).T, expected)


def test_many_labels_are_ordered_so_that_sets_become_thresholds(tmp_path):
    codes = np.random.default_rng(0).integers(1500, size=6000)
    rows = pd.DataFrame({"item": [f"item {code}" for code in codes]})
    pipeline = make_pipeline(TargetEncoder(), RandomForestRegressor(3)).fit(rows, np.sin(codes))
    model = treecomp.compile(pipeline)
    assert stored_of(model).forest.is_numeric.all()
    rows.loc[::5, "item"] = "unseen"
    rows.loc[::7, "item"] = np.nan
    expected = pipeline.predict(rows)
    assert np.array_equal(model.predict(rows), expected)
    library = export_library(model, tmp_path / "one")
    assert np.array_equal(library.score(library.predict, encoded(library, rows)), expected)
    library = export_library(treecomp.compile_many([model, model]), tmp_path / "two")
    assert np.array_equal(library.score(library.predict_mean, encoded(library, rows), None), expected)


def test_the_commands(usual, tmp_path):
    usual[1].save(tmp_path / "model.tcm")

    def run(*arguments):
        command = [sys.executable, "-m", "treecomp", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    assert "its steps are folded" in run("inspect", "model.tcm").stdout
    assert "compiled Pipeline" in run("verify", "model.tcm", "--source", "model.tcm").stdout
    timed = run("bench", "model.tcm", "--rows", "100")
    assert timed.returncode == 0, timed.stdout


def test_a_later_release_is_compared(monkeypatch):
    pipeline, rows = usual_pipeline(lgb(), count=300)
    monkeypatch.setattr(sklearn, "__version__", "9.0.0")
    assert np.array_equal(treecomp.compile(pipeline).predict(rows), pipeline.predict(rows))

    # As a later release might, it comes to put its blocks in another order.
    stack = type(pipeline[0])._hstack
    monkeypatch.setattr(
        type(pipeline[0]), "_hstack", lambda self, blocks, **rest: stack(self, blocks[::-1], **rest)
    )
    with pytest.raises(UnsupportedModelError, match=r"newer than treecomp knows.*other answers"):
        treecomp.compile(pipeline)
    assert np.array_equal(treecomp.sklearn.compile(pipeline).predict(rows), pipeline.predict(rows))
