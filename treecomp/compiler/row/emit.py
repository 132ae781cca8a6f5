"""Score one row: make its keys, traverse the trees' tops, descend the tails, and add up the leaves.

`node_of_tree` says where the row is in each tree. The trees in which that is still a split are *waiting*:

    after the tops    node_of_tree  3 6      waiting  1
    after the tails   node_of_tree  3 8      sum += leaves[3] + leaves[8]
"""

from __future__ import annotations

from treecomp.compiler.binning.tables import CategoricalTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import Arrays
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, U8, U32, PointerTo, Type
from treecomp.compiler.llvm.values import Value, union
from treecomp.compiler.masks import append_set_bits
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.emit_bins import store_category_codes, store_numeric_keys, store_set_keys
from treecomp.compiler.row.emit_simd_top import SimdTop
from treecomp.compiler.row.emit_symmetric import number_leaves
from treecomp.compiler.row.tables import (
    FIRST_TOP_NODE,
    KEYS_PER_PAGE,
    SPARE_LEAF,
    TREES_PER_VECTOR,
    RowBinTables,
    RowTables,
)
from treecomp.compiler.scores.emit_linear import linear_value
from treecomp.compiler.table_view import Iterations, TableView, tree_range

SCORE_ROW = Signature(
    tables=POINTER,
    first_iteration=I64,
    end_iteration=I64,
    sums=POINTER,  # One for each output, which the leaves are added to.
    values=PointerTo(F64),  # The row, by column.
    has_keys=I64,  # Whether the numeric keys are made already. Only category columns then need a value.
    codes=PointerTo(U32),
    keys=PointerTo(U8),
    key_chunks=PointerTo(U8),
    node_of_tree=PointerTo(U32),
    waiting=PointerTo(U32),
)

_LOCKSTEP_TREES = 10  # More would not fit in x86's registers.
_LEAVES_AT_ONCE = 4
_LEVELS_AT_ONCE = 2  # Between two tests of whether all those trees are at a leaf.


def row_scratch(tables: Pointer) -> Arrays:
    """Return the arrays that the caller allocates, by their parameters' names. Vectors overrun their ends."""
    padded_keys = TableView(tables, RowBinTables).key_count + KEYS_PER_PAGE
    padded_trees = TableView(tables, RowTables).tree_count + 2 * TREES_PER_VECTOR
    return {
        "values": (F64, TableView(tables, ModelTables).column_count),
        "codes": (U32, TableView(tables, CategoricalTables).channel_count),
        "keys": (U8, padded_keys),
        "key_chunks": (U8, padded_keys * 2),
        "node_of_tree": (U32, padded_trees),
        "waiting": (U32, padded_trees),
    }


