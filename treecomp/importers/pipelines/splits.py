"""Give each of a model's splits its test of an input column, and its alternatives for other types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from treecomp.forest import Array, Forest, SplitKind, positions
from treecomp.forest.combinations import PartKind
from treecomp.forest.kinds import ALWAYS, INTERVALS
from treecomp.importers.pipelines.cells import Cells, in_order_of
from treecomp.importers.pipelines.circuit import Column
from treecomp.importers.pipelines.conditions import Tests, Translator
from treecomp.importers.pipelines.input_rules import Cases
from treecomp.importers.pipelines.structure import Step

# Below this, labels keep the encoder's order, which the members of an ensemble often share.
_MOST_SET_ENTRIES = 1 << 17


class SplitFolder:
    """Here a *use* is a split or a part of a combination that tests one feature. Many make the same test."""

    def __init__(self, model: Step, forest: Forest, columns: Sequence[Column], cases: Cases) -> None:
        """Give the model's wires their cuts. `columns` has those of each of its features."""
        self._model = model
        self._forest = forest
        self._columns = columns
        self._cases = cases
        self._translator = Translator(forest)

        feature = np.append(forest.feature, forest.part_feature)
        self._given = Tests(
            np.append(forest.kind, np.full(len(forest.part_kind), SplitKind.NUMERIC)),
            np.append(forest.threshold, forest.part_value),
            np.append(forest.default_left, forest.part_kind == PartKind.ABOVE),
        )
        is_use = np.append(forest.kind != SplitKind.COMBINATION, forest.part_kind >= PartKind.ABOVE)
        is_part = np.arange(len(feature)) >= forest.split_count
        uses = np.flatnonzero(is_use)
        keys = (*self._given.at(uses)[::-1], is_part[uses], feature[uses])
        uses = uses[np.lexsort(keys)]
        # The uses of each feature, with the splits apart from the parts, whose sides cannot be swapped.
        group = 2 * feature[uses] + is_part[uses]
        self._groups = np.split(uses, np.flatnonzero(np.diff(group)) + 1) if len(uses) else []
        self._feature = feature
        for group_uses in self._groups:
            for wire in columns[feature[group_uses[0]]]:
                if not wire.is_discrete:
                    wire.cuts.append(self._translator.cuts(self._distinct(group_uses)[0]))

    def _distinct(self, uses: Array) -> tuple[Tests, Array]:
        """Return the distinct tests of sorted uses, and each use's index among them."""
        tests = self._given.at(uses)
        is_new = np.ones(len(uses), bool)
        is_new[1:] = np.any([array[1:] != array[:-1] for array in tests], axis=0)
        return tests.at(is_new), np.cumsum(is_new) - 1

    def reordered_cells(self, cells: Sequence[Cells], accepted_cells: Sequence[Array]) -> dict[int, Cells]:
        """Return other cells for the columns whose sets would be huge, and can be thresholds on the codes."""
        wires = [self._columns[self._feature[uses[0]]][0] for uses in self._groups]
        wire_counts = Counter(wire.feature for wire in wires)
        reordered = {}
        for wire, uses in zip(wires, self._groups, strict=True):
            own_cells = cells[wire.feature]
            if not own_cells.labels or wire_counts[wire.feature] > 1:
                continue
            tests, _ = self._distinct(uses)
            are_large = len(tests.kind) * len(own_cells.labels) > _MOST_SET_ENTRIES
            if not (are_large and (tests.kind == SplitKind.NUMERIC).all()):
                continue
            if found := in_order_of(own_cells, wire.by_cell(wire.values), accepted_cells[wire.feature]):
                reordered[wire.feature] = found
        return reordered

    def arrays(self, cells: Sequence[Cells], accepted_cells: Sequence[Array]) -> dict[str, Any]:
        """Return the arrays of the folded forest that differ. The wires must have their values."""
        forest = self._forest
        usual = Tests(np.append(forest.kind, forest.part_kind), *map(np.copy, self._given[1:]))
        is_swapped = np.zeros(len(usual.kind), bool)
        alternatives: list[tuple[int, Array, Tests]] = []
        for uses in self._groups:
            tests, test_of_use = self._distinct(uses)
            are_parts = uses[0] >= forest.split_count
            swapped = np.zeros(len(tests.kind), bool) if are_parts else None
            for wire in self._columns[self._feature[uses[0]]]:
                is_accepted = accepted_cells[wire.feature]
                if wire.refused_cells is not None:
                    is_accepted = is_accepted & ~wire.refused_cells
                values = wire.by_cell(wire.values)
                found, swapped = self._translator.translate(
                    tests, cells[wire.feature], values, is_accepted, swapped
                )
                found = (self._as_parts(found) if are_parts else found).at(test_of_use)
                if wire.is_usual:
                    for array, new in zip(usual, found, strict=True):
                        array[uses] = new
                    is_swapped[uses] = swapped[test_of_use]
                elif (differs := _differ(found, usual.at(uses))).any():
                    alternatives.append((self._cases.index_of(wire.modes), uses[differs], found.at(differs)))

        splits = slice(forest.split_count)
        parts = slice(forest.split_count, None)
        intervals = np.flatnonzero(usual.kind[splits] == INTERVALS)
        alternatives.append((ALWAYS, intervals, usual.at(intervals)))
        usual.kind[intervals] = SplitKind.NUMERIC  # Until `variant` makes combinations of them.
        input_of = np.array([column[0].feature for column in self._columns])
        set_start, set_category = self._translator.sets.arrays()
        bound_start, bound = self._translator.bounds.arrays()
        return {
            **usual.at(splits)._asdict(),
            **_with_sides_swapped(forest, is_swapped[splits]),
            **_alternative_arrays(alternatives),
            "feature": input_of[forest.feature],
            "part_feature": input_of[forest.part_feature],
            "part_kind": usual.kind[parts],
            "part_value": usual.threshold[parts],
            "set_start": set_start,
            "set_category": set_category,
            "bound_start": bound_start,
            "bound": bound,
        }

    def _as_parts(self, tests: Tests) -> Tests:
        """Return the kinds and values of parts that make these tests. A part compares with one bound."""
        if (tests.kind != SplitKind.NUMERIC).any() or np.isnan(tests.threshold).any():
            raise self._model.unfoldable(
                "it combines a category with a test that is no single bound of a column"
            )
        return tests._replace(kind=np.where(tests.default_left, PartKind.ABOVE, PartKind.ABOVE_OR_MISSING))


