"""The walk kernel, against the trainers. Most tests make masks seem dear, to walk small forests."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import config_for, forest_of, selector_of
from treecomp.compiler import costs
from treecomp.compiler.walk import plan, plan_sets

recipes = st.builds(
    Recipe,
    seed=st.integers(0, 2**32),
    leaves=st.sampled_from([2, 9, 300]),
    trees=st.sampled_from([1, 7, 35]),
    outputs=st.sampled_from([1, 3]),
    features=st.sampled_from([1, 8, 20]),
    categories=st.sampled_from([0, 0, 5, 70]),
    lean=st.sampled_from([0.0, 1.0, None]),
)


def walked(source):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "UNCACHED_MASK", 1e12)
        patch.setattr(plan_sets, "_MOST_CHAINS", 1 << 14)
        patch.setattr(plan, "_MOST_TILE_ROWS", 1024)
        model = treecomp.compile(source, cache=False)
        assert all(selector_of(model).selected_code(task).plan.config.walk for task in ("scores", "leaves"))
    return model


@settings(max_examples=25)
@given(recipe=recipes, dtype=st.sampled_from(["f4", "f8"]))
def test_random_lightgbm_models(recipe, dtype):
    made = RandomModel(recipe)
    text, rows = made.lightgbm_text(), made.rows(2100, dtype)
    booster, model = lightgbm.Booster(model_str=text), walked(text)
    for count in (1, 2, 3, 100, 257, 2100):
        assert_same_bits(model.predict(rows[:count]), booster.predict(rows[:count]))
    span = {"start_iteration": recipe.trees // 2, "num_iteration": 3}
    for batch in (rows[:5], rows):
        for options in ({"raw_score": True}, {"pred_leaf": True}):
            assert_same_bits(
                model.predict(batch, **options, **span), booster.predict(batch, **options, **span)
            )


@settings(max_examples=25)
@given(recipe=recipes, dtype=st.sampled_from(["f4", "f8"]))
def test_random_xgboost_models(recipe, dtype):
    made = RandomModel(recipe)
    data, rows = made.xgboost_json(), made.rows(2100, dtype)
    booster, model = xgboost.Booster(model_file=bytearray(data)), walked(data)
    margins = made.random.normal(size=(len(rows), recipe.outputs)).astype("f4")
    for count in (1, 7, 2100):
        for margin in (None, margins[:count]):
            assert_same_bits(
                model.predict(rows[:count], raw_score=True, base_margin=margin),
                booster.inplace_predict(rows[:count], predict_type="margin", base_margin=margin),
            )


def test_vector_leaves():
    rows = np.random.default_rng(0).normal(size=(1500, 6)).astype("f4")
    settings = {"multi_strategy": "multi_output_tree", "max_depth": 8}
    booster = xgboost.train(settings, xgboost.DMatrix(rows, np.sin(rows[:, :5])), 4)
    model = walked(booster)
    for batch in (rows[:1], rows):
        assert_same_bits(model.predict(batch), booster.inplace_predict(batch))


def test_every_way_in():
    made = RandomModel(Recipe(seed=1, features=70))
    text, rows = made.lightgbm_text(), made.rows(300).clip(-1e30, 1e30)
    rows[np.abs(rows) < 1e-30] = 0
    booster, model = lightgbm.Booster(model_str=text), walked(text)
    wanted = booster.predict(rows)
    for form in (rows.tolist(), sparse.csr_matrix(rows), np.asfortranarray(rows)):
        for _ in range(2):  # The second call is read natively.
            assert_same_bits(model.predict(form), wanted)


def test_a_grown_forest_is_walked_and_a_boosted_one_is_not(tmp_path):
    rows = np.random.default_rng(0).normal(size=(20_000, 3)).astype("f4")
    matrix = xgboost.DMatrix(rows, np.random.default_rng(1).normal(size=len(rows)) + 9 * rows.sum(axis=1))
    settings = {"tree_method": "exact", "max_depth": 40, "lambda": 0, "eta": 1, "subsample": 0.6}
    grown = xgboost.train(settings | {"num_parallel_tree": 2}, matrix, 1)
    boosted = xgboost.train(settings | {"max_depth": 6}, matrix, 20)
    assert [config_for(forest_of(each)).walk for each in (grown, boosted)] == ["float32", None]

    treecomp.compile_many([grown, boosted]).save(tmp_path / "both.tcm")
    scores = treecomp.load(tmp_path / "both.tcm").predict(rows[:700])
    assert_same_bits(scores, np.float64([each.inplace_predict(rows[:700]) for each in (grown, boosted)]).T)


@pytest.mark.parametrize("changes", [{"categories": 70}, {"linear": True}])
def test_too_many_chains_and_linear_leaves_keep_their_masks(changes, monkeypatch):
    monkeypatch.setattr(plan_sets, "_MOST_CHAINS", 1)
    monkeypatch.setattr(costs, "UNCACHED_MASK", 1e12)
    assert config_for(forest_of(RandomModel(replace(Recipe(seed=1), **changes)).lightgbm_text())).walk is None
