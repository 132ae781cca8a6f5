"""The edges of the rule for labels: ties, precision, unknown owners, and ensembles."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_array_equal

import treecomp
from tests.inputs.labels.test_label_grid import from_file
from tests.support import predict_command
from tests.support.gathering import gather, plain_schema, schema_of, train, trainer_scores
from treecomp import InputError
from treecomp.artifact import container

RANDOM = np.random.default_rng(0)


def codes(labels, column, **options):
    schema = plain_schema(1, names="c", category_labels=(tuple(labels),), categorical_features=(0,))
    return gather(pd.DataFrame({"c": column}), schema, **options)[:, 0].tolist()


def test_an_exact_match_comes_first():
    assert codes(["007", "7", 7], np.array(["7", 7, "007", 7.0, "7.0"], object)) == [1, 2, 0, 2, 2]


def test_two_texts_match_only_if_equal():
    assert np.isnan(codes(["007", "1.10", "a"], ["7", "1.1", " a"])).all()


@pytest.mark.parametrize(
    ("labels", "column", "message"),
    [
        (["007", "7"], [7], "could be the label '007' or '7'"),
        ([2**53, 2**53 + 1], [float(2**53)], "cannot tell the label 9007199254740993"),
        ([5, 2**53], [float(2**53 + 1)], "cannot tell the label 9007199254740992"),
        (["a"], [b"a"], "Decode them"),
        (["16777217"], np.float32([16777217]), "cannot tell the label 16777217"),
        (["yes", "no"], [True], "its labels are words"),
        (["a", "b"], np.array(["a", 0], object), "both text and numbers"),
    ],
)
def test_a_value_that_could_be_several_labels_is_refused(labels, column, message):
    with pytest.raises(InputError, match=message):
        codes(labels, column)


@pytest.mark.parametrize("dtype", [int, float, object])
def test_numbers_for_labels_that_are_words_are_codes(dtype):
    assert codes(["z", "a"], np.array([1, 0], dtype)) == [1, 0]


def test_codes_for_labels_that_are_numerals_are_refused():
    with pytest.raises(InputError, match=r"'c' holds the label 0.*If the column holds codes, pass an array"):
        codes(["101", "205"], [0, 1])


def test_true_is_not_the_number_1_where_both_are_labels():
    values = [1, True, False, 0]
    assert codes(["1", "True", "False", "0"], np.array(values, object)) == [0, 1, 2, 3]
    schema = plain_schema(
        1, names="c", category_labels=(("1", "True", "False", "0"),), categorical_features=(0,)
    )
    assert gather({"c": values}, schema)[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("form", [np.array, list, scipy.sparse.csr_matrix, lambda rows: {"sku": rows[0][0]}])
def test_a_number_that_is_no_code_is_an_unseen_label(library, form):
    boosters = members(library, A=["a", "b", "c"], B=["a", "b", "c"])
    ensemble = treecomp.compile_many(boosters)
    calls = [ensemble["A"].predict, ensemble.predict_mean, partial(ensemble.predict_routed, keys=["B"])]
    for call in calls * 3:  # Later calls have a native reader.
        assert_array_equal(
            call(form([[2.0]]), unseen="error"), trainer_scores(boosters["A"], np.array([[2.0]]))
        )
        for number in (3, 999.0, 1.5, -7):
            with pytest.raises(InputError, match=f"the label {number}"):
                call(form([[number]]), unseen="error")


def test_an_error_is_raised_for_a_column_that_no_tree_uses():
    frame = pd.DataFrame({"x": RANDOM.normal(size=99), "kind": pd.Categorical(["only"] * 99)})
    model = treecomp.compile(train("lightgbm", frame, frame.x))
    assert_array_equal(model.predict(frame, unseen="error"), model.predict(frame.assign(kind="new")))
    with pytest.raises(InputError, match="'new'"):
        model.predict(frame.assign(kind="new"), unseen="error")
    with pytest.raises(InputError, match="unseen='skip'"):
        model.predict(np.zeros(2), unseen="skip")


def misleading_model(labels, used_labels, shops, order=("size", "shop")):
    """One list of labels and one categorical feature, which is not the list's owner."""
    size, shop = RANDOM.integers(used_labels, size=400), RANDOM.choice(shops, 400)
    frame = pd.DataFrame({"size": pd.Categorical.from_codes(size, labels, ordered=True), "shop": shop})
    frame = frame[list(order)]
    data = lightgbm.Dataset(frame, 2.0 * size + 5 * np.sin(shop), categorical_feature=["shop"])
    return lightgbm.train({"verbose": -1, "num_threads": 1, "min_data_per_group": 5}, data, 10), frame


