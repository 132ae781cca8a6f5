"""SHAP values against a background: by their definition, with the trainers' own predictions."""

import pickle
from functools import partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier, RandomForestRegressor

import treecomp
from scripts import catboost_cases
from tests.support import catboost_models, kinds, labelled, pipelines, sklearn_models
from tests.support.coalitions import assert_agree, values_by_definition
from tests.support.explaining import chain, with_covers, written
from tests.support.forests import RandomModel, Recipe
from tests.support.processes import run_python
from tests.support.targets import TARGETS
from treecomp.errors import InputError, UnsupportedModelError
from treecomp.runtime import background as background_module
from treecomp.runtime import background_pieces

ROWS = kinds.training_data()[0]

recipes = st.builds(
    Recipe,
    seed=st.integers(0, 2**32),
    leaves=st.sampled_from([1, 2, 3, 9, 40, 150]),
    trees=st.sampled_from([1, 3]),
    outputs=st.sampled_from([1, 3]),
    features=st.sampled_from([1, 2, 4, 6]),
    categories=st.sampled_from([0, 3, 100]),
    lean=st.sampled_from([0.0, 0.5, 1.0]),
)


def raw_scores_of(booster, **options):
    return partial(kinds.answer, booster, raw=True, **options)


def their_values(estimator, rows, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))  # Or else it samples 100.
    return shap.TreeExplainer(estimator, masker).shap_values(rows, check_additivity=False)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@settings(max_examples=25)
@given(recipe=recipes, size=st.sampled_from([1, 7, 40]), is_weighted=st.booleans())
def test_random_trees(library, recipe, size, is_weighted):
    made = with_covers(RandomModel(recipe))
    source, booster = written(made, library)
    rows, background = np.split(made.rows(12 + size).clip(-3e38, 3e38), [12])
    weights = made.random.exponential(size=size) if is_weighted else None
    wanted = values_by_definition(raw_scores_of(booster), rows, background, weights)
    for target in TARGETS:
        model = treecomp.compile(source, target=target)
        assert_agree(model.explain(rows, background=model.background(background, weights=weights)), wanted)


@pytest.mark.parametrize("kind", [kind for kind in kinds.KINDS if "linear" not in kind])
def test_every_kind_of_model(kind):
    booster = kinds.trained(kind)
    rows, background = np.vstack([ROWS[:4], kinds.probes(booster)[:4]]), ROWS[-15:]
    model = treecomp.compile(booster)
    got = model.explain(rows, background=background)
    assert (got.shape, got.dtype) == (model.explain(rows).shape, model.explain(rows).dtype)
    assert_agree(got, values_by_definition(raw_scores_of(booster), rows, background))


@pytest.mark.parametrize("kind", ["lgb/multiclass", "lgb/rf", "lgb/dart"])
def test_one_background_serves_every_range_of_iterations(kind):
    booster = kinds.trained(kind)
    model = treecomp.compile(booster)
    background = model.background(ROWS[-20:])
    for start, count in [(0, 2), (1, 3), (0, 2)]:
        wanted = values_by_definition(raw_scores_of(booster, start=start, count=count), ROWS[:3], ROWS[-20:])
        got = model.explain(ROWS[:3], background=background, start_iteration=start, num_iteration=count)
        assert_agree(got, wanted)


@pytest.mark.parametrize("name", [*sklearn_models.CASES, *sklearn_models.CATEGORY_CASES])
def test_scikit_learn(name):
    estimator = sklearn_models.fitted(name)
    rows, background = np.split(sklearn_models.probes(estimator, 20), [5])
    wanted = values_by_definition(partial(sklearn_models.raw_scores, estimator), rows, background)
    assert_agree(treecomp.compile(estimator).explain(rows, background=background), wanted)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in ("nan-high", "lossguide", "one-hot", "multiclass-depthwise", "quantiles")),
        *((kind, {"max_ctr_complexity": 1}) for kind in ("ctrs", "multiclass", "lossguide-ctrs")),
    ],
)
def test_catboost(kind, changes):
    booster = catboost_cases.train(kind, **changes)
    rows = catboost_cases.probes(booster, 8)
    wanted = values_by_definition(partial(catboost_cases.raw_scores, booster), rows[:3], rows[3:])
    assert_agree(treecomp.compile(booster).explain(rows[:3], background=rows[3:]), wanted)


