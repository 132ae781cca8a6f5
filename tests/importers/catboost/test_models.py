"""Every kind of CatBoost model against CatBoost: scores, ranges, leaves and SHAP values."""

import catboost
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treecomp
from scripts import catboost_cases as cases
from tests.support import reference
from tests.support.catboost_models import (
    assert_near,
    assert_same_bits,
    check_scores,
    trained,
    with_hashes,
)
from tests.support.explaining import check_values, shapley_values
from tests.support.plans import forest_of, stored_of
from tests.support.targets import TARGETS
from treecomp.forest.combinations import PartKind

# CatBoost leaves some outputs out of these two's SHAP values.
PARTLY_EXPLAINED = {"absent-classes": [0, 2, 4, 6], "uncertainty": [0]}
NOT_SYMMETRIC = [kind for kind, parameters in cases.KINDS.items() if "grow_policy" in parameters]


@pytest.mark.parametrize("kind", cases.KINDS)
def test_scores_and_leaves(kind):
    live, rows = trained(kind)
    model, raw = treecomp.compile(live), cases.raw_scores(live, rows)
    check_scores(model, rows, raw)
    assert_near(model.predict(rows), cases.predictions(live, rows), raw)
    assert_same_bits(model.predict_leaves(rows), live.calc_leaf_indexes(rows))
    forest = forest_of(live)
    assert_same_bits(reference.raw_scores(forest, with_hashes(rows, forest.schema)[:60]), raw[:60])


@pytest.mark.parametrize("kind", ["stumps", "ctrs", "numeric", "multiclass", "lossguide-ctrs"])
@pytest.mark.parametrize("target", TARGETS)
def test_every_target(kind, target):
    live, rows = trained(kind)
    check_scores(treecomp.compile(live, target=target), rows, cases.raw_scores(live, rows))


def test_the_kinds_reach_every_part_of_a_combination():
    forest = forest_of(trained("ctrs")[0])
    assert {PartKind.HASH, PartKind.EQUAL, PartKind.ABOVE, PartKind.ABOVE_OR_MISSING} == set(forest.part_kind)
    hash_counts = np.add.reduceat(forest.part_kind == PartKind.HASH, forest.part_start[:-1])
    assert hash_counts.max() > 1


def test_symmetric_trees_are_not_expanded_and_have_no_tree_code():
    live, _ = trained("many-borders")
    model = stored_of(treecomp.compile(live))
    assert model.forest.split_count == np.log2(live.get_tree_leaf_counts()).sum()
    assert not model.code[0].plan.tree_code()


def test_the_deepest_trees():
    live = cases.train("numeric", 3000, depth=16, iterations=2, border_count=16)
    assert live.get_tree_leaf_counts().max() == 1 << 16
    rows = cases.probes(live)
    check_scores(treecomp.compile(live), rows, cases.raw_scores(live, rows))


@settings(max_examples=15)
@given(
    depth=st.integers(1, 7),
    policy=st.sampled_from(["SymmetricTree", "Depthwise", "Lossguide"]),
    one_hot_size=st.sampled_from([0, 4, 255]),
    nan_mode=st.sampled_from(["Min", "Max"]),
    seed=st.integers(0, 1000),
    scale=st.floats(-3, 3),
    bias=st.floats(-100, 100),
    span=st.tuples(st.integers(0, 8), st.integers(1, 4)),
)
def test_random_models(depth, policy, one_hot_size, nan_mode, seed, scale, bias, span):
    parameters = {
        "depth": depth,
        "grow_policy": policy,
        "one_hot_max_size": one_hot_size,
        "nan_mode": nan_mode,
    }
    live = cases.train("one-hot", 200, iterations=12, random_seed=seed, **parameters)
    live.set_scale_and_bias(scale, [bias])
    model, rows = treecomp.compile(live), cases.probes(live, 100)
    check_scores(model, rows, cases.raw_scores(live, rows))
    start, count = span
    wanted = cases.raw_scores(live, rows, ntree_start=start, ntree_end=start + count)
    for size in (1, len(rows)):
        got = model.predict(rows[:size], raw_score=True, start_iteration=start, num_iteration=count)
        assert_same_bits(got, wanted[:size])


def test_a_later_range_leaves_absent_classes_impossible():
    live, rows = trained("absent-classes")
    got = treecomp.compile(live).predict(rows, raw_score=True, start_iteration=2, num_iteration=3)
    assert_same_bits(got, cases.raw_scores(live, rows, ntree_start=2, ntree_end=5))


