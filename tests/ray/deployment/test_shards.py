"""Scoring the shards of any input gives what scoring it whole does. No cluster is started."""

from collections import namedtuple
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import treecomp
from tests.ray.models import assert_same, codes, frame, matrix, train_lightgbm
from tests.support.plans import stored_of
from treecomp.portable import members_of
from treecomp.ray.deployment.parcel import Parcel
from treecomp.ray.deployment.routing import open_routed
from treecomp.ray.deployment.shards import open_input, open_unlike_dicts

ROWS, FRAME = matrix(100, seed=99), frame(100, seed=99)
STORED = np.nan_to_num(ROWS).clip(0)


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500)))


@pytest.fixture(scope="module")
def named():
    return treecomp.compile(train_lightgbm(frame(500)))


def cut(model, data, columns="name"):
    opened = open_input(data, [stored_of(model).schema], columns)
    row_count = opened.rows.count
    shards = [opened.cut(start, min(start + 30, row_count)) for start in range(0, row_count, 30)]
    return Parcel.of(shards).open()


def in_shards(model, data):
    return np.concatenate([model.predict(shard) for shard in cut(model, data)])


@pytest.mark.parametrize(
    "data",
    [
        np.asfortranarray(ROWS),
        np.ma.masked_greater(ROWS, 0.5),
        ROWS.view([(name, "f8") for name in "abcd"]).reshape(10, 10),
        tuple(map(tuple, ROWS)),
        ROWS[0].tolist(),
        pd.Series(ROWS[0]),
        pa.chunked_array([ROWS[0]]),
        pd.DataFrame(ROWS, index=np.arange(100)[::-1]),
        scipy.sparse.coo_array(STORED),
        scipy.sparse.csc_matrix(STORED),
    ],
    ids=lambda data: type(data).__name__,
)
def test_numbers(model, data):
    assert_same(in_shards(model, data), model.predict(data))


def test_a_list_is_rounded_as_a_whole(model):
    # One None makes the trainers round all of a list to float32, which moves these values over a threshold.
    forest = stored_of(model).forest
    rows = np.column_stack([np.resize(forest.threshold[forest.feature == at], 100) for at in range(4)])
    listed = [*rows.tolist(), [None] * 4]
    assert (model.predict(listed)[:-1] != model.predict(rows)).any()
    assert_same(in_shards(model, listed), model.predict(listed))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pa.table,
        pa.record_batch,
        pl.from_pandas,
        lambda rows: pa.table(rows).to_reader(7),
        lambda rows: pl.from_pandas(rows).to_struct(),
    ],
)
def test_frames_are_sent_without_their_other_columns(named, convert):
    wide = FRAME.assign(note="text").iloc[:, ::-1]
    assert_same(in_shards(named, convert(wide)), named.predict(FRAME))
    assert {shard.shape[1] for shard in cut(named, convert(wide))} == {5}


CITY = FRAME["city"]


@pytest.mark.parametrize(
    ("changes", "goes_as_arrow"),
    [
        ({"a": FRAME["a"].astype("float32"), "c": FRAME["c"] > 0, "city": CITY.astype(object)}, True),
        ({"a": FRAME["a"].round().astype("Int64"), "city": CITY.astype("string")}, True),
        ({"a": FRAME["a"].astype("float64[pyarrow]"), "city": CITY.cat.add_categories("lima")}, True),
        ({"a": FRAME["a"].map(Decimal)}, False),
        ({"a": FRAME["a"].astype(object)}, False),
        ({"a": FRAME["a"].astype("Sparse")}, False),
        ({"city": CITY.cat.add_categories([5])}, False),
        ({"city": None}, False),
    ],
)
def test_a_pandas_frame_goes_as_arrow_where_that_reads_alike(named, changes, goes_as_arrow):
    rows = FRAME.assign(**changes)
    assert {type(shard) for shard in cut(named, rows)} == {pa.Table if goes_as_arrow else pd.DataFrame}
    assert_same(in_shards(named, rows), named.predict(rows))
    assert_same(in_shards(named, dict(rows)), named.predict(rows))


