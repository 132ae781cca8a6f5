"""Members that get their row kernels' keys from the ensemble give the bits that their trainers give."""

import numpy as np
import pandas as pd
import pytest

import treecomp
from tests.runtime.ensemble.members import TARGETS, train
from tests.support.forests import assert_same_bits
from treecomp.compiler.ensemble import plan
from treecomp.runtime.ensemble.linked import CALLS_BEFORE_PLANNING


@pytest.fixture
def squads(monkeypatch):
    """The squads that have been planned."""
    planned = []
    plan_squad = plan.plan_squad

    def record(*arguments):
        squad = plan_squad(*arguments)
        planned.extend([squad] if squad else [])
        return squad

    monkeypatch.setattr(plan, "plan_squad", record)
    return planned


def uses_shared_keys(squads, predict, *arguments, **options):
    """Native code decides that. It does if spoiling their checkpoints changes the answer."""
    answer = predict(*arguments, **options)
    for squad in squads:
        squad.arrays["checkpoints"] ^= 0xFF
    spoilt = predict(*arguments, **options)
    for squad in squads:
        squad.arrays["checkpoints"] ^= 0xFF
    return not np.array_equal(answer, spoilt, equal_nan=True)


def warm_up(predict, *arguments, **options):
    for _ in range(CALLS_BEFORE_PLANNING):
        predict(*arguments, **options)


@pytest.mark.parametrize("target", TARGETS)
def test_rows_on_and_beside_every_members_thresholds(mixed, target, squads):
    sources, rows, want = mixed
    # A whole squad, and one of too few members to share.
    chosen = np.arange(130) % len(sources)
    ensemble = treecomp.compile_many([sources[index] for index in chosen], target=target, n_jobs=1)
    warm_up(ensemble.predict, rows[:1], raw_score=True)
    assert len(squads) == 1
    starts = np.cumsum(np.arange(len(rows)) % 6 + 1)
    pieces = np.split(rows, starts[starts < len(rows)])
    assert_same_bits(
        np.vstack([ensemble.predict(piece, raw_score=True) for piece in pieces]), want[:, chosen]
    )
    assert uses_shared_keys(squads, ensemble.predict, rows[:5], raw_score=True)


def test_members_with_columns_and_labels_of_their_own(squads):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(2000, 5)), columns=list("abcde"))
    frame["shop"] = random.choice(list("pqrstu"), len(frame))
    label = np.log(frame.a * frame.b / frame.e) + (frame.shop < "s")
    frame.loc[::7, "a"] = np.nan
    typed = [
        frame.drop(columns="cd"[seed % 2]).astype(
            {"shop": pd.CategoricalDtype(random.permutation(list("pqrstu")))}
        )
        for seed in range(40)
    ]
    boosters = [train(rows[seed::8], label[seed::8], 5) for seed, rows in enumerate(typed)]
    want = np.column_stack([booster.predict(rows[:9]) for booster, rows in zip(boosters, typed, strict=True)])
    ensemble = treecomp.compile_many(boosters, n_jobs=1)
    weights = np.arange(40) % 3 == 0
    for rows in frame[:3], frame[:3].to_dict("records"), frame[:1].to_dict("records")[0]:
        warm_up(ensemble.predict, rows)
        count = len(ensemble.predict(rows))
        assert_same_bits(ensemble.predict(rows), want[:count])
        assert_same_bits(ensemble.predict_sum(rows, weights=weights), sum(want[:count].T[weights]))
        assert uses_shared_keys(squads, ensemble.predict, rows)


def test_a_few_members_with_a_weight_make_their_own_keys(mixed, squads):
    sources, rows, want = mixed
    ensemble = treecomp.compile_many(sources, n_jobs=1)
    warm_up(ensemble.predict, rows[:1])
    for count, is_shared in (2, False), (len(sources) // 2, True):
        options = {"weights": np.arange(len(sources)) < count, "raw_score": True}
        assert_same_bits(ensemble.predict_sum(rows[:5], **options), sum(want[:5, :count].T))
        assert uses_shared_keys(squads, ensemble.predict_sum, rows[:5], **options) == is_shared


def test_a_few_calls_or_only_large_ones_plan_no_keys(mixed, squads):
    sources, rows, _ = mixed
    ensemble = treecomp.compile_many(sources, n_jobs=1)
    warm_up(ensemble.predict, rows[:600])
    for _ in range(CALLS_BEFORE_PLANNING - 1):
        ensemble.predict(rows[:1])
    assert not squads
    ensemble.predict(rows[:1])
    assert squads
