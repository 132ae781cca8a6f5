"""Each routed row has the bits of its own member's trainer, by every way in."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost

import treecomp
from tests.support.forests import assert_same_bits
from treecomp.inputs.labels import coder
from treecomp.portable import members_of
from treecomp.runtime.ensemble import routed_layout

STORES = ["412", "7", "north", "general"]
ROW_COUNT = 3000


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "amount": np.where(random.random(ROW_COUNT) < 0.1, np.nan, random.lognormal(size=ROW_COUNT)),
            "store": random.choice(STORES, ROW_COUNT, p=[0.6, 0.3, 0.095, 0.005]),
            "count": random.integers(9, size=ROW_COUNT),
            "sku": random.choice(list("abcdefgh"), ROW_COUNT),
            "aisle": random.integers(100, 106, ROW_COUNT),
        }
    )


@pytest.fixture(scope="module")
def trained(frame):
    """Each member has labels of its own. Return the boosters, and their answers for all rows."""
    label = (
        frame.amount.fillna(2) + frame["count"] / 3 + frame.sku.isin(list("adf")) * 3 + frame.aisle % 2 * 2
    )
    columns = {
        "412": ["amount", "sku", "aisle"],
        "7": ["sku", "count", "amount"],
        "north": ["aisle", "sku"],
        "general": ["amount", "count"],
    }
    boosters = {}
    answers = {}
    for seed, (name, own) in enumerate(columns.items()):
        random = np.random.default_rng(seed)
        types = {
            column: pd.CategoricalDtype(random.permutation(frame[column].unique().tolist()).tolist())
            for column in ("sku", "aisle")
        }
        rows = frame.astype(types)[own]
        if name == "north":
            matrix = xgboost.DMatrix(rows, label, enable_categorical=True)
            boosters[name] = xgboost.train({"nthread": 1}, matrix, 5)
            answers[name] = boosters[name].predict(matrix).astype(np.float64)
        else:
            boosters[name] = lightgbm.train(
                {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(rows, label), 5
            )
            answers[name] = boosters[name].predict(rows)
    return boosters, answers


@pytest.fixture
def ensemble(trained):
    return treecomp.compile_many(trained[0])


@pytest.fixture(scope="module")
def want(frame, trained):
    return np.select([frame.store == name for name in STORES], [trained[1][name] for name in STORES])


FORMS = {
    "pandas": lambda rows: rows,
    "categories": lambda rows: rows.astype(dict.fromkeys(("store", "sku", "aisle"), "category")),
    "objects": lambda rows: rows.astype({"store": object, "sku": object, "count": "Int64"}),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "chunks": lambda rows: pa.Table.from_batches(pa.Table.from_pandas(rows).to_batches(2100)),
    "dicts": lambda rows: rows.to_dict("records"),
    "lists": lambda rows: rows.to_dict("list"),
    "records": lambda rows: rows.to_records(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_keys_in_a_column_or_beside_the_rows(ensemble, frame, want, form):
    for span in (slice(None), slice(3, 40), *(slice(row, row + 1) for row in range(12))):
        rows = FORMS[form](frame[span])
        for keys in ("store", frame.store[span], frame.store[span].tolist(), pl.Series(frame.store[span])):
            assert_same_bits(ensemble.predict_routed(rows, keys), want[span])
    assert_same_bits(ensemble.predict_routed(FORMS[form](frame), "store", n_jobs=3), want)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "dicts"])
def test_no_rows(ensemble, frame, form):
    for keys in ("store", []):
        assert_same_bits(ensemble.predict_routed(FORMS[form](frame[:0]), keys), np.zeros(0))


def test_one_row_as_a_dict_or_a_series(ensemble, frame, want):
    for row in range(30):
        for data in (frame.iloc[row], frame.iloc[row].to_dict()):
            assert_same_bits(ensemble.predict_routed(data, "store"), want[row : row + 1])
            assert_same_bits(ensemble.predict_routed(data, [data["store"]]), want[row : row + 1])


@pytest.mark.parametrize("count", [1, 5, 1000])
@pytest.mark.parametrize("dtype", ["int64", "int16", "float64", "Int32", "category", object])
def test_a_number_finds_the_member_whose_name_spells_it(ensemble, frame, want, count, dtype):
    rows = frame[frame.store.isin(["412", "7"])][:count]
    numbered = rows.assign(store=rows.store.astype(int).astype(dtype))
    for keys in ("store", numbered.store, numbered.store.tolist()):
        assert_same_bits(ensemble.predict_routed(numbered, keys, default="general"), want[rows.index])


@pytest.mark.parametrize("form", ["pandas", "categories", "polars", "arrow", "dicts", "lists"])
@pytest.mark.parametrize("stranger", ["south", None])
def test_unknown_keys(ensemble, frame, trained, want, form, stranger):
    is_known = np.arange(ROW_COUNT) % 3 > 0
    changed = frame.assign(store=frame.store.where(is_known, stranger))
    for count in (ROW_COUNT, 2, 1):
        rows = FORMS[form](changed[:count])
        for default, answers in (("general", trained[1]["general"]), (np.nan, np.nan)):
            expected = np.where(is_known, want, answers)[:count]
            assert_same_bits(ensemble.predict_routed(rows, "store", default=default), expected)
        with pytest.raises(treecomp.InputError, match=r"('south'|None|nan), and no member.* default"):
            ensemble.predict_routed(rows, "store")


def test_a_category_that_no_row_has_needs_no_member(ensemble, frame, want):
    rows = frame.astype({"store": pd.CategoricalDtype(["closed", *STORES])})
    assert_same_bits(ensemble.predict_routed(rows, "store"), want)


def test_only_the_routed_members_are_linked_and_only_their_columns_read(ensemble, frame, want):
    rows = frame[frame.store == "7"].assign(aisle=pd.Timestamp(0))
    assert_same_bits(ensemble.predict_routed(rows, "store"), want[rows.index])
    assert [selector.is_linked("scores") for selector in members_of(ensemble).selectors[2:]] == [False, False]
    with pytest.raises(treecomp.InputError, match="Member '412': Column 'aisle'"):
        ensemble.predict_routed(rows, ["412"] * len(rows))


def test_each_dict_needs_only_its_own_members_keys(ensemble, frame, want):
    rows = [
        {key: row[key] for key in ("store", *ensemble[row["store"]].feature_names)}
        for row in frame[:200].to_dict("records")
    ]
    assert_same_bits(ensemble.predict_routed(rows, "store"), want[:200])
    bad = max(number for number, row in enumerate(rows) if row["store"] == "7")
    del rows[bad]["count"]
    with pytest.raises(treecomp.InputError, match=f"Member '7', row {bad}: .* lacks .*'count'"):
        ensemble.predict_routed(rows, "store")


def test_an_unseen_label_is_reported_on_every_call_and_only_for_its_own_member(ensemble, frame, trained):
    rows = frame[:600].assign(sku=frame.sku[:600].where(frame.store != "412", "new"))
    as_missing = ensemble.predict_routed(rows.replace({"sku": {"new": None}}), "store")
    for _ in range(2):
        assert_same_bits(ensemble.predict_routed(rows, "store"), as_missing)
        with pytest.raises(treecomp.InputError, match=r"Member '412': .*'new'"):
            ensemble.predict_routed(rows, "store", unseen="error")
        with pytest.raises(treecomp.InputError, match=r"Member 'north': .*'new'"):
            ensemble.predict_routed(rows, ["north"] * 600)
        with pytest.raises(treecomp.InputError, match="both text and numbers"):
            ensemble.predict_routed(rows.assign(sku=["a", 3] * 300), "store")


def test_small_tiles_a_full_cache_and_many_threads(ensemble, frame, want, monkeypatch):
    monkeypatch.setattr(routed_layout, "ROUTED_TILE_ROWS", 700)
    monkeypatch.setattr(coder, "_PAIR_BITS", 2)
    monkeypatch.setattr(coder, "_MOST_VALUES", 7)
    with ThreadPoolExecutor(4) as pool:
        spans = [slice(start, None, 2) for start in range(12)]
        answers = pool.map(lambda span: ensemble.predict_routed(frame[span], "store"), spans)
        for span, answer in zip(spans, answers, strict=True):
            assert_same_bits(answer, want[span])


@pytest.mark.parametrize("count", [1, 300])
def test_members_without_names_do_not_count_the_keys_column(frame, count):
    matrix = frame[["amount", "count"]].to_numpy()
    boosters = [
        lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(matrix, matrix[:, 1] ** power), 3)
        for power in (1, 2)
    ]
    ensemble = treecomp.compile_many(boosters)
    keys = frame.aisle[:count] % 2
    want = np.choose(keys, [booster.predict(matrix[:count]) for booster in boosters])
    rows = frame[:count].assign(store=keys)[["amount", "store", "count"]]
    assert_same_bits(ensemble.predict_routed(rows, "store"), want)
    for data in (rows, rows.to_dict("list"), rows.to_dict("records")):
        assert_same_bits(ensemble.predict_routed(data, "store", columns="position"), want)
    with pytest.raises(treecomp.InputError, match="1 besides the keys in 'store'"):
        ensemble.predict_routed(rows[["amount", "store"]], "store")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e, x: e.predict_routed(x, "shop"), "'shop' names no column.*'store'"),
        (lambda e, x: e.predict_routed(x[:1], "shop"), "'shop' names no column"),
        (lambda e, x: e.predict_routed(np.ones((2, 3)), "store"), "the data's have no names"),
        (lambda e, x: e.predict_routed({"amount": 1}, "store"), "The data lacks 'store'"),
        (lambda e, x: e.predict_routed([{"store": "7"}, {}], "store"), "Row 1 lacks 'store'"),
        (lambda e, x: e.predict_routed(pd.concat([x, x.store], axis=1)[:1], "store"), "more than one column"),
        (lambda e, x: e.predict_routed(x, "store", default="south"), "default='south' is not a member"),
        (lambda e, x: e.predict_routed(x[:1], "store", default=0.0), "default=0.0 is not a member"),
        (lambda e, x: e.predict_routed(x[:2], ["7"]), "2 rows"),
        (lambda e, x: e.predict_routed(x[:1], 7), "Give one key a row"),
        (lambda e, x: e.predict_routed(x[:2], [["7"], ["7"]]), "text or whole numbers"),
        (lambda e, x: e.predict_routed(x.assign(store=pd.Timestamp(0)), "store"), "which are no keys"),
        (lambda e, x: e.predict_routed(x[:1], "store", unseen="skip"), "unseen='skip'"),
    ],
)
def test_bad_keys_and_options_are_named(ensemble, frame, call, message):
    with pytest.raises(treecomp.InputError, match=message), warnings.catch_warnings(action="error"):
        call(ensemble, frame)
