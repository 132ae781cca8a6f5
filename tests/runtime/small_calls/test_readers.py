"""A reader gives what the general path does, or declines. It is only ever made from an earlier call."""

import gc
import sys
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import treecomp
from tests.support import requests
from tests.support.gathering import gather, train, trainer_scores
from tests.support.plans import selector_of, stored_of
from treecomp import InputError
from treecomp.inputs import open_rows
from treecomp.inputs.labels import coder
from treecomp.inputs.labels.rule import Encoding
from treecomp.runtime.small_calls.readers import Readers, codes, fields_of

FRAME = requests.frame()
TABLE = pa.Table.from_pandas(FRAME, preserve_index=False)
PLAIN = pa.Table.from_pylist(requests.dicts())
ROW = requests.dicts()[1]


def read(model, data):
    return model._scorer._default_readers.read(data)


def chunked(table):
    return pa.concat_tables([table.slice(0, 5), table.slice(5, 0), table.slice(5)])


def with_types(**types):
    return PLAIN.cast(pa.schema([(field.name, types.get(field.name, field.type)) for field in PLAIN.schema]))


FRAMES = {
    "pandas": lambda: FRAME,
    "pandas, reordered among extras": lambda: FRAME.assign(id="x", at=pd.Timestamp(0), z=1.5).iloc[:, ::-1],
    "pandas, a block for each column": lambda: pd.concat([FRAME[name] for name in FRAME], axis=1),
    "pandas, strided": lambda: FRAME.loc[FRAME.index.repeat(2)].iloc[::2],
    "pandas, other categories": lambda: FRAME.assign(
        city=FRAME.city.cat.set_categories([*map(str, range(300)), *requests.CITIES[::-1]])
    ),
    "pandas, objects": lambda: FRAME.astype(object),
    "pandas, objects with None": lambda: pd.DataFrame(requests.dicts(), dtype=object),
    "pandas, decimals": lambda: FRAME.assign(amount=FRAME.amount.map(Decimal)),
    "pandas, inferred": lambda: pd.DataFrame(requests.dicts()),
    "pandas, nullable": lambda: pd.DataFrame(requests.dicts()).convert_dtypes(),
    "pandas, Python strings": lambda: FRAME.astype({"city": "string[python]"}),
    "pandas, Arrow-backed": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": lambda: TABLE,
    "Arrow, plain": lambda: PLAIN,
    "Arrow, chunks": lambda: chunked(TABLE),
    "Arrow, batch": lambda: TABLE.to_batches()[0],
    "Arrow, views": lambda: with_types(city=pa.string_view(), shop=pa.uint16(), **{"visit count": pa.int8()}),
    "Arrow, wide types": lambda: with_types(city=pa.large_string(), shop=pa.float32(), unused=pa.float32()),
    "polars": lambda: pl.from_arrow(PLAIN),
    "polars, categories": lambda: pl.from_arrow(PLAIN).cast({"city": pl.Categorical}),
    "polars, Enum": lambda: pl.from_arrow(PLAIN).cast({"city": pl.Enum(requests.CITIES[::-1])}),
    "polars, extras": lambda: pl.from_arrow(PLAIN).insert_column(0, pl.Series("o", [object()] * 600)),
}


@pytest.mark.parametrize("library", requests.LIBRARIES)
@pytest.mark.parametrize("form", FRAMES)
def test_frames_of_any_length(library, form):
    model = treecomp.compile(requests.booster(library))
    frame = FRAMES[form]()
    assert_array_equal(model.predict(frame), requests.scores(library))
    for rows in (slice(0, 600), slice(3, 4), slice(9, 12), slice(77, 300)):
        assert read(model, frame[rows]) is not None
        assert_array_equal(model.predict(frame[rows]), requests.scores(library)[rows])
    assert model.predict(frame[:0]).shape == (0,)


