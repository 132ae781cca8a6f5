"""Interaction values, against their definition, the trainers and the shap package."""

import catboost
import numpy as np
import pytest
import shap
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import GradientBoostingRegressor

import treecomp
from tests.support import catboost_models, kinds, sklearn_models
from tests.support.coalitions import assert_agree, interactions_by_definition
from tests.support.explaining import chain, with_covers, written
from tests.support.forests import RandomModel, Recipe
from tests.support.pipelines import usual_pipeline
from tests.support.plans import stored_of
from tests.support.targets import TARGETS
from treecomp.errors import InputError, UnsupportedModelError

ROWS = kinds.training_data()[0][:70]

recipes = st.builds(
    Recipe,
    seed=st.integers(0, 2**32),
    leaves=st.sampled_from([1, 2, 3, 9, 40]),
    trees=st.sampled_from([1, 3]),
    outputs=st.sampled_from([1, 3]),
    features=st.sampled_from([1, 2, 4, 7]),
    categories=st.sampled_from([0, 3, 100]),
    lean=st.sampled_from([0.0, 0.5, 1.0]),
)


def their_interactions(booster, rows, **options):
    matrix = xgboost.DMatrix(rows, enable_categorical=True, nthread=1, **options)
    return booster.predict(matrix, pred_interactions=True)


def check_lines(model, rows):
    """Each line adds up to the feature's SHAP value, and the matrix is symmetric."""
    values = model.explain_interactions(rows)
    assert_agree(model.explain(rows), values.sum(axis=-1))
    np.testing.assert_array_equal(values, values.swapaxes(-1, -2))
    return values


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@settings(max_examples=20)
@given(recipe=recipes)
def test_random_trees_meet_the_definition(library, recipe):
    made = with_covers(RandomModel(recipe))
    source, booster = written(made, library)
    rows = made.rows(66).clip(-3e38, 3e38)
    wanted = interactions_by_definition(kinds.forest_of(source), rows)
    scores = kinds.answer(booster, rows, raw=True)
    assert_agree(scores.astype(stored_of(treecomp.compile(source)).forest.sum_precision), wanted.sum((2, 3)))
    for target in TARGETS:
        assert_agree(treecomp.compile(source, target=target).explain_interactions(rows), wanted)


@pytest.mark.parametrize(("length", "features"), [(10, 10), (40, 9), (300, 3)])
def test_long_paths_meet_the_definition(length, features):
    made, rows = chain(length, features)
    source, _ = written(made, "lightgbm")
    wanted = interactions_by_definition(kinds.forest_of(source), rows)
    assert_agree(treecomp.compile(source).explain_interactions(rows), wanted)


def test_many_batches_of_trees():
    booster = kinds.train_xgboost({"objective": "multi:softprob", "num_class": 3, "eta": 0.02}, rounds=150)
    assert_agree(check_lines(treecomp.compile(booster), ROWS[:10]), their_interactions(booster, ROWS[:10]))


@pytest.mark.parametrize(
    "kind", ["binary:logistic", "softprob", "dart", "parallel", "multi-target", "one-hot", "lone-leaf"]
)
def test_xgboosts_values_shapes_and_spelling(kind):
    booster = kinds.trained(f"xgb/{kind}")
    wanted = their_interactions(booster, ROWS)
    model = treecomp.compile(booster)
    got = model.predict(ROWS, pred_interactions=True)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    assert_agree(got, wanted)
    strict = booster.predict(
        xgboost.DMatrix(ROWS, enable_categorical=True), pred_interactions=True, strict_shape=True
    )
    assert model.predict(ROWS, pred_interactions=True, strict_shape=True).shape == strict.shape


def test_margins_go_into_the_corner():
    booster = kinds.trained("xgb/binary:logistic")
    margins = np.linspace(-2, 2, len(ROWS))
    got = treecomp.compile(booster).explain_interactions(ROWS, base_margin=margins)
    assert_agree(got, their_interactions(booster, ROWS, base_margin=margins))


