"""From the trees to the results of a block or a tile. The trees add to sums, or only tell their leaves.

The second way gives leaf numbers. It also serves a few trees with *wide leaves*, such as one with 200
classes. Sums are held output by output, and transposing theirs would take several times as long as all the
rest. So each row's mean goes straight to its result.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace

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


def result_scratch(call: DriverCall, most_rows: Index, most_sums_stride: Index) -> Arrays:
    """Return the arrays that `make_results` needs."""
    if call.config.task == "leaves":
        return {}
    if call.config.wide_leaves:
        return {"leaf_starts": (U32, call.model.iteration_count * most_rows)}
    return {"sums": (call.sum_type, call.sum_count * most_sums_stride)}


def make_results(
    call: DriverCall,
    memory: SimpleNamespace,
    first_row: Value,
    row_count: Value,
    sums_stride: Index,
    run: RunTrees,
) -> None:
    """Run the call's trees on those rows, and store their scores or leaf numbers."""
    if not call.config.finds_leaves:
        call.start_sums(memory.sums, sums_stride, first_row, row_count)
        with call.f.range(0, call.model.run_count) as output:
            first_tree, end_tree = tree_range(call.args.tables, output, call.iterations)
            run(first_tree, end_tree, memory.sums + output * sums_stride, sums_stride)
        call.store_results(memory.sums, sums_stride, first_row, row_count)
        return
    first_tree, end_tree = tree_range(call.args.tables, 0, call.iterations)
    width = end_tree - first_tree
    if call.config.wide_leaves:
        run(first_tree, end_tree, memory.leaf_starts, width)
        _store_means(call, memory.leaf_starts, first_row, row_count)
    else:
        run(first_tree, end_tree, call.args.out.cast(U32) + width * first_row, width)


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
