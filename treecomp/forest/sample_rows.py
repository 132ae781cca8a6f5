"""Rows that resemble a forest's training data, for timing it: a row's path can change its cost."""

from __future__ import annotations

import numpy as np

from treecomp.forest.arrays import Array
from treecomp.forest.kinds import SplitKind
from treecomp.forest.trees import Forest

_LARGEST_REAL_THRESHOLD = 1e30  # A larger one only tells missing values from the rest.
_CHANCE_OF_LABEL_0 = 0.1


def sample_rows(forest: Forest, count: int) -> Array:
    """Return rows of the forest's input precision, the same ones every time."""
    random = np.random.default_rng(0)
    rows = np.zeros((count, forest.schema.feature_count), forest.input_precision)
    tests_one_feature = forest.kind != SplitKind.COMBINATION
    for feature in np.unique(forest.feature[tests_one_feature]):
        splits = tests_one_feature & (forest.feature == feature)
        thresholds = np.unique(forest.threshold[splits])
        if (forest.kind[splits] == SplitKind.CATEGORICAL).all():
            rows[:, feature] = random.choice(_categories(forest, thresholds.astype(int)), count)
        elif len(thresholds := thresholds[abs(thresholds) < _LARGEST_REAL_THRESHOLD]):
            rows[:, feature] = _spread_over(thresholds, random.random(count))
    for feature in forest.schema.hashed_features:
        rows[:, feature] = likely_labels(random, count)
    move_refused_values(rows, forest)
    return rows


def move_refused_values(rows: Array, forest: Forest) -> None:
    """Change each value that the model has no answer for into one beside it that it has."""
    # NaN comes first, since the 0 that it becomes may be refused too.
    for feature, low, high in sorted(zip(*forest.refusals, strict=True), key=lambda each: each[1] == each[1]):
        beside = np.nextafter(high, np.inf) if high < np.inf else np.nextafter(low, -np.inf)
        values = rows[:, feature]
        values[are_within(values, low, high)] = np.nan_to_num(beside, nan=0)


def are_within(values: Array, low: float, high: float) -> Array:
    """Tell which values are in one of the ranges of `Forest.refusals`."""
    within: Array = np.isnan(values) if np.isnan(low) else (low <= values) & (values <= high)
    return within


def likely_labels(random: np.random.Generator, count: int) -> Array:
    """Draw labels for a feature whose labels the model does not list. If they are numbers, most are small."""
    labels: Array = random.geometric(_CHANCE_OF_LABEL_0, count) - 1
    return labels


def _categories(forest: Forest, set_indices: Array) -> Array:
    """Return the categories in the sets, and one more."""
    listed = np.unique(np.concatenate([forest.set_members(index) for index in set_indices]))
    return np.append(listed, listed.max(initial=-1) + 1)


def _spread_over(thresholds: Array, quantiles: Array) -> Array:
    """Spread values so that each gap between thresholds gets an equal part, as trainers cut at quantiles."""
    margin = max(np.ptp(thresholds), abs(thresholds).max(), 1) / len(thresholds)
    edges = np.concatenate([[thresholds[0] - margin], thresholds, [thresholds[-1] + margin]])
    values: Array = np.interp(quantiles, np.linspace(0, 1, len(edges)), edges)
    return values
