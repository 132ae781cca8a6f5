"""Random forests of every kind, against the trainers, on every target that runs here."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

import treecomp
from tests.support import reference
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import forest_of, run_plan, selector_of, with_row_kernel
from tests.support.targets import TARGETS
from treecomp import Target
from treecomp.compiler import choose_config, make_plan
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.plan_simd_top import SimdTopPlanner

ROW_COUNTS = (1, 2, 31, 33, 100, 255, 256, 257, 511, 512, 513, 1100)

recipes = st.builds(
    Recipe,
    seed=st.integers(0, 2**32),
    leaves=st.sampled_from([1, 2, 7, 8, 9, 31, 32, 33, 64, 65, 128, 256, 257, 700]),
    trees=st.sampled_from([1, 7, 9, 16, 17, 35]),
    outputs=st.sampled_from([1, 1, 3]),
    features=st.sampled_from([1, 2, 8, 9, 20]),
    thresholds=st.sampled_from([1, 2, 5, 16, 40, 255, 256, 900]),
    categories=st.sampled_from([0, 0, 3, 300]),
    lean=st.sampled_from([0.0, 0.5, 1.0, None]),
)


def rows_for(made, dtype):
    """Ties and infinities send a block to the grid, so some blocks have few."""
    return np.concatenate([made.rows(512, dtype), made.calm_rows(max(ROW_COUNTS) - 512, dtype)])


def check(model, rows, raw, final, leaves):
    for count in ROW_COUNTS:
        assert_same_bits(model.predict(rows[:count], raw_score=True), raw[:count])
    assert_same_bits(model.predict(rows), final)
    assert_same_bits(np.concatenate([model.predict(row) for row in rows[:150]]), final[:150])
    assert_same_bits(model.predict(np.asfortranarray(rows), raw_score=True), raw)
    assert_same_bits(model.predict_leaves(rows), leaves)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=40)
@given(recipe=recipes, linear=st.sampled_from([False, False, True]), dtype=st.sampled_from(["f4", "f8"]))
def test_random_lightgbm_models(target, recipe, linear, dtype):
    made = RandomModel(replace(recipe, linear=linear))
    text, rows = made.lightgbm_text(), rows_for(made, dtype)
    booster = lightgbm.Booster(model_str=text)
    answers = (
        booster.predict(rows, num_threads=1, **o) for o in ({"raw_score": True}, {}, {"pred_leaf": True})
    )
    check(treecomp.compile(text, target=target), rows, *answers)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=40)
@given(recipe=recipes, dtype=st.sampled_from(["f4", "f8"]))
def test_random_xgboost_models(target, recipe, dtype):
    made = RandomModel(recipe)
    data, rows = made.xgboost_json(), rows_for(made, dtype)
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(data))
    model = treecomp.compile(data, target=target)
    # Only `inplace_predict` takes infinities, and only `predict` gives leaves.
    assert_same_bits(
        model.predict(rows, raw_score=True), booster.inplace_predict(rows, predict_type="margin")
    )
    rows = rows.clip(-3e38, 3e38)
    matrix = xgboost.DMatrix(rows, nthread=1)
    check(
        model,
        rows,
        *(booster.predict(matrix, **o) for o in ({"output_margin": True}, {}, {"pred_leaf": True})),
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("others", [0, 30])
def test_a_threshold_that_no_number_is_below(target, others):
    made = RandomModel(Recipe(seed=0, trees=20))
    made.pools = [np.append([-np.inf] * 5, np.arange(others))] * 4
    made.trees = [made._tree(0) for _ in made.trees]
    data, rows = made.xgboost_json(), made.rows(600)
    want = xgboost.Booster(model_file=bytearray(data)).inplace_predict(rows, predict_type="margin")
    model = treecomp.compile(data, target=target)
    assert_same_bits(model.predict(rows, raw_score=True), want)
    assert_same_bits(np.concatenate([model.predict(row, raw_score=True) for row in rows]), want)


@pytest.mark.parametrize(
    "changes",
    [
        {"top_leaves": 512, "tree_leaves": 512},
        {"has_tail": True, "top_leaves": 2},
        {"has_tail": True, "top_leaves": 8},
        {"has_tail": True, "top_leaves": 16, "tree_leaves": 1024},
        {"has_tail": True, "top_leaves": 512, "tree_leaves": 1 << 17},
    ],
)
def test_answers_do_not_depend_on_the_configuration(changes):
    made = RandomModel(Recipe(seed=1, leaves=32, trees=40, categories=50))
    text, rows, host = made.lightgbm_text(), made.rows(1300), Target.host()
    forest = forest_of(text)
    config = replace(choose_config(forest, host, "scores"), **changes)
    got = run_plan(make_plan(forest, config), host, forest.schema, rows)
    assert_same_bits(got[:, 0], lightgbm.Booster(model_str=text).predict(rows, raw_score=True))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("step_groups", [0, 1, 3, 32])
@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(seed=1, leaves=270, trees=33, thresholds=600, categories=40),
        Recipe(seed=2, leaves=20, trees=22, outputs=3, features=140),
        Recipe(seed=3, leaves=150, trees=3, features=1, categories=70, lean=1.0),
        Recipe(seed=4, leaves=30, trees=10, linear=True),
        Recipe(seed=5, leaves=255, trees=2, features=7, lean=None),
    ],
)
def test_answers_do_not_depend_on_the_length_of_the_simd_top(target, step_groups, recipe, monkeypatch):
    made, target = RandomModel(recipe), Target.parse(target)
    text, rows = made.lightgbm_text(), made.rows(201)
    forest = forest_of(text)
    config = choose_config(forest, target, "scores")
    chosen = step_groups if config.key_chunk_size else 0
    monkeypatch.setattr(SimdTopPlanner, "choose_step_groups", lambda *_: (chosen, 1.0))
    got = run_plan(with_row_kernel(make_plan(forest, config)), target, forest.schema, rows)
    assert_same_bits(got, lightgbm.Booster(model_str=text).predict(rows, raw_score=True).reshape(got.shape))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("outputs", "trees"), [(1, 600), (3, 200), (3, 256), (70, 9)])
def test_bundles_of_rows_go_through_chunks_of_trees_in_passes(target, outputs, trees, monkeypatch):
    monkeypatch.setattr("treecomp.compiler.row.plan._PASS_BYTES", 1)
    made, target = RandomModel(Recipe(seed=7, leaves=12, trees=trees, outputs=outputs)), Target.parse(target)
    text, rows = made.lightgbm_text(), made.rows(11)
    forest, booster = forest_of(text), lightgbm.Booster(model_str=text)
    plan = with_row_kernel(make_plan(forest, choose_config(forest, target, "scores")))
    for count in range(1, len(rows) + 1):
        for first, end in (0, trees), (trees // 2, trees - 1), (3, 4):
            got = run_plan(plan, target, forest.schema, rows[:count], iterations=range(first, end))
            want = booster.predict(rows[:count], first, end - first, raw_score=True, num_threads=1)
            assert_same_bits(got, want.reshape(got.shape))


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=15)
@given(recipe=recipes, data=st.data())
def test_any_range_of_iterations(target, recipe, data):
    made = RandomModel(recipe)
    text, rows = made.lightgbm_text(), made.rows(300)
    booster, model = lightgbm.Booster(model_str=text), treecomp.compile(text, target=target)
    span = {
        "start_iteration": data.draw(st.integers(0, recipe.trees - 1)),
        "num_iteration": data.draw(st.integers(1, recipe.trees)),
    }
    for batch in (rows, rows[:1], rows[:258]):
        assert_same_bits(model.predict(batch, **span), booster.predict(batch, **span))
    assert_same_bits(model.predict_leaves(rows, **span), booster.predict(rows, pred_leaf=True, **span))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("categories", [1, 2, 6, 7, 40])
def test_tables_grow_with_the_count_of_categories_and_not_their_codes(target, categories):
    sizes = []
    for spacing in (1, 100_000):
        made = RandomModel(Recipe(seed=1, features=2, categories=categories, category_spacing=spacing))
        data, rows = made.xgboost_json(), made.rows(600)
        want = xgboost.Booster(model_file=bytearray(data)).inplace_predict(rows, predict_type="margin")
        model = treecomp.compile(data, target=target)
        assert_same_bits(model.predict(rows, raw_score=True), want)
        assert_same_bits(np.concatenate([model.predict(row, raw_score=True) for row in rows]), want)
        sizes.append(selector_of(model).selected_code().plan.tables.size)
    assert sizes[1] <= sizes[0] + 128


def test_a_model_with_too_many_nodes_for_the_row_kernel_scores_one_row_as_a_block(monkeypatch):
    monkeypatch.setattr("treecomp.compiler.row.plan.MAX_ROW_NODES", 10)
    made = RandomModel(Recipe(seed=5))
    text, row = made.lightgbm_text(), made.rows(1)
    model = treecomp.compile(text, cache=False)
    assert ModelTables.section(selector_of(model).selected_code().plan.tables)["row_kernel_below"] == 0
    assert_same_bits(model.predict(row), lightgbm.Booster(model_str=text).predict(row))


@pytest.mark.parametrize("target", TARGETS)
def test_inputs_can_be_rounded_to_float32_and_summed_in_float64(target):
    """As scikit-learn's forests do. Neither trainer does, so the reference interpreter is the oracle."""
    made = RandomModel(Recipe(seed=6, trees=40, categories=30))
    rows = made.rows(600)
    in_float32 = forest_of(made.xgboost_json())
    forest = replace(in_float32, sum_precision="float64")
    want = reference.raw_scores(forest, rows)
    assert (want != reference.raw_scores(in_float32, rows)).any()
    assert (want != reference.raw_scores(replace(forest, input_precision="float64"), rows)).any()

    target = Target.parse(target)
    plan = make_plan(forest, choose_config(forest, target, "scores"))
    assert_same_bits(run_plan(plan, target, forest.schema, rows)[:, 0], want)
    assert_same_bits(run_plan(with_row_kernel(plan), target, forest.schema, rows[:200])[:, 0], want[:200])
