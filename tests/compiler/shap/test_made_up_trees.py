"""SHAP values of made-up trees: long paths, repeated features, empty nodes, and other targets' code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treecomp
from tests.support import kinds
from tests.support.explaining import (
    assert_close,
    chain,
    check_values,
    shapley_values,
    their_values,
    with_block,
    with_covers,
    written,
)
from tests.support.forests import RandomModel, Recipe
from tests.support.plans import stored_of, with_all_tasks
from tests.support.targets import TARGETS
from treecomp.errors import UnsupportedModelError

LIBRARIES = ["lightgbm", "xgboost"]

recipes = st.builds(
    Recipe,
    seed=st.integers(0, 2**32),
    leaves=st.sampled_from([1, 2, 3, 4, 9, 40]),
    trees=st.sampled_from([1, 3]),
    outputs=st.sampled_from([1, 3]),
    features=st.sampled_from([1, 2, 5, 20]),
    categories=st.sampled_from([0, 3, 100]),
    lean=st.sampled_from([0.0, 0.5, 1.0]),
)


@pytest.mark.parametrize("library", LIBRARIES)
@settings(max_examples=30)
@given(recipe=recipes)
def test_random_trees(library, recipe):
    made = with_covers(RandomModel(recipe))
    (source, booster), rows = written(made, library), made.rows(70).clip(-3e38, 3e38)
    wanted = their_values(booster, rows)
    for target in TARGETS:
        check_values(treecomp.compile(source, target=target), rows, wanted)


@pytest.mark.parametrize(
    ("library", "length", "features"),
    [
        *(("lightgbm", *sizes) for sizes in [(30, 30), (31, 31), (300, 3)]),
        *(("xgboost", *sizes) for sizes in [(14, 14), (300, 3)]),
    ],
)
def test_long_paths_against_the_trainers(library, length, features):
    """With 30 features on a path, XGBoost's own values stop summing to its scores: see the next test."""
    made, rows = chain(length, features)
    source, booster = written(made, library)
    for target in TARGETS:
        check_values(treecomp.compile(source, target=target), rows, their_values(booster, rows))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("length", "features"), [*((n, n) for n in (*range(1, 10), 30, 45)), (60, 30)])
def test_long_paths_against_the_formula(library, length, features):
    made, rows = chain(length, features)
    model = treecomp.compile(written(made, library)[0])
    assert (len(stored_of(model).forest.levels), len(stored_of(model).forest.used_features)) == (
        length,
        features,
    )
    check_values(model, rows, shapley_values(stored_of(model).forest, rows))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("seed", range(4))
def test_nodes_without_cover(library, seed):
    """The trainers divide by zero here."""
    made = with_covers(RandomModel(Recipe(seed, leaves=40, trees=2, features=3)))
    for nodes in made.trees:
        for node in reversed(nodes):
            below = [nodes[child]["count"] for child in node.get("children", [])]
            node["count"] = sum(below) if below else node["count"] * (node["count"] % 2)
    model, rows = treecomp.compile(written(made, library)[0]), made.rows(100)
    assert not stored_of(model).forest.split_cover.all()
    check_values(model, rows, shapley_values(stored_of(model).forest, rows))


def test_small_late_trees_are_not_rounded_away():
    """Each gain of the 4,000 late stumps is less than half a float32 step of the first one's."""
    made = RandomModel(Recipe(0, leaves=1, trees=1, features=1))
    split = {"feature": 0, "threshold": 0.0, "children": [1, 2], "count": 2, "value": 0.0}
    first, late = ([split, *({"count": 1, "value": size * way} for way in (-1, 1))] for size in (1.0, 5e-8))
    made.trees, made.recipe.trees = [first] + [late] * 4000, 4001
    values = treecomp.compile(made.xgboost_json()).explain([[1.0]])
    assert values[0, 0] == pytest.approx(1.0002, abs=1e-4)


@pytest.mark.parametrize("counts", [[3, 3], [12, -2]])
def test_covers_that_make_no_sense_are_refused(counts):
    sound, unsound = (kinds.stump(0.5, leaf_count=each, internal_count=[10]) for each in ([4, 6], counts))
    with pytest.raises(UnsupportedModelError, match="in tree 1 a cover"):
        treecomp.compile(kinds.lightgbm_text([sound, unsound])).explain([[0.0]])


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("block", [256, 512])
@pytest.mark.parametrize("count", [1, 65, 300, 1100])
def test_each_block_width(library, block, count):
    made = with_covers(RandomModel(Recipe(0, leaves=60, outputs=3, features=9, categories=5)))
    (source, booster), rows = written(made, library), made.rows(count).clip(-3e38, 3e38)
    wanted = their_values(booster, rows).reshape(count, 3, -1)
    got = with_block(source, "explain", block, rows)
    assert_close(got.reshape(wanted.shape), wanted, wanted.sum(axis=-1))


@pytest.mark.parametrize("kind", ["lgb/binary", "xgb/softprob"])
@pytest.mark.parametrize("target", ["x86-64-v4", "neoverse-n1"])
def test_code_for_other_machines_compiles(kind, target):
    model = with_all_tasks(treecomp.compile(kinds.trained(kind), target=target))
    (build,) = (build for build in stored_of(model).code if build.plan.config.task == "explain")
    name, code = build.objects["explain"]
    assert build.target == treecomp.Target.parse(target) and name.encode() in code


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("leaves", "features"), [(1, 2), (2, 2), (30, 3), (200, 20)])
def test_a_row_has_the_same_bits_in_any_batch(library, target, leaves, features):
    """Few rows take another order through a tree than many do."""
    made = with_covers(RandomModel(Recipe(leaves, leaves=leaves, trees=30, features=features, categories=4)))
    model = treecomp.compile(written(made, library)[0], target=target)
    rows = made.rows(1100).clip(-3e38, 3e38)
    for method in (model.explain, model.explain_interactions):
        wanted = method(rows, n_jobs=1)
        for start, stop in [(0, 1), (700, 701), (5, 8), (9, 13), (20, 85), (3, 516)]:
            np.testing.assert_array_equal(method(rows[start:stop]), wanted[start:stop])
        np.testing.assert_array_equal(method(rows, n_jobs=3), wanted)
