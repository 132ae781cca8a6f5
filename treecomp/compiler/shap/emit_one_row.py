"""The pass for one row, in an order without branches.

One row has too little work at a split to pay for a mispredicted kind of visit. So all the splits are entered,
and then all are left, each as if it had no leaf. Every edge has slots of its own for that.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.shap.emit_tree import Strip, TreeExplainer
from treecomp.compiler.shap.tables import POINTS_AT_ONCE

_REACH, _VALUE = range(2)  # An edge's slots.


class OneRowExplainer(TreeExplainer):
    """It takes `PointLanes`."""

    _children_slot = _REACH  # Which of the children's slots a strip has.

    def add_tree(self, tree: Record) -> None:
        with self._f.if_else(tree.point_count <= POINTS_AT_ONCE) as (one_step, more_steps):
            with one_step:  # With a constant count, the loops over steps go away.
                self._add_tree(tree, POINTS_AT_ONCE, step_count=1)
            with more_steps:
                super().add_tree(tree)

    def _visit_splits(self, tree: Record) -> None:
        f = self._f
        lanes = self._lanes
        self._children_slot = _REACH
        with f.range(0, tree.split_count) as index:
            self._prepare_split(index)
            self._enter(index, second_is_leaf=False)
            split = self._splits.at(index)
            with self._strips(index) as strip:
                strip.pulls[0] *= lanes.broadcast(split.scale)
            with f.range(0, self._step_count) as step:  # A child that is no leaf replaces its value.
                self._steps(index * 2 + 1, _VALUE)[step] = f.constant(1, lanes.vector_type)
                self._steps(index * 2 + 2, _VALUE)[step] = lanes.broadcast(split.second_value)

        self._children_slot = _VALUE
        leaving_order = self._shap.leaving_order + tree.first_split
        with f.range(0, tree.split_count) as number:
            self._leave(leaving_order[number].to(I64), second_is_leaf=False)

    @contextmanager
    def _strips(self, index: Value) -> Iterator[Strip]:
        edge = self._splits.at(index).edge_into.to(I64)
        reach = self._steps(edge, _REACH)
        children = (self._steps(index * 2 + child, self._children_slot) for child in (1, 2))
        yield Strip(
            self._first_row, self._f.constant(0), reach + -1, reach, self._steps(edge, _VALUE), *children
        )

    def _steps(self, edge: Value, slot: int) -> Pointer:
        """Return a slot's vectors after the first, which is for the pull."""
        steps: Pointer = self._memory.slots + ((edge * 2 + slot) * self._slot_size(self._step_count) + 1)
        return steps

    def _slot_count(self) -> Value:
        edge_count: Value = self._shap.most_splits * 2 + 1
        return edge_count * 2