@pytest.mark.parametrize("library", requests.LIBRARIES)
def test_a_layout_that_changes_from_call_to_call(library):
    model = treecomp.compile(requests.booster(library))
    ensemble = treecomp.compile_many([requests.booster(library)])
    frames = [make() for make in FRAMES.values()]
    for number in np.random.default_rng(0).integers(0, len(frames), 150):
        rows = slice(number, 2 * number + 1)
        assert_array_equal(model.predict(frames[number][rows]), requests.scores(library)[rows])
        assert_array_equal(ensemble.predict_mean(frames[number][rows]), requests.scores(library)[rows])


def swap_names(frame):
    names = ["unused", "city", "visit count", "amount", "shop", "is_new"]
    frame.columns = names


EDITS = {
    "names": swap_names,
    "a value": lambda frame: frame.iloc.__setitem__((0, 0), 9.0),
    "a type": lambda frame: frame.isetitem(0, frame.amount.astype("f4")),
    "byte order": lambda frame: frame.isetitem(2, frame["visit count"].to_numpy().astype(">i8")),
    "labels": lambda frame: frame.isetitem(1, frame.city.cat.rename_categories(requests.CITIES[::-1])),
    "order of labels": lambda frame: frame.isetitem(4, frame.shop.cat.reorder_categories([412, 7, 101])),
    "labels to codes": lambda frame: frame.isetitem(1, frame.city.cat.codes),
    "a moved column": lambda frame: frame.insert(3, "amount", frame.pop("amount")),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_frame_that_is_edited_between_calls(edit):
    booster = requests.booster("lightgbm")
    model = treecomp.compile(booster)
    frame = pd.concat([FRAME[name][:50] for name in FRAME], axis=1)
    frame.columns = pd.Index(list(FRAME), dtype=object)
    model.predict(frame)
    assert read(model, frame) is not None
    EDITS[edit](frame)
    assert_array_equal(model.predict(frame), treecomp.compile(booster).predict(frame))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_that_becomes_unreadable_is_refused(convert):
    model = treecomp.compile(requests.booster("lightgbm"))
    for count in (1, 20):
        columns = PLAIN[:count].to_pydict()
        model.predict(convert(columns))
        for name in ("visit count", "unused"):
            for values in (["1"] * count, np.arange(count).astype("M8[ms]")):
                with pytest.raises(InputError, match=f"'{name}' holds"):
                    model.predict(convert(columns | {name: values}))


@pytest.mark.parametrize("column", ["amount", "city"])
def test_a_column_that_wraps_a_mapped_array(column, tmp_path):
    """joblib hands its workers such frames."""

    def mapped(values):
        np.save(tmp_path / "values.npy", values)
        return np.load(tmp_path / "values.npy", mmap_mode="r")

    columns = {name: FRAME[name].array for name in FRAME}
    if column == "amount":
        columns[column] = pd.arrays.FloatingArray(mapped(FRAME.amount), FRAME.amount.isna().to_numpy())
    else:
        columns[column] = pd.Categorical(FRAME.city)._from_backing_data(mapped(FRAME.city.cat.codes))
    model = treecomp.compile(requests.booster("lightgbm"))
    for data in (FRAME, pd.DataFrame(columns, copy=False)):
        assert_array_equal(model.predict(data), requests.scores("lightgbm"))


class OnlyArrayInterface:
    def __init__(self, batch):
        self.__arrow_c_array__ = batch.__arrow_c_array__


def test_other_arrow_objects():
    model = treecomp.compile(requests.booster("lightgbm"))
    decimals = PLAIN.set_column(2, "visit count", PLAIN["visit count"].cast(pa.decimal128(30, 3)))
    for _ in range(2):
        for data in (
            OnlyArrayInterface(TABLE.to_batches()[0]),
            TABLE.to_reader(7),
            decimals,
            pl.from_arrow(decimals),
        ):
            assert_array_equal(model.predict(data), requests.scores("lightgbm"))


def test_series_and_arrays_by_name():
    model = treecomp.compile(requests.booster("lightgbm"))
    arrays = {name: FRAME[name].to_numpy() for name in FRAME}
    for data in (FRAME.iloc[1], arrays):
        wanted = model.predict(data)
        assert read(model, data) is not None
        assert_array_equal(model.predict(data), wanted)
    for row in range(30):
        assert_array_equal(
            model.predict(FRAME.iloc[row][:: row % 2 or -1]), requests.scores("lightgbm")[[row]]
        )
    with pytest.raises(InputError, match="'shop' holds 599"):
        model.predict(arrays | {"shop": arrays["shop"][1:]})


def test_a_model_without_labels_takes_the_codes_of_a_pandas_column():
    codes_as_numbers = np.tile([0, 1, 2, np.nan], 50)[:, None]
    booster = train("lightgbm", codes_as_numbers, np.nan_to_num(codes_as_numbers[:, 0], nan=9))
    model = treecomp.compile(booster)
    frame = pd.DataFrame({"c": pd.Categorical(["x", "z", None, "y"], ["z", "y", "x"])})
    for data in (frame, frame, pa.table(frame), pa.table(frame)):
        assert_array_equal(model.predict(data), booster.predict([[2], [0], [np.nan], [1]]))


# Numbers whose rounding depends on the way that they go.
WIDE = 2**60 + 2**36 + 1
NUMBERS = [0, -3, 2**24 + 1, WIDE, 2**64 - 1, 0.1, -0.0, 1e300, 5e-324, np.inf, np.nan, None, True]
NUMBERS += [np.float32(0.1), np.float64(0.1), np.int64(2**24 + 1), np.int64(WIDE), np.int8(3), Decimal("0.1")]
NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module", params=requests.LIBRARIES)
def numeric_booster(request):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=NAMES)
    return train(request.param, frame, frame.sum(axis=1))


