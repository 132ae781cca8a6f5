"""From the trees to the results of a block or a tile. The trees add to sums, or only tell their leaves.

The second way gives leaf numbers. It also serves a few trees with *wide leaves*, such as one with 200
classes. Sums are held output by output, and transposing theirs would take several times as long as all the
rest. So each row's mean goes straight to its result.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import Arrays
from treecomp.compiler.llvm.types import F64, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import tree_range

# It takes the first tree and the end, and where their leaves go, with its stride. That is a table of
# [row][tree] if `KernelConfig.finds_leaves`, and otherwise the sums of [output][row].
RunTrees = Callable[[Value, Value, Pointer, Index], None]

_OUTPUTS_AT_ONCE = 8  # The last vector overlaps the one before, so a wide leaf has at least so many.


class Results(NamedTuple):
    """Some rows of a call, and where their results are made."""

    first_row: Value
    row_count: Value
    memory: SimpleNamespace  # With the arrays of `result_scratch`.
    sums_stride: Index


def result_scratch(call: DriverCall, most_rows: Index, most_sums_stride: Index) -> Arrays:
    """Return the arrays in which the results of so many rows are made."""
    if call.config.task == "leaves":
        return {}
    if call.config.wide_leaves:
        return {"leaf_starts": (U32, call.model.iteration_count * most_rows)}
    return {"sums": (call.sum_type, call.sum_count * most_sums_stride)}


def start_results(call: DriverCall, rows: Results) -> None:
    if not call.config.finds_leaves:
        call.start_sums(rows.memory.sums, rows.sums_stride, rows.first_row, rows.row_count)


def run_outputs(call: DriverCall, rows: Results, run: RunTrees) -> None:
    """Give `run` the call's trees, output by output."""
    if not call.config.finds_leaves:
        with call.f.range(0, call.model.run_count) as output:
            first_tree, end_tree = tree_range(call.args.tables, output, call.iterations)
            run(first_tree, end_tree, rows.memory.sums + output * rows.sums_stride, rows.sums_stride)
        return
    first_tree, end_tree = tree_range(call.args.tables, 0, call.iterations)
    width = end_tree - first_tree
    if call.config.wide_leaves:
        run(first_tree, end_tree, rows.memory.leaf_starts, width)
    else:
        run(first_tree, end_tree, call.args.out.cast(U32) + width * rows.first_row, width)


def finish_results(call: DriverCall, rows: Results) -> None:
    """Store the scores, once all trees have run. Leaf numbers are already in their place."""
    if call.config.wide_leaves:
        _store_means(call, rows.memory.leaf_starts, rows.first_row, rows.row_count)
    elif not call.config.finds_leaves:
        call.store_results(rows.memory.sums, rows.sums_stride, rows.first_row, rows.row_count)


def _store_means(call: DriverCall, leaf_starts: Pointer, first_row: Value, row_count: Value) -> None:
    """Store those rows' results. `leaf_starts` is [row][iteration of the call], of indices in the leaves."""
    f = call.f
    args = call.args
    leaves = call.model.wide_leaves
    base_margins = call.model.base_margins.address()
    width = call.output_count
    tree_count = call.iterations.end - call.iterations.first
    with f.range(0, row_count) as row:
        first_result = (first_row + row) * width
        given_margins = (args.margins.cast(F64) + first_result).address()
        margins = Pointer.from_address((args.margins.address() != 0).select(given_margins, base_margins), F64)
        next_leaf = leaves + leaf_starts[(row + 1).at_most(row_count - 1) * tree_count]
        with f.range(0, width, _OUTPUTS_AT_ONCE) as next_output:
            output = next_output.at_most(width - _OUTPUTS_AT_ONCE)
            (next_leaf + output).prefetch()
            total = f.variable(margins.load_vector(output, _OUTPUTS_AT_ONCE))
            with f.range(row * tree_count, (row + 1) * tree_count) as entry:
                total.value += (leaves + leaf_starts[entry]).load_vector(output, _OUTPUTS_AT_ONCE)
            with f.when(tree_count != 1):
                total.value /= tree_count.to(F64)
            args.out.cast(F64).store_vector(first_result + output, total.value)
