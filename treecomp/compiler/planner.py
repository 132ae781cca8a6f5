"""Make a forest's tables and tree code, by running the planner of each kernel that the task needs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.background.plan import plan_background
from treecomp.compiler.binning.plan import plan_binning
from treecomp.compiler.block.plan import NO_TREE_CODE, block_cycles, plan_block
from treecomp.compiler.block.plan_top import traversed_splits
from treecomp.compiler.combinations.plan import plan_combinations
from treecomp.compiler.config import SHAP_TASKS, KernelConfig
from treecomp.compiler.model_tables import REFUSAL, ModelTables
from treecomp.compiler.nodes import reach_probabilities
from treecomp.compiler.plan import Plan, pack_tree_code
from treecomp.compiler.row.plan import plan_row
from treecomp.compiler.row.plan_symmetric import plan_symmetric_row
from treecomp.compiler.scores.plan_linear import plan_linear
from treecomp.compiler.shap.plan import plan_shap
from treecomp.compiler.sparse.plan import binned_channel_count, plan_sparse
from treecomp.compiler.tables import TableGroup, assemble, records
from treecomp.compiler.tree_order import order_trees
from treecomp.compiler.walk.plan import plan_walk, walk_cycles
from treecomp.forest import Array, Forest
from treecomp.forest.symmetric import expanded


class _KernelPlans(NamedTuple):
    groups: list[TableGroup]
    row_cycles: float  # As for the seconds of a `Plan`, like the next two.
    sparse_row_cycles: float
    single_row_cycles: float
    block_cycles: float = 0
    tree_code: Array = NO_TREE_CODE
    mask_count: int = 0
    row_kernel_below: int = 0
    cold_row_kernel_below: int = 0


def make_plan(forest: Forest, config: KernelConfig) -> Plan:
    """Return a forest's tables and tree code. `config` must suit it, as that from `choose_config` does."""
    if forest.is_symmetric and not config.symmetric:
        forest = expanded(forest)
    forest, tree_order, first_trees = order_trees(forest, config)
    kernels = (_plan_walking if config.walk else _plan_masking)(forest, config, tree_order)
    model = ModelTables(
        column_count=len(forest.used_features),
        output_count=forest.output_count,
        iteration_count=forest.iteration_count,
        row_kernel_below=kernels.row_kernel_below,
        is_averaged=forest.averaged,
        link_scale=forest.link_scale,
        sum_scale=forest.sum_scale,
        base_margins=np.pad(forest.base_margin, (0, -forest.output_count % config.leaf_lanes)),
        run_count=len(first_trees),
        first_trees=first_trees,
        features=forest.used_features,
        mask_count=kernels.mask_count,
        wide_leaves=forest.leaf_value if config.wide_leaves else np.zeros(0),
        **_refusal_tables(forest, config),
    )
    best_iteration_count = forest.best_iteration_count
    return Plan(
        config=config,
        tables=assemble([model, *kernels.groups]),
        packed_tree_code=pack_tree_code(kernels.tree_code),
        features=tuple(forest.used_features.tolist()),
        output_count=forest.output_count,
        result_dtype=_result_dtype(forest, config),
        iteration_count=forest.iteration_count,
        default_iteration_count=forest.iteration_count
        if best_iteration_count is None
        else best_iteration_count,
        row_seconds=costs.seconds(kernels.row_cycles),
        sparse_row_seconds=costs.seconds(kernels.sparse_row_cycles),
        block_seconds=costs.seconds(kernels.block_cycles),
        row_kernel_below=kernels.row_kernel_below,
        cold_row_kernel_below=kernels.cold_row_kernel_below,
        single_row_seconds=costs.seconds(costs.CALL + kernels.single_row_cycles),
    )


def _refusal_tables(forest: Forest, config: KernelConfig) -> dict[str, Any]:
    if not config.refuses_values:
        return {"first_refusals": np.zeros(0), "refusals": records(REFUSAL, 0)}
    feature, low, high = forest.refusals
    column = np.searchsorted(forest.used_features, feature)
    return {
        "first_refusals": np.searchsorted(column, np.arange(len(forest.used_features) + 1)),
        "refusals": records(REFUSAL, len(column), column=column, low=low, high=high),
    }


