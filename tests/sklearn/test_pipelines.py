"""The compiled copy of a Pipeline uses a folded model wherever it can."""

import inspect
import pickle
from copy import deepcopy

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import skops.io
import xgboost
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import treecomp.sklearn
from tests.support.pipelines import FAMILIES, random_pipeline, usual_pipeline
from treecomp import InputError

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples")
QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


def lgb(kind=lightgbm.LGBMRegressor):
    return kind(n_estimators=10, verbose=-1, n_jobs=1)


def without_steps(monkeypatch):
    """Make the scalers fail, to show that they do not run."""
    monkeypatch.setattr(StandardScaler, "transform", None)


@pytest.mark.parametrize(
    "last",
    [
        lgb(lightgbm.LGBMClassifier),
        xgboost.XGBClassifier(n_estimators=10, n_jobs=1),
        xgboost.XGBRegressor(n_estimators=10, n_jobs=1),
        catboost.CatBoostClassifier(10, **QUIET),
        DecisionTreeClassifier(max_depth=4),
        ensemble.RandomForestClassifier(5),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
        ensemble.GradientBoostingRegressor(n_estimators=5),
        ensemble.IsolationForest(n_estimators=5),
    ],
    ids=lambda last: type(last).__name__,
)
def test_every_method_is_answered_by_the_folded_model(last, monkeypatch):
    pipeline, rows = usual_pipeline(last, count=300)
    score = pipeline.score(rows, rows.age > 30) if hasattr(pipeline, "score") else None
    compiled = treecomp.sklearn.compile(pipeline)
    assert isinstance(compiled, Pipeline)
    names = [name for name in METHODS if hasattr(pipeline, name)]
    assert [name for name in METHODS if hasattr(compiled, name)] == names
    # The steps work as before, and other tests compare the last one with its original.
    expected = {name: getattr(compiled[-1], name)(compiled[:-1].transform(rows)) for name in names}
    assert np.array_equal(expected["predict"], pipeline.predict(rows))

    without_steps(monkeypatch)
    for name, results in expected.items():
        method = getattr(compiled, name)
        assert inspect.signature(method) == inspect.signature(getattr(pipeline, name))
        assert np.array_equal(method(rows), results) and method(rows).dtype == results.dtype
        assert np.array_equal(method(rows[:3].to_dict("records")), results[:3])
        assert np.array_equal(method(rows[:1].to_dict("records")[0]), results[:1])
    assert score is None or compiled.score(rows, rows.age > 30) == score


@pytest.mark.parametrize("family", FAMILIES)
def test_random_pipelines(family):
    fitted = random_pipeline(1000, family)
    compiled = treecomp.sklearn.compile(fitted.pipeline)
    assert type(compiled) is treecomp.sklearn.CompiledPipeline
    rows = fitted.given(fitted.rows)
    assert np.array_equal(compiled.predict(rows), fitted.pipeline.predict(rows))


def test_what_the_folded_model_refuses_is_left_to_the_steps():
    pipeline, rows = usual_pipeline(lgb(), count=300)
    compiled = treecomp.sklearn.compile(pipeline)
    rows = rows.fillna({"shop": 3})
    for given in (
        rows.astype({"age": str}),
        rows.assign(shop=rows.shop.astype(int).astype(str).astype(object)),
    ):
        try:
            expected = pipeline.predict(given)
        except TypeError:
            with pytest.raises(TypeError):
                compiled.predict(given)
        else:
            assert np.array_equal(compiled.predict(given), expected)
    with pytest.raises(ValueError, match="Input X contains infinity"):
        compiled.predict(rows.assign(age=np.inf))
    request = rows.iloc[1].to_dict()
    with pytest.raises(InputError, match="'age' holds inf"):
        compiled.predict(request | {"age": np.inf})
    with pytest.raises(InputError, match=r"'shop' holds '412', where training had 412"):
        compiled.predict(request | {"shop": "412"})


