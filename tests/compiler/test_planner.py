"""The choices that the planner makes, and the tables that describe a whole model. No native code runs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.plans import config_for, table
from tests.support.trees import EXAMPLE, Leaf, balanced, chain, forest, stump
from treecomp import UnsupportedModelError
from treecomp.compiler import KernelConfig, Plan, make_plan, nodes
from treecomp.compiler.config import Lookup
from treecomp.compiler.llvm.types import ALIGNMENT
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.tables import Section, TableGroup


@pytest.mark.parametrize(
    ("target", "lookup", "block_rows", "instruction_set"),
    [
        ("x86-64", Lookup.LOADS, 256, "sse2"),
        ("x86-64-v2", Lookup.PSHUFB128, 256, "sse2"),
        ("haswell", Lookup.PSHUFB256, 256, "avx2"),
        ("x86-64-v4", Lookup.VPERMI2, 512, "avx512"),
        ("neoverse-n1", Lookup.NEON_TBL, 256, "neon"),
    ],
)
def test_the_target_decides_the_lookup_and_the_block(target, lookup, block_rows, instruction_set):
    config = config_for(forest(EXAMPLE), target)
    assert (config.lookup, config.block_rows, config.instruction_set) == (lookup, block_rows, instruction_set)


@pytest.mark.parametrize(
    ("tree", "traversal"),
    [
        (Leaf(1), (2, 2, False)),
        (stump(0, 1), (2, 2, False)),
        (EXAMPLE, (4, 4, False)),
        (chain(20, 0.9), (32, 32, False)),
        (balanced(10), (1024, 1024, False)),
        (chain(200, 0.5), (16, 256, True)),
        (balanced(12), (1024, 4096, True)),
    ],
    ids=["a leaf", "a stump", "small", "lopsided", "balanced", "rarely deep", "always deep"],
)
def test_the_trees_decide_the_traversal(tree, traversal):
    config = config_for(forest(tree))
    assert (config.top_leaves, config.tree_leaves, config.has_tail) == traversal


def test_reach_follows_the_covers_and_halves_without_them():
    lopsided = forest(chain(3, 0.75))
    assert nodes.reach_probabilities(lopsided).tolist() == [1, 0.75, 0.75**2]
    without_covers = replace(lopsided, split_cover=[], leaf_cover=[])
    assert nodes.reach_probabilities(without_covers).tolist() == [1, 0.5, 0.25]


def test_orders_of_splits():
    two_trees = forest(balanced(3), EXAMPLE)  # Splits are numbered depth first.
    reach = np.array([1, 0.3, 0.1, 0.2, 0.7, 0.4, 0.3, 1, 0.5, 0.5])
    assert nodes.ranks_by_reach(two_trees, reach).tolist() == [0, 3, 6, 5, 1, 2, 4, 0, 1, 2]
    assert nodes.depth_first_order(two_trees, reach, reach < 1).tolist() == [4, 5, 6, 1, 3, 2, 8, 9]


def test_trees_are_found_by_output_and_iteration():
    three_rounds = replace(
        forest(*[EXAMPLE] * 6), base_margin=[0, 0], tree_output=[0, 1] * 3, iteration_start=[0, 2, 4, 6]
    )
    plan = make_plan(three_rounds, config_for(three_rounds))
    assert table(plan, ModelTables, "first_trees", 8).tolist() == [0, 1, 2, 3, 3, 4, 5, 6]
    leaves = make_plan(three_rounds, config_for(three_rounds, task="leaves"))
    assert leaves.width(raw=True, iterations=range(1, 3)) == 4


def test_only_used_features_become_columns():
    sparse = forest(stump(6, 1), stump(2, 1))
    plan = make_plan(sparse, config_for(sparse))
    assert plan.features == (2, 6)
    assert table(plan, ModelTables, "features", 2).tolist() == [2, 6]


def test_every_section_has_one_group_and_every_array_is_aligned():
    groups = TableGroup.__subclasses__()
    assert sorted(group.SECTION for group in groups) == list(Section)
    example = forest(EXAMPLE)
    plan = make_plan(example, config_for(example))
    offsets = [group.section(plan.tables)[name] for group in groups for name in group.array_elements()]
    assert not any(offset % ALIGNMENT for offset in (plan.tables.ctypes.data, *offsets))
    assert 0 < max(offsets) <= plan.tables.size


def test_a_plan_survives_json():
    example = forest(EXAMPLE)
    plan = make_plan(example, config_for(example))
    restored = Plan.from_json(plan.to_json(), plan.tables, plan.packed_tree_code)
    for name in Plan.__slots__:  # From Python 3.13, comparing the plans would compare their arrays.
        assert getattr(restored, name) is getattr(plan, name) or getattr(restored, name) == getattr(
            plan, name
        )
    assert KernelConfig.from_json(plan.config.to_json()) == plan.config


def test_tables_beyond_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("treecomp.compiler.tables.MAX_TABLE_BYTES", 2000)
    example = forest(balanced(6))
    with pytest.raises(UnsupportedModelError, match="fewer trees"):
        make_plan(example, config_for(example))
