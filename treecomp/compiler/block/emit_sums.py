"""Add the leaves that a chunk of trees gave to each row's sum.

A row's leaves are added in the order of the trees, as the trainer adds them, so that the bits are equal. The
speed comes from having many rows' sums under way at once:

    leaves  0.5 -1.0 2.0      leaf numbers  0 2 1 0 2      sums += 0.5 2.0 -1.0 0.5 2.0

Where a tree's leaves fit in vector registers, one shuffle looks them up for many rows.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.block.emit_leaf_shuffles import look_up_leaves, row_order
from treecomp.compiler.block.emit_prefetch import AHEAD, Prefetcher
from treecomp.compiler.block.emit_traverse import leaf_number_type
from treecomp.compiler.block.tables import TREE, BlockTables
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function, Variable, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, U32, PointerTo, Type
from treecomp.compiler.llvm.values import Value, transposed
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.scores.emit_linear import linear_value
from treecomp.compiler.table_view import TableView
from treecomp.forest import Array

SUM = Signature(
    tables=POINTER,
    trees=PointerTo(TREE),
    tree_count=I64,
    reached=POINTER,
    row_count=I64,  # Later rows of the block may be summed too.
    sums=POINTER,  # Of one output. With vector leaves, of all, `sums_stride` apart.
    starts_run=I64,  # Whether these are the first trees that add to the sums. Like the next, 0 or 1.
    ends_run=I64,
    staged=PointerTo(F64),  # All columns, for linear leaves.
    ahead=PointerTo(AHEAD),
)

SUMS_AT_ONCE = 16  # That are set to their base margin.
_ROWS_AT_ONCE = 8  # Enough sums under way to hide the latency of an addition.
_AVX2_SUM_REGISTERS = 4  # The shuffles need the rest, and LLVM's own spills would cost more.


def sums_stride(config: KernelConfig) -> int:
    """Return the sums from one output to the next. The spare ones spread a row's over the cache's sets."""
    return config.block_rows + SUMS_AT_ONCE


@defines(SUM)
def emit_sum(f: Function, config: KernelConfig) -> None:
    summer = _ChunkSummer(f, config)
    if config.linear:
        summer.sum_linear_leaves()
    elif config.leaves_by_output:
        summer.sum_each_output_by_shuffles()
    elif config.leaf_lanes > 1:
        summer.sum_vector_leaves()
    elif config.leaf_lookup is Lookup.LOADS:
        summer.sum_by_loads()
    else:
        summer.sum_by_shuffles(summer.leaves, summer.sums)


class _ChunkSummer:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        self.f = f
        self.config = config
        self.args = f.arguments
        self.sum_type = Type.of(config.precision)
        self.sums = self.args.sums.cast(self.sum_type)
        self.block = TableView(self.args.tables, BlockTables)
        self.leaves = self.block.leaves.cast(I64 if config.linear else self.sum_type)

    def sum_linear_leaves(self) -> None:
        f = self.f
        with f.range(0, self.args.tree_count) as tree, f.range(0, self.args.row_count) as row:
            leaf = (self.leaves + self.args.trees.at(tree).first_leaf)[self._reached(tree, row)[0]]
            row_values = self.args.staged + row
            self.sums[row] += linear_value(f, self.args.tables, leaf, row_values, staged_stride(self.config))

    def sum_by_loads(self) -> None:
        f = self.f
        prefetcher = Prefetcher(f, self.config, self.leaves, _ROWS_AT_ONCE)
        with f.range(0, self.args.row_count, _ROWS_AT_ONCE) as row:
            sums = self.sums + row
            totals = [f.variable(sums[lane]) for lane in range(_ROWS_AT_ONCE)]
            self._add_loaded_leaves(self.leaves, row, totals, prefetcher)
            for lane, total in enumerate(totals):
                sums[lane] = total.value

    def sum_vector_leaves(self) -> None:
        """Add a row's sums for a group of outputs as one vector, transposing them before and after."""
        f = self.f
        lanes = self.config.leaf_lanes
        stride = sums_stride(self.config)
        leaf_count = self.block.leaf_count
        output_count = TableView(self.args.tables, ModelTables).output_count
        with f.range(0, output_count, lanes) as output:
            leaves = (self.leaves + output * leaf_count).as_vectors(lanes)
            prefetcher = Prefetcher(f, self.config, leaves, _ROWS_AT_ONCE)
            with f.range(0, self.args.row_count, _ROWS_AT_ONCE) as row:
                sums = self.sums + output * stride + row
                by_output = [sums.load_vector(lane * stride, _ROWS_AT_ONCE) for lane in range(lanes)]
                totals = [f.variable(row_sums) for row_sums in transposed(by_output)]
                self._add_loaded_leaves(leaves, row, totals, prefetcher)
                for lane, output_sums in enumerate(transposed([total.value for total in totals])):
                    sums.store_vector(lane * stride, output_sums)

    def _add_loaded_leaves(
        self, leaves: Pointer, row: Value, totals: list[Variable], prefetcher: Prefetcher
    ) -> None:
        prefetcher.step()
        with self.f.range(0, self.args.tree_count) as tree:
            tree_leaves = leaves + self.args.trees.at(tree).first_leaf
            for total, number in zip(totals, _load_leaf_numbers(self._reached(tree, row)), strict=True):
                total.value += tree_leaves[number]

    def sum_each_output_by_shuffles(self) -> None:
        with self.f.range(0, TableView(self.args.tables, ModelTables).output_count) as output:
            leaves = self.leaves + output * self.block.leaf_count
            self.sum_by_shuffles(leaves, self.sums + output * sums_stride(self.config))

    def sum_by_shuffles(self, leaves: Pointer, all_sums: Pointer) -> None:
        """Add leaves that shuffles look up. The sums keep the shuffles' order of rows until the run ends."""
        f = self.f
        order = np.ravel(row_order(self.config))
        lanes = len(row_order(self.config)[0])
        vector_count = len(order) // lanes
        is_short_of_registers = self.config.leaf_lookup is Lookup.PSHUFB256
        register_count = min(_AVX2_SUM_REGISTERS, vector_count) if is_short_of_registers else vector_count
        prefetcher = Prefetcher(f, self.config, leaves, len(order), self.args.tree_count)
        self._shuffle_sums(all_sums, self.args.starts_run, order)
        with f.range(0, self.args.row_count, len(order)) as row:
            sums = (all_sums + row).as_vectors(lanes)
            totals = [f.variable(sums[index]) for index in range(register_count)]
            with f.range(0, self.args.tree_count) as tree:
                prefetcher.step()
                found = look_up_leaves(
                    self.config, leaves + self.args.trees.at(tree).first_leaf, self._reached(tree, row)
                )
                for total, values in zip(totals, found, strict=False):
                    total.value += values
                for index in range(register_count, vector_count):
                    sums[index] += found[index]
            for index, total in enumerate(totals):
                sums[index] = total.value
        self._shuffle_sums(all_sums, self.args.ends_run, np.argsort(order))

    def _shuffle_sums(self, all_sums: Pointer, is_needed: Value, order: Array) -> None:
        with self.f.when(is_needed != 0), self.f.range(0, self.args.row_count, len(order)) as row:
            all_sums.store_vector(row, all_sums.load_vector(row, len(order)).shuffle(order.tolist()))

    def _reached(self, tree: Value, row: Value) -> Pointer:
        reached: Pointer = self.args.reached.cast(leaf_number_type(self.config))
        return reached + row + tree * self.config.block_rows


def _load_leaf_numbers(reached: Pointer) -> Iterator[Value]:
    """Yield _ROWS_AT_ONCE rows' leaf numbers, a word at a time: loads limit the sums, and shifts are free."""
    assert isinstance(reached.element, Type)
    bits = reached.element.bits
    for word in range(_ROWS_AT_ONCE * bits // U32.bits):
        numbers = reached.cast(U32)[word].to(I64)
        for shift in range(0, U32.bits, bits):
            yield (numbers >> shift) & ((1 << bits) - 1)
