"""A tree with several outputs is traversed once, and its leaves are added as vectors."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeRegressor

import treecomp
from tests.support import reference
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import config_for, forest_of, run_plan, selector_of, with_row_kernel
from treecomp.building.kernels import compile_kernels
from treecomp.cache.disk import Cache
from treecomp.compiler import choose_config, make_plan
from treecomp.forest import Link, Summation
from treecomp.inputs import open_rows
from treecomp.runtime.linked_kernel import LinkedKernel

ROWS = np.random.default_rng(0).normal(size=(600, 12)).astype("f4")


@pytest.mark.parametrize("outputs", [2, 3, 8, 11])
def test_against_xgboost(outputs):
    settings = {"multi_strategy": "multi_output_tree", "max_depth": 4}
    booster = xgboost.train(settings, xgboost.DMatrix(ROWS, np.sin(ROWS[:, :outputs])), 35)
    model = treecomp.compile(booster)
    for batch in (ROWS[:1], ROWS[:61], ROWS):
        for options in ({}, {"iteration_range": (30, 34)}, {"base_margin": batch[:, -outputs:].copy()}):
            assert_same_bits(model.predict(batch, **options), booster.inplace_predict(batch, **options))


def with_outputs(scalar, outputs):
    values = np.random.default_rng(0).normal(size=(scalar.leaf_count, outputs))
    return replace(scalar, leaf_value=values, base_margin=np.arange(outputs), link=Link.IDENTITY)


@pytest.mark.parametrize(("outputs", "leaves"), [(2, 9), (5, 9), (3, 60), (7, 9), (5, 700)])
def test_in_float64(outputs, leaves):
    """Neither trainer has those, so the reference interpreter is the oracle."""
    made = RandomModel(Recipe(seed=1, leaves=leaves, trees=40))
    forest = with_outputs(forest_of(made.lightgbm_text()), outputs)
    rows, host = made.rows(300), treecomp.Target.host()
    plan = make_plan(forest, choose_config(forest, host, "scores"))
    wanted = reference.raw_scores(forest, rows)
    assert_same_bits(run_plan(plan, host, forest.schema, rows), wanted)
    assert_same_bits(run_plan(with_row_kernel(plan), host, forest.schema, rows[:50]), wanted[:50])


@pytest.mark.parametrize(("trees", "classes"), [(1, 12), (3, 61), (32, 17)])
def test_a_few_trees_with_many_classes(trees, classes):
    forest = RandomForestClassifier(trees, random_state=0).fit(ROWS, np.arange(600) % classes)
    model = treecomp.compile(forest)
    assert selector_of(model).kernel().plan.config.wide_leaves
    for batch in (ROWS[:1], ROWS[:61], ROWS + 0.1, sparse.csr_matrix(ROWS.clip(0))):
        assert_same_bits(model.predict(batch), forest.predict_proba(batch))


def test_wide_leaves_in_an_ensemble():
    trees = [DecisionTreeRegressor(max_depth=depth).fit(ROWS, np.tile(ROWS, 2)) for depth in (3, None)]
    wanted = np.stack([tree.predict(ROWS + 0.1) for tree in trees], axis=1)
    assert_same_bits(treecomp.compile_many(trees).predict(ROWS + 0.1), wanted)


@pytest.mark.parametrize("walk", [None, "float64"])
def test_wide_leaves_with_margins_and_ranges(walk):
    """The kernels that add the leaves output by output are the oracle."""
    rows = ROWS.astype("f8")
    forest = forest_of(RandomForestClassifier(20, random_state=0).fit(rows, np.arange(600) % 13))
    forest = replace(forest, base_margin=np.arange(13.0))
    assert forest.summation is Summation.MEAN
    host = treecomp.Target.host()
    wide = replace(choose_config(forest, host, "scores"), walk=walk, sparse=False)
    opened = open_rows(rows + 0.1)
    requests = opened.select(forest.schema, tuple(forest.used_features), "name")
    kernels = [
        LinkedKernel(make_plan(forest, config), compile_kernels(config, host, Cache.open(True)))
        for config in (wide, replace(wide, wide_leaves=False))
    ]
    for options in ({}, {"iterations": range(15, 19)}, {"margins": np.tile(rows[:, :1], 13)}):
        assert_same_bits(*(kernel.run(opened, requests, **options) for kernel in kernels))


def test_the_tree_code_is_that_of_one_output():
    scalar = forest_of(RandomModel(Recipe(seed=1)).lightgbm_text())
    one, five = (make_plan(each, config_for(each)) for each in (scalar, with_outputs(scalar, 5)))
    assert one.tree_code() == five.tree_code() != b""
