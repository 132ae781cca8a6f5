"""The loop over blocks, for each task. In outline, for scores:

for each tile of blocks, each pass over it, and each of its blocks:
    in the first pass, for each group of 8 columns:  gather them, and make their conditions' masks
    for each output, and each chunk of the pass's trees:  traverse them, and add the leaves to their sums
    in the last pass:  apply the link function

A pass has one chunk of trees, or all of them if the tile is a single block. See `block/plan_tiles.py`.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from treecomp.compiler.background.tables import BackgroundTables
from treecomp.compiler.binning.emit_categorical import CATEGORICAL
from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.binning.emit_group import make_group_masks
from treecomp.compiler.binning.emit_prefetch import Prefetcher
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP, CategoricalTables
from treecomp.compiler.block.emit_leaf_numbers import LEAF_NUMBERS
from treecomp.compiler.block.emit_prefetch import PlaceInTile, find_ahead
from treecomp.compiler.block.emit_sums import SUM, sums_stride
from treecomp.compiler.block.emit_traverse import TRAVERSE, traversal_scratch
from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.combinations.emit import COMBINATION_MASKS
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.driver.emit_results import (
    Results,
    finish_results,
    result_scratch,
    run_outputs,
    start_results,
)
from treecomp.compiler.interface import MAKE_MASKS, MASK_MAKER
from treecomp.compiler.llvm.function import Variable
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64, I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type
from treecomp.compiler.shap.emit_results import EXPLAIN
from treecomp.compiler.sparse.emit_masks import SPARSE_MASKS
from treecomp.compiler.table_view import TableView, tree_range


class _Block(NamedTuple):
    first_row: Value
    row_count: Value
    memory: SimpleNamespace  # `masks`, `staged`, and the task's own arrays.


class _Pass(NamedTuple):
    """One block's turn in a pass."""

    first_tree: Value  # That of a chunk.
    end_tree: Value
    place: PlaceInTile
    traversed_chunk: Variable  # The one whose leaf numbers `memory.reached` holds.


def traverse_blocks(call: DriverCall, row_count: Value) -> None:
    """Make the scores or leaf numbers of the call's first rows."""
    f = call.f
    config = call.config
    first_tree = tree_range(call.args.tables, 0, call.iterations)[0] & -config.chunk_trees
    end_tree = tree_range(call.args.tables, call.model.run_count - 1, call.iterations)[1]
    end_tree = end_tree.at_least(first_tree + 1)  # Without trees, one pass still makes the results.
    has_several_chunks = end_tree - first_tree > config.chunk_trees
    most_blocks = has_several_chunks.select(TableView(call.args.tables, BlockTables).most_tile_blocks, 1)
    tile_blocks = _even_tile_blocks(config, row_count, most_blocks)
    pass_trees = (tile_blocks > 1).select(f.constant(config.chunk_trees), end_tree)

    stride = sums_stride(config)
    arrays = {**_mask_scratch(call), **result_scratch(call, config.block_rows, stride)}
    # Each block of a tile keeps these from pass to pass.
    kept = {name: length for name, (_, length) in arrays.items() if name != "staged" or config.linear}
    arrays |= {name: (arrays[name][0], tile_blocks * length) for name, length in kept.items()}
    with (
        scratch(f, {**arrays, **traversal_scratch(config)}) as tile_memory,
        f.pieces(row_count, tile_blocks * config.block_rows) as (tile_start, tile_rows),
        f.range(first_tree, end_tree, pass_trees) as pass_start,
        f.pieces(tile_rows, config.block_rows) as (row, block_rows),
    ):
        place = PlaceInTile(row / config.block_rows, _block_count(config, tile_rows))
        own = {name: getattr(tile_memory, name) + place.block * length for name, length in kept.items()}
        block = _Block(tile_start + row, block_rows, SimpleNamespace(**(vars(tile_memory) | own)))
        results = Results(*block, stride)
        with f.when(pass_start == first_tree):
            _make_all_masks(call, block)
            start_results(call, results)
        this_pass = _Pass(pass_start, pass_start + pass_trees, place, traversed_chunk=f.variable(-1))
        run_outputs(call, results, partial(_run_trees, call, block, this_pass))
        with f.when(this_pass.end_tree >= end_tree):
            finish_results(call, results)


