"""The loop over blocks, for each task. In outline, for scores:

for each block of rows:
    for each group of 8 columns:  gather them, and make their conditions' masks
    for each output:
        for each chunk of trees:  traverse them, and add the leaves to their sums
    apply the link function
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from treecomp.compiler.binning.emit_categorical import CATEGORICAL
from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.binning.emit_group import make_group_masks
from treecomp.compiler.binning.emit_prefetch import Prefetcher
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP, CategoricalTables
from treecomp.compiler.block.emit_leaf_numbers import LEAF_NUMBERS
from treecomp.compiler.block.emit_prefetch import finish_fetching, tree_code_ahead
from treecomp.compiler.block.emit_sums import SUM, sums_stride
from treecomp.compiler.block.emit_traverse import TRAVERSE, traversal_scratch
from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.combinations.emit import COMBINATION_MASKS
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.driver.emit_results import make_results, result_scratch
from treecomp.compiler.interface import MAKE_MASKS, MASK_MAKER
from treecomp.compiler.llvm.function import Variable
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type
from treecomp.compiler.shap.emit import EXPLAIN
from treecomp.compiler.shap.emit_tree import workspace_size
from treecomp.compiler.sparse.emit_masks import SPARSE_MASKS
from treecomp.compiler.table_view import TableView


class _Block(NamedTuple):
    first_row: Value
    row_count: Value
    memory: SimpleNamespace  # `masks`, `staged`, and the task's own arrays.
    traversed_chunk: Variable  # The one whose leaf numbers `memory.reached` holds.


def traverse_blocks(call: DriverCall, row_count: Value) -> None:
    """Make the scores or leaf numbers of the call's first rows."""
    stride = sums_stride(call.config)
    arrays = {**result_scratch(call, call.config.block_rows, stride), **traversal_scratch(call.config)}
    with _blocks(call, row_count, arrays) as block:
        run = partial(_run_trees, call, block)
        make_results(call, block.memory, block.first_row, block.row_count, stride, run)


def explain_blocks(call: DriverCall) -> None:
    arrays = {"workspace": (call.sum_type, workspace_size(call.config, call.args.tables))}
    with _blocks(call, call.args.row_count, arrays) as block:
        call.run(
            "explain",
            EXPLAIN,
            masks=block.memory.masks,
            first_row=block.first_row,
            row_count=block.row_count,
            out=call.args.out,
            workspace=block.memory.workspace,
        )


@contextmanager
def _blocks(call: DriverCall, row_count: Value, task_arrays: Arrays) -> Iterator[_Block]:
    """Loop over blocks, with the conditions' masks made."""
    config = call.config
    arrays = {
        "masks": (mask_type(config), call.model.mask_count),
        "staged": (F64, _staged_columns(call) * staged_stride(config)),
        **task_arrays,
    }
    with scratch(call.f, arrays) as memory, call.f.pieces(row_count, config.block_rows) as (first_row, count):
        block = _Block(first_row, count, memory, traversed_chunk=call.f.variable(-1))
        memory.masks[0] = 0  # The empty mask.
        if config.sparse:
            with call.f.if_else(call.has_sparse_rows) as (sparse, dense):
                with sparse:
                    _make_sparse_masks(call, block)
                with dense:
                    _make_masks(call, block)
        else:
            _make_masks(call, block)
        if config.combinations:
            call.run(
                "combination_masks",
                COMBINATION_MASKS,
                staged=memory.staged,
                row_count=count,
                masks=memory.masks,
            )
        yield block


def _staged_columns(call: DriverCall) -> Value | int:
    if call.config.keeps_all_columns:
        column_count: Value = call.model.column_count
        return column_count.rounded_up(COLUMNS_PER_GROUP)
    if call.config.sparse:
        return call.has_sparse_rows.select(call.sparse.dense_group_count, 1) * COLUMNS_PER_GROUP
    return COLUMNS_PER_GROUP


def _make_sparse_masks(call: DriverCall, block: _Block) -> None:
    call.run(
        "sparse_masks",
        SPARSE_MASKS,
        columns=call.args.columns,
        first_row=block.first_row,
        row_count=block.row_count,
        staged=block.memory.staged,
        masks=block.memory.masks,
    )


