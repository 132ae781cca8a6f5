"""XGBoost's legacy binary format, and the older releases' order of addition."""

import codecs
import gzip
import json
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

import treecomp
from tests.importers.test_corpus import LEGACY, load
from tests.importers.test_damage import assert_damaged
from tests.importers.test_refusals import assert_refused
from tests.support import reference
from tests.support.explaining import assert_close
from tests.support.kinds import answer, assert_identical, forest_of, probes, train_xgboost
from tests.support.legacy_xgboost import legacy_bytes
from treecomp.errors import ModelError
from treecomp.importers.xgboost import legacy

RELEASES = [(0, 90), (1, 0), (1, 2), (1, 3), (1, 4), (1, 6), (2, 1)]
OBJECTIVES = [
    {"objective": "reg:squarederror"},
    {"objective": "binary:logistic"},
    {"objective": "count:poisson"},
    {"objective": "reg:tweedie"},
    {"objective": "multi:softprob", "num_class": 3},
]
SHAPES = [{}, {"tree_method": "exact", "gamma": 4}, {"num_parallel_tree": 2, "subsample": 0.7}]
DART = {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}


def data_of(name):
    return load(name)[0].read_bytes()


def assert_answers_as_saved(source, name):
    _, rows, [(raw, _)] = load(name)
    assert_identical(reference.raw_scores(forest_of(source), rows), raw)


@settings(max_examples=40)
@given(
    release=st.sampled_from(RELEASES),
    objective=st.sampled_from(OBJECTIVES),
    shape=st.sampled_from(SHAPES),
    is_dart=st.booleans(),
    base_score=st.floats(2**-6, 1 - 2**-6, width=32),
    depth=st.integers(1, 6),
    rounds=st.integers(1, 6),
)
def test_trees_of_the_installed_xgboost_in_each_releases_file(
    release, objective, shape, is_dart, base_score, depth, rounds
):
    params = {"numeric": True, "base_score": base_score, "max_depth": depth, **objective, **shape}
    booster = train_xgboost(params | DART if is_dart else params, rounds)
    rows = probes(booster)[::5]
    margins = answer(train_xgboost(params, rounds=0), rows, raw=True)
    # Before 1.0 the file holds the margin. Newer releases take a class's base score as one, as old ones do.
    stored_score = margins.flat[0] if release < (1, 0) else base_score
    data = legacy_bytes(json.loads(booster.save_raw("json")), release, stored_score)
    if release < ((1, 4) if is_dart else (1, 3)):
        wanted = answer(booster, rows, raw=True, base_margin=np.zeros_like(margins)) + margins
    else:
        wanted = answer(booster, rows, raw=True)
    assert_identical(treecomp.compile(data).predict(rows, raw_score=True), wanted)


@pytest.mark.parametrize("name", ["xgb-1.7.6-legacy-binary", "xgb-1.7.6-legacy-dart"])
def test_the_tests_writer_gives_xgboosts_own_bytes(name):
    document = json.loads(json.dumps(legacy.read_document(data_of(name)), default=np.ndarray.tolist))
    learner = document["learner"]
    base_score = float(learner["learner_model_param"]["base_score"])
    assert legacy_bytes(document, (1, 7), base_score, learner["attributes"]) == data_of(name)


@pytest.mark.parametrize("name", LEGACY)
def test_leaves_shap_values_and_given_margins_are_those_of_the_saving_release(name):
    path, rows, [(raw, _)] = load(name)
    theirs = np.load(path.with_name("other.npz"))
    rows = rows[: len(theirs["leaves"])]
    model = treecomp.compile(path)
    assert_identical(model.predict_leaves(rows), theirs["leaves"].astype(np.float32))
    assert_identical(model.predict(rows, raw_score=True, base_margin=theirs["margin"]), theirs["from_margin"])
    values = model.explain(rows)
    assert_close(values.sum(axis=-1), raw[: len(rows)], raw)
    if name != "xgb-0.90-legacy-dart":  # 0.90 left out the trees' weights, so its values miss the score.
        assert_close(values, theirs["shap"], raw)


@pytest.mark.parametrize("name", ["xgb-0.90-legacy-binary", "xgb-1.0.2-legacy-softprob"])
def test_the_margin_comes_last_however_the_model_is_held_and_called(name, tmp_path):
    path, rows, [(raw, _)] = load(name)
    model = treecomp.compile(path)
    model.save(tmp_path / "model.tcm")
    for copy in (model, treecomp.load(tmp_path / "model.tcm"), pickle.loads(pickle.dumps(model))):
        for count in (1, 7, 100, len(rows)):
            assert_identical(copy.predict(rows[:count], raw_score=True), raw[:count])
    singly = [model.predict(row[None], raw_score=True) for row in rows]
    assert_identical(np.concatenate(singly), raw)


def test_sparse_rows():
    path, rows, [(raw, _)] = load("xgb-0.90-legacy-poisson")
    present = np.nonzero(~np.isnan(rows))
    sparse = csr_matrix((rows[present], present), rows.shape)
    assert_identical(treecomp.compile(path).predict(sparse, raw_score=True), raw)


