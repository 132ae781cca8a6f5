"""The *cells* of an input column: the sets of its values that every step and split treats alike.

Those of a column of numbers are the ranges between its cuts. A column of labels has one for each label, and
for each kind of value that is none: an unseen label, NaN, None and `pandas.NA`.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.forest import Array, Label, Labels
from treecomp.importers.classes import as_python
from treecomp.importers.pipelines.circuit import Circuit, Stage

MISSING_CELL = -1


class Cells(NamedTuple):
    """The last cell is that of the values which are read as NaN."""

    values: Array  # One from each.
    ends: Array  # For each but the last, ascending: the greatest number in it, or its code.
    labels: Labels | None = None
    # The cells of an unseen label, of whichever of NaN and None is not the last value, and of pandas.NA.
    special_cells: tuple[int, ...] = ()
    has_whole_codes: bool = False  # Each cell's code is its index, as a set of codes needs.


def number_cells(cuts: Sequence[Array]) -> Cells:
    ends = np.unique(np.concatenate([*cuts, [np.inf]]) + 0.0)
    ends = ends[~np.isnan(ends)]
    return Cells(np.append(ends, np.nan), ends)


def label_cells(circuit: Circuit) -> dict[int, Cells]:
    """Return the cells of the columns that hold labels. One that is also taken for numbers does not."""
    known: dict[int, dict[Any, Stage]] = defaultdict(dict)  # Each label, with a stage that knows it.
    null_is_none: dict[int, bool] = {}
    encoded = set()
    number_stages: dict[int, Stage] = {}
    for stage in circuit.stages:
        operation = stage.operation
        for lane in (lane for lane in stage.lanes if lane.source.is_raw):
            feature = lane.source.feature
            for value in map(as_python, operation.labels(lane.position)):
                if value is None or value is _pandas_na() or value != value:
                    null_is_none[feature] = value is None and null_is_none.get(feature, True)
                else:
                    known[feature][value] = stage
            if operation.reads_labels and (known[feature] or operation.takes_any_label):
                encoded.add(feature)
            if operation.reads_numbers:
                number_stages[feature] = stage
    cells = {}
    for feature, stage_of_label in known.items():
        _check_labels(stage_of_label, number_stages.get(feature))
        has_text = any(isinstance(label, str) for label in stage_of_label)
        if feature not in number_stages and (feature in encoded or has_text):
            cells[feature] = _cells_of(tuple(stage_of_label), null_is_none.get(feature, False))
    return cells


def _check_labels(stage_of_label: dict[Any, Stage], number_stage: Stage | None) -> None:
    for label, stage in stage_of_label.items():
        if not isinstance(label, Label):
            raise stage.step.unfoldable(f"it has the label {label!r:.60}, which is neither text nor a number")
        if number_stage and isinstance(label, str) and stage.operation.reads_labels:
            reader = number_stage.step.path
            raise stage.step.unfoldable(f"it reads text in a column that {reader!r} takes for numbers")


def _cells_of(labels: Labels, null_is_none: bool) -> Cells:
    texts = [label for label in labels if isinstance(label, str)]
    numbers = [abs(label) for label in labels if not isinstance(label, str)]
    unseen = max(texts, default="") + "?" if texts or not numbers else 2 * int(max(numbers)) + 2
    null, other_null = (None, math.nan) if null_is_none else (math.nan, None)
    values = np.array([*labels, unseen, other_null, _pandas_na(), null], object)
    special_cells = tuple(range(len(labels), len(values) - 1))
    return Cells(values, np.arange(len(values) - 1.0), labels, special_cells, has_whole_codes=True)


def _pandas_na() -> object:
    """Return `pandas.NA`. Without pandas, no input has it, so None will do."""
    return getattr(sys.modules.get("pandas"), "NA", None)


def in_order_of(cells: Cells, results: Array, is_accepted: Array) -> Cells | None:
    """Return the cells in the order of their results, or None if a label's is NaN.

    A threshold on the results is then one on the codes. A value that is no label gets a fraction for its
    code, between those of two labels. If it is refused, it stays after them all.
    """
    assert cells.labels is not None
    count = len(cells.labels)
    special = np.array(cells.special_cells)
    is_missing = np.isnan(results) & is_accepted
    if is_missing[:count].any() or (is_missing[special].any() and not is_missing[MISSING_CELL]):
        return None
    label_order = np.argsort(results[:count], kind="stable")
    codes = np.arange(len(cells.ends), dtype=np.float64)
    codes[label_order] = np.arange(count)
    ranked = special[is_accepted[special] & ~is_missing[special]]
    ranked = ranked[np.argsort(results[ranked], kind="stable")]
    fractions = (1 + np.arange(len(ranked))) / 4
    codes[ranked] = np.searchsorted(results[label_order], results[ranked]) - 1 + fractions
    kept = np.flatnonzero(~is_missing[:-1])
    order = kept[np.argsort(codes[kept])]
    new_cell = np.full(len(codes), MISSING_CELL)
    new_cell[order] = np.arange(len(order))
    return Cells(
        cells.values[np.append(order, MISSING_CELL)],
        codes[order],
        tuple(cells.labels[index] for index in label_order),
        tuple(new_cell[special].tolist()),
    )