def test_polars_columns_that_no_member_reads_may_have_any_type(named):
    extras = pl.Series("long", range(100), pl.Int128), pl.Series("things", [object()] * 100)
    schemas = [stored_of(each).schema for each in (named, treecomp.compile(train_lightgbm(matrix(500))))]
    shard = open_input(pl.from_pandas(FRAME).with_columns(extras), schemas, "name").cut(0, 100)
    assert_same(named.predict(Parcel.of(shard).open()), named.predict(FRAME))


def test_named_tuples_are_read_as_in_the_whole(model):
    row = namedtuple("Row", [f"Column_{number}" for number in (1, 0, 2, 3)])
    rows = [row(*values) for values in ROWS.tolist()]
    assert_same(in_shards(model, rows), model.predict(rows))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
        np.asfortranarray(ROWS)[10:20],
        ROWS.astype(">f4")[::-2],
        ROWS[:0],
        np.array(1.5),
        np.array(["oslo", "zürich"]),
        np.zeros(3, [("a", "f4"), ("at", "M8[s]"), ("b", "i8")])[["b", "at"]],
    ],
)
def test_a_parcel_keeps_an_array_and_names_no_private_module_of_numpy(array):
    parcel = Parcel.of(array)
    assert b"core" not in parcel.pickled
    np.testing.assert_array_equal(parcel.open(), array, strict=True)
    assert np.empty_like(parcel.open()).strides == np.empty_like(array).strides


@pytest.mark.parametrize("text", [pa.string(), pa.string_view()])
def test_chunks_with_their_own_dictionaries_are_numbered_as_in_the_whole(text):
    model = treecomp.compile(train_lightgbm(codes(500), categorical_feature=[4]))
    indices = pa.array([0, 1, None, 2, 1] * 10, pa.int8())
    chunks = [
        pa.DictionaryArray.from_arrays(indices, pa.array(labels, text))
        for labels in (["p", None, "q"], ["r", "s", "p"])
    ]
    table = pa.table(FRAME).set_column(4, "city", pa.chunked_array(chunks))
    assert (model.predict(pa.Table.from_batches(table.to_batches()[1:])) != model.predict(table)[50:]).any()
    assert_same(in_shards(model, table), model.predict(table))


def test_long_integers_beside_floats_stay_exact():
    catboost = pytest.importorskip("catboost")
    rows = [[0.5 + row % 3, 2**60 + row % 4] for row in range(100)]
    settings = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "one_hot_max_size": 9}
    trained = catboost.CatBoostRegressor(cat_features=[1], **settings).fit(rows, np.arange(100) % 4)
    expected = trained.predict(rows)
    assert len(set(expected)) >= 4
    assert_same(in_shards(treecomp.compile(trained), rows), expected)


def test_routed_dicts_are_read_through_their_own_getitem(model):
    class Doubled(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    rows = [Doubled({f"f{index}": value for index, value in enumerate(row)}) for row in ROWS]
    shard = open_unlike_dicts(rows, [stored_of(model).schema]).cut(0, len(rows))
    assert_same(model.predict(shard), model.predict(2 * ROWS))


def test_the_column_of_keys_is_checked_on_the_driver_and_travels_with_its_rows(named):
    ensemble = treecomp.compile_many({"only": named})
    rows = FRAME.assign(key="only", extra=0)
    options = {"keys": "key", "default": None, "columns": "name"}
    data, shard_options = open_routed(rows, options, members_of(ensemble))
    shard = Parcel.of(data.cut(0, 100)).open()
    assert_same(ensemble.predict_routed(shard, **shard_options.for_rows(range(100))), named.predict(FRAME))
    with pytest.raises(treecomp.InputError, match="names no column"):
        open_routed(FRAME, options, members_of(ensemble))
