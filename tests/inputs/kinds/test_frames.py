import platform
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import treecomp
from tests.support.gathering import (
    assert_read_as_by_trainer,
    gather,
    plain_schema,
    read_piece,
    schema_of,
    train,
    trainer_scores,
)
from treecomp.errors import InputError
from treecomp.inputs import open_rows

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "net weight": RANDOM.normal(size=300),
        "small": RANDOM.normal(size=300).astype(np.float32),
        "stamp": 1_700_000_000 + RANDOM.permutation(300),
        "count": RANDOM.integers(0, 9, 300).astype(np.uint8),
        "flag": RANDOM.random(300) < 0.5,
    }
)
GAPS = RANDOM.random(FRAME.shape) < 0.1


class Stream:
    """Has the Arrow stream interface and nothing else."""

    def __init__(self, frame):
        self.__arrow_c_stream__ = arrow(frame).__arrow_c_stream__


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


FORMS = {
    "pandas": lambda frame: frame,
    "Arrow-backed": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "table": arrow,
    "chunks": lambda frame: pa.Table.from_batches(arrow(frame).to_batches(23)),
    "batch": lambda frame: arrow(frame).to_batches()[0],
    "reader": lambda frame: arrow(frame).to_reader(50),
    "stream": Stream,
    "polars": pl.from_pandas,
}


@pytest.fixture(scope="module", params=["lightgbm", "xgboost"])
def booster(request):
    return train(request.param, FRAME, (FRAME.rank() / 300).sum(axis=1))


@pytest.mark.parametrize("form", FORMS)
def test_mixed_types(booster, form):
    assert_read_as_by_trainer(booster, FORMS[form](FRAME), FRAME)


@pytest.mark.parametrize("form", FORMS)
def test_nulls_are_missing(booster, form):
    nullable = FRAME.convert_dtypes().mask(GAPS)
    assert_read_as_by_trainer(booster, FORMS[form](nullable), nullable)


@pytest.mark.parametrize("form", FORMS)
def test_names_are_matched_in_any_order_among_other_columns(booster, form):
    extra = FRAME.assign(id="x", day=pd.Timestamp(0), parts=[[1]] * 300).iloc[:, ::-1]
    assert_read_as_by_trainer(booster, FORMS[form](extra), FRAME)


def test_a_frame_over_a_strided_array(booster):
    values = FRAME.to_numpy(np.float64)
    assert_read_as_by_trainer(booster, pd.DataFrame(values, columns=FRAME.columns, copy=False).iloc[::-2])


@pytest.mark.filterwarnings("ignore:Sparse arrays from pandas")
def test_sparse_columns_of_pandas_are_dense_to_both_trainers(booster):
    assert_read_as_by_trainer(booster, FRAME.astype({"count": pd.SparseDtype(float, 0)}))


def test_a_series_is_a_row(booster):
    assert_array_equal(gather(FRAME.iloc[7][::-1], schema_of(booster)), FRAME.iloc[7:8].to_numpy(float))


@pytest.mark.parametrize(
    "row", [pd.Series([1, None], dtype="Int64"), pl.Series([1, None]), pa.array([1, None])]
)
def test_an_unnamed_series_is_a_row(row):
    assert_array_equal(gather(row, plain_schema(2, names="ab")), [[1, np.nan]])


def test_polars_types_that_arrow_lacks_may_be_extra_columns():
    frame = pl.DataFrame({"a": [1.0], "big": pl.Series([1], dtype=pl.Int128), "thing": [object()]})
    assert gather(frame, plain_schema(1, names="a")) == 1


def test_decimals_and_columns_of_only_nulls():
    texts = [f"{value:.9f}" for value in RANDOM.uniform(0, 1e9, 200)]
    table = pa.table({"a": [Decimal(text) for text in texts], "b": pa.nulls(200)})
    assert_array_equal(gather(table, plain_schema(2)), [[float(text), np.nan] for text in texts])


