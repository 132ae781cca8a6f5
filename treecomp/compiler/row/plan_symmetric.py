"""Plan the row kernel for symmetric trees. Each split gives one bit of a leaf's number."""

from __future__ import annotations

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.nodes import by_tree_and_bit, in_lanes
from treecomp.compiler.row.plan import RowPlan, key_cycles
from treecomp.compiler.row.plan_bins import plan_row_bins
from treecomp.compiler.row.tables import MAX_ROW_NODES, ROW_NODE, RowTables
from treecomp.forest import Array, Forest

_NEVER = 255  # A test whose rank no key exceeds.


def plan_symmetric_row(
    forest: Forest, config: KernelConfig, binning: Binning, leaf_contents: Array, tree_order: Array
) -> RowPlan | None:
    """As `plan_row`."""
    keys = plan_row_bins(forest, binning)
    if max(forest.leaf_count, keys.tables.key_count) > MAX_ROW_NODES:
        return None
    tests = by_tree_and_bit(forest, (keys.key << 8) | keys.rank, padding=_NEVER)
    tables = RowTables(
        tree_count=forest.tree_count,
        slot_count=0,
        node_count=forest.leaf_count,
        has_tails=False,
        nodes=np.zeros(0, ROW_NODE),
        bit_tests=np.column_stack([forest.leaf_start[:-1], tests])[tree_order],
        leaves=in_lanes(leaf_contents, config.leaf_lanes).ravel().view(np.uint8),
    )
    tree_cycles = (costs.ROW_TREE + costs.ROW_SYMMETRIC_SPLIT * config.top_bits) * forest.tree_count
    return RowPlan(keys.tables, (tables,), key_cycles(forest, keys), tree_cycles)