@pytest.mark.parametrize("kind", ["lgb/binary", "lgb/multiclass", "lgb/rf", "xgb/vector-leaf"])
def test_trained_models_meet_the_definition(kind):
    booster = kinds.trained(kind)
    wanted = interactions_by_definition(kinds.forest_of(booster), ROWS)
    assert_agree(check_lines(treecomp.compile(booster), ROWS), wanted)


@pytest.mark.parametrize("name", ["tree", "forest", "boosting", "hist-poisson", "forest-two-values"])
def test_scikit_learn_has_the_shap_packages_values(name):
    estimator = sklearn_models.fitted(name)
    rows = sklearn_models.ROWS[:40]
    wanted = shap.TreeExplainer(estimator).shap_interaction_values(rows)
    wanted = np.moveaxis(wanted, 3, 1) if wanted.ndim == 4 else wanted
    got = check_lines(treecomp.compile(estimator), rows)[..., :-1, :-1]
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-6)  # It keeps some values as float32.


@pytest.mark.parametrize("kind", ["numeric", "nan-high", "depth-4", "quantiles"])
def test_catboosts_values_and_shapes(kind):
    booster, rows = catboost_models.trained(kind)
    rows = rows[1:60:2]
    wanted = booster.get_feature_importance(catboost.Pool(rows), type="ShapInteractionValues", thread_count=1)
    got = check_lines(treecomp.compile(booster), rows)
    assert got.shape == wanted.shape
    assert_agree(got[..., :-1, :-1], wanted[..., :-1, :-1])  # CatBoost's last line and column have no bias.


@pytest.mark.parametrize("kind", ["one-hot", "lossguide", "multiclass-depthwise"])
def test_other_catboost_models(kind):
    booster, rows = catboost_models.trained(kind)
    check_lines(treecomp.compile(booster), rows[:40])


def test_a_pipelines_pairs_are_of_its_own_columns():
    pipeline, rows = usual_pipeline(GradientBoostingRegressor(n_estimators=10), count=300)
    values = check_lines(treecomp.compile(pipeline), rows)
    assert values.shape == (300, 7, 7)
    assert not values[:, list(rows).index("id")].any()


@pytest.mark.parametrize("features", [[3, 0], [4], [1, 2, 0, 4, 3]])
def test_chosen_features_are_a_part_of_the_whole(features):
    model = treecomp.compile(kinds.trained("lgb/multiclass"))
    kept = [*features, -1]
    wanted = model.explain_interactions(ROWS)[..., kept, :][..., kept]
    assert_agree(model.explain_interactions(ROWS, features=features), wanted)
    assert_agree(model.explain_interactions(ROWS[:1], features=features), wanted[:1])


def test_features_by_name():
    model = treecomp.compile(sklearn_models.fitted_on_frame())
    rows = sklearn_models.FRAME[:9]
    by_position = model.explain_interactions(rows, features=[2, 1])
    np.testing.assert_array_equal(model.explain_interactions(rows, features=["shop", "b c"]), by_position)


@pytest.mark.parametrize(
    ("features", "message"),
    [([], "is empty"), ([1, 1], "1 twice"), ([5], "from 0 to 4"), (["age"], "'age', which is no feature")],
)
def test_wrong_features(features, message):
    with pytest.raises(InputError, match=message):
        treecomp.compile(kinds.trained("lgb/binary")).explain_interactions(ROWS, features=features)


def test_a_result_beyond_memory_is_refused_with_its_size():
    stump = kinds.stump(0.5, feature=7, leaf_count=[3, 5], internal_count=[8])
    model = treecomp.compile(kinds.lightgbm_text([stump], features=50_000))
    rows = sparse.csr_matrix((1000, 50_000))
    with pytest.raises(InputError, match=r"1,000 rows would take 20,000\.8 GB.*features="):
        model.explain_interactions(rows)
    assert model.explain_interactions(rows, features=[7]).shape == (1000, 2, 2)


def test_models_without_them_are_refused_by_name():
    booster, rows = catboost_models.trained("ctrs")
    with pytest.raises(UnsupportedModelError, match=r"interaction values.*combination"):
        treecomp.compile(booster).explain_interactions(rows)
    with pytest.raises(UnsupportedModelError, match="linear"):
        treecomp.compile(kinds.trained("lgb/linear")).explain_interactions(ROWS)
