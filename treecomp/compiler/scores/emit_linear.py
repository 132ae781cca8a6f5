"""Evaluate a linear leaf, such as 0.5 + 2 * x0 - 3 * x4, from left to right as the trainer does."""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import BOOL
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.scores.tables import LinearTables
from treecomp.compiler.table_view import TableView


def linear_value(
    f: Function, tables: Pointer, leaf_index: Value, values: Pointer, column_stride: int
) -> Value:
    """Return the leaf's value for the row whose columns are `column_stride` apart from `values` on."""
    linear = TableView(tables, LinearTables)
    leaf = linear.leaves.at(leaf_index)
    zero_band = linear.zero_band
    total = f.variable(leaf.constant)
    any_missing = f.variable(f.constant(0, BOOL))
    with f.each(linear.terms, leaf.first_term, leaf.end_term) as term:
        value = values[term.column * column_stride]
        total.value += term.coefficient * (abs(value) <= zero_band).select(value.like(0), value)
        any_missing.value |= value.is_nan()
    return any_missing.value.select(leaf.fallback, total.value)
