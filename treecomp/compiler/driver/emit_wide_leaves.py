"""Make the results of a few trees whose leaves have many outputs, such as one tree with 200 classes.

Other sums are held output by output, and transposing them would take several times as long as all the rest.
So the block or walk kernel only finds the leaves, and each row's mean goes straight to its result.
"""

from __future__ import annotations

from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F64
from treecomp.compiler.llvm.values import Value

_OUTPUTS_AT_ONCE = 8  # The last vector overlaps the one before, so a leaf has at least so many.


def store_means(call: DriverCall, leaf_starts: Pointer, first_row: Value, row_count: Value) -> None:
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