def _differ(first: Tests, second: Tests) -> Array:
    differs: Array = (
        (first.kind != second.kind)
        | (first.threshold.view(np.int64) != second.threshold.view(np.int64))
        | (first.default_left != second.default_left)
    )
    return differs


def _alternative_arrays(alternatives: list[tuple[int, Array, Tests]]) -> dict[str, Array]:
    cases, uses, tests = zip(*alternatives, strict=True)
    return {
        "alternative_case": np.repeat(cases, list(map(len, uses))),
        "alternative_test": np.concatenate(uses),
        **{
            f"alternative_{name}": np.concatenate(arrays)
            for name, arrays in zip(Tests._fields, zip(*tests, strict=True), strict=True)
        },
    }


def _with_sides_swapped(forest: Forest, is_swapped: Array) -> dict[str, Array]:
    """Return the arrays in which those splits' children have changed places."""
    if not forest.is_symmetric:
        return {
            "left": np.where(is_swapped, forest.right, forest.left),
            "right": np.where(is_swapped, forest.left, forest.right),
        }
    bits = is_swapped.astype(np.int64) << positions(np.diff(forest.tree_start))
    swapped_bits = np.bincount(forest.split_tree, bits, forest.tree_count).astype(np.int64)
    leaf_counts = np.diff(forest.leaf_start)
    leaves = np.repeat(forest.leaf_start[:-1], leaf_counts) + (
        positions(leaf_counts) ^ np.repeat(swapped_bits, leaf_counts)
    )
    arrays = {name: getattr(forest, name) for name in ("leaf_value", "leaf_id", "leaf_cover")}
    return {name: array[leaves] for name, array in arrays.items() if len(array)}
