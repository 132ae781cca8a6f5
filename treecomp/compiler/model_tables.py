"""The tables that describe a model as a whole, which every kernel may read."""

from __future__ import annotations

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array

# Values that a column must not hold, ends included. Ends of NaN stand for NaN.
REFUSAL = record(column="<i8", low="<f8", high="<f8")


class ModelTables(TableGroup, section=Section.MODEL):
    column_count: int = number()  # Kernels see only the features that the trees use, and call them columns.
    output_count: int = number()
    iteration_count: int = number()
    row_kernel_below: int = number()  # Fewer rows than this are scored one by one, and not as a block.
    is_averaged: bool = number()
    link_scale: float = number("<f8")
    sum_scale: float = number("<f8")

    base_margins: Array = array("<f8")  # By output, padded like vector leaves.
    # The kernels take trees sorted by output, so each output has a *run* of them. Vector leaves make one run.
    run_count: int = number()
    # uint32[run][iteration_count + 1]: its first tree.
    first_trees: Array = array("<u4")
    features: Array = array("<u4")  # By column.
    mask_count: int = number()
    wide_leaves: Array = array("<f8")  # [leaf][output], if the configuration says so.
    first_refusals: Array = array("<u4")  # By column, and one more, if the configuration has refusals.
    refusals: Array = array(REFUSAL)