def assert_read_as_in_general(model, data):
    """Return whether the reader took it."""
    schema = stored_of(model).schema
    model.predict(data)
    matrix = read(model, data)
    if matrix is not None:
        dtype = np.float32 if schema.library == "xgboost" else np.float64  # What the trees compare.
        with np.errstate(over="ignore"):
            assert_array_equal(matrix.astype(dtype), gather(data, schema).astype(dtype))
    return matrix is not None


@settings(max_examples=150)
@given(rows=st.lists(st.lists(st.sampled_from(NUMBERS), min_size=3, max_size=3), min_size=1, max_size=2))
def test_python_numbers_are_rounded_as_in_general(numeric_booster, rows):
    model = treecomp.compile(numeric_booster)
    assert assert_read_as_in_general(model, [dict(zip(NAMES, row, strict=True)) for row in rows])
    assert assert_read_as_in_general(model, pd.DataFrame(rows, columns=NAMES, dtype=object))
    is_plain = all(type(value) is float or value is None for row in rows for value in row)
    for data in (rows, rows[0], tuple(rows[0])):
        assert assert_read_as_in_general(model, data) or not is_plain


DTYPES = ["f8", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


@settings(max_examples=60)
@given(dtypes=st.lists(st.sampled_from(DTYPES), min_size=3, max_size=3), has_nulls=st.booleans())
def test_typed_numbers_are_rounded_as_in_general(numeric_booster, dtypes, has_nulls):
    model = treecomp.compile(numeric_booster)
    values = np.resize([0, 1, 2**24 + 1, WIDE, 2**31 - 1, 255, 2**15 + 1], 21)
    mask = (np.arange(21) % 5 == 0) & has_nulls
    table = pa.table([pa.array(values.astype(dtype), mask=mask) for dtype in dtypes], NAMES)
    frame = table.to_pandas()
    polars = pl.from_arrow(table)
    for data in (
        table,
        table[3:],
        frame,
        frame.convert_dtypes(),
        polars,
        polars[:4],
        table.select([2, 0, 1]),
        polars[:, ::-1],
    ):
        assert assert_read_as_in_general(model, data)


def test_lists_are_read_as_by_the_trainer(numeric_booster):
    model = treecomp.compile(numeric_booster)
    rows = np.random.default_rng(1).normal(size=(40, 3))
    wanted = trainer_scores(numeric_booster, rows)
    assert_array_equal(np.concatenate([model.predict(row) for row in rows.tolist()]), wanted)
    assert_array_equal(model.predict(rows.tolist()), wanted)
    for bad in ([1.0, 2.0], [[1.0] * 3, [1.0]], [1.0, 2.0, "3"], [[1.0] * 3, 1.0], [[[1.0]] * 3], [[]]):
        with pytest.raises(InputError):
            model.predict(bad)


def test_a_missing_value_of_the_model_applies_to_every_form():
    booster = requests.booster("xgboost")
    model = treecomp.compile(booster, missing=20)
    ensemble = treecomp.compile_many([booster], missing=20)
    wanted = booster.inplace_predict(FRAME, missing=20)
    assert (wanted != requests.scores("xgboost")).any()
    matrix = gather(FRAME, stored_of(treecomp.compile(booster)).schema)
    for data in (FRAME, TABLE, requests.dicts(), matrix, matrix.astype("f4", order="F"), matrix.tolist()):
        for _ in range(3):
            assert_array_equal(model.predict(data), wanted)
            assert_array_equal(ensemble.predict_sum(data), wanted)


def test_readers_keep_reference_counts():
    model = treecomp.compile(requests.booster("xgboost"))
    label = "".join(["Os", "lo"])
    number = Decimal(1)
    row = ROW | {"city": label, "amount": number}
    declined = row | {"shop": 5}
    column = [label]
    inputs = [row, [row], {key: [value] for key, value in row.items()} | {"city": column}]
    inputs += [pd.DataFrame([row], dtype=object), TABLE[:2], PLAIN[:2], [1.0] * 6]
    inputs += [FRAME[:2], FRAME[:2].convert_dtypes(), TABLE[:2].to_pandas(types_mapper=pd.ArrowDtype)]
    for data in inputs:
        model.predict(data)
    inputs += [declined, [row, declined], [1.0] * 5 + [label]]

    def counts():
        for data in inputs * 300:
            read(model, data)
        # The cache of types keeps up to some thousand names that were looked up alive.
        (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
        gc.collect()
        references = map(sys.getrefcount, (None, True, False, label, number, row, declined, column))
        return np.array([*references, sys.getallocatedblocks(), pa.total_allocated_bytes()])

    before = counts()
    assert np.abs(counts() - before).max() < 100


def test_an_interrupt_in_a_lookup_is_raised(monkeypatch):
    model = treecomp.compile(requests.booster("lightgbm"))
    tables = [PLAIN[:1].set_column(4, "shop", [[shop]]) for shop in (7.0, 7.25)]
    frames = [table.to_pandas(types_mapper=pd.ArrowDtype) for table in tables]
    for data in (ROW, tables[0], frames[0]):
        model.predict(data)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Encoding, "find", interrupt)
    for data in (ROW | {"shop": 7.25}, tables[1], frames[1]):
        with pytest.raises(KeyboardInterrupt):
            read(model, data)


@pytest.mark.parametrize(("key", "label"), [("city", "city {}".format), ("shop", (1000.5).__add__)])
def test_unseen_labels_are_remembered_only_up_to_a_limit(key, label, monkeypatch):
    monkeypatch.setattr(coder, "_MOST_UNLISTED_VALUES", 4096)
    codes.search_for.cache_clear()
    model = treecomp.compile(requests.booster("lightgbm"))
    wanted = model.predict(ROW | {key: None})
    rows = [ROW | {key: label(index)} for index in range(10_000)]
    model.predict(rows[:1])
    assert read(model, rows) is not None
    assert (model.predict(rows) == wanted).all()
    assert max(len(each) for each in gc.get_objects() if type(each) is codes.LabelCodes) < 5000


@pytest.fixture(scope="module", params=requests.LIBRARIES)
def wide_booster(request):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (500, 12))).add_prefix("x")
    return train(request.param, frame, frame.sum(axis=1))