def test_catboosts_own_values():
    booster, rows = catboost_models.trained("depth-4")
    rows, background = rows[1:40:2], rows[41:200:2]
    wanted = booster.get_feature_importance(
        catboost.Pool(rows, np.arange(len(rows))),
        type="ShapValues",
        reference_data=catboost.Pool(background, np.arange(len(background))),
        thread_count=1,
    )
    assert_agree(treecomp.compile(booster).explain(rows, background=background), wanted)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_pipeline(is_sparse):
    last = RandomForestRegressor(5, max_depth=6) if is_sparse else HistGradientBoostingClassifier(max_iter=8)
    pipeline, rows = pipelines.usual_pipeline(last, sparse=is_sparse, count=400)
    wanted = values_by_definition(partial(pipelines.raw_scores, pipeline), rows[:4], rows[4:20])
    assert_agree(treecomp.compile(pipeline).explain(rows[:4], background=rows[4:20]), wanted)


def test_routed_pipelines():
    fitted = [
        pipelines.usual_pipeline(RandomForestRegressor(3, max_depth=4), count=200, seed=seed)
        for seed in (0, 1)
    ]
    rows = fitted[0][1]
    ensemble = treecomp.compile_many([pipeline for pipeline, _ in fitted])
    keys = np.arange(200) % 2
    for background in (None, rows[:20]):
        each = np.array([ensemble[key].explain(rows, background=background) for key in (0, 1)])
        got = ensemble.explain_routed(rows, keys, background=background)
        wanted = pd.DataFrame(each[keys, range(200)], columns=[*ensemble[0].feature_names, "bias"])
        assert_array_equal(got, wanted[[*ensemble.feature_names, "bias"]])


def test_labels_in_frames_and_dicts():
    frame = labelled.make_frame(400, seed=0)
    booster = labelled.train_lightgbm(frame)
    model = treecomp.compile(booster)
    wanted = values_by_definition(partial(booster.predict, raw_score=True), frame[:5], frame[5:30])
    records = frame[5:30].to_dict("records")
    for background in (frame[5:30], frame.iloc[5:30, ::-1], records):
        reduced = model.background(background)
        assert_agree(model.explain(frame[:5], background=reduced), wanted)
        for _ in range(2):  # The second call takes the native entry.
            assert_agree(model.explain(frame.iloc[0].to_dict(), background=reduced), wanted[:1])


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize(("length", "features"), [(12, 12), (60, 5)])
def test_long_paths(library, length, features):
    made, rows = chain(length, features)
    source, booster = written(made, library)
    wanted = values_by_definition(raw_scores_of(booster), rows[:9:3], rows[1::7])
    assert_agree(treecomp.compile(source).explain(rows[:9:3], background=rows[1::7]), wanted)


@pytest.fixture(scope="module")
def grown_forest():
    """Its paths have up to about 25 of the 40 features, which is too many for a table."""
    random = np.random.default_rng(0)
    rows = random.exponential(size=(1500, 40)).astype(np.float32).astype(float) ** 2
    forest = ExtraTreesRegressor(3, max_features=1, random_state=0).fit(rows, rows[:, :9].sum(axis=1))
    assert max(tree.get_depth() for tree in forest) > 32
    return forest, rows


@pytest.mark.parametrize("target", TARGETS)
def test_deep_paths_have_the_shap_packages_values(grown_forest, target):
    forest, rows = grown_forest
    got = treecomp.compile(forest, target=target).explain(rows[:20], background=rows[20:150])
    np.testing.assert_allclose(got[:, :-1], their_values(forest, rows[:20], rows[20:150]), rtol=0, atol=1e-5)
    assert_agree(got.sum(axis=1), forest.predict(rows[:20]))


def test_a_large_background_is_not_sampled():
    random = np.random.default_rng(0)
    rows = random.normal(size=(40_000, 3))
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows[:2000], rows[:2000].prod(axis=1)), 3)
    wanted = values_by_definition(raw_scores_of(booster), rows[:2], rows)
    assert_agree(treecomp.compile(booster).explain(rows[:2], background=rows), wanted)


