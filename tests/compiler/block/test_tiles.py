"""Models that take each chunk of trees through several blocks, and fetch the next chunk meanwhile."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import scipy.sparse
import xgboost

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import selector_of
from tests.support.targets import TARGETS
from treecomp.compiler.block.plan_tiles import blocks_per_tile
from treecomp.compiler.block.tables import BlockTables

ROW_COUNT = 2300  # Several tiles, of which the last is short and ends in a short block.
MB = 1 << 20


@pytest.fixture
def compile_in_tiles(monkeypatch):
    """Return a `compile` that plans any model as a large one. No other test may cache the same models."""
    monkeypatch.setattr("treecomp.compiler.block.plan.blocks_per_tile", lambda *_: 3)
    monkeypatch.setattr("treecomp.compiler.costs.SECOND_LEVEL_CACHE_BYTES", 0)
    monkeypatch.setattr("treecomp.compiler.costs.LAST_LEVEL_CACHE_BYTES", 0)

    def compile_model(source, target="native"):
        model = treecomp.compile(source, target=target)
        section = BlockTables.section(selector_of(model).selected_code().plan.tables)
        assert section["most_tile_blocks"] == 3 and section["is_fetched_ahead"]
        return model

    return compile_model


@pytest.mark.parametrize("target", TARGETS)
def test_several_outputs_over_any_iterations(compile_in_tiles, target):
    made = RandomModel(Recipe(seed=701, leaves=32, trees=45, outputs=3, categories=20))
    text, rows = made.lightgbm_text(), made.rows(ROW_COUNT)
    model, booster = compile_in_tiles(text, target), lightgbm.Booster(model_str=text)
    for span in ({}, {"start_iteration": 5, "num_iteration": 30}, {"start_iteration": 44}):
        assert_same_bits(model.predict(rows, **span), booster.predict(rows, **span))


@pytest.mark.parametrize("changes", [{"leaves": 256}, {"leaves": 700, "lean": 0.7}, {"linear": True}])
def test_large_and_linear_trees_and_their_leaf_numbers(compile_in_tiles, changes):
    made = RandomModel(replace(Recipe(seed=702, leaves=32, trees=35), **changes))
    text, rows = made.lightgbm_text(), made.rows(ROW_COUNT)
    model, booster = compile_in_tiles(text), lightgbm.Booster(model_str=text)
    assert_same_bits(model.predict(rows), booster.predict(rows))
    span = {"start_iteration": 3, "num_iteration": 31}
    assert_same_bits(model.predict_leaves(rows, **span), booster.predict(rows, pred_leaf=True, **span))


def test_sparse_rows_and_given_margins(compile_in_tiles):
    made = RandomModel(Recipe(seed=703, leaves=64, trees=40, features=300))
    data, random = made.xgboost_json(), np.random.default_rng(0)
    dense = made.rows(ROW_COUNT, "f4").clip(-3e38, 3e38)
    rows = scipy.sparse.csr_matrix(np.where(random.random(dense.shape) < 0.1, dense, 0))
    margins = random.random(ROW_COUNT, np.float32)
    model = compile_in_tiles(data)
    assert selector_of(model).selected_code().plan.config.sparse
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(data))
    want = booster.predict(xgboost.DMatrix(rows, base_margin=margins, nthread=1), output_margin=True)
    assert_same_bits(model.predict(rows, base_margin=margins, raw_score=True), want)


def test_only_large_models_have_tiles_and_their_memory_is_bounded():
    assert blocks_per_tile(code_bytes=100_000, leaf_bytes=100_000, block_bytes=50_000) == 1
    assert blocks_per_tile(code_bytes=MB, leaf_bytes=MB, block_bytes=MB // 5) == 5
    assert blocks_per_tile(code_bytes=MB, leaf_bytes=MB, block_bytes=MB) == 1
    assert blocks_per_tile(code_bytes=1000 * MB, leaf_bytes=MB, block_bytes=MB) == 4
    assert blocks_per_tile(code_bytes=1000 * MB, leaf_bytes=MB, block_bytes=5 * MB) == 1