def as_an_earlier_release_stored_it(model, path):
    model.save(path)
    packed = container.read(path)
    del packed.header["models"][0]["schema"]["highest_codes"]
    container.write(path, container.pack(packed.header, packed.blobs))
    return treecomp.load(path)


@pytest.mark.parametrize("order", [("size", "shop"), ("shop", "size")])
@pytest.mark.parametrize(
    ("labels", "used_labels", "shops"),
    [
        ([10, 20, 30, 40], 4, range(4)),
        ([1, 2, 3, 4], 4, range(3)),
        ([10, 20, 30, 40], 4, range(100, 109)),
        ([10, 20, 30, 40, 50], 4, range(5)),
        ([0.5, 1.5], 2, range(2)),
    ],
)
def test_labels_are_never_given_to_the_wrong_column(labels, used_labels, shops, order, tmp_path):
    booster, frame = misleading_model(labels, used_labels, shops, order)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = treecomp.compile(booster)
    older = as_an_earlier_release_stored_it(model, tmp_path / "old.tcm")
    for each in (model, treecomp.compile(booster.dump_model()), older):
        assert_array_equal(each.predict(frame), booster.predict(frame))
        for rows in (frame.iloc[0], frame.astype(float), frame.astype(str)):
            with pytest.raises(InputError, match=r"does not say|'size' holds text"):
                each.predict(rows)
        with pytest.raises(InputError, match="does not say"):
            from_file(each, tmp_path / "rows.csv")


def test_booleans_are_not_taken_for_the_codes_of_truth_words(tmp_path):
    frame = pd.DataFrame({"paid": pd.Categorical(["True", "False"] * 40, ["True", "False"], ordered=True)})
    booster = train("lightgbm", frame, frame.paid.cat.codes)
    model = treecomp.compile(booster)
    with pytest.raises(InputError, match="does not say"):
        model.predict(frame == "True")
    (tmp_path / "rows.csv").write_text("paid\nTRUE\nFALSE\n")
    assert_array_equal(from_file(model, tmp_path / "rows.csv"), booster.predict(frame[:2]))


def test_words_show_which_column_owns_them(tmp_path):
    booster, frame = misleading_model(["S", "M", "L", "XL"], 4, range(4))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model, wanted = treecomp.compile(booster), booster.predict(frame)
    assert_array_equal(model.predict(frame.astype({"size": str})), wanted)
    assert_array_equal(model.predict(frame.iloc[0]), wanted[:1])
    assert_array_equal(from_file(model, tmp_path / "rows.csv"), wanted)


def test_flags_counts_and_fractions_do_not_put_the_owner_in_doubt(tmp_path):
    frame = pd.DataFrame({"store": pd.Categorical(RANDOM.integers(1, 13, 900))})
    frame = frame.assign(flag=RANDOM.integers(2, size=900), weekday=RANDOM.integers(7, size=900))
    frame["rating"] = RANDOM.uniform(-1, 12, 900).clip(0, 11)
    booster = train("lightgbm", frame, np.sin(frame.astype(float)).sum(axis=1))
    model = treecomp.compile(booster)
    for each in (model, as_an_earlier_release_stored_it(model, tmp_path / "old.tcm")):
        assert_array_equal(each.predict(frame.astype({"store": int})), booster.predict(frame))