@defines(SCORE_ROW)
def emit_row(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    iterations = Iterations(args.first_iteration, args.end_iteration)
    with f.when(args.has_keys == 0):
        store_numeric_keys(f, args.tables, args.values, args.keys)
    if config.categorical:
        store_category_codes(f, args.tables, args.values, args.codes)

    # The trees of all outputs in those iterations are in this range.
    first_tree, _ = tree_range(args.tables, 0, iterations)
    _, end_tree = tree_range(args.tables, TableView(args.tables, ModelTables).run_count - 1, iterations)
    if config.symmetric_depth:
        if config.categorical:
            store_set_keys(f, args.tables, args.codes, args.keys)
        number_leaves(f, config, first_tree, end_tree)
    else:
        waiting_count = _traverse_tops(f, config, first_tree, end_tree)
        with f.when(waiting_count > 0):
            if config.categorical:
                store_set_keys(f, args.tables, args.codes, args.keys)
            _descend_tails(f, waiting_count, _leaves(f, config))
    _add_leaves(f, config, iterations, _leaves(f, config))


def _leaves(f: Function, config: KernelConfig) -> Pointer:
    leaves: Pointer = TableView(f.arguments.tables, RowTables).leaves
    return leaves.cast(I64 if config.linear else _sum_type(config))


def _traverse_tops(f: Function, config: KernelConfig, first_tree: Value, end_tree: Value) -> Value:
    """Fill `node_of_tree` and `waiting`, and return how many trees wait."""
    args = f.arguments
    row = TableView(args.tables, RowTables)
    first_group = first_tree.to(U32) / TREES_PER_VECTOR
    end_group = (end_tree.to(U32) + (TREES_PER_VECTOR - 1)) / TREES_PER_VECTOR
    lane = f.constant(range(TREES_PER_VECTOR), U32 * TREES_PER_VECTOR)
    nodes_of_group = args.node_of_tree.as_vectors(TREES_PER_VECTOR)
    waiting_count = f.variable(0)

    if not config.key_chunk_size:  # Without a shuffle there are no tops: a tree has one slot, its root.
        with f.range(first_group, end_group) as group:
            trees = lane + group.to(U32) * TREES_PER_VECTOR
            args.waiting.store_vector(waiting_count.value, trees)
            nodes_of_group[group] = trees + FIRST_TOP_NODE
            trees_in_group: Value = (row.tree_count - group * TREES_PER_VECTOR).at_most(TREES_PER_VECTOR)
            has_tails: Value = row.has_tails != 0
            waiting_count.value += has_tails.select(trees_in_group, 0)
        return waiting_count.value

    top = SimdTop(f, config)
    slot_count = row.slot_count.to(U32)
    roots_of_first_group = lane * slot_count + FIRST_TOP_NODE
    with f.range(first_group, end_group) as group:
        slot, is_open = top.traverse(group)
        nodes_of_group[group] = roots_of_first_group + group.to(U32) * TREES_PER_VECTOR * slot_count + slot
        with f.when(row.has_tails != 0):
            open_trees = is_open.view(U32)
            waiting_count.value = append_set_bits(
                f, open_trees, group * TREES_PER_VECTOR, args.waiting, waiting_count.value
            )
    return waiting_count.value


def _descend_tails(f: Function, waiting_count: Value, leaves: Pointer) -> None:
    """Take the waiting trees to their leaves, several in lockstep. A spare tree pads the last few."""
    args = f.arguments
    row = TableView(args.tables, RowTables)
    nodes = row.nodes
    spare_tree = row.tree_count
    args.node_of_tree[spare_tree] = SPARE_LEAF
    for lane in range(_LOCKSTEP_TREES):
        args.waiting[waiting_count + lane] = spare_tree.to(U32)

    with f.range(0, waiting_count, _LOCKSTEP_TREES) as first:
        trees = args.waiting + first
        node_indices = [f.variable(args.node_of_tree[trees[lane]].to(I64)) for lane in range(_LOCKSTEP_TREES)]
        with f.loop() as loop:
            for _ in range(_LEVELS_AT_ONCE):
                for index in node_indices:
                    node = nodes.at(index.value)
                    index.value = ((args.keys[node.load("key")].to(U32) + node.load("next")) >> 8).to(I64)
            low_bytes = [nodes.at(index.value).field("next").cast(U8)[0] for index in node_indices]
            loop.break_unless(union(low_bytes) != 0)
        for lane, index in enumerate(node_indices):
            args.node_of_tree[trees[lane]] = index.value.to(U32)
            (leaves + index.value).prefetch()


def _sum_type(config: KernelConfig) -> Type:
    scalar = Type.of(config.precision)
    return scalar * config.leaf_lanes if config.leaf_lanes > 1 else scalar


def _add_leaves(f: Function, config: KernelConfig, iterations: Iterations, leaves: Pointer) -> None:
    """Add the reached leaves to the sums, by *group*: one output, or all the lanes of a vector leaf."""
    args = f.arguments
    model = TableView(args.tables, ModelTables)
    sums = args.sums.cast(_sum_type(config))
    # Loaded before the loop, since LLVM cannot tell that the stores to `sums` leave them as they are.
    first_trees = model.first_trees
    entries_per_run = model.iteration_count + 1
    node_count = TableView(args.tables, RowTables).node_count
    has_vectors = config.leaf_lanes > 1
    leaves_at_once = 1 if config.linear else _LEAVES_AT_ONCE
    with f.range(0, model.output_count.rounded_up(config.leaf_lanes) / config.leaf_lanes) as group:
        total = f.variable(sums[group])
        run = first_trees if has_vectors else first_trees + group * entries_per_run
        group_leaves = leaves + group * node_count if has_vectors else leaves
        for tree in f.unrolled(run[iterations.first], run[iterations.end], leaves_at_once):
            leaf = group_leaves[args.node_of_tree[tree]]
            total.value += linear_value(f, args.tables, leaf, args.values, 1) if config.linear else leaf
        sums[group] = total.value
