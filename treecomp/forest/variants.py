"""The forest of a folded Pipeline for some types of input: its *variant*.

A step that computes in float32 moves the bounds of the splits behind it. So such a forest has *alternatives*:
for each case of `FoldedSteps`, what some splits test in that case. The trees keep their shape.

An alternative may be of the kind INTERVALS, for a split that changes sides several times, as that on a
one-hot bin does. It becomes an answer of a combination whose parts compare the one feature with each bound:

    bounds  2.5  6.5        x       1    3    9    NaN
                            parts   000  110  111  100
                            side    L    R    L    default_left
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treecomp.forest.arrays import Array, starts
from treecomp.forest.combinations import ANSWER_BITS, PartKind, part_weights
from treecomp.forest.kinds import ALWAYS, INTERVALS, SplitKind
from treecomp.forest.limits import INTERVAL_LIMIT
from treecomp.forest.trees import Forest


class _IntervalTest(NamedTuple):
    bound_list: int
    missing_goes_left: bool


class _Combination(NamedTuple):
    feature: int
    bounds: Array
    keys: Array  # Ascending, like the next.
    answers: Array
    lowest_answers: int  # For the key 0, of the values at or below every bound.


def variant(forest: Forest, cases: Sequence[int]) -> Forest:
    """Return the forest for input in which these cases hold. With none, that is float64 input."""
    kind = np.append(forest.kind, forest.part_kind)
    threshold = np.append(forest.threshold, forest.part_value)
    default_left = np.append(forest.default_left, np.zeros(len(forest.part_kind), bool))
    for chosen in (forest.alternative_case == ALWAYS, np.isin(forest.alternative_case, cases)):
        tests = forest.alternative_test[chosen]
        kind[tests] = forest.alternative_kind[chosen]
        threshold[tests] = forest.alternative_threshold[chosen]
        default_left[tests] = forest.alternative_default_left[chosen]

    splits = slice(forest.split_count)
    parts = slice(forest.split_count, None)
    kept_count = _trained_combination_count(forest)
    interval_splits = np.flatnonzero(kind[splits] == INTERVALS)
    bound_lists = threshold[interval_splits].astype(int).tolist()
    interval_tests = list(map(_IntervalTest, bound_lists, default_left[interval_splits].tolist()))
    combinations, answers = _as_combinations(forest, forest.feature[interval_splits].tolist(), interval_tests)
    kind[interval_splits] = SplitKind.COMBINATION
    threshold[interval_splits] = ANSWER_BITS * kept_count + answers
    return replace(
        forest,
        kind=kind[splits],
        threshold=threshold[splits],
        default_left=default_left[splits],
        refused_case=np.where(np.isin(forest.refused_case, cases), ALWAYS, forest.refused_case),
        **_combination_arrays(forest, kept_count, kind[parts], threshold[parts], combinations),
    )


def _trained_combination_count(forest: Forest) -> int:
    """Count the trainer's own combinations. They come first, and each starts with a hash."""
    return int(np.count_nonzero(forest.part_kind[forest.part_start[:-1]] == PartKind.HASH))


def _as_combinations(
    forest: Forest, features: list[int], tests: list[_IntervalTest]
) -> tuple[list[_Combination], Array]:
    """Return combinations that answer the tests, and the index of each one's answer among all theirs."""
    tests_by_feature: dict[int, set[_IntervalTest]] = defaultdict(set)
    for feature, test in zip(features, tests, strict=True):
        tests_by_feature[feature].add(test)
    combinations: list[_Combination] = []
    answer_of: dict[tuple[int, _IntervalTest], int] = {}
    for feature, distinct in tests_by_feature.items():
        in_order = sorted(distinct)  # Neighbouring lists share bounds.
        for first in range(0, len(in_order), ANSWER_BITS):
            together = in_order[first : first + ANSWER_BITS]
            for bit, test in enumerate(together):
                answer_of[feature, test] = ANSWER_BITS * len(combinations) + bit
            combinations.append(_combination(forest, feature, together))
    INTERVAL_LIMIT.check(sum(len(each.bounds) for each in combinations))
    return combinations, np.array([answer_of[each] for each in zip(features, tests, strict=True)])


def _combination(forest: Forest, feature: int, tests: list[_IntervalTest]) -> _Combination:
    lists = [forest.bound[slice(*forest.bound_start[test.bound_list :][:2])] for test in tests]
    bounds = np.unique(np.concatenate(lists))
    bounds = bounds[~np.isnan(bounds)]
    # A value for each key: one at each bound, one above them all, and NaN.
    values = np.append(bounds, np.inf)
    answers = np.zeros(len(values) + 1, np.uint8)
    for bit, (test, own_bounds) in enumerate(zip(tests, lists, strict=True)):
        always_exceeded = np.isnan(own_bounds)
        exceeded_count = always_exceeded.sum() + np.searchsorted(own_bounds[~always_exceeded], values)
        goes_right = np.append(exceeded_count % 2, not test.missing_goes_left)
        answers |= goes_right.astype(np.uint8) << bit

    sums = np.cumsum(part_weights(np.array([0, 1 + len(bounds)])))
    keys = np.roll(sums, -1)  # The first part alone is set for NaN.
    order = np.argsort(keys)
    return _Combination(feature, bounds, keys[order], answers[1:][order], int(answers[0]))


def _combination_arrays(
    forest: Forest, kept_count: int, part_kind: Array, part_value: Array, new: list[_Combination]
) -> dict[str, Any]:
    """Return the arrays of the forest's first combinations, with these parts, and then of the new ones."""
    part_counts = np.diff(forest.part_start)[:kept_count]
    key_counts = np.diff(forest.key_start)[:kept_count]
    kept_parts = slice(part_counts.sum())
    kept_keys = slice(key_counts.sum())
    new_part_counts = np.array([1 + len(each.bounds) for each in new], np.int64)
    new_kinds = np.full(new_part_counts.sum(), PartKind.ABOVE)
    new_kinds[starts(new_part_counts)[:-1]] = PartKind.ABOVE_OR_MISSING
    new_features = np.repeat([each.feature for each in new], new_part_counts)
    new_values = [np.append(each.bounds[0], each.bounds) for each in new]
    has_any = kept_count + len(new) > 0
    return {
        "part_start": starts([*part_counts, *new_part_counts]) if has_any else [],
        "key_start": starts([*key_counts, *new_part_counts]) if has_any else [],
        "unknown_answers": [*forest.unknown_answers[:kept_count], *(each.lowest_answers for each in new)],
        "part_kind": np.append(part_kind[kept_parts], new_kinds),
        "part_feature": np.append(forest.part_feature[kept_parts], new_features),
        "part_value": np.concatenate([part_value[kept_parts], *new_values]),
        "key": np.concatenate([forest.key[kept_keys], *(each.keys for each in new)]),
        "key_answers": np.concatenate([forest.key_answers[kept_keys], *(each.answers for each in new)]),
    }
