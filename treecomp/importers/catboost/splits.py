"""From the indices of CatBoost's tests to a forest's splits and combinations.

A test's index runs through the borders of all numeric features, the values of all one-hot features, and then
the borders of all CTRs. The last two depend on nothing but a key, so they are answered here for each key.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, SplitKind, starts
from treecomp.forest.combinations import ANSWER_BITS, HASH_BITS, PartKind, part_weights
from treecomp.importers.catboost.container import Body, ModelFile
from treecomp.importers.catboost.ctrs import CtrTables, Projection
from treecomp.importers.catboost.features import Features


class _KeyedTest(NamedTuple):
    test_index: int
    keys: Array  # Ascending.
    passes: Array  # For each key, and then for all others.


class _Part(NamedTuple):
    kind: PartKind
    feature: int
    value: float


class _Combination(NamedTuple):
    parts: list[_Part]
    keys: Array
    answers: Array
    unknown_answers: int


def split_arrays(file: ModelFile, features: Features, test_of_split: Array) -> dict[str, Array]:
    """Return what the splits test, by the arrays' names in `Forest`."""
    floats = list(features.floats.values())
    border_counts = [len(each.borders) for each in floats]
    tests_by_projection, test_count = _keyed_tests(file, sum(border_counts), set(test_of_split.tolist()))
    require(((test_of_split >= 0) & (test_of_split < test_count)).all(), "a split names a test that it lacks")

    def by_test(for_each_border: Array) -> Array:
        return np.pad(for_each_border, (0, test_count - len(for_each_border)))

    kind = np.where(np.arange(test_count) < sum(border_counts), SplitKind.NUMERIC, SplitKind.COMBINATION)
    feature = by_test(np.repeat([each.feature for each in floats], border_counts))
    threshold = by_test(np.concatenate([np.zeros(0), *(each.borders for each in floats)]))
    missing_fails = [~each.missing_passes(each.borders) for each in floats]
    default_left = by_test(np.concatenate([np.zeros(0, bool), *missing_fails]))

    combinations: list[_Combination] = []
    for projection, tests in tests_by_projection.items():
        parts = _parts(projection, features)
        for first in range(0, len(tests), ANSWER_BITS):
            together = tests[first : first + ANSWER_BITS]
            indices = [test.test_index for test in together]
            feature[indices] = parts[0].feature
            threshold[indices] = ANSWER_BITS * len(combinations) + np.arange(len(together))
            combinations.append(_combination(parts, together))
    return {
        "kind": kind[test_of_split],
        "feature": feature[test_of_split],
        "threshold": threshold[test_of_split],
        "default_left": default_left[test_of_split],
        **_combination_arrays(combinations),
    }


def _keyed_tests(
    file: ModelFile, first_index: int, used_indices: set[int]
) -> tuple[dict[Projection, list[_KeyedTest]], int]:
    """Return the keyed tests that some split uses, and how many tests the model has in all."""
    tests = defaultdict(list)

    def used_among(values: Array) -> Iterator[tuple[int, np.generic]]:
        indexed = enumerate(values, first_index)
        return ((index, value) for index, value in indexed if index in used_indices)

    for one_hot in file.body.tables(Body.ONE_HOT_FEATURES):
        projection = Projection(categories=(one_hot.number(0, "i", -1),))
        keys = one_hot.array(1, "<i4").astype(np.int64).view(np.uint64) * part_weights(np.array([0, 1]))
        for index, key in used_among(keys):
            tests[projection].append(_KeyedTest(index, np.array([key]), np.array([True, False])))
        first_index += len(keys)

    tables = CtrTables(file.ctr_tables)
    for ctr_feature in file.body.tables(Body.CTR_FEATURES):
        borders = ctr_feature.array(1, "<f4")
        if used := list(used_among(borders)):
            projection, keys, values = tables.values(ctr_feature.table(0))
            tests[projection] += [_KeyedTest(index, keys, values > border) for index, border in used]
        first_index += len(borders)
    return tests, first_index


def _parts(projection: Projection, features: Features) -> list[_Part]:
    parts = [_Part(PartKind.HASH, features.category_at(index), 0) for index in projection.categories]
    for index, border in projection.float_tests:
        tested = features.float_at(index)
        kind = PartKind.ABOVE_OR_MISSING if tested.missing_passes(border) else PartKind.ABOVE
        parts.append(_Part(kind, tested.feature, border))
    for index, signed_hash in projection.one_hot_tests:
        parts.append(_Part(PartKind.EQUAL, features.category_at(index), signed_hash % (1 << HASH_BITS)))
    return parts


def _combination(parts: list[_Part], tests: list[_KeyedTest]) -> _Combination:
    """Join tests into one combination. A key that answers as an unknown one does is left out."""
    keys = tests[0].keys
    for test in tests:
        if not np.array_equal(test.keys, keys):
            keys = np.union1d(keys, test.keys)
    answers = np.zeros(len(keys) + 1, np.uint8)
    for bit, test in enumerate(tests):
        passes = test.passes
        if len(test.keys) < len(keys):
            passes = np.full(len(answers), test.passes[-1])
            passes[np.searchsorted(keys, test.keys)] = test.passes[:-1]
        answers |= passes.astype(np.uint8) << bit
    matters = answers[:-1] != answers[-1]
    return _Combination(parts, keys[matters], answers[:-1][matters], int(answers[-1]))


def _combination_arrays(combinations: list[_Combination]) -> dict[str, Array]:
    if not combinations:
        return {}
    parts = [part for combination in combinations for part in combination.parts]
    return {
        "part_start": starts([len(each.parts) for each in combinations]),
        "key_start": starts([len(each.keys) for each in combinations]),
        "unknown_answers": np.array([each.unknown_answers for each in combinations]),
        "part_kind": np.array([part.kind for part in parts]),
        "part_feature": np.array([part.feature for part in parts]),
        "part_value": np.array([part.value for part in parts], np.float64),
        "key": np.concatenate([each.keys for each in combinations]),
        "key_answers": np.concatenate([each.answers for each in combinations]),
    }
