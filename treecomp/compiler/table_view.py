"""Read a model's tables from generated code."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.types import I64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.tables import SECTION_BYTES, TableGroup
from treecomp.forest import Summation


class TableView:
    """Has the fields of a `TableGroup`. Reading one emits a load: of a Value, or of a Pointer to an array."""

    def __init__(self, tables: Pointer, group: type[TableGroup]) -> None:
        self._tables = tables
        self._elements = group.array_elements()
        self._section = Record(tables.plus_bytes(group.SECTION * SECTION_BYTES).cast(group.section_record()))

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._section, name)
        if name not in self._elements:
            return value
        element = self._elements[name]
        return self._tables.plus_bytes(value).cast(element if element.fields else Type.of(element))


class Iterations(NamedTuple):
    """The boosting rounds that a call asks for."""

    first: Value
    end: Value


def tree_range(tables: Pointer, output: Index, iterations: Iterations) -> tuple[Value, Value]:
    """Return the first and the end of the trees that add to an output in those iterations."""
    model = TableView(tables, ModelTables)
    first_trees = model.first_trees + (model.iteration_count + 1) * output
    return first_trees[iterations.first].to(I64), first_trees[iterations.end].to(I64)


def base_margin(tables: Pointer, summation: Summation, iterations: Iterations, output: Index) -> Value:
    """Return an output's margin for those iterations, in float64."""
    margin: Value = TableView(tables, ModelTables).base_margins[output]
    if summation is not Summation.BIAS_LAST:
        return margin
    # Adding -0.0 changes no number, not even a zero's sign.
    return ((iterations.first == 0) | (margin == -math.inf)).select(margin, -0.0)
