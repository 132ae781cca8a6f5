"""`explain_routed`, and backgrounds: an ensemble's values are made of those of its members."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import treecomp
from tests.runtime.ensemble.test_shap import FRAME, LABEL, contributions, extreme, light
from tests.support import labelled
from tests.support.coalitions import assert_agree, values_by_definition
from tests.support.kinds import answer

COLUMNS = {"x": ["c", "a"], "y": ["unit price", "unused", "a"], "z": ["unit price", "c"]}
KEYS = np.random.default_rng(0).choice(list(COLUMNS), len(FRAME))


@pytest.fixture(scope="module")
def boosters():
    return {name: (extreme if name == "z" else light)(FRAME[own]) for name, own in COLUMNS.items()}


@pytest.fixture(scope="module")
def ensemble(boosters):
    return treecomp.compile_many(boosters)


def routed(ensemble, values_of, keys=KEYS):
    wanted = pd.DataFrame(0.0, range(len(keys)), [*ensemble.feature_names, "bias"])
    for name, own in COLUMNS.items():
        wanted.loc[keys == name, [*own, "bias"]] = values_of(name, own)[keys == name]
    return wanted.to_numpy()


def test_each_row_has_its_members_values_in_every_form(ensemble, boosters):
    got = ensemble.explain_routed(FRAME, KEYS, n_jobs=1)
    assert_allclose(
        got, routed(ensemble, lambda name, own: contributions(boosters[name], FRAME[own])), atol=1e-6
    )
    assert_allclose(got.sum(axis=1), ensemble.predict_routed(FRAME, KEYS, raw_score=True), atol=1e-5)
    keyed = FRAME.assign(store=KEYS)
    for rows in (keyed, keyed.iloc[:, ::-1], pl.from_pandas(keyed), keyed.to_dict("records")):
        assert_array_equal(ensemble.explain_routed(rows, "store", n_jobs=3), got)
    request = keyed.loc[3, [*COLUMNS[KEYS[3]], "store"]].to_dict()  # It has only its member's columns.
    assert_array_equal(ensemble.explain_routed(request, "store"), got[3:4])
    assert ensemble.explain_routed(FRAME[:0], KEYS[:0]).shape == (0, 5)


def test_unknown_keys(ensemble):
    keys = ["x", "nobody", "y"]
    with pytest.raises(treecomp.InputError, match="nobody"):
        ensemble.explain_routed(FRAME[:3], keys)
    known = ensemble.explain_routed(FRAME[:3], ["x", "z", "y"])
    assert_array_equal(ensemble.explain_routed(FRAME[:3], keys, default="z"), known)
    known[1] = np.nan
    assert_array_equal(ensemble.explain_routed(FRAME[:3], keys, default=np.nan), known)


def test_each_member_is_compared_with_the_whole_background(ensemble, boosters):
    rows, others = FRAME[:30], FRAME[30:50]
    weights = np.arange(20)

    def by_definition(name, own):
        return values_by_definition(
            lambda mixed: answer(boosters[name], mixed, raw=True), rows[own], others[own], weights
        )[:, 0]

    background = ensemble.background(others, weights=weights)
    wanted = routed(ensemble, by_definition, KEYS[:30])
    for given in (rows, rows.to_dict("records")):
        assert_allclose(ensemble.explain_routed(given, KEYS[:30], background=background), wanted, atol=1e-6)


def test_a_blend_against_a_background(ensemble, boosters):
    weights = {"x": 3, "y": 1, "z": -1}

    def blend(rows):
        parts = (answer(boosters[name], rows[own], raw=True) * weights[name] for name, own in COLUMNS.items())
        return sum(parts) / 3

    rows = FRAME[list(ensemble.feature_names)]
    wanted = values_by_definition(blend, rows[:9], rows[9:40])[:, 0]
    for background in (FRAME[9:40], ensemble.background(FRAME[9:40])):
        assert_allclose(
            ensemble.explain(FRAME[:9], weights=weights, background=background), wanted, atol=1e-6
        )


def test_a_fault_of_the_background_names_it_and_the_member(ensemble):
    for call in (ensemble.explain, lambda rows, **options: ensemble.explain_routed(rows, KEYS, **options)):
        with pytest.raises(treecomp.InputError, match=r"Member 'x'.*The background.*'c'"):
            call(FRAME, background=FRAME.drop(columns="c"))


def test_several_outputs_and_arrays():
    rows = FRAME.to_numpy()
    classes = np.digitize(LABEL, [-1, 1])
    boosters = [light(rows, classes, objective="multiclass", num_class=3, num_leaves=size) for size in (4, 9)]
    keys = np.arange(len(rows)) % 2
    each = np.array([contributions(booster, rows).reshape(-1, 3, 5) for booster in boosters])
    ensemble = treecomp.compile_many(boosters)
    got = ensemble.explain_routed(rows, keys)
    assert got.shape == ensemble.explain(rows).shape
    assert_agree(got, each[keys, np.arange(len(rows))].swapaxes(1, 2))


def test_sparse_rows():
    rows = scipy.sparse.random(400, 200, density=0.2, format="csr", random_state=0)
    boosters = [light(rows, rows[:, start : start + 9].sum(axis=1).A1) for start in (0, 100)]
    keys = np.arange(400) % 2
    each = np.array([contributions(booster, rows).toarray() for booster in boosters])
    assert_agree(treecomp.compile_many(boosters).explain_routed(rows, keys).toarray(), each[keys, range(400)])


def test_members_with_labels_of_their_own():
    frames = [labelled.make_frame(400, 0), labelled.make_frame(400, 1, cities=labelled.CITIES[::-2])]
    boosters = [labelled.train_lightgbm(frame) for frame in frames]
    keys = np.arange(400) % 2
    each = np.array([contributions(booster, frames[0]) for booster in boosters])
    assert_agree(treecomp.compile_many(boosters).explain_routed(frames[0], keys), each[keys, range(400)])


def test_a_member_without_values_matters_only_to_its_own_rows():
    ensemble = treecomp.compile_many({"linear": light(FRAME, linear_tree=True), "plain": light(FRAME)})
    assert_array_equal(
        ensemble.explain_routed(FRAME[:2], ["plain"] * 2), ensemble["plain"].explain(FRAME[:2])
    )
    with pytest.raises(treecomp.UnsupportedModelError, match=r"'linear'.*route no row"):
        ensemble.explain_routed(FRAME[:2], ["plain", "linear"])
