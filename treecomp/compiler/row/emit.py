"""Score rows from their keys: traverse the trees' tops, descend the tails, and add up the leaves.

for each chunk of trees:
    for each bundle of rows:
        take the rows through the tops together
        for each row:  descend the tails
        add the rows' leaves side by side

A row's `nodes` say where it is in each tree. The trees in which that is still a split are *waiting*:

    after the tops    nodes  3 6      waiting  1
    after the tails   nodes  3 8      sum += leaves[3] + leaves[8]
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, U8, U32, PointerTo, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import append_set_bits
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.emit_prefetch import Prefetcher
from treecomp.compiler.row.emit_simd_top import SimdTop
from treecomp.compiler.row.emit_symmetric import number_leaves
from treecomp.compiler.row.emit_tails import CHUNK_TREES, PADDED_CHUNK_TREES, descend_tails
from treecomp.compiler.row.tables import (
    FIRST_TOP_NODE,
    ROWS_PER_BUNDLE,
    STEPS_PER_GROUP,
    RowTables,
    SimdTopTables,
)
from treecomp.compiler.scores.emit_linear import linear_value
from treecomp.compiler.table_view import Iterations, TableView, tree_range

SCORE_ROWS = Signature(
    tables=POINTER,
    first_iteration=I64,
    end_iteration=I64,
    row_count=I64,
    sums=POINTER,  # [row][output], which the leaves are added to.
    values=PointerTo(F64),  # [row][column]. Only linear leaves read them.
    keys=PointerTo(U8),  # [row][key], from ROW_KEYS like the next.
    codes=PointerTo(U32),
    key_chunks=PointerTo(U8),  # Working memory, as long as `keys`.
    ahead_start=I64,  # The addresses of some memory to fetch meanwhile.
    ahead_end=I64,
)

_LEAVES_AT_ONCE = 4
_FETCHED_BYTES = 512  # Beside each such group of leaves.


class _Bundle(NamedTuple):
    """Some rows in a chunk of trees."""

    first_row: Value
    row_count: Value
    first_tree: Value  # That of a tree group.
    end_tree: Value


@defines(SCORE_ROWS)
def emit_row(f: Function, config: KernelConfig) -> None:
    _RowKernel(f, config).emit()


class _RowKernel:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        self._f = f
        self._config = config
        self._args = f.arguments
        self._iterations = Iterations(self._args.first_iteration, self._args.end_iteration)
        self._model = TableView(self._args.tables, ModelTables)
        self._tables = TableView(self._args.tables, RowTables)
        scalar = Type.of(config.precision)
        self._sum_type = scalar * config.leaf_lanes if config.leaf_lanes > 1 else scalar
        # A bundle gives a chance at every few steps and at every few leaves.
        top = TableView(self._args.tables, SimdTopTables)
        chances = (
            top.tree_group_count * top.step_group_count * ROWS_PER_BUNDLE
            + self._tables.tree_count / _LEAVES_AT_ONCE
        )
        self._prefetcher = Prefetcher(f, chances * (self._args.row_count / ROWS_PER_BUNDLE))
        has_top = config.key_chunk_size and config.symmetric_depth <= STEPS_PER_GROUP
        self._top = SimdTop(f, config, self._prefetcher) if has_top else None
        # Both are [row of the bundle][tree of the chunk].
        self._slots = f.stack(U8, ROWS_PER_BUNDLE * CHUNK_TREES)
        self._nodes = f.stack(U32, ROWS_PER_BUNDLE * PADDED_CHUNK_TREES)

    def emit(self) -> None:
        f, args, config = self._f, self._args, self._config
        # The trees of all outputs in those iterations are in this range.
        first_tree, _ = tree_range(args.tables, 0, self._iterations)
        _, end_tree = tree_range(args.tables, self._model.run_count - 1, self._iterations)
        # A short bundle costs as much as a whole one, which must be no more than its rows would alone.
        pads_cheaply = config.lookup is Lookup.VPERMI2 and not config.categorical and config.leaf_lanes == 1
        fewest_bundled_rows = 2 if pads_cheaply else 3
        first_unfinished_group = f.variable(0)
        end_group = f.variable(0)
        with f.range(first_tree & -config.trees_per_vector, end_tree, CHUNK_TREES) as chunk_start:
            chunk_end = (chunk_start + CHUNK_TREES).at_most(end_tree)
            first_row = f.variable(0)
            with f.loop() as bundles:
                rest = args.row_count - first_row.value
                bundles.break_unless(rest > 0)
                row_count = (rest >= fewest_bundled_rows).select(rest.at_most(ROWS_PER_BUNDLE), 1)
                bundle = _Bundle(first_row.value, row_count, chunk_start, chunk_end)
                first_row.value += row_count
                self._find_leaves(bundle)
                end_group.value = self._add_leaves(bundle, first_unfinished_group.value)
            if config.leaf_lanes == 1:  # The outputs before the last that had trees here are complete.
                first_unfinished_group.value = (end_group.value - 1).at_least(0)

    def _side_by_side(self, bundle: _Bundle) -> Iterator[list[Value]]:
        """Yield to a `for` which of the bundle's rows to take: just the first, or a whole bundle's.

        A short bundle repeats its last row.
        """
        for count in self._f.either(bundle.row_count == 1, 1, ROWS_PER_BUNDLE):
            yield [self._f.constant(0), *((bundle.row_count - 1).at_most(row) for row in range(1, count))]

    def _nodes_by_tree(self, bundle: _Bundle, row: Value) -> Pointer:
        return self._nodes + (row * PADDED_CHUNK_TREES - bundle.first_tree)

    def _find_leaves(self, bundle: _Bundle) -> None:
        f, config = self._f, self._config
        if config.symmetric:
            with f.range(0, bundle.row_count) as row:
                nodes = self._nodes_by_tree(bundle, row)
                number_leaves(
                    f, config, self._top, bundle.first_row + row, bundle.first_tree, bundle.end_tree, nodes
                )
            return
        if self._top:
            lanes = config.trees_per_vector
            groups = bundle.first_tree / lanes, bundle.end_tree.rounded_up(lanes) / lanes
            for rows in self._side_by_side(bundle):
                slots = [self._slots + index * CHUNK_TREES for index in range(len(rows))]
                self._top.traverse(*groups, [bundle.first_row + row for row in rows], slots)
        waiting = f.stack(U32, PADDED_CHUNK_TREES)
        with f.range(0, bundle.row_count) as row:
            nodes = self._nodes + row * PADDED_CHUNK_TREES
            waiting_count = self._store_top_nodes(bundle, self._slots + row * CHUNK_TREES, nodes, waiting)
            with f.when(waiting_count > 0):
                descend_tails(f, bundle.first_row + row, nodes, waiting, waiting_count, self._leaves())

    def _store_top_nodes(self, bundle: _Bundle, slots: Pointer, nodes: Pointer, waiting: Pointer) -> Value:
        """Fill one row's `nodes` and `waiting`, by a tree's index in the chunk. Return how many wait."""
        f = self._f
        lanes = self._config.trees_per_vector
        lane = f.constant(range(lanes), U32 * lanes)
        slot_count = self._tables.slot_count.to(U32)
        has_tails: Value = self._tables.has_tails != 0
        tree_count = bundle.end_tree - bundle.first_tree
        interleaved = self._config.interleaved_trees
        roots_of_first_group = (
            (lane & -interleaved) * slot_count + (lane & (interleaved - 1)) + FIRST_TOP_NODE
        )
        waiting_count = f.variable(0)
        with f.range(0, tree_count, lanes) as index:
            tree = (bundle.first_tree + index).to(U32)
            roots = roots_of_first_group + tree * slot_count
            if self._top is None:  # Without a shuffle a tree has one slot, its root.
                nodes.store_vector(index, roots)
                waiting.store_vector(index, lane + index.to(U32))
                waiting_count.value = has_tails.select(tree_count, 0)
            else:
                slot = slots.load_vector(index, lanes)
                nodes.store_vector(index, roots + slot.to(U32) * interleaved)
                with f.when(has_tails):
                    open_trees = self._top.is_open((tree / lanes).to(I64), slot).view(Type("u", lanes))
                    waiting_count.value = append_set_bits(f, open_trees, index, waiting, waiting_count.value)
        return waiting_count.value

    def _leaves(self) -> Pointer:
        leaves: Pointer = self._tables.leaves
        return leaves.cast(I64 if self._config.linear else self._sum_type)

    def _add_leaves(self, bundle: _Bundle, first_group: Value) -> Value:
        """Add the reached leaves to the sums, by *group*: one output, or all the lanes of a vector leaf.

        Return the end of the groups that have trees in the chunk.
        """
        f, config = self._f, self._config
        has_vectors = config.leaf_lanes > 1
        # Loaded before the loop, since LLVM cannot tell that the stores to `sums` leave them as they are.
        first_trees = self._model.first_trees
        entries_per_run = self._model.iteration_count + 1
        node_count = self._tables.node_count
        leaves = self._leaves()
        group_count = self._model.output_count.rounded_up(config.leaf_lanes) / config.leaf_lanes
        sums = self._args.sums.cast(self._sum_type) + bundle.first_row * group_count
        group = f.variable(first_group)
        for rows in self._side_by_side(bundle):
            nodes = [self._nodes_by_tree(bundle, row) for row in rows]
            with f.loop() as groups:
                groups.break_unless(group.value < group_count)
                run = first_trees if has_vectors else first_trees + group.value * entries_per_run
                first_tree = run[self._iterations.first].to(I64).at_least(bundle.first_tree)
                groups.break_unless(first_tree < bundle.end_tree)
                end_tree = run[self._iterations.end].to(I64).at_most(bundle.end_tree).at_least(first_tree)
                group_leaves = leaves + group.value * node_count if has_vectors else leaves
                row_sums = [sums + (row * group_count + group.value) for row in rows]
                totals = [f.variable(each[0]) for each in row_sums]
                trees_at_once = 1 if config.linear else _LEAVES_AT_ONCE
                for count, tree in enumerate(f.unrolled(first_tree, end_tree, trees_at_once)):
                    if count == 0 and len(rows) > 1:
                        self._prefetcher.fetch(_FETCHED_BYTES)
                    for row, row_nodes, total in zip(rows, nodes, totals, strict=True):
                        total.value += self._value(group_leaves[row_nodes[tree]], bundle.first_row + row)
                for each, total in zip(row_sums, totals, strict=True):
                    each[0] = total.value
                group.value += 1
        return group.value

    def _value(self, leaf: Value, row: Value) -> Value:
        if not self._config.linear:
            return leaf
        values = self._args.values + row * self._model.column_count
        return linear_value(self._f, self._args.tables, leaf, values, 1)
