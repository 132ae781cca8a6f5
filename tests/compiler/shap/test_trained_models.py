"""SHAP values of trained models, against the installed trainers' own."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

import treecomp
from tests.importers.test_corpus import ACCEPTED, load
from tests.support import kinds
from tests.support.explaining import (
    OUTDATED,
    UNREADABLE,
    assert_close,
    check_values,
    corpus_case,
    shapley_values,
    their_values,
)
from tests.support.plans import selector_of, stored_of, with_all_tasks
from tests.support.targets import with_targets
from treecomp.errors import IncompatibleTargetError, InputError, UnsupportedModelError

LINEAR = [name for name in ACCEPTED if "linear" in name]
VECTOR_LEAVES = [name for name in ACCEPTED if "vector-leaf" in name]
WITHOUT_COVERS = "xgb-2.1.4-vector-leaf"
ROWS = kinds.training_data()[0]


@pytest.mark.parametrize(
    ("name", "target"),
    with_targets(name for name in ACCEPTED if name not in LINEAR + VECTOR_LEAVES + UNREADABLE),
)
def test_corpus(name, target):
    path, booster, rows = corpus_case(name)
    rows = rows[:: 1 + len(rows) // 300]
    wanted = their_values(booster, rows)
    check_values(treecomp.compile(path, target=target), rows, wanted)


@pytest.mark.parametrize("kind", [kind for kind in kinds.KINDS if not ("linear" in kind or "vector" in kind)])
def test_every_kind_of_model(kind):
    booster = kinds.trained(kind)
    rows = np.vstack([ROWS[:100], kinds.probes(booster)[::7]])
    check_values(treecomp.compile(booster), rows, their_values(booster, rows))


@pytest.mark.parametrize("name", sorted({*VECTOR_LEAVES, *UNREADABLE} - {WITHOUT_COVERS}))
def test_models_that_need_a_new_xgboost(name):
    """It explains vector leaves only from 3.4 on, so the formula is asked too."""
    path, rows, _ = load(name)
    model = treecomp.compile(path)
    check_values(model, rows, shapley_values(stored_of(model).forest, rows))
    if kinds.XGBOOST_VERSION >= (3, 4) and name not in OUTDATED:
        _, booster, rows = corpus_case(name)
        check_values(model, rows, their_values(booster, rows))


@pytest.mark.parametrize("kind", ["lgb/multiclass", "lgb/rf", "lgb/dart"])
@pytest.mark.parametrize(("start", "count"), [(0, 2), (1, 3), (3, None), (4, 99), (-1, 0)])
def test_lightgbm_ranges(kind, start, count):
    booster, span = kinds.trained(kind), {"start_iteration": start, "num_iteration": count}
    check_values(treecomp.compile(booster), ROWS, their_values(booster, ROWS, **span), **span)


def test_a_range_without_trees_is_all_zeros():
    values = treecomp.compile(kinds.trained("lgb/multiclass")).explain(ROWS, start_iteration=kinds.ROUNDS)
    np.testing.assert_array_equal(values, np.zeros((len(ROWS), 18)), strict=True)


@pytest.mark.parametrize("kind", ["xgb/softprob", "xgb/parallel", "xgb/dart"])
@pytest.mark.parametrize("count", [1, 3])
def test_xgboost_ranges(kind, count):
    booster = kinds.trained(kind)
    wanted = their_values(booster, ROWS, num_iteration=count)
    check_values(treecomp.compile(booster), ROWS, wanted, num_iteration=count)


def test_the_best_iteration_is_where_values_stop():
    booster = kinds.train_lightgbm({})
    booster.best_iteration = 2
    model = treecomp.compile(booster)
    check_values(model, ROWS, their_values(booster, ROWS, num_iteration=2))
    check_values(model, ROWS, their_values(booster, ROWS, num_iteration=-1), num_iteration=-1)


@pytest.mark.parametrize(("kind", "shape"), [("xgb/binary:logistic", ()), ("xgb/softprob", (3,))])
def test_a_base_margin_goes_into_the_bias(kind, shape):
    booster, margin = kinds.trained(kind), np.random.default_rng(0).normal(size=(len(ROWS), *shape))
    wanted = their_values(booster, ROWS, base_margin=margin)
    check_values(treecomp.compile(booster), ROWS, wanted, base_margin=margin)


@pytest.mark.parametrize("kind", ["lgb/binary", "lgb/multiclass", "xgb/binary:logistic", "xgb/softprob"])
def test_a_row_has_the_same_bits_in_any_batch(kind):
    model, rows = treecomp.compile(kinds.trained(kind)), np.tile(ROWS, (20, 1))
    whole = model.explain(rows, n_jobs=1)
    for count in (0, 1, 2, 15, 16, 17, 33, 127, 129, 255, 256, 257, 513):
        np.testing.assert_array_equal(model.explain(rows[7 : 7 + count]), whole[7 : 7 + count], strict=True)
    np.testing.assert_array_equal(model.explain(rows[3]), whole[3:4], strict=True)
    np.testing.assert_array_equal(model.explain(np.asfortranarray(rows), n_jobs=3), whole)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_values_follow_the_models_columns_whatever_the_frames_order(library):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"unused": np.zeros(300), "size": random.normal(size=300)})
    frame["colour"] = pd.Categorical(random.choice(["red", "green", "blue", None], 300))
    labels = frame["size"] * (frame["colour"] == "red")
    if library == "lightgbm":
        booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame, labels), 5)
    else:
        booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(frame, labels, enable_categorical=True), 5)
    wanted = their_values(booster, frame)
    assert wanted.any(axis=0).tolist() == [False, True, True, True]
    check_values(treecomp.compile(booster), frame[["colour", "unused", "size"]], wanted)


@pytest.mark.filterwarnings("ignore:Converting data to scipy")
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array])
@pytest.mark.parametrize("kind", ["lgb/binary", "lgb/multiclass"])
def test_lightgbm_gives_sparse_values_for_sparse_rows(kind, form):
    booster, rows = kinds.trained(kind), form(ROWS * (np.arange(ROWS.size).reshape(ROWS.shape) % 3 > 0))
    model = treecomp.compile(booster)
    got, wanted = model.explain(rows), their_values(booster, rows)
    assert type(got) is type(wanted)
    for ours, theirs in zip(got, wanted, strict=True) if isinstance(got, list) else [(got, wanted)]:
        assert type(ours) is type(theirs)
        assert_close(ours.toarray(), theirs.toarray(), model.predict(rows, raw_score=True))


def test_xgboost_takes_absent_entries_as_missing():
    booster, rows = kinds.trained("xgb/softprob"), sparse.csr_matrix(ROWS)
    check_values(treecomp.compile(booster), rows, their_values(booster, rows))


def test_a_wide_sparse_model_stays_sparse():
    rows = sparse.hstack([sparse.csr_matrix((len(ROWS), 20_000)), sparse.csr_matrix(ROWS[:, [0, 2]])]).tocsr()
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(rows, ROWS[:, 0]), 3)
    got, wanted = treecomp.compile(booster).explain(rows), their_values(booster, rows)
    assert got.shape == wanted.shape and got.nnz <= 3 * len(ROWS)
    assert abs(got - wanted).max() < 1e-9


@pytest.mark.parametrize("kind", ["lgb/multiclass", "xgb/softprob"])
def test_artifacts(kind, tmp_path):
    booster = kinds.trained(kind)
    model, wanted = treecomp.compile(booster), their_values(booster, ROWS)
    model.save(tmp_path / "plain.tcm")
    with_all_tasks(model).save(tmp_path / "explaining.tcm")
    check_values(treecomp.load(tmp_path / "plain.tcm"), ROWS, wanted)
    with pytest.raises(IncompatibleTargetError, match="--explain"):
        treecomp.load(tmp_path / "plain.tcm", jit=False).explain(ROWS)
    loaded = treecomp.load(tmp_path / "explaining.tcm", jit=False)
    check_values(loaded, ROWS, wanted)
    check_values(pickle.loads(pickle.dumps(loaded)), ROWS, wanted)
    check_values(loaded, ROWS, their_values(booster, ROWS, num_iteration=2), num_iteration=2)


def test_code_is_compiled_when_first_asked_for_and_then_cached(tmp_path):
    models = [treecomp.compile(kinds.trained("lgb/binary"), cache=tmp_path) for _ in range(2)]
    for model in models:
        model.predict(ROWS)
    for model, origin in zip(models, ("compiled", "cache"), strict=True):
        model.explain(ROWS)
        assert selector_of(model).selected_code("explain").origin == origin


@pytest.mark.parametrize(
    ("name", "cause"), [*((name, "linear") for name in LINEAR), (WITHOUT_COVERS, "covers")]
)
def test_models_without_values_are_refused(name, cause):
    path, rows, _ = load(name)
    with pytest.raises(UnsupportedModelError, match=f"no SHAP values.*{cause}"):
        treecomp.compile(path).explain(rows)


@pytest.mark.parametrize(
    ("kind", "options", "fault"),
    [
        ("xgb/softprob", {"start_iteration": 1}, "start_iteration=1"),
        ("xgb/softprob", {"num_iteration": 99}, "outside the model"),
        ("xgb/softprob", {"base_margin": np.zeros(len(ROWS))}, r"\(400, 3\)"),
        ("lgb/binary", {"base_margin": np.zeros(len(ROWS))}, "base_margin"),
        ("lgb/binary", {"X": ROWS[:, :4]}, "4 columns"),
    ],
)
def test_bad_calls_are_refused(kind, options, fault):
    with pytest.raises(InputError, match=fault):
        treecomp.compile(kinds.trained(kind)).explain(**{"X": ROWS} | options)
