"""The SHAP values of a blend are the weighted mean of those that the trainers give for its members."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose

import treecomp
from tests.support.forests import assert_same_bits

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(700, 4)), columns=["a", "unit price", "c", "unused"]).assign(
    unused=0.0
)
LABEL = FRAME.a * FRAME["unit price"] + FRAME.c


def light(rows, label=LABEL, **settings):
    return lightgbm.train({"verbose": -1, "num_threads": 1, **settings}, lightgbm.Dataset(rows, label), 4)


def extreme(rows, label=LABEL, **settings):
    return xgboost.train({"nthread": 1, "max_depth": 3, **settings}, xgboost.DMatrix(rows, label), 4)


def contributions(booster, rows):
    if isinstance(booster, xgboost.Booster):
        return booster.predict(xgboost.DMatrix(rows), pred_contribs=True)
    return booster.predict(rows, pred_contrib=True)


def test_members_with_different_columns():
    columns = {"x": ["c", "a"], "y": ["unit price", "unused", "a"], "z": ["unit price", "c"]}
    boosters = {name: (extreme if name == "z" else light)(FRAME[own]) for name, own in columns.items()}
    ensemble = treecomp.compile_many(boosters)
    assert ensemble.feature_names == ("c", "a", "unit price", "unused")
    for weights in ({"x": 1, "y": 1, "z": 1}, {"x": 3, "y": 0, "z": -1}):
        want = pd.DataFrame(0.0, FRAME.index, [*ensemble.feature_names, "bias"])
        for name, own in columns.items():
            want[[*own, "bias"]] += contributions(boosters[name], FRAME[own]) * weights[name]
        values = ensemble.explain(FRAME, weights=weights, n_jobs=1)
        assert_allclose(values, want / sum(weights.values()), atol=1e-6)
        assert_allclose(
            values.sum(axis=1), ensemble.predict_mean(FRAME, weights=weights, raw_score=True), atol=1e-5
        )
        assert_same_bits(ensemble.explain(FRAME, weights=weights, n_jobs=3), values)
    # The member without a weight needs no column, and its own still have their place.
    assert_same_bits(
        ensemble.explain(FRAME.drop(columns="unused").iloc[5].to_dict(), weights=weights), values[5:6]
    )
    assert ensemble.explain(FRAME[:0]).shape == ensemble.explain([]).shape == (0, 5)
    with pytest.raises(treecomp.InputError, match=r"Member 'y'.*'unused'"):
        ensemble.explain(FRAME.drop(columns="unused"))


def test_columns_that_go_by_position_keep_their_place():
    boosters = [light(FRAME.to_numpy()), light(FRAME[FRAME.columns[::-1]])]
    ensemble = treecomp.compile_many(boosters)
    by_position = np.mean([contributions(booster, FRAME.to_numpy()) for booster in boosters], axis=0)
    assert_allclose(ensemble.explain(FRAME.to_numpy()), by_position, atol=1e-12)
    assert_allclose(ensemble.explain(FRAME, columns="position"), by_position, atol=1e-12)
    by_name = contributions(boosters[1], FRAME[FRAME.columns[::-1]])[:, [3, 2, 1, 0, 4]]
    assert_allclose(ensemble.explain(FRAME), (contributions(boosters[0], FRAME) + by_name) / 2, atol=1e-12)


def test_several_outputs_have_the_last_axis():
    grade = np.digitize(LABEL, [-1, 1])
    first = light(FRAME, grade, objective="multiclass", num_class=3)
    second = extreme(FRAME, grade, objective="multi:softprob", num_class=3)
    want = (contributions(first, FRAME).reshape(-1, 3, 5) + contributions(second, FRAME)) / 2
    assert_allclose(treecomp.compile_many([first, second]).explain(FRAME), want.swapaxes(1, 2), atol=1e-6)


def test_sparse_rows_give_sparse_values_as_in_lightgbm():
    matrix = scipy.sparse.random(700, 100, 0.2, "csr", random_state=0)
    boosters = [light(matrix, matrix[:, column].toarray().ravel()) for column in (3, 90)]
    values = treecomp.compile_many(boosters).explain(matrix)
    want = sum(contributions(booster, matrix) for booster in boosters) / 2
    assert_allclose(values.toarray(), want.toarray(), atol=1e-12)


def test_a_member_without_shap_values_is_named():
    ensemble = treecomp.compile_many({"plain": light(FRAME), "linear": light(FRAME, linear_tree=True)})
    with pytest.raises(treecomp.UnsupportedModelError, match=r"Member 'linear'.*weight 0"):
        ensemble.explain(FRAME)
    assert_same_bits(ensemble.explain(FRAME, weights=[1, 0]), ensemble["plain"].explain(FRAME))
