"""Category columns. An `OrdinalEncoder` gives each label a code, and the trees split on sets of codes.

The encoder lists None, which is what a null of polars becomes, as one more category after the labels. NaN and
unseen labels take a split's side for missing values. treecomp reads a null as a missing value, so in such a
column the two change places:

                  labels  null     unseen
    scikit-learn  0 1     2        missing
    treecomp      0 1     missing  2
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Label
from treecomp.importers.classes import as_python
from treecomp.importers.sklearn.attributes import feature_names
from treecomp.importers.sklearn.saved import Nodes


class Categories(NamedTuple):
    labels: list[list[Label]] | None = None  # As in `Head`, like the next.
    features_with_null_category: tuple[int, ...] = ()

    def code_counts(self) -> Array:
        """Return how many codes the encoder has for each feature. Without an encoder it is empty."""
        counts = np.array([len(labels) for labels in self.labels or ()], np.int64)
        counts[list(self.features_with_null_category)] += 1
        return counts


def read_categories(estimator: Any, encoder_name: str) -> Categories:
    """Return the labels of the encoder that has this name in the estimator's preprocessor, if it has one."""
    if getattr(estimator, "_preprocessor", None) is None:
        return Categories()
    encoder = estimator._preprocessor.named_transformers_[encoder_name]
    features = np.flatnonzero(estimator.is_categorical_).tolist()
    labels: list[list[Label]] = [[] for _ in range(estimator.n_features_in_)]
    features_with_null_category = []
    for feature, stored in zip(features, encoder.categories_, strict=True):
        categories = list(map(as_python, stored))
        labels[feature] = [each for each in categories if each is not None and not _is_nan(each)]
        if fault := _fault(categories):
            names = feature_names(estimator)
            column = repr(names[feature]) if names else feature
            raise UnsupportedModelError(f"This {type(estimator).__name__} has, in column {column}, {fault}")
        if labels[feature] and None in categories:
            features_with_null_category.append(feature)
    return Categories(labels, tuple(features_with_null_category))


def _is_nan(category: object) -> bool:
    return isinstance(category, float) and bool(np.isnan(category))


def _fault(categories: list[Any]) -> str | None:
    """Say why treecomp cannot read a column with these categories, if it cannot."""
    for category in categories:
        if not isinstance(category, Label | None):
            return (
                f"the category {category!r:.60}, which is neither text nor a number. "
                "Convert the column to text, and fit it again."
            )
    if None in categories and any(map(_is_nan, categories)):
        return (
            "None as a category of its own beside NaN, and treecomp reads both as a missing value. "
            "Replace None with NaN or with a word, and fit it again."
        )
    return None


def with_nulls_as_missing(nodes: Nodes, categories: Categories) -> Nodes:
    """Exchange the sides of the null category and of missing values, at each split that has both."""
    if not (categories.labels and categories.features_with_null_category):
        return nodes
    missing_goes_left = nodes.missing_goes_left.copy()
    is_member = np.unpackbits(nodes.sets, axis=1, bitorder="little")
    for feature in categories.features_with_null_category:
        splits = np.flatnonzero(nodes.is_categorical & (nodes.feature == feature))
        null_code = len(categories.labels[feature])
        null_bits = nodes.threshold[splits].astype(np.int64), null_code
        missing_goes_left[splits] = is_member[null_bits]
        is_member[null_bits] = nodes.missing_goes_left[splits]
    sets = np.packbits(is_member, axis=1, bitorder="little")
    return nodes._replace(missing_goes_left=missing_goes_left, sets=sets)
