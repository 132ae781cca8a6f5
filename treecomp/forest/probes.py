"""Make rows that expose a wrong comparison, for comparing a compiled model with its trainer.

A *probe* is a split and a value to test it with: its threshold, a neighbouring float, NaN and so on. Each
probe gets one row, whose other values steer it from the root down to that split.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treecomp.forest.arrays import Array, positions
from treecomp.forest.kinds import ZERO_BAND, SplitKind
from treecomp.forest.sample_rows import likely_labels
from treecomp.forest.trees import Forest

_BATCH_CELLS = 1 << 22
_RANDOM_ROWS = 1000  # They follow the probes' rows, and are not steered.
_LINEAR_FEATURE_SAMPLES = 100

# Where float32 and the trainers change behaviour: subnormals, flushing to zero, the last exact integer of a
# float32, the end of int32, and the end of float32.
_EDGE_MAGNITUDES = (0.0, 1e-40, ZERO_BAND, 2 * ZERO_BAND, 0.5, 1.0, 2.0**24, 2.0**31, 3e38, np.inf)
_EDGE_VALUES = np.array([np.nan, *_EDGE_MAGNITUDES, *(-magnitude for magnitude in _EDGE_MAGNITUDES)])
_CATEGORY_OFFSETS = (-0.5, 0.0, 0.5, 1.0)  # The trainers truncate a fraction to get a category.

# Branches are indexed as in `forest.children.ravel()`: 2 * split for the left, and one more for the right.
_RIGHT = 1
_NO_BRANCH = -1


class _Probes(NamedTuple):
    splits: Array
    values: Array  # Per probe: what its row must bring to the split.


def probe_rows(forest: Forest, most_rows: int | None = None) -> Iterator[Array]:
    """Yield float64 rows in batches of bounded size, the same ones every time.

    If there would be more than `most_rows`, they are a sample.
    """
    features = probed_features(forest)
    width = forest.schema.feature_count
    batch_rows = max(1, _BATCH_CELLS // width)
    for values in probe_values(forest, most_rows):
        for start in range(0, len(values), batch_rows):
            part = values[start : start + batch_rows]
            rows = np.zeros((len(part), width))
            rows[:, features] = part
            yield rows


def probed_features(forest: Forest) -> Array:
    """Return the features that probes give values to, in order. The others are 0."""
    return np.union1d(forest.used_features, np.array(forest.schema.hashed_features, np.int32))


def probe_values(forest: Forest, most_rows: int | None) -> Iterator[Array]:
    """Yield the rows of `probe_rows`, with only the columns of `probed_features`."""
    random = np.random.default_rng(0)
    probes = _all_probes(forest)
    row_count = len(probes.splits) + _RANDOM_ROWS
    if most_rows is not None and most_rows < row_count:
        row_count = max(1, most_rows)
        chosen = random.permutation(len(probes.splits))[:row_count]
        probes = _Probes(probes.splits[chosen], probes.values[chosen])
    branch_values = _branch_values(forest, random)
    entry_branches = _entry_branches(forest)
    samples = _samples(forest, branch_values, random)
    features = probed_features(forest)
    split_columns = np.searchsorted(features, forest.feature)
    batch_rows = max(1, _BATCH_CELLS // max(1, len(features)))
    for start in range(0, row_count, batch_rows):
        stop = min(start + batch_rows, row_count)
        rows = np.zeros((stop - start, len(features)))
        for feature, values in samples.items():
            rows[:, np.searchsorted(features, feature)] = random.choice(values, len(rows))
        batch_probes = _Probes(probes.splits[start:stop], probes.values[start:stop])
        _steer(split_columns, rows, batch_probes, branch_values, entry_branches)
        for column in np.searchsorted(features, forest.schema.hashed_features):
            rows[:, column] = likely_labels(random, len(rows))
        if forest.schema.conventions.refuses_infinite_input:
            largest = float(np.finfo(np.float32).max)
            rows = rows.clip(-largest, largest)
        if forest.schema.refuses_missing_values:
            rows[np.isnan(rows)] = 0
        yield rows


def _all_probes(forest: Forest) -> _Probes:
    # One split stands for all that make the same test.
    splits = _distinct(forest.feature, forest.threshold, forest.kind, forest.default_left)
    numeric_splits = splits[forest.is_numeric[splits]]
    groups = [
        _Probes(splits, np.full(len(splits), np.nan)),
        _Probes(splits, np.zeros(len(splits))),
        *_threshold_probes(forest, numeric_splits),
        *_category_probes(forest),
        _edge_value_probes(forest),
    ]
    return _Probes(*map(np.concatenate, zip(*groups, strict=True)))


def _threshold_probes(forest: Forest, splits: Array) -> Iterator[_Probes]:
    """Yield probes of each threshold, and of its neighbours on both sides in both precisions."""
    thresholds = forest.threshold[splits]
    yield _Probes(splits, thresholds)
    for direction in (-np.inf, np.inf):
        for precision in ("float32", "float64"):
            yield _Probes(splits, _next_float(thresholds, direction, precision))


def _category_probes(forest: Forest) -> Iterator[_Probes]:
    """Yield probes of each category that some split of a feature lists, and of the values around it."""
    splits = np.flatnonzero(forest.kind == SplitKind.CATEGORICAL)
    set_indices = forest.threshold[splits].astype(np.int64)
    set_sizes = np.diff(forest.set_start)[set_indices]
    # List every pair of a split and a category in its set.
    pair_splits = np.repeat(splits, set_sizes)
    index_in_set = positions(set_sizes)
    pair_categories = forest.set_category[np.repeat(forest.set_start[set_indices], set_sizes) + index_in_set]
    distinct_pairs = _distinct(forest.feature[pair_splits], pair_categories)
    for offset in _CATEGORY_OFFSETS:
        yield _Probes(pair_splits[distinct_pairs], pair_categories[distinct_pairs] + offset)


def _edge_value_probes(forest: Forest) -> _Probes:
    """Return probes of every edge value, at one split for each feature and kind of split."""
    splits = _distinct(forest.feature, forest.kind)
    return _Probes(np.repeat(splits, len(_EDGE_VALUES)), np.tile(_EDGE_VALUES, len(splits)))


def _next_float(values: Array, direction: float, precision: str) -> Array:
    with np.errstate(all="ignore"):
        neighbours: Array = np.nextafter(values.astype(precision), np.array(direction, precision))
    return neighbours.astype(np.float64)


def _distinct(*keys: Array) -> Array:
    """Return the index of one entry for each combination of the keys."""
    table = np.column_stack(keys).astype(np.float64)
    # Compared as raw bytes, so that NaN equals NaN.
    records = table.view(f"V{table.itemsize * len(keys)}").ravel()
    _, first_indices = np.unique(records, return_index=True)
    return first_indices


def _branch_values(forest: Forest, random: np.random.Generator) -> Array:
    """Return (splits, 2): a value that goes left and one that goes right. Where no number does, NaN."""
    above_threshold = _next_float(forest.threshold, np.inf, forest.input_precision)
    values = np.column_stack([forest.threshold, above_threshold])
    values[forest.threshold == np.inf, _RIGHT] = np.nan
    values[np.isnan(forest.threshold), _RIGHT] = 0
    for split in np.flatnonzero(forest.kind == SplitKind.CATEGORICAL):
        in_set = forest.set_members(int(forest.threshold[split])).tolist()
        outside_set = sorted({0, *(category + 1 for category in in_set)}.difference(in_set))
        values[split] = [_pick(in_set, random), _pick(outside_set, random)]
    return values


def _pick(categories: list[int], random: np.random.Generator) -> float:
    return categories[random.integers(len(categories))] if categories else np.nan


def _entry_branches(forest: Forest) -> Array:
    """Return, per split, the branch of its parent that leads to it, or `_NO_BRANCH` for a root."""
    if forest.is_symmetric:  # Every row meets every split.
        return np.full(forest.split_count, _NO_BRANCH)
    branches = np.full(forest.node_count, _NO_BRANCH)
    branches[forest.children.ravel()] = np.arange(forest.children.size)
    return branches[: forest.split_count]


def _samples(forest: Forest, branch_values: Array, random: np.random.Generator) -> dict[int, Array]:
    """Return, per used feature, values to draw from. One that only linear leaves use has no thresholds."""
    linear_features = np.unique(forest.term_feature).tolist()
    samples = {feature: random.normal(size=_LINEAR_FEATURE_SAMPLES) for feature in linear_features}
    splits_by_feature = np.argsort(forest.feature, kind="stable")
    features, group_starts = np.unique(forest.feature[splits_by_feature], return_index=True)
    value_groups = np.split(branch_values[splits_by_feature], group_starts)[1:]
    for feature, values in zip(features.tolist(), value_groups, strict=True):
        samples[feature] = values.ravel()
    for feature, border in zip(forest.part_feature.tolist(), forest.part_value, strict=True):
        around = border, _next_float(border, np.inf, forest.input_precision)
        samples[feature] = np.append(samples.get(feature, []), around)
    return {feature: np.append(values[~np.isinf(values)], np.nan) for feature, values in samples.items()}


def _steer(columns: Array, rows: Array, probes: _Probes, branch_values: Array, entry_branches: Array) -> None:
    """Give row i the path to the split of probe i, climbing from that split to the root.

    Of the tests on one feature the deepest is the tightest, so the first value that is set stays.
    `columns` has each split's column in the rows.
    """
    splits, values = probes
    climbing_rows = np.arange(len(splits))
    is_set = np.zeros(rows.shape, bool)
    while len(climbing_rows):
        cells = climbing_rows, columns[splits]
        rows[cells] = np.where(is_set[cells], rows[cells], values)
        is_set[cells] = True
        branches = entry_branches[splits]
        has_parent = branches != _NO_BRANCH
        climbing_rows = climbing_rows[has_parent]
        splits, sides = np.divmod(branches[has_parent], 2)
        values = branch_values[splits, sides]
