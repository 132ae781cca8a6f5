"""A Pipeline as a circuit: each input column's wires, and the stages that they go through.

A step may compute in float64 or in float32, by the types of its input. So a column between two steps has a
wire for each *mode* that the steps before it can be in, and a step has a stage for each of its own.

    input --+-- scaler, float64 -- wire
            +-- scaler, float32 -- wire
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from treecomp.forest import Array
from treecomp.forest.number_types import (
    FLOAT32,
    FLOAT64,
    ColumnTypes,
    DType,
    TypeNode,
    TypeRule,
    is_float32,
    node_type,
)
from treecomp.forest.steps import Case
from treecomp.importers.pipelines.operations import Operation
from treecomp.importers.pipelines.structure import Step

# A step can compute in float32 only if it does so where all the input columns have one of the later types.
_TRIED_TYPES = tuple(map(np.dtype, ("float64", "float32", "int16", "int64")))
_RULES_THAT_MAKE_FLOATS = TypeRule.FLOATS, TypeRule.UFUNC, TypeRule.SCALED
_RULES_THAT_KEEP_FLOAT32 = TypeRule.FLOATS, TypeRule.SCALED, TypeRule.MULTIPLIED, TypeRule.COMMON
_NO_VALUES = np.zeros(0)


@dataclass(eq=False, slots=True)
class Wire:
    feature: int  # The input column that it depends on.
    parent: Wire | None = None
    modes: Case = ()
    is_raw: bool = True  # It still has the input's values, but for those that were imputed.
    is_discrete: bool = False
    is_float64: bool = False  # If so, no later step gets it as float32.
    hot_index: int | None = None  # For an output of a one-hot encoder: its parent's value where it is 1.
    # `tracing` fills in the rest.
    cuts: list[Array] = field(default_factory=list)
    values: Array = field(default_factory=lambda: _NO_VALUES)
    value_of_parents: Array | None = None  # For each of its parent's values, the index of its own.
    refused_cells: Array | None = None  # Those that some step before it refuses.

    @property
    def is_usual(self) -> bool:
        """Whether it is the one for float64 input."""
        return not any(narrow for _, narrow in self.modes)

    def by_cell(self, by_value: Array) -> Array:
        """Turn an array with an entry for each of its values into one for each cell of its input column."""
        wire = self
        while wire.parent is not None:
            if wire.hot_index is not None:
                by_value = by_value.take((wire.parent.values == wire.hot_index).view(np.uint8))
            elif wire.value_of_parents is not None:
                by_value = by_value.take(wire.value_of_parents)
            wire = wire.parent
        return by_value


Column = list[Wire]  # The usual wire comes first.


class Lane(NamedTuple):
    """One wire's way through a stage."""

    position: int  # Among the operation's inputs.
    source: Wire
    modes: Case
    targets: list[Wire]  # One for each of that input's outputs.


class Stage(NamedTuple):
    step: Step
    operation: Operation
    dtype: DType  # The type of float that it computes in.
    lanes: list[Lane]


class Circuit:
    def __init__(self, feature_count: int) -> None:
        self.inputs = [Wire(feature) for feature in range(feature_count)]
        self.stages: list[Stage] = []  # Each comes after those that feed it.
        self.type_nodes: dict[TypeNode, int] = {}  # With their indices, which follow the input columns'.
        self._nodes: list[TypeNode] = []
        self._tried: dict[DType, list[DType | None]] = {
            dtype: [dtype] * feature_count for dtype in _TRIED_TYPES
        }
        self._tried_columns = {dtype: ColumnTypes((dtype,) * feature_count) for dtype in _TRIED_TYPES}

    def type_node(self, rule: str, operands: Iterable[int] = ()) -> int:
        """Return the index of the node with that rule."""
        node = TypeNode(str(rule), tuple(operands if rule == TypeRule.BY_COLUMN else sorted(set(operands))))
        if node not in self.type_nodes:
            self.type_nodes[node] = len(self.inputs) + len(self._nodes)
            self._nodes.append(node)
            for dtype, known in self._tried.items():
                known.append(node_type(node, known, self._tried_columns[dtype]))
        return self.type_nodes[node]

    def usual_type(self, node: int) -> DType | None:
        """Return the node's type for float64 input."""
        return self._tried[_TRIED_TYPES[0]][node]

    def add(
        self, step: Step, operation: Operation, columns: Sequence[Column], types: Sequence[int] | None = None
    ) -> list[Column]:
        """Send the columns through an operation, and return its outputs.

        `types` has the node that says in which type it computes, by column. Without any, that is all one.
        """
        lanes_by_type: dict[DType, list[Lane]] = defaultdict(list)
        outputs: list[Column] = [[] for _ in range(sum(map(len, operation.outputs)))]
        for position, column in enumerate(columns):
            node = None if types is None else types[position]
            if node is not None and self.usual_type(node) is None:
                raise step.unfoldable("it computes in integers so narrow that they could overflow")
            makes_floats = node is not None and self._node(node).rule in _RULES_THAT_MAKE_FLOATS
            for source in column:
                for dtype, modes in self._modes(source, node):
                    makes_float64 = makes_floats and dtype == FLOAT64
                    lane = Lane(position, source, modes, [])
                    for output in operation.outputs[position]:
                        wire = _next_wire(lane, operation, output, makes_float64=makes_float64)
                        lane.targets.append(wire)
                        outputs[output].append(wire)
                    lanes_by_type[dtype].append(lane)
        self.stages += [Stage(step, operation, dtype, lanes) for dtype, lanes in lanes_by_type.items()]
        return outputs

    def _node(self, index: int) -> TypeNode:
        return self._nodes[index - len(self.inputs)]

    def _modes(self, source: Wire, node: int | None) -> list[tuple[DType, Case]]:
        """Return each type of float in which a step may take the wire, with the modes so far."""
        usual = None if node is None else self.usual_type(node)
        if node is None or usual is None or (usual.kind == "f" and usual != FLOAT64):
            return [(FLOAT64 if usual is None else usual, source.modes)]
        if source.is_float64 or not any(is_float32(known[node]) for known in self._tried.values()):
            return [(FLOAT64, source.modes)]
        node = self._deciding_node(node)
        if (narrow := dict(source.modes).get(node)) is not None:
            return [(FLOAT32 if narrow else FLOAT64, source.modes)]
        return [(FLOAT64, (*source.modes, (node, False))), (FLOAT32, (*source.modes, (node, True)))]

    def _deciding_node(self, index: int) -> int:
        """Return the earliest node that is float32 exactly when this one is."""
        rule, operands = self._node(index)
        follows_one_node = len(operands) == 1 and operands[0] >= len(self.inputs)
        return (
            self._deciding_node(operands[0])
            if follows_one_node and rule in _RULES_THAT_KEEP_FLOAT32
            else index
        )


def _next_wire(lane: Lane, operation: Operation, output: int, *, makes_float64: bool) -> Wire:
    source = lane.source
    is_discrete = output >= operation.first_discrete_output
    is_unchanged = operation.passes_values and not is_discrete
    return Wire(
        source.feature,
        source,
        lane.modes,
        is_raw=source.is_raw and is_unchanged,
        is_discrete=source.is_discrete or is_discrete,
        is_float64=makes_float64 or (source.is_float64 and is_unchanged),
    )