CONVERSIONS = {
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas, Arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "Arrow": pa.table,
    "arrays": lambda columns: {name: np.array(values) for name, values in columns.items()},
}


@pytest.mark.parametrize("row_count", [1, 20, 300])
@pytest.mark.parametrize("form", CONVERSIONS)
def test_one_reader_takes_any_types_and_order_of_numbers(wide_booster, form, row_count):
    model = treecomp.compile(wide_booster)
    random = np.random.default_rng(0)
    names = [f"x{index}" for index in range(12)]
    model.predict(CONVERSIONS[form](dict.fromkeys(names, [0.5] * row_count)))
    for _ in range(80):
        cells = [[3, 7, True, 2.5, np.nan, None, WIDE][index] for index in random.integers(0, 7, 12)]
        columns = {names[index]: [cells[index]] * row_count for index in random.permutation(12)}
        data = CONVERSIONS[form](columns | {f"extra {random.integers(3)}": ["text"] * row_count})
        assert read(model, data) is not None
        assert_array_equal(
            model.predict(data), trainer_scores(wide_booster, np.array([cells] * row_count, float))
        )


@pytest.mark.parametrize("form", CONVERSIONS)
@pytest.mark.parametrize("row_count", [1, 20, 300])
def test_long_integers_after_floats_are_rounded_as_in_general(numeric_booster, form, row_count):
    floats, integers = (CONVERSIONS[form](dict.fromkeys(NAMES, [cell] * row_count)) for cell in (0.5, WIDE))
    model = treecomp.compile(numeric_booster)
    model.predict(floats)
    assert assert_read_as_in_general(model, integers)
    # An ensemble's fields are not widened, since its members may round differently.
    readers = Readers()
    rows = open_rows(floats)
    fields = fields_of(rows.match(stored_of(model).schema, "name", None), range(3), None)
    readers.learn(selector_of(model).kernel().addresses, floats, rows, fields)
    assert readers.read(integers) is None
    assert readers.read(CONVERSIONS[form](dict.fromkeys(NAMES, [3] * row_count))) is not None