@pytest.mark.parametrize("form", ["pandas", "Arrow-backed", "table", "polars"])
def test_no_rows(form):
    assert gather(FORMS[form](FRAME.iloc[:0]), plain_schema(5)).shape == (0, 5)


@pytest.mark.parametrize("form", ["pandas", "Arrow-backed", "table", "stream", "polars"])
def test_numeric_columns_are_read_in_place(form):
    rows = open_rows(FORMS[form](FRAME))
    requests = rows.select(plain_schema(5), (0, 1, 2), "name")
    first, second = rows.piece(requests, 0, 10), rows.piece(requests, 10, 20)
    assert_array_equal(second.table[:, 0] - first.table[:, 0], [80, 40, 80])


@pytest.mark.parametrize("under_the_null", [np.nan, 7.0])
@pytest.mark.parametrize("library", ["pandas", "arrow"])
def test_a_null_is_read_in_place_if_it_holds_nan_or_has_a_bitmap(library, under_the_null):
    values, mask = np.array([1, under_the_null]), np.array([False, True])
    if library == "pandas":
        frame = pd.DataFrame({"a": pd.arrays.FloatingArray(values, mask)}, copy=False)
    else:
        frame = pa.table({"a": pa.array(values, mask=mask)})
    rows = open_rows(frame)
    piece = rows.piece(rows.select(plain_schema(1), (0,), "name"), 0, 2)
    assert_array_equal(read_piece(piece, 2)[:, 0], [1, np.nan])
    assert (piece.table[0, 0] == values.ctypes.data) == (library == "arrow" or np.isnan(under_the_null))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("target", ["native", "x86-64" if platform.machine() == "x86_64" else "aarch64"])
def test_kernels_read_every_type_and_bitmap(library, target):
    random = np.random.default_rng(0)
    dtypes = ["f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1", "?"]
    columns = [
        (random.integers(-(2**62), 2**62, 1200) >> random.integers(0, 63, 1200)).astype(each)
        for each in dtypes
    ]
    table = pa.table([pa.array(each, mask=random.random(1200) < 0.2) for each in columns], dtypes)
    matrix = table.to_pandas().to_numpy(float)
    booster = train(library, matrix, np.sin(np.nan_to_num(matrix, nan=1).argsort(0).argsort(0) / 200).sum(1))
    wanted = trainer_scores(booster, matrix)
    for start, stop in ((0, 1200), (3, 1029), (13, 15), (7, 524)):  # A new model has no native reader.
        assert_array_equal(
            treecomp.compile(booster, target=target).predict(table[start:stop]), wanted[start:stop]
        )
    frame = pd.DataFrame(dict(enumerate(columns)))
    assert_array_equal(
        treecomp.compile(booster, target=target).predict(frame),
        trainer_scores(booster, frame.to_numpy(float)),
    )


def test_xgboost_rounds_a_wide_integer_once():
    """Through float64, this one would be a tie, and round down to the threshold's left."""
    wide = 2**60 + 2**36 + 1
    frame = pd.DataFrame({"a": np.tile([2**60, wide], 300)})
    booster = train("xgboost", frame, np.tile([0, 1], 300))
    wanted = trainer_scores(booster, frame)
    assert wanted[0] != wanted[1]
    for data in (frame, frame[:2], pa.table(frame), frame.to_dict("records")):
        assert_array_equal(treecomp.compile(booster).predict(data), wanted[: len(data)])


def test_spans_follow_long_chunks_and_join_short_ones():
    def spans(*lengths):
        rows = open_rows(pa.table({"a": pa.chunked_array([np.zeros(length) for length in lengths])}))
        return list(rows.spans(rows.select(plain_schema(1), (0,), "name"), 10_000))

    assert spans(3000, 12_000) == [(0, 3000), (3000, 13_000), (13_000, 15_000)]
    assert spans(*[10] * 100) == [(0, 1000)]


