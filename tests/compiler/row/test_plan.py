"""The row kernel's tables. No native code runs."""

import itertools

import numpy as np
import pytest

from tests.support.plans import config_for
from tests.support.trees import EXAMPLE, balanced, forest, stump
from treecomp.compiler import make_plan
from treecomp.compiler.binning.plan import plan_binning
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.nodes import reach_probabilities
from treecomp.compiler.row.plan import plan_row
from treecomp.compiler.row.plan_bins import plan_row_bins
from treecomp.compiler.row.tables import FIRST_KEY_PLANE, FIRST_TOP_NODE, NOT_IN_PAGE, RANK_PLANE, SLOT_PLANE


def keys_of(*trees):
    made = forest(*trees)
    return plan_row_bins(made, plan_binning(made, config_for(made)))


def tables_of(made, target):
    config = config_for(made, target)
    leaves = made.leaf_value
    tree_order = np.arange(made.tree_count)
    return plan_row(
        made, config, plan_binning(made, config), reach_probabilities(made), leaves, tree_order
    ).trees


@pytest.mark.parametrize("missing_goes_left", list(itertools.product([False, True], repeat=4)))
def test_a_missing_value_gets_keys_that_send_it_the_right_way(missing_goes_left):
    thresholds = np.nan, 1, 2, 3
    keys = keys_of(*(stump(0, *split) for split in zip(thresholds, missing_goes_left, strict=True)))
    key_of_missing = keys.tables.groups["missing"].ravel()[keys.key]
    assert (key_of_missing <= keys.rank).tolist() == list(missing_goes_left)
    assert keys.tables.groups["floor"].ravel()[keys.key].tolist() == [255, 0, 0, 0]


def test_one_key_serves_a_column_where_it_can():
    assert keys_of(stump(0, 1, False), stump(0, 2, False), stump(0, 3, True)).tables.numeric_count == 1
    assert keys_of(stump(0, 1, True), stump(0, 2, False)).tables.numeric_count == 2


def test_common_keys_come_first_and_sets_last():
    keys = keys_of(stump(0, 1), stump(1, (4,)), stump(2, 1), stump(2, 2))
    assert keys.key.tolist() == [1, 8, 0, 0]


def test_the_steps_of_the_simd_top():
    top, row = tables_of(forest(*[EXAMPLE] * 40), "haswell")
    assert (top.tree_group_count, top.step_group_count, row.has_tails) == (2, 1, False)
    last_tree = top.steps[1, 0, :, :4, 7]
    assert last_tree[SLOT_PLANE, :3].tolist() == [1, 1, 2]
    assert (last_tree[RANK_PLANE] ^ 0x80).tolist() == [0, 0, 1, 255]
    assert last_tree[FIRST_KEY_PLANE].tolist() == [0, 1, 0, NOT_IN_PAGE]
    assert row.leaves.view(np.float64)[-25::8].tolist() == [10, 30, 20, 40]


def test_without_a_shuffle_a_row_descends_from_the_root():
    top, row = tables_of(forest(EXAMPLE), "x86-64")
    assert top.step_group_count == 0
    for keys, value in {(0, 0): 10, (0, 1): 20, (1, 1): 30, (2, 0): 40}.items():
        node = FIRST_TOP_NODE
        for _ in range(5):  # A leaf leads to itself.
            node = (row.nodes["next"][node] + keys[row.nodes["key"][node]]) >> 8
        assert row.leaves.view(np.float64)[node] == value


def test_a_few_rows_go_to_the_row_kernel_and_more_to_a_block():
    made = forest(*[balanced(5)] * 100)
    assert 2 <= ModelTables.section(make_plan(made, config_for(made)).tables)["row_kernel_below"] <= 64