def test_a_sum_of_models():
    (first, rows), (second, _) = trained("one-hot"), trained("two-target-borders")
    live = catboost.sum_models([first, second], [0.3, 0.7])
    assert_same_bits(treecomp.compile(live).predict(rows), live.predict(rows))


@pytest.mark.parametrize("kind", ["poisson", "uncertainty", "logloss", "multiclass", "one-vs-all"])
def test_the_file_of_a_sum_has_the_link_that_catboost_gives_it(kind, tmp_path):
    live, rows = trained(kind)
    catboost.sum_models([live, live], [0.3, 0.6]).save_model(tmp_path / "sum.cbm")
    loaded = type(live)().load_model(tmp_path / "sum.cbm")
    wanted = cases.predictions(loaded, rows)
    assert_near(treecomp.compile(tmp_path / "sum.cbm").predict(rows), wanted, cases.raw_scores(loaded, rows))


@pytest.mark.parametrize(
    ("values", "nan_mode", "border"),
    [
        ([-np.inf, 0, 1], "Min", -np.inf),
        ([-np.inf, 0, np.nan], "Max", -np.inf),
        ([0, np.inf, np.nan], "Max", np.inf),
    ],
)
def test_infinite_borders(values, nan_mode, border):
    """The target depends on the number and the label together, so that CTRs test the borders too."""
    position, label = np.random.default_rng(0).integers([3, 5], size=(600, 2)).T
    frame = pd.DataFrame({"x": np.take(values, position), "label": label})
    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    live = catboost.CatBoostRegressor(
        30, nan_mode=nan_mode, feature_border_type="MinEntropy", max_ctr_complexity=3, **quiet
    )
    live.fit(frame, np.sin(position * 5 + label**2), cat_features=["label"])
    forest = forest_of(live)
    assert border in forest.threshold and border in forest.part_value
    edges = [np.nan, np.inf, -np.inf, 0, 1, 3.4028235e38, -3.4028235e38, 1e39, -1e39]
    rows = frame.assign(x=np.resize(edges, len(frame)))
    for target in TARGETS:
        check_scores(treecomp.compile(live, target=target), rows, cases.raw_scores(live, rows))


def test_trees_without_splits():
    live = cases.train("numeric", grow_policy="Depthwise", min_data_in_leaf=10_000)
    rows = trained("numeric")[1]
    check_scores(treecomp.compile(live), rows, cases.raw_scores(live, rows))


def test_the_class_decides_the_link_and_a_file_goes_by_its_loss(tmp_path):
    classifier, rows = trained("logloss")
    classifier.save_model(tmp_path / "model.cbm")
    plain = catboost.CatBoost().load_model(tmp_path / "model.cbm")
    assert_same_bits(treecomp.compile(plain).predict(rows), plain.predict(rows))
    assert_same_bits(
        treecomp.compile(tmp_path / "model.cbm").predict(rows), classifier.predict_proba(rows)[:, 1].copy()
    )


@pytest.mark.parametrize("kind", [kind for kind in cases.KINDS if kind not in NOT_SYMMETRIC])
def test_shap_values_are_catboosts(kind):
    live, rows = trained(kind)
    pool = catboost.Pool(rows[:30], cat_features=live.get_cat_feature_indices())
    wanted = live.get_feature_importance(pool, type="ShapValues", thread_count=1)
    model = treecomp.compile(live)
    if kind in PARTLY_EXPLAINED:
        np.testing.assert_allclose(
            model.explain(rows[:30])[:, PARTLY_EXPLAINED[kind]], wanted, rtol=0, atol=1e-12
        )
    else:
        check_values(model, rows[:30], wanted)


@pytest.mark.parametrize("kind", ["depthwise", "lossguide", "multiclass-depthwise"])
def test_shap_values_of_other_trees_are_shapleys(kind):
    """CatBoost's own do not add up to its raw scores for these."""
    live, rows = trained(kind)
    rows = rows[:30].to_numpy()
    check_values(treecomp.compile(live), rows, shapley_values(forest_of(live), rows))


@pytest.mark.parametrize("kind", ["ctrs", "lossguide-ctrs"])
@pytest.mark.parametrize("start", [0, 3])
def test_shap_values_add_up_with_a_scale_and_in_a_range(kind, start):
    live, rows = trained(kind)
    live = live.copy()
    live.set_scale_and_bias(-0.37, [5.0])
    values = treecomp.compile(live).explain(rows, start_iteration=start, num_iteration=9)
    wanted = cases.raw_scores(live, rows, ntree_start=start, ntree_end=start + 9)
    np.testing.assert_allclose(values.sum(axis=1), wanted, rtol=0, atol=1e-12)
