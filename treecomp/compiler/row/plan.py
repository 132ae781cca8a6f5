"""Plan the row kernel: a row's keys, the SIMD top of each tree, and nodes for what lies below it.

The nodes of a few trees' tops are interleaved. A row often ends in the same slot of several, and then reads
one cache line for them all. With two trees of three slots, where the last slot of the second holds a split
with the leaves F and G:

    node    0 to 7   8  9   10 11   12 13   14 15
    holds   spare    A  D   B  E    C  *    F  G
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.types import ALIGNMENT, F64
from treecomp.compiler.nodes import depth_first_order, in_lanes, node_slots, ranks_by_reach
from treecomp.compiler.row.plan_bins import RowKeys, plan_row_bins
from treecomp.compiler.row.plan_simd_top import SimdTopPlanner
from treecomp.compiler.row.tables import (
    FIRST_TOP_NODE,
    KEYS_PER_GROUP,
    MAX_ROW_NODES,
    ROW_NODE,
    ROWS_PER_BUNDLE,
    RowBinTables,
    RowTables,
)
from treecomp.compiler.tables import TableGroup, divide_up, records, round_up
from treecomp.forest import Array, Forest

_PASS_BYTES = 1 << 16


class RowPlan(NamedTuple):
    bins: RowBinTables
    trees: list[TableGroup]
    key_cycles: float  # For each dense row of a bundle, like the next.
    tree_cycles: float  # From its keys to its sums.


def plan_row(
    forest: Forest,
    config: KernelConfig,
    binning: Binning,
    reach_probability: Array,
    leaf_contents: Array,
    tree_order: Array,
) -> RowPlan | None:
    """Plan the row kernel, or return None for too many nodes. The last two arguments are `plan_block`'s."""
    keys = plan_row_bins(forest, binning)
    step = ranks_by_reach(forest, reach_probability)
    tree_position = np.argsort(tree_order)[forest.node_tree]
    top = SimdTopPlanner(forest, config, binning, keys, tree_order, step)
    step_group_count, traversal_cycles = top.choose_step_groups(reach_probability)
    in_top = top.in_top(step_group_count)
    tail = depth_first_order(forest, reach_probability, ~in_top)

    longest_top = int(step[in_top].max(initial=-1)) + 1
    slot_count = longest_top + 1
    interleaved = config.interleaved_trees
    first_tail_node = FIRST_TOP_NODE + round_up(forest.tree_count, interleaved) * slot_count
    node_count = first_tail_node + 2 * len(tail)
    if node_count > MAX_ROW_NODES:
        return None
    slot = node_slots(forest, right_child_slot=step + 1)
    tree_set, tree_in_set = np.divmod(tree_position, interleaved)
    node_index = FIRST_TOP_NODE + (tree_set * slot_count + slot) * interleaved + tree_in_set
    left_child = first_tail_node + 2 * np.arange(len(tail))
    node_index[forest.children[tail]] = left_child[:, None] + [0, 1]
    tail_roots = tail[node_index[tail] < first_tail_node]

    nodes = np.zeros(0, ROW_NODE)
    if len(tail):
        nodes = records(ROW_NODE, node_count, next=np.arange(node_count) << 8)
        nodes["next"][node_index[tail]] = (left_child << 8) | (255 - keys.rank[tail])
        nodes["key"][node_index[tail]] = keys.key[tail]
    leaves = np.zeros((node_count, leaf_contents.shape[1]), leaf_contents.dtype)
    leaves[node_index[forest.split_count :]] = leaf_contents

    row_tables = RowTables(
        tree_count=forest.tree_count,
        slot_count=slot_count,
        node_count=node_count,
        has_tails=len(tail) > 0,
        rows_per_pass=rows_per_pass(forest, keys),
        nodes=nodes,
        leaves=in_lanes(leaves, config.leaf_lanes).ravel().view(np.uint8),
    )
    top_tables = top.tables(step_group_count, slot, tail_roots)
    return row_plan(forest, config, keys, [top_tables, row_tables], traversal_cycles)


def rows_per_pass(forest: Forest, keys: RowKeys) -> int:
    """Return how many rows the kernel takes in one call: whole bundles, whose keys and sums fit the cache."""
    value_count = forest.output_count + (len(forest.used_features) if forest.is_linear else 0)
    bundle_bytes = ROWS_PER_BUNDLE * (keys.tables.key_stride + 8 * value_count)
    return ROWS_PER_BUNDLE * divide_up(_PASS_BYTES, bundle_bytes)


def row_plan(
    forest: Forest, config: KernelConfig, keys: RowKeys, trees: list[TableGroup], traversal_cycles: float
) -> RowPlan:
    """Complete a plan with the costs that every kind of tree has."""
    input_lines = len(np.unique(forest.used_features * F64.itemsize // ALIGNMENT))
    key_cycles = (
        costs.ROW_INPUT_LINE * input_lines
        + costs.ROW_KEY * keys.tables.group_count * KEYS_PER_GROUP
        + costs.ROW_COMBINATION * forest.combination_count
    )
    vector_count = divide_up(forest.leaf_width, config.leaf_lanes)
    sum_cycles = costs.ROW_TREE * vector_count * forest.tree_count
    if config.leaf_lanes > 1:
        bytes_per_leaf = vector_count * config.leaf_lanes * np.dtype(config.precision).itemsize
        leaf_bytes = forest.leaf_count * bytes_per_leaf
        uncached_share = leaf_bytes / (leaf_bytes + costs.SECOND_LEVEL_CACHE_BYTES)
        sum_cycles += (
            costs.ROW_UNCACHED_LEAF
            * divide_up(bytes_per_leaf, ALIGNMENT)
            * uncached_share
            * forest.tree_count
        )
    return RowPlan(keys.tables, trees, key_cycles, traversal_cycles + sum_cycles)