def test_options():
    pipeline, rows = usual_pipeline(lgb(lightgbm.LGBMClassifier), count=300)
    compiled = treecomp.sklearn.compile(pipeline)
    assert compiled.predict(rows, pred_contrib=True).shape == pipeline.predict(rows, pred_contrib=True).shape
    found = compiled.predict(rows.to_dict("records"), raw_score=True)
    assert np.array_equal(found, pipeline.predict(rows, raw_score=True))


def test_the_steps_behind_one_that_cannot_be_folded_are(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(300, 4))
    pipeline = make_pipeline(PCA(3), make_pipeline(StandardScaler(), lgb())).fit(rows, rows[:, 0])
    expected = [pipeline.predict(given) for given in (rows, rows.astype("f4"))]
    compiled = treecomp.sklearn.compile(pipeline)
    without_steps(monkeypatch)
    assert np.array_equal([compiled.predict(rows), compiled.predict(rows.astype("f4"))], expected)


def test_sparse_rows_go_through_the_steps():
    texts = [f"word{index % 7} word{index % 11}" for index in range(300)]
    pipeline = make_pipeline(TfidfVectorizer(), MaxAbsScaler(), xgboost.XGBRegressor(n_estimators=5))
    pipeline.fit(texts, np.arange(300) % 7)
    assert scipy.sparse.issparse(pipeline[0].transform(texts))
    assert np.array_equal(treecomp.sklearn.compile(pipeline).predict(texts), pipeline.predict(texts))


@pytest.mark.parametrize(
    "around",
    [
        lambda inner: GridSearchCV(inner, {"model__num_leaves": [4, 8]}, cv=2),
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        lambda inner: ensemble.VotingClassifier([("a", inner), ("b", inner)], voting="soft"),
        lambda inner: Pipeline([inner.steps[0], ("search", GridSearchCV(inner[-1], {}, cv=2))]),
    ],
)
def test_inside_meta_estimators(around, monkeypatch):
    inner, rows = usual_pipeline(lgb(lightgbm.LGBMClassifier), count=300)
    original = around(inner).fit(rows, rows.age > 30)
    expected = original.predict_proba(rows)
    compiled = treecomp.sklearn.compile(original)
    assert compiled.score(rows, rows.age > 28) == original.score(rows, rows.age > 28)
    without_steps(monkeypatch)
    assert np.array_equal(compiled.predict_proba(rows), expected)
    assert np.array_equal(compiled.predict_proba(rows[:2].to_dict("records")), expected[:2])


def test_a_transformed_target_takes_dicts():
    inner, rows = usual_pipeline(lgb(), count=300)
    original = TransformedTargetRegressor(inner, func=np.log1p, inverse_func=np.expm1).fit(rows, rows.age)
    assert treecomp.sklearn.compile(original).predict(rows.iloc[1].to_dict()) == original.predict(rows[1:2])


def test_changed_steps_are_run():
    rows = pd.DataFrame(np.random.default_rng(0).normal(2, size=(300, 2)), columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), lgb()).fit(rows, rows.a)

    def replace_step(each):
        each.steps[0] = ("standardscaler", "passthrough")

    for change in (replace_step, lambda each: each.set_params(standardscaler__with_mean=False)):
        changed, compiled = deepcopy(pipeline), treecomp.sklearn.compile(pipeline)
        change(changed)
        change(compiled)
        assert not np.array_equal(changed.predict(rows), pipeline.predict(rows))
        assert np.array_equal(compiled.predict(rows), changed.predict(rows))


def test_copies_keep_the_folded_model():
    pipeline, rows = usual_pipeline(lgb(), count=300)
    compiled = treecomp.sklearn.compile(pipeline)
    data = skops.io.dumps(compiled)
    untrusted = skops.io.get_untrusted_types(data=data)
    ours = {
        "treecomp.model.Model",
        "treecomp.sklearn.CompiledPipeline",
        "treecomp.sklearn.CompiledLGBMRegressor",
    }
    assert {name for name in untrusted if name.startswith("treecomp")} == ours
    for copied in (
        pickle.loads(pickle.dumps(compiled)),
        deepcopy(compiled),
        skops.io.loads(data, trusted=untrusted),
    ):
        assert copied.predict(rows.iloc[1].to_dict()) == pipeline.predict(rows[1:2])