def explain_blocks(call: DriverCall) -> None:
    """Make the masks of a tile of blocks, and explain its rows. Only a background's tile has several."""
    f = call.f
    config = call.config
    tile_blocks = f.constant(1)
    if config.task == "background":
        most_rows = TableView(call.args.tables, BackgroundTables).tile_rows
        tile_blocks = _even_tile_blocks(config, call.args.row_count, most_rows / config.block_rows)
    mask_count = call.model.mask_count
    arrays = {**_mask_scratch(call), "masks": (mask_type(config), tile_blocks * mask_count)}
    with (
        scratch(f, arrays) as memory,
        f.pieces(call.args.row_count, tile_blocks * config.block_rows) as (tile_start, tile_rows),
    ):
        with f.pieces(tile_rows, config.block_rows) as (row, block_rows):
            own = SimpleNamespace(
                masks=memory.masks + row / config.block_rows * mask_count, staged=memory.staged
            )
            _make_all_masks(call, _Block(tile_start + row, block_rows, own))
        call.status.value |= call.run(
            "explain",
            EXPLAIN,
            options=call.args.tree_code,
            masks=memory.masks,
            first_row=tile_start,
            row_count=tile_rows,
            out=call.args.out,
        )


def _even_tile_blocks(config: KernelConfig, row_count: Value, most_blocks: Value) -> Value:
    """Return the size of the fewest tiles that hold the rows. A short last tile would gain little."""
    block_count = _block_count(config, row_count).at_least(1)
    tile_count = (block_count + most_blocks - 1) / most_blocks
    return (block_count + tile_count - 1) / tile_count


def _block_count(config: KernelConfig, row_count: Value) -> Value:
    return row_count.rounded_up(config.block_rows) / config.block_rows


def _mask_scratch(call: DriverCall) -> Arrays:
    """Return the arrays in which one block's masks are made."""
    return {
        "masks": (mask_type(call.config), call.model.mask_count),
        "staged": (F64, _staged_columns(call) * staged_stride(call.config)),
    }


def _make_all_masks(call: DriverCall, block: _Block) -> None:
    memory = block.memory
    memory.masks[0] = 0  # The empty mask.
    if call.config.sparse:
        with call.f.if_else(call.has_sparse_rows) as (sparse, dense):
            with sparse:
                _make_sparse_masks(call, block)
            with dense:
                _make_masks(call, block)
    else:
        _make_masks(call, block)
    if call.config.combinations:
        call.run(
            "combination_masks",
            COMBINATION_MASKS,
            staged=memory.staged,
            row_count=block.row_count,
            masks=memory.masks,
        )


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
    """Have the caller make the numeric masks. Whatever else reads values still stages their columns."""
    f = call.f
    config = call.config
    masks = block.memory.masks
    maker = call.args.mask_maker.cast(MASK_MAKER).at(0)
    context = Pointer.from_address(maker.context)
    f.call(maker.function, MAKE_MASKS, context=context, first_row=block.first_row, masks=masks)
    if not config.reads_values:
        return
    stages_all = config.keeps_all_columns or config.refuses_values
    with f.range(0, call.model.column_count, COLUMNS_PER_GROUP) as first_column:
        group = first_column / COLUMNS_PER_GROUP
        first_channels = TableView(call.args.tables, CategoricalTables).first_channels + group
        with nullcontext() if stages_all else f.when(first_channels[0] < first_channels[1]):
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
    call: DriverCall,
    block: _Block,
    this_pass: _Pass,
    first_tree: Value,
    end_tree: Value,
    out: Pointer,
    stride: Index,
) -> None:
    """Do what `RunTrees` says, for the part of those trees in each of the pass's chunks in turn."""
    f = call.f
    config = call.config
    chunk_trees = config.chunk_trees
    first_start = (first_tree & -chunk_trees).at_least(this_pass.first_tree)
    last_end = end_tree.at_most(this_pass.end_tree)
    with f.when(first_tree < end_tree), f.range(first_start, last_end, chunk_trees) as start:
        chunk = start / chunk_trees
        with f.when(chunk != this_pass.traversed_chunk.value):  # Several outputs may have trees in it.
            arrays = {name: getattr(block.memory, name) for name in ("masks", *traversal_scratch(config))}
            call.run("traverse", TRAVERSE, chunk=chunk, row_count=block.row_count, **arrays)
            this_pass.traversed_chunk.value = chunk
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
            call.run(
                "sum",
                SUM,
                **leaves,
                sums=out,
                starts_run=(tree == first_tree).to(I64),
                ends_run=(tree + tree_count == end_tree).to(I64),
                staged=block.memory.staged,
                ahead=find_ahead(f, config, tree, tree_count, this_pass.place),
            )