def test_an_ensemble_keeps_each_members_order():
    names = ["xgb-0.90-legacy-dart", "xgb-1.7.6-legacy-dart", "xgb-1.0.2-regression"]
    ensemble = treecomp.compile_many([load(name)[0] for name in names])
    for member, name in enumerate(names):
        _, rows, [(raw, _)] = load(name)
        for count in (1, len(rows)):
            scores = ensemble.predict(rows[:count], raw_score=True)
            assert_identical(scores[:, member], raw[:count].astype(np.float64))


@pytest.mark.parametrize(("start", "count"), [(0, 2), (1, 3)])
def test_a_range_of_iterations_adds_the_margin_last(start, count):
    booster = train_xgboost({"numeric": True, "base_score": 0.3})
    rows = probes(booster)
    model = treecomp.compile(legacy_bytes(json.loads(booster.save_raw("json")), (1, 2), 0.3))
    sums = answer(booster, rows, raw=True, start=start, count=count, base_margin=np.zeros(len(rows)))
    scores = model.predict(rows, raw_score=True, start_iteration=start, num_iteration=count)
    assert_identical(scores, sums + np.float32(0.3))


def test_parallel_trees_are_one_iteration():
    assert forest_of(data_of("xgb-2.1.4-legacy-targets")).iteration_start.tolist() == [0, 4, 8]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "start",
    [b"\x1f\x8b", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b'{"', b"{L", b"\x80\x04"],
)
def test_a_base_score_whose_bytes_look_like_another_format(start, pack):
    data = start + data_of("xgb-0.90-legacy-dart")[len(start) :]
    assert forest_of(pack(data)).base_margin.tolist() == list(struct.unpack_from("<f", data))


def test_logitraw_from_1_3_has_two_readings():
    assert_refused(data_of("xgb-1.3.3-legacy-logitraw"), r"does not tell 1\.3\.0.*model\.json")


def test_settings_after_the_model_are_skipped():
    name = "xgb-0.90-legacy-dart"
    assert_answers_as_saved(data_of(name) + bytes(legacy.MAX_SETTINGS_BYTES), name)
    assert_damaged(data_of(name) * 3, "bytes follow its end")


@pytest.mark.parametrize("name", ["xgb-0.90-legacy-dart", "xgb-1.0.2-legacy-softprob"])
def test_every_cut_is_refused(name):
    data = data_of(name)
    for end in range(len(data)):
        with pytest.raises(ModelError):
            forest_of(data[:end])


# Offsets in a file with the magic word, the objective "reg:gamma" and the booster "dart".
BOOSTER = 4 + 136 + 8 + len("reg:gamma") + 8 + len("dart")
TREE = BOOSTER + 160
ROOT = TREE + 148


def with_number(offset, value):
    data = bytearray(data_of("xgb-1.7.6-legacy-dart"))
    struct.pack_into("<i", data, offset, value)
    return bytes(data)


@pytest.mark.parametrize(
    ("offset", "value", "fault"),
    [
        (8, 1, "not among its 1"),
        (12, -1, "num_class is"),
        (12, 2**31 - 1, "number of outputs"),
        (140, 2**31 - 1, "cut short in its objective's name"),
        (BOOSTER, -1, "cut short in its trees' outputs"),
        (BOOSTER, 4, "tree_info names an output"),
        (BOOSTER, 2**31 - 1, "tree 5"),
        (BOOSTER + 4, -1, "num_parallel_tree is"),
        (TREE, 0, "tree 0 has no root"),
        (TREE + 4, -1, "cut short in tree 0"),
        (TREE + 4, 2**31 - 1, "cut short in tree 0"),
        (TREE + 20, -1, "size_leaf_vector is"),
        (ROOT + 4, 0, "cycle"),
        (ROOT + 8, 1000, "out of range"),
    ],
)
def test_damage(offset, value, fault):
    assert_damaged(with_number(offset, value), fault)


@pytest.mark.parametrize(
    ("offset", "value", "advice"),
    [
        (24, 4, "format of XGBoost 4"),
        (TREE, 2, "several roots.*num_roots"),
        (TREE + 20, 3, "vector leaves.*model.json"),
    ],
)
def test_refusals(offset, value, advice):
    assert_refused(with_number(offset, value), advice)


@pytest.mark.parametrize("name", ["xgb-0.90-legacy-binary", "xgb-1.7.6-legacy-binary"])
def test_gblinear_is_refused(name):
    assert_refused(data_of(name).replace(b"\6\0\0\0\0\0\0\0gbtree", b"\10\0\0\0\0\0\0\0gblinear"), "gblinear")


def test_other_forms_are_refused():
    assert_refused(b"bs64\tAAAAPw==\n", "base64.*save_model")
    assert_refused(b"\0\5_reg_" + data_of("xgb-0.90-legacy-binary"), "holds a model.*save_model")
    assert_refused(pickle.dumps(data_of("xgb-0.90-legacy-binary")), "pickle")
