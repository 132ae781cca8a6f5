"""Evidence of which features were category columns, which a LightGBM model does not state.

A feature that was one has only whole numbers from 0 as its values. `inputs.label_owners` weighs this.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from treecomp.forest import Array, Forest, Schema, SplitKind

HighestCodes = tuple[tuple[int, int], ...]  # Pairs of a feature and its highest code.
ValueRanges = Mapping[int, tuple[float, float]]  # By feature, the least and the greatest value in training.

_HUGE_THRESHOLD = 1e30  # A split with a larger one only sets missing values apart.


def highest_codes(ranges: ValueRanges, kind: Array, feature: Array, threshold: Array) -> HighestCodes:
    """Pair each feature whose values could be codes with the highest. The arrays are those of `Forest`."""
    continuous = _continuous_features(kind, feature, threshold)
    return tuple(
        (index, int(greatest))
        for index, (least, greatest) in sorted(ranges.items())
        if index not in continuous and least >= 0 and least.is_integer() and greatest.is_integer()
    )


def upgrade_schema(schema: Schema, get_forest: Callable[[], Forest]) -> Schema:
    """Add the evidence to a schema with labels that an earlier release stored without it."""
    if schema.highest_codes is None:
        return replace(schema, highest_codes=_highest_codes_from_splits(get_forest()))
    return schema


def _highest_codes_from_splits(forest: Forest) -> HighestCodes:
    """Return `highest_codes` for a forest stored without the ranges. Its splits give only lower bounds."""
    schema = forest.schema
    is_categorical = forest.kind == SplitKind.CATEGORICAL
    is_numeric = ~is_categorical & np.isfinite(forest.threshold)
    ranges = {}
    for feature in np.unique(forest.feature[is_numeric]).tolist():
        thresholds = forest.threshold[is_numeric & (forest.feature == feature)]
        ranges[feature] = float(np.floor(thresholds.min())), float(np.ceil(thresholds.max()))
    highest_code = dict(highest_codes(ranges, forest.kind, forest.feature, forest.threshold))

    # A categorical feature may well have all of its list's codes, unless it has one past them.
    label_counts = [len(labels or ()) for labels in schema.category_labels or ()]
    set_of_category = np.searchsorted(forest.set_start, np.arange(len(forest.set_category)), "right") - 1
    for feature, label_count in zip(schema.categorical_features, label_counts, strict=False):
        set_indices = forest.threshold[is_categorical & (forest.feature == feature)]
        categories = forest.set_category[np.isin(set_of_category, set_indices)]
        highest_code[feature] = int(categories.max(initial=label_count - 1))
    return tuple(sorted(highest_code.items()))


def _continuous_features(kind: Array, feature: Array, threshold: Array) -> set[int]:
    """Return the features with a threshold that cannot be the midpoint of two whole numbers."""
    is_numeric = (kind != SplitKind.CATEGORICAL) & (np.abs(threshold) < _HUGE_THRESHOLD)
    doubled = 2 * threshold[is_numeric]
    is_off_midpoint = np.abs(doubled - doubled.round()) > 1e-6
    return set(feature[is_numeric][is_off_midpoint].tolist())
