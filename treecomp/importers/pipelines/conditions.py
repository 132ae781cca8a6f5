"""Turn the model's tests of one of its features into tests of the input column that it comes from.

The cells of the column are in order, so a test is told by its side for the first cell, and by the cells after
which it changes sides: its *flips*. One flip makes a threshold. More make a set of labels, or intervals.

    cell    (-inf, 2]  (2, 5]  (5, inf]  NaN
    value   0          1       0         0       a one-hot bin
    side    L          R       L         L       the flips are 2 and 5
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.forest import ZERO_BAND, Array, Forest, SplitKind, positions, starts
from treecomp.forest.kinds import INTERVALS
from treecomp.forest.limits import SET_LIMIT
from treecomp.importers.pipelines.cells import Cells
from treecomp.importers.pipelines.operations import cuts_around


class Tests(NamedTuple):
    """What some splits test, as the arrays of these names in a `Forest` do."""

    kind: Array
    threshold: Array
    default_left: Array

    def at(self, indices: Array | slice) -> Tests:
        return Tests(*(array[indices] for array in self))


class Lists:
    """Sets of codes, or lists of bounds, of which each is kept once."""

    def __init__(self, dtype: type) -> None:
        self._dtype = dtype
        self._indices: dict[bytes, int] = {}

    def index_of(self, values: Array) -> int:
        return self._indices.setdefault(values.astype(self._dtype).tobytes(), len(self._indices))

    def arrays(self) -> tuple[Array, Array]:
        """Return where each starts, and all their values. With none, both are empty."""
        values: Array = np.frombuffer(b"".join(self._indices), self._dtype)
        sizes = [len(each) // values.itemsize for each in self._indices]
        return starts(sizes) if sizes else np.zeros(0), values


class _Flips(NamedTuple):
    starts_left: Array  # By test, like the next two.
    missing_goes_left: Array
    counts: Array
    bounds: Array  # By test, and then ascending.


class Translator:
    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self.sets = Lists(np.int32)
        self.bounds = Lists(np.float64)

    def cuts(self, tests: Tests) -> Array:
        """Return the values of the model's feature after which some test can change sides."""
        is_set = tests.kind == SplitKind.CATEGORICAL
        if not is_set.any():
            return tests.threshold
        categories = np.unique(np.concatenate([self._members(each) for each in tests.threshold[is_set]]))
        edges = cuts_around([*categories, *(categories + 1), self._forest.least_category])
        return np.append(tests.threshold[~is_set], edges)

    def translate(
        self, tests: Tests, cells: Cells, values: Array, is_accepted: Array, swapped: Array | None
    ) -> tuple[Tests, Array]:
        """Return tests of the input column, and for each whether its sides are swapped.

        `tests` are in the order of their kinds and thresholds. `values` has what the model gets, by cell.
        The sides are chosen here, for the simplest tests, unless `swapped` says which.
        """
        kept = np.flatnonzero(is_accepted[:-1]) if is_accepted[:-1].any() else np.zeros(1, np.intp)
        ends = cells.ends[kept]
        flips = self._flips(tests, values[kept], values[-1:], ends)
        first_flips = starts(flips.counts)
        # A model's own sets stay as they are, if it gets the column's numbers and cuts their fractions off.
        keeps_set = (tests.kind == SplitKind.CATEGORICAL) & (
            cells.labels is None and np.array_equal(np.trunc(values[kept]), np.trunc(ends))
        )
        if swapped is None:
            swapped = ~flips.starts_left & (flips.counts > 0) & ~keeps_set
            if cells.has_whole_codes:
                swapped = np.where(flips.counts > 1, _most_go_left(flips, len(cells.ends)), swapped)
        starts_left = flips.starts_left != swapped

        kind = np.full(len(swapped), SplitKind.NUMERIC, np.uint8)
        threshold = np.where(starts_left, np.inf, np.nan)
        has_flips = flips.counts > 0
        threshold[has_flips] = flips.bounds[first_flips[:-1][has_flips]]
        for test in np.flatnonzero((flips.counts > 1) | (has_flips & ~starts_left)).tolist():
            bounds = flips.bounds[first_flips[test] : first_flips[test + 1]]
            if cells.has_whole_codes:
                kind[test] = SplitKind.CATEGORICAL
                threshold[test] = self.sets.index_of(
                    _codes_between(bounds, starts_left[test], len(cells.ends))
                )
            elif keeps_set[test] and not swapped[test]:
                kind[test] = SplitKind.CATEGORICAL
                threshold[test] = self.sets.index_of(self._members(tests.threshold[test]))
            else:
                kind[test] = INTERVALS
                threshold[test] = self.bounds.index_of(
                    bounds if starts_left[test] else np.append(np.nan, bounds)
                )
        return Tests(kind, threshold, flips.missing_goes_left != swapped), swapped

    def _flips(self, tests: Tests, values: Array, missing_value: Array, ends: Array) -> _Flips:
        changes = np.flatnonzero(values.view(np.int64)[:-1] != values.view(np.int64)[1:])
        found = []
        for kind in np.unique(tests.kind).tolist():
            of_kind = np.flatnonzero(tests.kind == kind)
            test, change = self._flipping(tests.at(of_kind), values[changes], values[changes + 1])
            found.append((of_kind[test], changes[change]))
        test, cell = map(np.concatenate, zip(*found, strict=True))
        starts_left, missing_goes_left = self._go_left(tests, np.append(values[0], missing_value)).T
        counts = np.bincount(test, minlength=len(tests.kind))
        return _Flips(starts_left, missing_goes_left, counts, ends[cell[np.lexsort((cell, test))]])

    def _flipping(self, tests: Tests, before: Array, after: Array) -> tuple[Array, Array]:
        """Return the pairs of a test and a change of value that flips it. The tests are of one kind."""
        kind = tests.kind[0]
        is_tried = _is_missing(kind, before) | _is_missing(kind, after) | (kind == SplitKind.CATEGORICAL)
        tried = np.flatnonzero(is_tried)
        test, change = np.nonzero(self._go_left(tests, before[tried]) != self._go_left(tests, after[tried]))
        # From one number to another, just the thresholds between them flip. There may be too many to try.
        others = np.flatnonzero(~is_tried)
        first = np.searchsorted(tests.threshold, np.minimum(before, after)[others])
        counts = np.searchsorted(tests.threshold, np.maximum(before, after)[others]) - first
        SET_LIMIT.check(int(counts.sum()))
        passed = np.repeat(first, counts) + positions(counts)
        return np.append(test, passed), np.append(tried[change], np.repeat(others, counts))

    def _go_left(self, tests: Tests, values: Array) -> Array:
        """Return (tests, values)."""
        go_left = values <= tests.threshold[:, None]
        for test in np.flatnonzero(tests.kind == SplitKind.CATEGORICAL).tolist():
            is_member = np.isin(np.trunc(values), self._members(tests.threshold[test]))
            go_left[test] = is_member & (values >= self._forest.least_category)
        return np.where(_is_missing(tests.kind[:, None], values), tests.default_left[:, None], go_left)

    def _members(self, set_index: float) -> Array:
        return self._forest.set_members(int(set_index))


def _is_missing(kind: Array, values: Array) -> Array:
    is_missing: Array = np.isnan(values) | ((kind == SplitKind.ZERO_MISSING) & (np.abs(values) <= ZERO_BAND))
    return is_missing


def _most_go_left(flips: _Flips, code_count: int) -> Array:
    """Tell, for each test of labels, whether it sends more than half of the codes left."""
    test = np.repeat(np.arange(len(flips.counts)), flips.counts)
    signs = np.where(positions(flips.counts) % 2, 1, -1)
    changed = np.bincount(test, signs * (flips.bounds + 1), len(flips.counts)) + flips.counts % 2 * code_count
    most_go_left: Array = (2 * changed > code_count) != flips.starts_left
    return most_go_left


def _codes_between(flips: Array, starts_left: bool, code_count: int) -> Array:
    """Return the codes that go left."""
    edges = np.concatenate([[0], flips + 1, [code_count]]).astype(np.int64)
    left_runs = slice(0 if starts_left else 1, None, 2)
    lengths = np.diff(edges)[left_runs]
    codes: Array = np.repeat(edges[:-1][left_runs], lengths) + positions(lengths)
    return codes
