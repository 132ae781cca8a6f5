"""What a folded model does with each input column before any split sees it: its codes, and its refusals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from treecomp.forest import Array, Forest, Labels
from treecomp.forest.kinds import ALWAYS
from treecomp.forest.steps import MISSING, REFUSED, Case, LabelRule
from treecomp.importers.pipelines.cells import MISSING_CELL, Cells
from treecomp.importers.pipelines.circuit import Column, Wire
from treecomp.importers.pipelines.structure import Step
from treecomp.importers.pipelines.tracing import Refusal


class Cases(dict[Case, int]):
    """The cases in which something differs, with their indices."""

    def index_of(self, modes: Case) -> int:
        return self.setdefault(modes, len(self)) if any(narrow for _, narrow in modes) else ALWAYS


def accepted_cells(cells: Sequence[Cells], refusals: Sequence[Refusal]) -> list[Array]:
    """Tell, for each cell of each column, whether the Pipeline takes it as float64."""
    accepted = [np.ones(len(each.values), bool) for each in cells]
    for feature, modes, is_refused in refusals:
        if not any(narrow for _, narrow in modes):
            accepted[feature] &= ~is_refused
    return accepted


class InputRules:
    def __init__(
        self,
        model: Step,
        forest: Forest,
        columns: Sequence[Column],
        cells: Sequence[Cells],
        refusals: Sequence[Refusal],
        cases: Cases,
    ) -> None:
        """`columns` has the wires of each of the model's features."""
        self._cells = cells
        self._refusals = refusals
        self._cases = cases
        self.accepted_cells = accepted_cells(cells, refusals)
        self._hashed = _hashed_wires(model, forest, columns, cells)
        # A column that reaches the hashes as it is has no list of labels.
        unlisted = {feature for feature, wire in self._hashed.items() if wire.parent and wire.parent.is_raw}
        self.labels: tuple[Labels, ...] = tuple(
            () if feature in unlisted else each.labels or () for feature, each in enumerate(cells)
        )
        self.label_rules = tuple(map(self._label_rule, range(len(cells))))

    def _label_rule(self, feature: int) -> LabelRule | None:
        cells = self._cells[feature]
        if cells.labels is None:
            return None
        codes = np.append(cells.ends, MISSING)
        if wire := self._hashed.get(feature):
            codes = wire.by_cell(wire.values)
        codes = np.where(self.accepted_cells[feature], codes, REFUSED)
        unseen, other_null, pandas_na, null = codes[[*cells.special_cells, MISSING_CELL]].tolist()
        label_codes = codes[: len(self.labels[feature])].astype(np.int64).tolist() if wire else ()
        nan, none = (other_null, null) if cells.values[-1] is None else (null, other_null)
        return LabelRule(unseen, nan, none, pandas_na, null, tuple(label_codes))

    def refusal_arrays(self) -> dict[str, Array]:
        """Return the arrays of the ranges that are refused."""
        refused = {(feature, ALWAYS): ~accepted for feature, accepted in enumerate(self.accepted_cells)}
        for feature, modes, is_refused in self._refusals:
            if (further := is_refused & self.accepted_cells[feature]).any():
                key = feature, self._cases.index_of(modes)
                refused[key] = refused.get(key, False) | further
        records = [
            (feature, low, high, case)
            for (feature, case), is_refused in refused.items()
            for low, high in self._ranges(feature, is_refused)
        ]
        names = "refused_feature", "refused_low", "refused_high", "refused_case"
        return dict(zip(names, np.array(records).reshape(-1, len(names)).T, strict=True))

    def _ranges(self, feature: int, is_refused: Array) -> list[tuple[float, float]]:
        """Return the ends of each run of refused cells."""
        ranges = [(np.nan, np.nan)] if is_refused[-1] else []
        if feature in self._hashed:  # Its codes are not its cells', and its `LabelRule` refuses them.
            return ranges
        ends = self._cells[feature].ends
        edges = np.flatnonzero(np.diff(is_refused[:-1], prepend=False, append=False))
        lows = np.append(-np.inf, np.nextafter(ends, np.inf))
        return [*ranges, *zip(lows[edges[::2]], ends[edges[1::2] - 1], strict=True)]


def _hashed_wires(
    model: Step, forest: Forest, columns: Sequence[Column], cells: Sequence[Cells]
) -> dict[int, Wire]:
    """Return the wire of each input column that the model hashes. The hashes become the column's codes."""
    wires = [columns[feature][0] for feature in forest.schema.hashed_features]
    reader_counts = Counter(column[0].feature for column in columns)
    for wire in wires:
        labels = cells[wire.feature].labels
        if labels is None or reader_counts[wire.feature] > 1:
            raise model.unfoldable("it hashes values from a column that is also taken for numbers")
        given = wire.parent
        if given and given.is_raw and tuple(given.values[: len(labels)]) != labels:
            raise model.unfoldable("it hashes a column in which an imputer replaces one of the labels")
    return {wire.feature: wire for wire in wires}