def test_a_row_has_the_same_bits_in_any_batch(grown_forest):
    forest, forests_rows = grown_forest
    many = np.random.default_rng(0).permuted(np.tile(ROWS, (50, 1)), axis=0)
    for source, rows in [
        (kinds.trained("lgb/multiclass"), many),
        (kinds.trained("xgb/lossguide"), many),
        (forest, forests_rows[:600]),
    ]:
        model = treecomp.compile(source)
        background = model.background(rows[:300], weights=np.sqrt(np.arange(300)))
        wanted = model.explain(rows, background=background, n_jobs=1)
        for start, stop in [(0, 1), (500, 501), (5, 8), (20, 85), (3, 516)]:
            assert_array_equal(model.explain(rows[start:stop], background=background), wanted[start:stop])
        assert_array_equal(model.explain(rows, background=background, n_jobs=3), wanted)


@pytest.mark.parametrize("kept_bytes", [0, 100_000, 1 << 30])
def test_a_background_that_is_too_large_to_keep_is_taken_in_pieces(grown_forest, kept_bytes, monkeypatch):
    forest, rows = grown_forest
    model = treecomp.compile(forest)
    wanted = model.explain(rows[:30], background=rows[30:100])
    monkeypatch.setattr(background_pieces, "PIECE_BYTES", 50_000)
    monkeypatch.setattr(background_module, "KEPT_BYTES", kept_bytes)
    background = model.background(rows[30:100])
    assert_agree(model.explain(rows[:30], background=background), wanted)
    (reduction,) = background._reductions.values()
    assert len(reduction.cuts) > 5
    assert sum(piece.byte_count for piece in reduction.pieces.values()) <= kept_bytes


def test_weights_count_as_copies_at_any_scale():
    model = treecomp.compile(kinds.trained("lgb/binary"))
    counts = np.arange(50) % 4
    wanted = model.explain(ROWS, background=np.repeat(ROWS[:50], counts, axis=0))
    for scale in (1, 1e-320, 5e307):
        assert_agree(
            model.explain(ROWS, background=model.background(ROWS[:50], weights=counts * scale)), wanted
        )


def test_sparse_rows():
    rows = sparse.random(500, 200, density=0.1, format="csr", random_state=0)
    target = rows[:, :30].sum(axis=1).A1
    model = treecomp.compile(lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, target), 5))
    got = model.explain(rows[:40], background=rows[40:])
    assert_array_equal(got.toarray(), model.explain(rows[:40].toarray(), background=rows[40:].toarray()))


def test_a_background_outlives_changes_to_its_rows_and_serves_other_models():
    first, second = (treecomp.compile(kinds.trained(kind)) for kind in ("lgb/binary", "xgb/softprob"))
    rows = ROWS[:50].copy()
    background = first.background(rows)
    rows[:] = 0
    for model in (first, second):
        assert_array_equal(
            model.explain(ROWS, background=background), model.explain(ROWS, background=ROWS[:50])
        )


def test_a_pickle_serves_another_process(tmp_path):
    model = treecomp.compile(kinds.trained("lgb/multiclass"))
    background = model.background(ROWS[:50], weights=np.arange(50))
    path = tmp_path / "all.pickle"
    path.write_bytes(pickle.dumps((model, background, ROWS, model.explain(ROWS, background=background))))
    run_python(f"""
import pickle
model, background, rows, wanted = pickle.load(open({str(path)!r}, "rb"))
assert (model.explain(rows, background=background) == wanted).all()
""")


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (ROWS[:0], None, "has no rows"),
        (ROWS[:3, :4], None, "The background.* 4 "),
        (ROWS[:3], [1, 2], "has 3 rows"),
        (ROWS[:3], [1, -2, 1], "Row 1 of the background has the weight -2"),
        (ROWS[:3], [1, 1, np.nan], "Row 2"),
        (ROWS[:3], [0, 0, 0], "all 0"),
        (ROWS[:3], list("abc"), "must be numbers"),
    ],
)
def test_a_wrong_background(rows, weights, message):
    with pytest.raises(InputError, match=message):
        treecomp.compile(kinds.trained("lgb/binary")).background(rows, weights=weights)


def test_what_cannot_meet_the_definition_is_refused():
    booster, rows = catboost_models.trained("ctrs")
    with pytest.raises(UnsupportedModelError, match=r"background.*combination"):
        treecomp.compile(booster).explain(rows, background=rows)
    with pytest.raises(UnsupportedModelError, match="linear"):
        treecomp.compile(kinds.trained("lgb/linear")).background(ROWS)
    with pytest.raises(InputError, match="base_margin does not go with a background"):
        treecomp.compile(kinds.trained("xgb/dart")).explain(ROWS, background=ROWS, base_margin=ROWS[:, 0])