def _make_masks(call: DriverCall, block: _Block) -> None:
    if call.config.task != "scores":
        _bin_columns(call, block)
        return
    with call.f.if_else(call.args.mask_maker.address() != 0) as (given, binned):
        with given:
            _ask_mask_maker(call, block)
        with binned:
            _bin_columns(call, block)


def _ask_mask_maker(call: DriverCall, block: _Block) -> None:
    """Have the caller make the numeric masks. Sets, combinations and linear leaves still stage columns."""
    f = call.f
    config = call.config
    masks = block.memory.masks
    maker = call.args.mask_maker.cast(MASK_MAKER).at(0)
    context = Pointer.from_address(maker.context)
    f.call(maker.function, MAKE_MASKS, context=context, first_row=block.first_row, masks=masks)
    if not (config.categorical or config.keeps_all_columns):
        return
    with f.range(0, call.model.column_count, COLUMNS_PER_GROUP) as first_column:
        group = first_column / COLUMNS_PER_GROUP
        first_channels = TableView(call.args.tables, CategoricalTables).first_channels + group
        with nullcontext() if config.keeps_all_columns else f.when(first_channels[0] < first_channels[1]):
            staged = _stage_group(call, block, first_column)
            if config.categorical:
                call.run(
                    "categorical",
                    CATEGORICAL,
                    staged=staged,
                    row_count=block.row_count,
                    column_group=group,
                    masks=masks,
                )


def _stage_group(call: DriverCall, block: _Block, first_column: Value) -> Pointer:
    staged: Pointer = block.memory.staged
    if call.config.keeps_all_columns:
        staged += first_column * staged_stride(call.config)
    call.gather(first_column, block.first_row, block.row_count, staged)
    return staged


def _bin_columns(call: DriverCall, block: _Block) -> None:
    config = call.config
    prefetcher = Prefetcher(call.f, config, block.first_row, call.model.column_count)
    with call.f.range(0, call.model.column_count, COLUMNS_PER_GROUP) as first_column:
        staged = _stage_group(call, block, first_column)
        make_group_masks(
            call.f,
            config,
            call.callees,
            column_group=first_column / COLUMNS_PER_GROUP,
            staged=staged,
            row_count=block.row_count,
            masks=block.memory.masks,
            prefetcher=prefetcher,
        )


def _run_trees(
    call: DriverCall, block: _Block, first_tree: Value, end_tree: Value, out: Pointer, stride: Index
) -> None:
    """Do what `RunTrees` says, for the part of those trees in each chunk in turn."""
    f = call.f
    config = call.config
    chunk_trees = config.chunk_trees
    with f.when(first_tree < end_tree), f.range(first_tree & -chunk_trees, end_tree, chunk_trees) as start:
        chunk = start / chunk_trees
        with f.when(chunk != block.traversed_chunk.value):  # Several outputs may have trees in it.
            arrays = {name: getattr(block.memory, name) for name in ("masks", *traversal_scratch(config))}
            call.run("traverse", TRAVERSE, chunk=chunk, row_count=block.row_count, **arrays)
            block.traversed_chunk.value = chunk
        tree = start.at_least(first_tree)
        tree_count = (start + chunk_trees).at_most(end_tree) - tree
        leaves = {
            "trees": TableView(call.args.tables, BlockTables).trees + tree,
            "tree_count": tree_count,
            "reached": block.memory.reached + (tree - start) * config.block_rows,
            "row_count": block.row_count,
        }
        if config.finds_leaves:
            call.run("leaf_numbers", LEAF_NUMBERS, **leaves, out=out + (tree - first_tree), out_width=stride)
        else:
            ahead = tree_code_ahead(config, call.args.tables, call.args.tree_code, tree)
            fetching = {"ahead_address": ahead.address, "ahead_bytes_per_tree": ahead.bytes_per_tree}
            call.run("sum", SUM, **leaves, **fetching, sums=out, staged=block.memory.staged)
            finish_fetching(f, config, ahead, tree_count, block.row_count)
