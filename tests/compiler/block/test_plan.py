"""The block kernel's tree code and tables, followed in Python. No native code runs."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.forests import RandomModel, Recipe
from tests.support.plans import config_for, forest_of
from tests.support.tree_code import run_operations
from tests.support.trees import balanced, chain, forest
from treecomp.compiler.block.plan import plan_block
from treecomp.compiler.block.plan_leaves import arrange_leaves
from treecomp.compiler.block.plan_top import plan_tops, splits_in_top, traversed_splits
from treecomp.compiler.block.plan_tree_code import plan_tree_code
from treecomp.compiler.config import MAX_TOP_LEAVES
from treecomp.compiler.machine.operations import REGISTER_COUNT, Kind
from treecomp.compiler.nodes import reach_probabilities

TRAVERSALS = {
    "plain": {"top_leaves": MAX_TOP_LEAVES, "has_tail": False},
    "short tops": {"top_leaves": 8, "has_tail": True},
    "long tops": {"top_leaves": 512, "has_tail": True},
}


@pytest.mark.parametrize("traversal", TRAVERSALS)
@pytest.mark.parametrize("lean", [0.0, 0.7, None])
def test_the_tree_code_and_tails_lead_each_row_to_its_leaf(traversal, lean):
    made = RandomModel(Recipe(seed=3, leaves=MAX_TOP_LEAVES, trees=4, categories=9, lean=lean))
    model = forest_of(made.lightgbm_text())
    config = config_for(model, "x86-64", **TRAVERSALS[traversal])
    in_top = traversed_splits(model, config, reach_probabilities(model))
    tree_order = np.array([2, 0, 3, 1])
    mask = np.arange(model.split_count)
    tables, _ = plan_block(model, config, mask, in_top, np.arange(model.leaf_count)[:, None], tree_order)
    tree_code = plan_tree_code(model, config, plan_tops(model, in_top), mask * config.mask_bytes, tree_order)

    rows = made.rows(300)
    columns = reference.prepared(model, rows).T
    masks = {
        split * config.mask_bytes: ~reference.goes_left(model, split, columns[model.feature[split]])
        for split in range(model.split_count)
    }
    stored = run_operations(tree_code.operations, masks)
    planes = np.reshape([stored[offset] for offset in sorted(stored)], (4, config.planes_per_tree, -1))
    wanted_leaves = reference.leaves(model, rows).T[tree_order]
    for tree, tree_planes, wanted in zip(tables.trees, planes, wanted_leaves, strict=True):
        bits = np.logical_xor.accumulate(tree_planes[: config.top_bits][::-1])[::-1]
        numbers = (1 << np.arange(config.top_bits)) @ bits
        for row in np.flatnonzero(tree_planes[-1] ^ bool(tree["open_inversion"])) if config.has_tail else ():
            child = tables.tail_roots[tree["first_leaf"] + numbers[row]]
            while child >= 0:
                node = tables.tail_nodes[child]
                child = node["right" if masks[node["mask"]][row] else "left"]
            numbers[row] = ~child
        assert tables.leaves.view(np.int64)[tree["first_leaf"] + numbers].tolist() == wanted.tolist()


def operations_of(tree):
    model = forest(tree)
    config = config_for(model, top_leaves=MAX_TOP_LEAVES, has_tail=False)
    tops = plan_tops(model, np.ones(model.split_count, bool))
    return plan_tree_code(model, config, tops, np.zeros(model.split_count), np.arange(1)).operations


def test_the_largest_balanced_top_leaves_registers_for_its_busiest_planes():
    """No other tree of its size has more subtrees waiting at once."""
    operations = operations_of(balanced(MAX_TOP_LEAVES.bit_length() - 1))
    assert operations["target"][operations["kind"] <= Kind.SELECT].max() < REGISTER_COUNT - 3
    assert (operations["kind"] == Kind.XOR_OUTPUT).sum() < MAX_TOP_LEAVES / 8


def test_a_split_takes_two_operations():
    assert len(operations_of(chain(200, 0.5))) < 2 * 200 + 15


def test_the_top_has_the_splits_that_enough_rows_reach():
    halving = forest(chain(40, 0.5))
    reach = reach_probabilities(halving)
    assert splits_in_top(halving, reach, 256, top_leaves=256).tolist() == [True] * 11 + [False] * 29
    assert splits_in_top(halving, reach, 512, top_leaves=256).sum() == 12
    assert splits_in_top(halving, reach, 256, top_leaves=8).sum() == 7


@pytest.mark.parametrize("target", ["haswell", "x86-64-v4", "neoverse-n1"])
def test_leaves_are_stored_part_by_part(target):
    config = config_for(forest(balanced(5), precision="float32"), target)
    leaves = np.random.default_rng(0).random((2, 32), np.float32)
    stored = arrange_leaves(leaves.reshape(-1, 1), config)
    if target == "x86-64-v4":  # A float32 is one word.
        assert stored.tobytes() == leaves.tobytes()
        return
    chunks = stored.reshape(2, 4, 2, 16)
    if target == "haswell":
        chunks = np.bitwise_xor.accumulate(chunks, axis=2)
    assert chunks.reshape(2, 4, 32).transpose(0, 2, 1).tobytes() == leaves.tobytes()