def _plan_walking(forest: Forest, config: KernelConfig, tree_order: Array) -> _KernelPlans:
    reach_probability = reach_probabilities(forest)
    tables = plan_walk(forest, config, reach_probability, _batch_leaf_contents(forest, config), tree_order)
    chain_count = int(np.count_nonzero(tables.readings["category_end"]))
    cycles = walk_cycles(forest, reach_probability, chain_count) + costs.batch_finishing_cycles(
        forest, config
    )
    return _KernelPlans([tables], cycles, cycles, cycles)


def _plan_masking(forest: Forest, config: KernelConfig, tree_order: Array) -> _KernelPlans:
    binning = plan_binning(forest, config)
    groups: list[TableGroup] = [binning.numeric, binning.categorical]
    if config.combinations:
        groups.append(plan_combinations(forest, binning.first_combination_mask))

    reach_probability = reach_probabilities(forest)
    in_top = traversed_splits(forest, config, reach_probability)
    block = block_cycles(forest, config, binning, reach_probability, in_top)
    finishing_cycles = costs.finishing_cycles(forest)
    single_row_cycles = finishing_cycles + block.per_block
    row_kernel_below = cold_row_kernel_below = 0
    row = None
    tree_code = NO_TREE_CODE
    shap_cycles = 0.0

    if config.task in SHAP_TASKS:
        plan_values = plan_background if config.task == "background" else plan_shap
        shap_tables, shap_cycles = plan_values(forest, config, binning)
        groups.append(shap_tables)
        single_row_cycles += costs.SHAP_SINGLE_ROW_FACTOR * shap_cycles
    else:
        leaves = _leaf_contents(forest, config)
        if config.task == "scores" and config.symmetric:
            row = plan_symmetric_row(forest, config, binning, leaves, tree_order)
        elif config.task == "scores":
            row = plan_row(forest, config, binning, reach_probability, leaves, tree_order)
        if row:
            groups += [row.bins, *row.trees]
            bundled_cycles = finishing_cycles + row.key_cycles + row.tree_cycles
            single_row_cycles = costs.SINGLE_ROW_FACTOR * bundled_cycles
            row_kernel_below = min(config.block_rows, block.break_even_rows(bundled_cycles))
            fetching_cycles = costs.COLD_SPLIT * min(int(in_top.sum()), costs.MOST_CACHED_SPLITS)
            cold_block = block._replace(per_block=block.per_block + fetching_cycles)
            cold_row_kernel_below = min(config.block_rows, cold_block.break_even_rows(bundled_cycles))
        leaves = _batch_leaf_contents(forest, config)
        block_tables, tree_code = plan_block(forest, config, binning.splits.mask, in_top, leaves, tree_order)
        groups.append(block_tables)
    if config.linear:
        groups.append(plan_linear(forest))

    sparse_block = block
    if config.sparse:
        sparse = plan_sparse(forest, binning, row.bins.groups if row else None)
        channel_count = binned_channel_count(binning, sparse)
        sparse_block = block_cycles(forest, config, binning, reach_probability, in_top, channel_count)
        if row:
            break_even_rows = sparse_block.break_even_rows(finishing_cycles + row.tree_cycles)
            sparse = replace(sparse, row_kernel_below=min(config.block_rows, break_even_rows))
        groups.insert(0, sparse)

    return _KernelPlans(
        groups,
        row_cycles=block.per_row_of_full_block(config.block_rows) + shap_cycles,
        sparse_row_cycles=sparse_block.per_row_of_full_block(config.block_rows) + shap_cycles,
        single_row_cycles=single_row_cycles,
        block_cycles=block.per_block,
        tree_code=tree_code,
        mask_count=binning.mask_count,
        row_kernel_below=row_kernel_below,
        cold_row_kernel_below=cold_row_kernel_below,
    )


def _result_dtype(forest: Forest, config: KernelConfig) -> str:
    return forest.schema.conventions.leaf_number_dtype if config.task == "leaves" else forest.sum_precision


def _leaf_contents(forest: Forest, config: KernelConfig) -> Array:
    """Return a row for each leaf: the trainer's number for it, a linear leaf's index, or its values."""
    if config.linear:
        return np.arange(forest.leaf_count, dtype=np.int64)[:, None]
    contents = forest.leaf_id[:, None] if config.task == "leaves" else forest.leaf_value
    return contents.astype(_result_dtype(forest, config))


def _batch_leaf_contents(forest: Forest, config: KernelConfig) -> Array:
    """Return those of the block and walk kernels, which hold only where a wide leaf's values start."""
    if config.wide_leaves:
        return np.arange(forest.leaf_count, dtype=np.uint32)[:, None] * np.uint32(forest.leaf_width)
    return _leaf_contents(forest, config)
