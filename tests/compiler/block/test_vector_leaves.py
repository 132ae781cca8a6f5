"""A tree with several outputs is traversed once, and its leaves are added as vectors."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost

import treecomp
from tests.support import reference
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import config_for, forest_of, run_plan, with_row_kernel
from treecomp.compiler import choose_config, make_plan
from treecomp.forest import Link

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


@pytest.mark.parametrize(("outputs", "leaves"), [(2, 9), (5, 9), (5, 700)])
def test_in_float64(outputs, leaves):
    """Neither trainer has those, so the reference interpreter is the oracle."""
    made = RandomModel(Recipe(seed=1, leaves=leaves, trees=40))
    forest = with_outputs(forest_of(made.lightgbm_text()), outputs)
    rows, host = made.rows(300), treecomp.Target.host()
    plan = make_plan(forest, choose_config(forest, host, "scores"))
    wanted = reference.raw_scores(forest, rows)
    assert_same_bits(run_plan(plan, host, forest.schema, rows), wanted)
    assert_same_bits(run_plan(with_row_kernel(plan), host, forest.schema, rows[:50]), wanted[:50])


def test_the_tree_code_is_that_of_one_output():
    scalar = forest_of(RandomModel(Recipe(seed=1)).lightgbm_text())
    one, five = (make_plan(each, config_for(each)) for each in (scalar, with_outputs(scalar, 5)))
    assert one.tree_code() == five.tree_code() != b""
