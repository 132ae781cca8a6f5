"""Threads share out an ensemble's members or its rows, and no bit depends on them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import treecomp
from tests.runtime.ensemble.members import train
from tests.support.forests import assert_same_bits
from treecomp.runtime import threads as pool

THREADS = 3


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """Makes any work worth a thread. It lists the counts of helpers that the pool is asked for."""
    monkeypatch.setattr("treecomp.runtime.linked_kernel.THREAD_SECONDS", 1e-12)
    monkeypatch.setattr("treecomp.runtime.ensemble.scorer.THREAD_SECONDS", 1e-12)
    counts = []
    pool_with = pool._pool_with
    monkeypatch.setattr(pool, "_pool_with", lambda helpers: counts.append(helpers) or pool_with(helpers))
    return counts


def threaded(asked, method, *arguments, **options):
    asked.clear()
    result = method(*arguments, n_jobs=THREADS, **options)
    assert max(asked) == THREADS - 1
    return result


def sum_in_order(scores, weights):
    return sum(column * weight for column, weight in zip(scores.T, weights, strict=True) if weight)


@pytest.mark.parametrize("member_count", [2, 150])
@pytest.mark.parametrize("row_count", [1, 7, 300, 1400, 3100])
def test_each_member_sums_and_quantiles(mixed, asked, member_count, row_count):
    sources, all_rows, all_scores = mixed
    chosen = np.arange(member_count) % len(sources)
    ensemble = treecomp.compile_many([sources[index] for index in chosen], n_jobs=1)
    rows, want = all_rows[:row_count], all_scores[:row_count, chosen]
    weights = np.random.default_rng(0).normal(size=member_count) * (np.arange(member_count) % 5 != 3)
    with np.errstate(all="ignore"):
        want_sum = sum_in_order(want, weights)
    for given in (
        rows,
        rows,
        pd.DataFrame(rows),
    ):  # The second has the entry, and later ones share keys or ranks.
        assert_same_bits(threaded(asked, ensemble.predict, given, raw_score=True), want)
        assert_same_bits(
            threaded(asked, ensemble.predict_sum, given, weights=weights, raw_score=True), want_sum
        )
        assert_same_bits(
            threaded(asked, ensemble.predict_quantiles, given, [0.2, 0.5]),
            ensemble.predict_quantiles(given, [0.2, 0.5], n_jobs=1),
        )


def test_a_sum_of_more_results_than_are_held_at_once(asked):
    random = np.random.default_rng(0)
    rows = random.normal(size=(1400, 3))
    settings = {"objective": "multiclass", "num_class": 20, "num_leaves": 3}
    boosters = [train(rows[seed::5], random.integers(20, size=280), 1, **settings) for seed in range(5)]
    ensemble = treecomp.compile_many(boosters * 20, n_jobs=1)
    want = sum([booster.predict(rows, raw_score=True) for booster in boosters] * 20)
    assert_same_bits(threaded(asked, ensemble.predict_sum, rows, raw_score=True), want)


def test_sparse_rows(asked):
    random = np.random.default_rng(0)
    rows = scipy.sparse.random(2000, 80, density=0.2, format="csr", random_state=0)
    boosters = [train(rows, random.normal(size=2000), 3) for _ in range(14)]
    ensemble = treecomp.compile_many(boosters, n_jobs=1)
    want = np.column_stack([booster.predict(rows) for booster in boosters])
    for count in 5, 2000:
        assert_same_bits(threaded(asked, ensemble.predict, rows[:count]), want[:count])


@pytest.mark.parametrize("row_count", [5, 3000])
def test_routing(mixed, asked, row_count):
    sources, rows, scores = mixed
    ensemble = treecomp.compile_many({str(index): source for index, source in enumerate(sources)}, n_jobs=1)
    keys = np.random.default_rng(0).integers(len(sources), size=row_count)
    got = threaded(asked, ensemble.predict_routed, rows[:row_count], keys, raw_score=True)
    assert_same_bits(got, scores[np.arange(row_count), keys])


@pytest.mark.parametrize("held_bytes", [1, 1 << 24])
def test_shap_values(asked, monkeypatch, held_bytes):
    monkeypatch.setattr("treecomp.runtime.ensemble.shap._HELD_BYTES", held_bytes)
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 4))
    ensemble = treecomp.compile_many([train(rows, random.normal(size=200), 3) for _ in range(7)], n_jobs=1)
    for count in 1, 200:
        assert_same_bits(
            threaded(asked, ensemble.explain, rows[:count]), ensemble.explain(rows[:count], n_jobs=1)
        )
