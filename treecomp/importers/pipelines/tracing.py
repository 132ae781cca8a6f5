"""Carry cuts back along a circuit's wires to its input columns, and then send their cells forward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from treecomp.forest import Array, starts
from treecomp.forest.number_types import FLOAT32, FLOAT64
from treecomp.forest.rounding import greatest_rounding_to
from treecomp.forest.steps import Case
from treecomp.importers.pipelines.cells import Cells, label_cells, number_cells
from treecomp.importers.pipelines.circuit import Circuit, Lane, Stage, Wire
from treecomp.importers.pipelines.operations import Monotone
from treecomp.importers.pipelines.preimages import WobbleError, preimages

_MOST_CELLS_PER_CALL = 1 << 20
_NO_CUTS = np.zeros(0)


class Refusal(NamedTuple):
    feature: int
    modes: Case
    cells: Array  # For each of the feature's, whether a step refuses it.


def find_cells(circuit: Circuit) -> list[Cells]:
    """Return the cells of each input column. The last wires must have their cuts."""
    labelled = label_cells(circuit)
    for stage in reversed(circuit.stages):
        lanes = [
            lane for lane in stage.lanes if not (lane.source.is_discrete or lane.source.feature in labelled)
        ]
        with stage.step.asked():
            _carry_back(stage, lanes)
    return [labelled.get(wire.feature) or number_cells(wire.cuts) for wire in circuit.inputs]


def send_cells(circuit: Circuit, cells: Sequence[Cells]) -> list[Refusal]:
    """Give each wire its values, and return what the stages refuse."""
    for wire, its_cells in zip(circuit.inputs, cells, strict=True):
        wire.values = its_cells.values
    refusals = []
    for stage in circuit.stages:
        with stage.step.asked():
            refusals += _send_forward(stage)
    return refusals


def _carry_back(stage: Stage, lanes: list[Lane]) -> None:
    """Add to each lane's source the cuts that its stage needs, and those of its targets."""
    operation = stage.operation
    cuts_after = [
        np.concatenate([_NO_CUTS, *(cut for wire in lane.targets for cut in wire.cuts)]) for lane in lanes
    ]
    found = [operation.cuts_before(lane.position, cuts) for lane, cuts in zip(lanes, cuts_after, strict=True)]
    if isinstance(operation, Monotone) and lanes:
        found = list(map(np.append, found, _preimages(stage, operation, lanes, cuts_after)))
    for lane, cuts in zip(lanes, found, strict=True):
        lane.source.cuts.append(greatest_rounding_to(cuts) if stage.dtype == FLOAT32 else cuts)


def _preimages(stage: Stage, operation: Monotone, lanes: list[Lane], cuts_after: list[Array]) -> list[Array]:
    wanted = [
        np.unique(np.append(cuts, operation.steps_of(lane.position)))
        for lane, cuts in zip(lanes, cuts_after, strict=True)
    ]
    counts = list(map(len, wanted))
    if not any(counts):
        return wanted
    columns = np.repeat([lane.position for lane in lanes], counts)
    try:
        cuts, indices = preimages(operation, stage.dtype.type, columns, np.concatenate(wanted))
    except WobbleError:
        raise stage.step.unfoldable("it does not keep the order of the numbers around a split") from None
    order = np.argsort(indices, kind="stable")
    return np.split(cuts[order], np.searchsorted(indices[order], starts(counts)[1:-1]))


def _send_forward(stage: Stage) -> list[Refusal]:
    """Give the stage's targets their values, and return what it refuses."""
    operation = stage.operation
    # The values of the lanes of one column lie one below another.
    heights = [0] * operation.width
    first_rows = []
    for lane in stage.lanes:
        first_rows.append(heights[lane.position])
        heights[lane.position] += len(lane.source.values)
    results: dict[Wire, list[Array]] = defaultdict(list)
    refused: list[list[Array]] = [[] for _ in stage.lanes]
    call_rows = max(_MOST_CELLS_PER_CALL // operation.width, 1)
    for start in range(0, max(heights), call_rows):
        stop = min(start + call_rows, max(heights))
        parts = {
            index: (
                slice(max(first - start, 0), first + len(lane.source.values) - start),
                max(start - first, 0),
            )
            for index, (lane, first) in enumerate(zip(stage.lanes, first_rows, strict=True))
            if first < stop and first + len(lane.source.values) > start
        }
        matrix = _filled_matrix(stage, stop - start)
        fillers = matrix[0].copy()
        for index, (rows, skipped) in parts.items():
            lane = stage.lanes[index]
            cells = matrix[rows, lane.position]
            cells[:] = _converted(lane.source.values[skipped : skipped + len(cells)], matrix.dtype)
        is_refused = operation.refused(matrix)
        outputs = operation.transform(np.where(is_refused, fillers, matrix))
        for index, (rows, _) in parts.items():
            lane = stage.lanes[index]
            refused[index].append(is_refused[rows, lane.position])
            for output, wire in zip(operation.outputs[lane.position], lane.targets, strict=True):
                results[wire].append(outputs[rows, output].copy())

    refusals = []
    for lane, refused_parts in zip(stage.lanes, refused, strict=True):
        refused_cells = _refused_cells(lane.source)
        if (is_refused := np.concatenate(refused_parts)).any():
            newly_refused = lane.source.by_cell(is_refused)
            refused_cells = newly_refused if refused_cells is None else refused_cells | newly_refused
            refusals.append(Refusal(lane.source.feature, lane.modes, refused_cells))
        for wire in lane.targets:
            wire.refused_cells = refused_cells
            _store_values(wire, lane.source, np.concatenate(results[wire]))
    return refusals


def _refused_cells(wire: Wire) -> Array | None:
    is_one_hot = wire.hot_index is not None
    return wire.parent.refused_cells if is_one_hot and wire.parent else wire.refused_cells


def _filled_matrix(stage: Stage, row_count: int) -> Array:
    """Return a matrix that the stage accepts, of the type in which it gets its lanes' values."""
    fillers = stage.operation.fillers()
    if stage.dtype != FLOAT64:
        fillers = fillers.astype(stage.dtype)
    elif any(lane.source.values.dtype == object for lane in stage.lanes):
        fillers = fillers.astype(object)
    return np.tile(fillers, (row_count, 1))


def _converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return the values for a matrix of that type. A column of floats holds nothing but numbers and NaN."""
    if values.dtype != object or dtype.kind == "O":
        return values
    return np.array([value if isinstance(value, Real) else np.nan for value in values])


def _store_values(wire: Wire, source: Wire, values: Array) -> None:
    """Keep labels as objects, and numbers as float64. Of a discrete wire's, keep each once."""
    are_labels = wire.is_raw and source.values.dtype == object
    if values.dtype != object or (
        not are_labels and all(isinstance(value, Real | np.bool_) for value in values)
    ):
        values = values.astype(np.float64)
        if wire.is_discrete and not source.is_discrete:
            bits, wire.value_of_parents = np.unique(values.view(np.int64), return_inverse=True)
            values = bits.view(np.float64)
    wire.values = values
