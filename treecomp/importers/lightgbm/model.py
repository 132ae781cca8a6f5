"""The meaning of a LightGBM model's fields, whether they come from its text or from its JSON dump."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError, require
from treecomp.forest import Array, Forest, Label, Schema, SplitKind, Summation, positions, starts
from treecomp.forest.limits import OUTPUT_LIMIT
from treecomp.importers.classes import get_classes
from treecomp.importers.columns import column, counts
from treecomp.importers.fields import Fields, get, get_count, refuse_unknown
from treecomp.importers.lightgbm.codes import ValueRanges, highest_codes
from treecomp.importers.lightgbm.leaves import cover_arrays, linear_leaf_arrays
from treecomp.importers.lightgbm.objectives import read_objective
from treecomp.importers.lightgbm.splits import split_arrays

_FORMAT_VERSIONS = ("v2", "v3", "v4")
# LightGBM truncates a value before it tests for a negative category, so anything above -1 is category 0.
_LEAST_CATEGORY = float(np.nextafter(-1, 0))


@dataclass(frozen=True, kw_only=True)
class LightgbmModel:
    """Fields under the names that the text format gives them."""

    header: Fields
    trees: list[dict[str, Any]]
    feature_names: list[str]
    categorical_features: set[int]
    value_ranges: ValueRanges
    pandas_categorical: object  # Not checked yet.
    is_before_3_3: bool


def to_forest(model: LightgbmModel, options: Fields) -> Forest:
    header = model.header
    trees = model.trees
    refuse_unknown([get(header, "version", str)], _FORMAT_VERSIONS, "format version")
    output_count = _output_count(header, len(trees))

    leaf_counts = counts(trees, "num_leaves")
    require(leaf_counts.all(), "a tree has no leaves")
    leaf_value = column(trees, "leaf_value", leaf_counts, np.float64)
    split_counts = leaf_counts - 1
    splits = split_arrays(trees, split_counts)
    schema = _schema(model, splits["kind"], splits["feature"], splits["threshold"], options)
    objective_line = get(header, "objective", str, "custom")
    objective = read_objective(objective_line, output_count, options, is_before_3_3=model.is_before_3_3)

    best = options.get("best_iteration_count")
    return Forest(
        schema=schema,
        objective=objective.name,
        input_precision="float64",
        sum_precision="float64",
        summation=Summation.MARGIN_FIRST,
        sum_scale=1.0,
        link=objective.link,
        link_scale=objective.link_scale,
        averaged=bool(header.get("average_output")),
        flushes_zeros=True,
        least_category=_LEAST_CATEGORY,
        best_iteration_count=None if best is None else min(best, len(trees) // output_count),
        base_margin=np.zeros(output_count),  # LightGBM adds its starting score to the first trees' leaves.
        iteration_start=np.arange(0, len(trees) + 1, output_count),
        tree_start=starts(split_counts),
        tree_output=np.arange(len(trees)) % output_count,
        leaf_value=leaf_value[:, None],
        leaf_id=positions(leaf_counts),
        **splits,
        **cover_arrays(trees, leaf_counts),
        **linear_leaf_arrays(trees, leaf_counts, leaf_value),
    )


def _output_count(header: Fields, tree_count: int) -> int:
    """Count the outputs, for each of which an iteration has one tree."""
    count = get_count(header, "num_tree_per_iteration")
    counts_agree = count > 0 and count == get_count(header, "num_class")
    require(counts_agree, "num_class and num_tree_per_iteration disagree")
    require(tree_count % count == 0, f"its {tree_count} trees are not {count} for each iteration")
    OUTPUT_LIMIT.check(count)
    return count


def _schema(model: LightgbmModel, kind: Array, feature: Array, threshold: Array, options: Fields) -> Schema:
    feature_count = get_count(model.header, "max_feature_idx") + 1
    names = model.feature_names
    require(
        len(names) == feature_count, f"it has {feature_count:,} features and {len(names):,} feature names"
    )
    names_are_generated = all(name == f"Column_{index}" for index, name in enumerate(names))
    categorical = model.categorical_features | set(feature[kind == SplitKind.CATEGORICAL].tolist())
    labels = _category_labels(model.pandas_categorical)
    return Schema(
        library="lightgbm",
        feature_count=feature_count,
        feature_names=None if names_are_generated else tuple(names),
        category_labels=labels,
        categorical_features=tuple(sorted(index for index in categorical if index < feature_count)),
        highest_codes=highest_codes(model.value_ranges, kind, feature, threshold) if labels else None,
        classes=get_classes(options),
    )


def _category_labels(label_lists: Any) -> tuple[tuple[Label, ...], ...] | None:
    if label_lists is None:
        return None
    is_nested = isinstance(label_lists, list) and all(isinstance(labels, list) for labels in label_lists)
    require(is_nested, "pandas_categorical is not a list of lists")
    if not all(isinstance(label, str | int | float) for labels in label_lists for label in labels):
        raise UnsupportedModelError(
            "The model has a category label that is neither text nor a number. Train it on simpler labels."
        )
    return tuple(map(tuple, label_lists))
