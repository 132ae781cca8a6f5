"""Members that share their binning give the bits that their trainers give."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import treecomp
from tests.runtime.ensemble.members import TARGETS, train, trainers_scores
from tests.support.forests import assert_same_bits
from treecomp.compiler.ensemble import plan
from treecomp.runtime.ensemble.linked import ROWS_BEFORE_PLANNING


@pytest.fixture
def planned(monkeypatch):
    """The shared ranks that have been planned."""
    plans = []
    plan_shared_ranks = plan.plan_shared_ranks

    def record(*arguments):
        shared = plan_shared_ranks(*arguments)
        plans.extend([shared] if shared else [])
        return shared

    monkeypatch.setattr(plan, "plan_shared_ranks", record)
    return plans


def uses_shared_ranks(planned, predict, *arguments, **options):
    """Native code decides that. It does if spoiling their bounds changes the answer."""
    answer = predict(*arguments, **options)
    bounds = [shared.bounds.copy() for shared in planned]
    for shared in planned:
        shared.bounds[:] = np.inf
    spoilt = predict(*arguments, **options)
    for shared, kept in zip(planned, bounds, strict=False):
        shared.bounds[:] = kept
    return not np.array_equal(answer, spoilt, equal_nan=True)


@pytest.mark.parametrize("target", TARGETS)
def test_rows_on_and_beside_every_members_thresholds(mixed, target, planned):
    sources, rows, want = mixed
    ensemble = treecomp.compile_many(sources, target=target, n_jobs=1)
    # Whole blocks, short ones, and a rest for the row kernel.
    for count, n_jobs in [(len(rows), 1), (len(rows), 3), (513, 1), (200, 1)]:
        assert_same_bits(ensemble.predict(rows[:count], raw_score=True, n_jobs=n_jobs), want[:count])
        assert uses_shared_ranks(planned, ensemble.predict, rows[:count], raw_score=True, n_jobs=n_jobs)
    assert planned[0].channels["digit_count"].min() > 1


def test_a_union_of_over_65535_thresholds(planned):
    random = np.random.default_rng(0)
    boosters = [
        train(random.lognormal(size=(4000, 1)), random.normal(size=4000), 14, max_bin=4000, num_leaves=255)
        for _ in range(64)
    ]
    ensemble = treecomp.compile_many(boosters, n_jobs=1)
    thresholds = boosters[0].trees_to_dataframe().threshold.dropna().to_numpy(float)
    rows = np.concatenate([thresholds, np.nextafter(thresholds, np.inf), [np.nan, 0, np.inf]])[::2, None]
    assert_same_bits(ensemble.predict(rows), np.column_stack([each.predict(rows) for each in boosters]))
    assert uses_shared_ranks(planned, ensemble.predict, rows)
    assert planned[0].channels["digit_bits"].sum() > 16


def test_members_with_columns_and_labels_of_their_own(planned):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(2500, 5)), columns=list("abcde"))
    frame["flag"] = random.integers(2, size=len(frame))
    frame["shop"] = random.choice(list("pqrstu"), len(frame))
    label = np.log(frame.a * frame.b / frame.e) + frame.flag + (frame.shop < "s")
    typed = [
        frame.drop(columns="cd"[seed % 2]).astype(
            {"shop": pd.CategoricalDtype(random.permutation(list("pqrstu")))}
        )
        for seed in range(16)
    ]
    boosters = [train(rows[seed::16], label[seed::16], 5) for seed, rows in enumerate(typed)]
    want = np.column_stack([booster.predict(rows) for booster, rows in zip(boosters, typed, strict=True)])
    ensemble = treecomp.compile_many(boosters)
    for _ in range(3):  # The last goes through a reader.
        assert_same_bits(ensemble.predict(frame), want)
    assert uses_shared_ranks(planned, ensemble.predict, frame)
    assert len(planned) == 1

    # The members with a weight need no column "c", so it is neither staged nor ranked.
    weights = np.arange(16) % 2 == 0
    assert_same_bits(ensemble.predict_sum(frame, weights=weights), sum(want.T[weights]))
    assert uses_shared_ranks(planned, ensemble.predict_sum, frame, weights=weights)


def test_sparse_rows_that_are_made_dense(mixed, planned):
    sources, rows, _ = mixed
    matrix = scipy.sparse.csr_matrix(np.where(np.abs(rows) < 1e-30, 0, rows))
    want = np.column_stack([trainers_scores(source, matrix) for source in sources[:31]])
    ensemble = treecomp.compile_many(sources[:31], n_jobs=1)
    assert_same_bits(ensemble.predict(matrix, raw_score=True), want)
    assert uses_shared_ranks(planned, ensemble.predict, matrix, raw_score=True)


def test_small_calls_share_once_they_add_up(mixed, planned):
    sources, rows, want = mixed
    ensemble = treecomp.compile_many(sources, n_jobs=1)
    ensemble.predict(rows[:500], raw_score=True)
    assert not planned
    for _ in range(ROWS_BEFORE_PLANNING // 500):
        assert_same_bits(ensemble.predict(rows[:500], raw_score=True), want[:500])
    assert uses_shared_ranks(planned, ensemble.predict, rows[:500], raw_score=True)


def test_two_members_bin_for_themselves(mixed, planned):
    sources, rows, want = mixed
    ensemble = treecomp.compile_many(sources[:2])
    assert_same_bits(ensemble.predict(rows, raw_score=True), want[:, :2])
    assert not uses_shared_ranks(planned, ensemble.predict, rows, raw_score=True)
