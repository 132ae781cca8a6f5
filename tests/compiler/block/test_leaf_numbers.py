"""Leaf numbers, against the installed trainers' own: the same values, shape and dtype."""

import lightgbm
import numpy as np
import pytest
from scipy import sparse

import treecomp
from tests.importers.test_corpus import ACCEPTED, load
from tests.support import kinds, reference
from tests.support.explaining import UNREADABLE, corpus_case, their_leaves, with_block
from tests.support.forests import RandomModel, Recipe
from tests.support.kinds import assert_identical
from tests.support.plans import with_all_tasks
from tests.support.targets import with_targets
from treecomp.errors import InputError

ROWS = kinds.training_data()[0]


@pytest.mark.parametrize(
    ("name", "target"), with_targets(name for name in ACCEPTED if name not in UNREADABLE)
)
def test_corpus(name, target):
    path, booster, rows = corpus_case(name)
    wanted = their_leaves(booster, rows)
    assert_identical(treecomp.compile(path, target=target).predict_leaves(rows), wanted)


@pytest.mark.parametrize("name", UNREADABLE)
def test_models_that_the_installed_xgboost_cannot_read(name):
    path, rows, _ = load(name)
    wanted = reference.leaf_ids(kinds.forest_of(path), rows).astype(np.float32)
    assert_identical(treecomp.compile(path).predict_leaves(rows), wanted)


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_of_model(kind):
    booster = kinds.trained(kind)
    rows = kinds.probes(booster)
    assert_identical(treecomp.compile(booster).predict_leaves(rows), their_leaves(booster, rows))


@pytest.mark.parametrize(
    ("kind", "start", "count"),
    [
        *(("lgb/multiclass", start, count) for start, count in [(0, 2), (1, 3), (3, None), (4, 99)]),
        ("lgb/binary", 2, 1),
        *((f"xgb/{kind}", 0, n) for kind in ("binary:logistic", "parallel", "vector-leaf") for n in (1, 3)),
    ],
)
def test_ranges(kind, start, count):
    booster, span = kinds.trained(kind), {"start_iteration": start, "num_iteration": count}
    assert_identical(
        treecomp.compile(booster).predict_leaves(ROWS, **span), their_leaves(booster, ROWS, **span)
    )


def test_xgboost_has_none_from_a_later_round():
    with pytest.raises(InputError, match="start_iteration=2"):
        treecomp.compile(kinds.trained("xgb/softprob")).predict_leaves(ROWS, start_iteration=2)


@pytest.mark.parametrize("kind", ["lgb/multiclass", "xgb/softprob"])
def test_any_number_of_rows(kind):
    booster, rows = kinds.trained(kind), np.tile(ROWS, (100, 1))
    model, wanted = treecomp.compile(booster), np.tile(their_leaves(booster, ROWS), (100, 1))
    for count in (0, 1, 2, 255, 256, 257, 513, len(rows)):
        assert_identical(model.predict_leaves(rows[:count], n_jobs=3), wanted[:count])


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("kind", ["lgb/multiclass", "xgb/softprob"])
def test_sparse_rows(kind, form):
    booster, rows = kinds.trained(kind), form(ROWS)
    assert_identical(treecomp.compile(booster).predict_leaves(rows), their_leaves(booster, rows))


@pytest.mark.parametrize("kind", ["lgb/multiclass", "xgb/pruned"])
def test_artifacts(kind, tmp_path):
    booster = kinds.trained(kind)
    treecomp.compile(booster).save(tmp_path / "plain.tcm")
    with_all_tasks(treecomp.compile(booster)).save(tmp_path / "explaining.tcm")
    for name, jit in (("plain.tcm", True), ("explaining.tcm", False)):
        assert_identical(
            treecomp.load(tmp_path / name, jit=jit).predict_leaves(ROWS), their_leaves(booster, ROWS)
        )


@pytest.mark.parametrize("leaves", [31, 700])
@pytest.mark.parametrize("block", [256, 512])
def test_each_block_width(leaves, block):
    made = RandomModel(Recipe(0, leaves=leaves, trees=19, categories=5))
    text, rows = made.lightgbm_text(), made.rows(1100)
    wanted = their_leaves(lightgbm.Booster(model_str=text), rows)
    assert_identical(with_block(text, "leaves", block, rows), wanted)