def members(library, **labels):
    """A booster for each name, trained on those labels."""
    frames = {name: pd.DataFrame({"sku": pd.Categorical(own * 40, own)}) for name, own in labels.items()}
    return {name: train(library, frame, frame.sku.cat.codes) for name, frame in frames.items()}


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("library", "unseen"), [("xgboost", None), ("lightgbm", "error")])
def test_only_a_rows_own_member_can_refuse_it(library, unseen, form):
    boosters = members(library, A=["a", "b"], B=["c", "d"])
    elsewhere = pd.DataFrame({"other": RANDOM.normal(size=50)})
    ensemble = treecomp.compile_many(boosters | {"C": train(library, elsewhere, elsewhere.other)})
    rows, keys = form({"sku": ["a", "d", "b", None] * 300}), ["A", "B", "A", "B"] * 300
    wanted = [ensemble.member(key).predict(rows[row : row + 1])[0] for row, key in enumerate(keys[:4])]
    assert_array_equal(ensemble.predict_routed(rows, keys, unseen=unseen), wanted * 300)
    with pytest.raises(InputError, match=r"Member 'A'.*'sku' holds the label 'd'"):
        ensemble.predict_routed(rows, [*keys[:-3], "A", "A", "A"], unseen=unseen)
    with pytest.raises(InputError, match=r"Member 'C'.*'other'"):
        ensemble.predict_routed(rows, [*keys[:-1], "C"], unseen=unseen)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_codes_that_mean_different_labels_to_the_members_are_refused(library):
    unlike = treecomp.compile_many(members(library, A=["a", "b"], B=["b", "c"]))
    alike = treecomp.compile_many(members(library, A=["a", "b"], B=["a", "b", "c"]))
    array = np.array([[1.0]])
    for rows in (array, [[1]], scipy.sparse.csr_matrix(array), pd.DataFrame({"sku": [1]})) * 2:
        for method in (unlike.predict, unlike.predict_mean, unlike.predict_sum, unlike.explain):
            with pytest.raises(InputError, match=r"code column .* differently"):
                method(rows)
        assert_array_equal(unlike.predict_mean(rows, weights=[0, 1]), unlike["B"].predict(array))
    assert_array_equal(alike.predict(array)[:, 1], alike["B"].predict(array))
    assert_array_equal(unlike.predict_routed(array, ["B"]), unlike["B"].predict(array))
    assert_array_equal(unlike.predict(pd.DataFrame({"sku": ["b"]}))[:, 0], unlike["A"].predict(array))


def test_csc_with_unsorted_indices_is_scored_as_its_dense_form():
    dense = RANDOM.choice([0, 1.5, -2], (60, 3))
    booster = train("lightgbm", dense, dense.sum(axis=1))
    order = RANDOM.permutation(60)
    matrix = scipy.sparse.csc_matrix(dense)[order]
    assert not matrix.has_sorted_indices
    assert_array_equal(treecomp.compile(booster).predict(matrix), booster.predict(dense[order]))


def test_missing_zero_goes_by_the_training_code_whatever_the_frames_order():
    frame = pd.DataFrame({"c": pd.Categorical(list("abc") * 40)})
    wrapper = xgboost.XGBRegressor(n_estimators=3, missing=0, enable_categorical=True, n_jobs=1)
    wrapper.fit(frame, frame.c.cat.codes**2)
    reordered = frame.assign(c=frame.c.cat.reorder_categories(list("cab")))
    assert schema_of(wrapper).missing_value == 0
    assert_array_equal(treecomp.compile(wrapper).predict(reordered), wrapper.predict(frame))


def test_a_routed_file_never_gives_labels_to_the_wrong_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    booster, frame = misleading_model([10, 20, 30, 40, 50], 4, range(5), ("size", "shop"))
    frame.assign(key="a").to_csv("rows.csv", index=False)
    treecomp.compile_many({"a": booster}).save("all.tcm")
    with pytest.raises(InputError, match=r"line \d+, .* does not say"):
        predict_command.run("all.tcm", "rows.csv", "--route", "key")
