import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_array_equal

import treecomp
from tests.support.gathering import (
    assert_read_as_by_trainer,
    gather,
    plain_schema,
    read_piece,
    schema_of,
    train,
)
from tests.support.processes import run_python
from treecomp.errors import InputError
from treecomp.inputs import open_rows

X = np.random.default_rng(0).uniform(0, 100, (200, 6))
LIBRARIES = ["lightgbm", "xgboost"]


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    memory[:] = values
    return memory


LAYOUTS = {
    "C": X,
    "F": np.asfortranarray(X),
    "every second row": X[::2],
    "rows reversed": X[::-1],
    "columns reversed": X[:, ::-1],
    "unaligned": unaligned(X),
    "float32": X.astype(np.float32)[::3, ::-1],
}


@pytest.fixture(scope="module", params=LIBRARIES)
def booster(request):
    return train(request.param, X, X.sum(axis=1))


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_memory_layout_is_read_in_place(booster, name):
    data = LAYOUTS[name]
    assert_read_as_by_trainer(booster, data)
    rows = open_rows(data)
    table = rows.piece(rows.select(schema_of(booster), (4,), "name"), 5, 9).table
    assert table[0, :2].tolist() == [data[5:, 4].ctypes.data, data.strides[0]]


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "g", "O"])
def test_any_numeric_type(booster, dtype):
    assert_read_as_by_trainer(booster, X.astype(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "i8"])
def test_other_byte_order(booster, dtype):
    assert_read_as_by_trainer(booster, X.astype(np.dtype(dtype).newbyteorder()), X.astype(dtype))


@pytest.mark.parametrize("form", ["i4", "i8", "u8", ">f8", "O", "list"])
def test_lightgbm_rounds_all_but_native_floats_to_float32(form):
    stamps = 1_700_000_000.0 + np.arange(400)[:, None]
    booster = train("lightgbm", stamps, np.arange(400))
    data = stamps.astype(int).tolist() if form == "list" else stamps.astype(form)
    assert (booster.predict(data) != booster.predict(stamps)).any()
    assert_read_as_by_trainer(booster, data)


def test_xgboost_rounds_long_integers_once():
    data = np.array([[2**60 + 2**36 + 1]])
    stored = xgboost.DMatrix(data).get_data().toarray()
    assert stored != data.astype(np.float64).astype(np.float32)
    assert gather(data, plain_schema(1, "xgboost")) == stored


def test_the_missing_value_of_a_wrapper_is_compared_in_float32():
    data = np.where(X < 20, 0.1, X)
    data[:20, 0] = float(np.float32(0.1))
    wrapper = xgboost.XGBRegressor(n_estimators=5, missing=0.1, n_jobs=1).fit(data, (X < 20).sum(axis=1))
    before = data.copy()
    gathered = gather(data, schema_of(wrapper))
    assert_array_equal(wrapper.get_booster().predict(xgboost.DMatrix(gathered)), wrapper.predict(data))
    assert np.isnan(gathered[:20, 0]).all()
    assert_array_equal(data, before)


@pytest.mark.parametrize("features", [None, (5,)])
@pytest.mark.parametrize("dtype", ["f8", "i2", "O"])
def test_masked_values_are_missing(dtype, features):
    data = np.ma.masked_array(X.astype(int).astype(dtype), X < 30)
    expected = np.where(X < 30, np.nan, X.astype(int))
    assert_array_equal(gather(data, plain_schema(6), features=features), expected[:, features or slice(None)])


@pytest.mark.parametrize(
    "row",
    [
        [1, np.nan, 0],
        (1, None, 0),
        [[True, pd.NA, False]],
        np.array([1, np.nan, 0]),
        np.ma.masked_array([1, 5, 0], [False, True, False]),
    ],
)
def test_one_row(row):
    assert_array_equal(gather(row, plain_schema(3)), [[1, np.nan, 0]])


def test_no_rows():
    assert gather(X[:0], plain_schema(6)).shape == (0, 6)


def test_records_are_matched_by_name():
    records = np.array([("x", 1.5, 2), ("y", 3.5, 4)], [("id", "U1"), ("b", ">f8"), ("a", "i4")])
    assert_array_equal(gather(records, plain_schema(2, names="ab")), [[2, 1.5], [4, 3.5]])


def test_a_field_with_several_values_a_record_is_refused_where_it_is_read():
    records = np.ones(3, [("a", "f8"), ("b", "f8", (2,))])
    assert_array_equal(gather(records, plain_schema(1, names="a")), np.ones((3, 1)))
    with pytest.raises(InputError, match=r"'b' holds an array of shape \(3, 2\)"):
        gather(records, plain_schema(2, names="ab"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[:, :5], "has 5 columns, but the model takes 1"),
        (X[:, 0], "reshape"),
        (X[None], r"shape \(1, 200, 6\)"),
        (X[:, :1].astype(complex), "complex128"),
        (np.zeros((2, 1), "M8[s]"), "datetime64"),
        ([["a"]], "text"),
        ([[None], ["a"]], r"'a' at \[1, 0\]"),
        ([[1], [2, 3]], "same number of values"),
        (None, "NoneType"),
        ("rows.csv", "treecomp predict"),
        ({1, 2}, "a single set"),
        (xgboost.DMatrix(X), "DMatrix"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        gather(data, plain_schema(1))


def test_an_unknown_way_of_matching_is_refused():
    booster = train("lightgbm", np.nan_to_num(X), np.arange(len(X)))
    model, ensemble = treecomp.compile(booster), treecomp.compile_many([booster])
    routed = partial(ensemble.predict_routed, keys=[0] * len(X))
    for method in (model.predict, model.predict_leaves, ensemble.predict, ensemble.explain, routed):
        with pytest.raises(InputError, match="'names'"):
            method(X, columns="names")


def test_a_piece_cannot_reach_past_the_rows():
    rows = open_rows(X)
    with pytest.raises(IndexError):
        rows.piece(rows.select(plain_schema(6), (0,), "name"), 0, len(X) + 1)


def test_models_share_equal_requests():
    rows = open_rows(X)
    first = rows.select(plain_schema(6), (0, 2), "name")
    second = rows.select(plain_schema(6, "xgboost"), (2, 3), "name")
    other = rows.select(plain_schema(6, "xgboost", missing_value=-1), (2,), "name")
    assert len({*first, *second, *other}) == 4


def test_over_two_to_the_31_cells_are_addressed_and_converted_in_pieces():
    data = np.broadcast_to(np.arange(64, dtype=np.uint8), (2**26, 64))
    rows = open_rows(data)
    requests = rows.select(plain_schema(64), tuple(range(64)), "name")
    *_, (start, stop) = rows.spans(requests, 2**40)
    tracemalloc.start()
    piece = rows.piece(requests, start, stop)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stop == 2**26
    assert peak < 5e6
    assert_array_equal(read_piece(piece, stop - start)[-1], np.arange(64))


def test_arrays_import_no_other_library():
    script = """
        import sys, array
        from treecomp.inputs import open_rows
        assert open_rows([[1, None]]).count == open_rows(array.array("d", [1, 2])).count == 1
        print({"pandas", "polars", "scipy", "pyarrow"} & sys.modules.keys())"""
    assert run_python(script) == "set()"
