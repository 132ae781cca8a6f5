"""SHAP values and interaction values by their definitions, as sums over all coalitions of features.

A coalition is a number, whose bit i says whether it has feature i. `worths` is (coalitions, rows, outputs).
"""

from math import comb

import numpy as np
import pandas as pd

from tests.support import reference
from tests.support.explaining import TOLERANCE


def values_by_definition(raw_scores, rows, background, weights=None):
    """Return (rows, outputs, features + 1). `raw_scores` is the trainer's, for an array or a frame."""
    feature_count = rows.shape[1]
    coalition, row, other = np.indices((1 << feature_count, len(rows), len(background))).reshape(3, -1)
    sources = [np.where(coalition >> each & 1, row, len(rows) + other) for each in range(feature_count)]
    if isinstance(rows, pd.DataFrame):
        both = pd.concat([rows, background])
        mixed = pd.concat(
            [
                both[name].iloc[source].reset_index(drop=True)
                for name, source in zip(both, sources, strict=True)
            ],
            axis=1,
        )
    else:
        mixed = np.take_along_axis(np.vstack([rows, background]), np.column_stack(sources), axis=0)
    scores = np.asarray(raw_scores(mixed), float).reshape(1 << feature_count, len(rows), len(background), -1)
    worths = np.average(scores, axis=2, weights=weights)
    return np.stack([*(_index(worths, [each]) for each in range(feature_count)), worths[0]], axis=-1)


def interactions_by_definition(forest, rows):
    """Return (rows, outputs, features + 1, features + 1). An absent feature's branches weigh their covers."""
    count = forest.schema.feature_count
    worths = _path_dependent_worths(forest, reference.prepared(forest, rows))
    values = np.zeros((*worths.shape[1:], count + 1, count + 1))
    for feature in range(count):
        for other in set(range(count)) - {feature}:
            values[:, :, feature, other] = _index(worths, [feature, other]) / 2
        values[:, :, feature, feature] = _index(worths, [feature]) - values[:, :, feature].sum(axis=-1)
    values[:, :, -1, -1] = worths[0]
    return values


def assert_agree(got, wanted):
    """Within the trainer's tolerance of the largest row, whatever the layout of the outputs."""
    slack = TOLERANCE[got.dtype.name] * np.abs(wanted).reshape(len(wanted), -1).sum(axis=1).max()
    np.testing.assert_allclose(got.reshape(wanted.shape), wanted, rtol=0, atol=slack, equal_nan=False)


def _index(worths, features):
    """Return the Shapley value of one feature, or the Shapley interaction index of two."""
    own_bits = sum(1 << feature for feature in features)
    other_count = len(worths).bit_length() - 1 - len(features)
    total = np.zeros(worths.shape[1:])
    for coalition in range(len(worths)):
        size = (coalition & ~own_bits).bit_count()
        sign = (-1) ** (own_bits & ~coalition).bit_count()
        total += sign * worths[coalition] / comb(other_count, size) / (other_count + 1)
    return total


def _path_dependent_worths(forest, rows):
    coalitions = np.arange(1 << forest.schema.feature_count)[:, None, None]
    covers = np.concatenate([forest.split_cover, forest.leaf_cover])

    def expected(node):
        if node >= forest.split_count:
            return forest.leaf_value[node - forest.split_count]
        left, right = forest.children[node]
        feature = forest.feature[node]
        goes_left = reference.goes_left(forest, node, rows[:, feature])[:, None]
        chance = np.where(coalitions >> feature & 1, goes_left, covers[left] / covers[node])
        return chance * expected(left) + (1 - chance) * expected(right)

    worths = np.zeros((len(coalitions), len(rows), forest.output_count)) + forest.base_margin
    for root, output in zip(forest.roots, forest.tree_output, strict=True):
        worths[:, :, output : output + forest.leaf_value.shape[1]] += expected(root)
    return worths