@settings(max_examples=60)
@given(st.data())
def test_arrow_columns_cut_anywhere(data):
    count = data.draw(st.integers(1, 40))
    columns, expected = {}, []
    for type_ in (pa.float64(), pa.int32(), pa.uint16(), pa.bool_()):
        value = st.booleans() if type_ == pa.bool_() else st.integers(0, 99)
        values = data.draw(
            st.lists(value | st.none() if data.draw(st.booleans()) else value, min_size=count, max_size=count)
        )
        cuts = [0, *sorted(data.draw(st.lists(st.integers(0, count), max_size=3))), count]
        whole = pa.array(values, type_)
        columns[str(type_)] = pa.chunked_array([whole[start:stop] for start, stop in pairwise(cuts)])
        expected.append(values)
    gathered = gather(pa.table(columns), plain_schema(4), longest=data.draw(st.integers(1, 50)))
    assert_array_equal(gathered, np.array(expected, float).T)


def test_pieces_outlive_their_rows_and_come_from_many_threads():
    rows = open_rows(FRAME.convert_dtypes().mask(GAPS))
    requests = rows.select(plain_schema(5), tuple(range(5)), "name")
    with ThreadPoolExecutor(4) as pool:
        pieces = list(pool.map(rows.piece, [requests] * 30, range(0, 300, 10), range(10, 301, 10)))
    del rows
    expected = np.where(GAPS, np.nan, FRAME.to_numpy(float))
    assert_array_equal(np.concatenate([read_piece(piece, 10) for piece in pieces]), expected)


def test_layout_tells_apart_all_that_a_selection_depends_on():
    frames = [FRAME, FRAME.iloc[:, ::-1], FRAME.astype({"count": "category"}), FRAME.astype({"count": "i8"})]
    assert len({open_rows(frame).layout for frame in frames}) == 4
    assert open_rows(FRAME.iloc[:3]).layout == open_rows(FRAME).layout


def test_position_is_used_when_asked_or_where_either_side_has_no_names():
    frame = pd.DataFrame({"b": [1], "a": [2]})
    assert_array_equal(gather(frame, plain_schema(2, names="ab")), [[2, 1]])
    assert_array_equal(gather(frame, plain_schema(2, names="ab"), columns="position"), [[1, 2]])
    assert_array_equal(gather(frame, plain_schema(2)), [[1, 2]])
    assert_array_equal(gather(pd.DataFrame([[1, 2]]), plain_schema(2, names="ab")), [[1, 2]])


def test_levels_of_names_are_joined_as_xgboost_joins_them():
    frame = FRAME.iloc[:, :2].set_axis(pd.MultiIndex.from_tuples([("a", "x"), ("a", 1)]), axis=1)
    booster = train("xgboost", frame, frame.sum(axis=1))
    assert_read_as_by_trainer(booster, frame.iloc[:, ::-1], frame)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="stamp"), "lacks the model's column 'stamp'"),
        (FRAME.rename(columns={"stamp": "Stamp"}), "Is 'Stamp' meant for 'stamp'.*'position'"),
        (pd.concat([FRAME, FRAME["small"]], axis=1), "more than one column called 'small'"),
        (FRAME.astype({"small": str}), "'small' holds text"),
        (FRAME.assign(small=[1.5, *"x" * (len(FRAME) - 1)]), "'small' holds text or Python objects"),
        (FRAME.assign(stamp=pd.Timestamp(0)), "'stamp' holds datetime64"),
        (arrow(FRAME.assign(stamp=pd.Timestamp(0))), "'stamp' holds timestamp"),
        (pl.from_pandas(FRAME).lazy(), "collect"),
    ],
)
def test_refusals(booster, frame, message):
    with pytest.raises(InputError, match=message):
        gather(frame, schema_of(booster))


def test_names_that_lightgbm_would_store_alike_are_duplicates():
    with pytest.raises(InputError, match="more than one column"):
        gather(pd.DataFrame({"a b": [1], "a_b": [2]}), plain_schema(1, names=["a_b"]))


def test_extra_columns_are_refused_by_position():
    with pytest.raises(InputError, match="has 5 columns, but the model takes 4"):
        gather(FRAME, plain_schema(4))
