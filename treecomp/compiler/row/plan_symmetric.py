"""Plan the row kernel for symmetric trees. Each split gives one bit of a leaf's number."""

from __future__ import annotations

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.nodes import by_tree_and_bit, in_lanes
from treecomp.compiler.row.plan import RowPlan, row_plan, rows_per_pass
from treecomp.compiler.row.plan_bins import plan_row_bins
from treecomp.compiler.row.plan_simd_top import SimdTopPlanner
from treecomp.compiler.row.tables import MAX_ROW_NODES, STEPS_PER_GROUP, RowTables
from treecomp.compiler.tables import TableGroup
from treecomp.forest import Array, Forest, positions

_NEVER = 255  # A test whose rank no key exceeds.


def plan_symmetric_row(
    forest: Forest, config: KernelConfig, binning: Binning, leaf_contents: Array, tree_order: Array
) -> RowPlan | None:
    """Plan the row kernel for symmetric trees, as `plan_row` does for others."""
    keys = plan_row_bins(forest, binning)
    if max(forest.leaf_count, keys.tables.key_stride) > MAX_ROW_NODES:
        return None
    top_tables: list[TableGroup] = []
    bit_tests = by_tree_and_bit(forest, (keys.key << 8) | keys.rank, padding=_NEVER)[tree_order]
    split_cycles = costs.ROW_SYMMETRIC_SPLIT * bit_tests.size
    if config.key_chunk_size and forest.depth <= STEPS_PER_GROUP and forest.is_numeric.all():
        top = SimdTopPlanner(forest, config, binning, keys, tree_order, positions(np.diff(forest.tree_start)))
        if (top_cycles := top.step_group_cycles()[0]) < split_cycles:
            no_slots = np.zeros(forest.split_count, np.int64)
            top_tables = [top.tables(1, slot=no_slots, tail_roots=no_slots[:0])]
            bit_tests = bit_tests[:0]
            split_cycles = top_cycles

    tables = RowTables(
        tree_count=forest.tree_count,
        node_count=forest.leaf_count,
        rows_per_pass=rows_per_pass(forest, keys),
        first_leaves=np.pad(forest.leaf_start[tree_order], (0, -forest.tree_count % config.trees_per_vector)),
        bit_tests=bit_tests,
        leaves=in_lanes(leaf_contents, config.leaf_lanes).ravel().view(np.uint8),
    )
    return row_plan(forest, config, keys, [*top_tables, tables], split_cycles)