def test_columns_by_position_stay_in_their_order(wide_booster):
    model = treecomp.compile(wide_booster)
    rows = np.arange(12.0)[None]
    for convert in (pd.DataFrame, pl.DataFrame, pa.table):
        for step in (1, -1, 1):
            data = convert(dict(zip([f"x{index}" for index in range(12)][::step], rows.T, strict=True)))
            assert_array_equal(model.predict(data, columns="position"), trainer_scores(wide_booster, rows))


MANY_CITIES = [*map(str, range(5000)), *requests.CITIES]
LONG_DICTIONARIES = {
    "pandas": lambda: FRAME.assign(city=FRAME.city.cat.set_categories(MANY_CITIES)),
    "pandas, objects": lambda: FRAME.assign(
        city=FRAME.city.cat.set_categories(pd.Index(MANY_CITIES, object))
    ),
    "pandas, integers": lambda: FRAME.assign(shop=FRAME.shop.cat.set_categories(range(5000))),
    "polars": lambda: pl.from_arrow(PLAIN).cast({"city": pl.Enum(MANY_CITIES)}),
    "Arrow": lambda: pa.table(LONG_DICTIONARIES["pandas"]()),
}


@pytest.mark.parametrize("library", requests.LIBRARIES)
@pytest.mark.parametrize("form", LONG_DICTIONARIES)
def test_far_more_categories_than_rows(library, form):
    model = treecomp.compile(requests.booster(library))
    frame = LONG_DICTIONARIES[form]()
    model.predict(frame[:1])
    for start in range(24):
        rows = slice(start, start + [1, 100, 500][start % 3])
        data = (frame if start < 18 else LONG_DICTIONARIES[form]())[rows]
        assert read(model, data) is not None
        assert_array_equal(model.predict(data), requests.scores(library)[rows])


def test_threads_share_a_model_while_it_learns():
    model = treecomp.compile(requests.booster("lightgbm"))
    frames = [make() for make in FRAMES.values()] + [requests.dicts()]
    wrong = []

    def work(seed):
        for number in np.random.default_rng(seed).integers(0, len(frames), 60):
            if (model.predict(frames[number][:20]) != requests.scores("lightgbm")[:20]).any():
                wrong.append(number)
        wrong.append("done")

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == ["done"] * 4
