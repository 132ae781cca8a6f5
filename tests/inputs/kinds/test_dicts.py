"""Each case runs twice: by the general path, and again once the model has a native reader."""

import datetime
import enum
import json
import pickle
import threading
from collections import OrderedDict, defaultdict
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treecomp
from tests.support import requests
from tests.support.gathering import train, trainer_scores
from tests.support.plans import stored_of
from tests.support.processes import run_python
from treecomp import InputError
from treecomp.ray.deployment.shards import open_input

FRAME = requests.frame()
ROWS = requests.dicts()
COLUMNS = {key: [row[key] for row in ROWS] for key in ROWS[0]}
ROW = {"amount": 0.5, "city": "Oslo", "visit count": 20, "unused": 1, "shop": 412, "is_new": True}


@pytest.fixture(params=requests.LIBRARIES)
def library(request):
    return request.param


@pytest.fixture(params=["fresh", "with readers"])
def model(request, library):
    model = treecomp.compile(requests.booster(library))
    if request.param == "with readers":
        for example in (ROW, [ROW], (ROW,), OrderedDict(ROW), defaultdict(float, ROW)):
            model.predict(example)
    return model


def score_of(library, row):
    frame = pd.DataFrame([row])[list(FRAME)].astype(
        dict.fromkeys(["amount", "visit count", "unused", "is_new"], float)
    )
    return trainer_scores(requests.booster(library), frame.astype(FRAME.dtypes[["city", "shop"]].to_dict()))


def test_one_row(model, library):
    assert_array_equal(np.concatenate([model.predict(row) for row in ROWS]), requests.scores(library))


FORMS = {
    "list of dicts": lambda: ROWS,
    "tuple of dicts": lambda: tuple(ROWS),
    "list of other mappings": lambda: [MappingProxyType(row) for row in ROWS],
    "keys in any order": lambda: [dict(reversed(row.items())) if row["is_new"] else row for row in ROWS],
    "NaN for missing labels": lambda: FRAME.to_dict("records"),
    "dict of lists": lambda: COLUMNS,
    "dict of tuples": lambda: {key: tuple(values) for key, values in COLUMNS.items()},
    "dict of arrays": lambda: {key: FRAME[key].to_numpy() for key in FRAME},
    "dict of masked arrays": lambda: {
        key: np.ma.array([value or 0 for value in values], mask=[value is None for value in values])
        for key, values in COLUMNS.items()
    },
    "dict of pandas Series": lambda: dict(FRAME.set_axis(FRAME.index[::-1]).items()),
    "dict of polars Series": lambda: pl.DataFrame(COLUMNS).to_dict(),
    "dict of Arrow arrays": lambda: {key: pa.array(values) for key, values in COLUMNS.items()},
    "extra keys of any kind": lambda: {"id": "r1", "lock": threading.Lock(), "tags": [1], **COLUMNS},
    "rows with extra keys": lambda: [
        {f"k{n}": [n], "lock": threading.Lock(), **row} for n, row in enumerate(ROWS)
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_many_rows(model, library, form):
    for _ in range(2):
        assert_array_equal(model.predict(FORMS[form]()), requests.scores(library))


@pytest.mark.parametrize("form", FORMS)
def test_ray_shards(form):
    model = treecomp.compile(requests.booster("lightgbm"))
    whole = open_input(FORMS[form](), [stored_of(model).schema], "name")
    shards = [pickle.loads(pickle.dumps(whole.cut(*rows))) for rows in ((0, 1), (1, 90), (90, 600))]
    assert_array_equal(np.concatenate([model.predict(each) for each in shards]), requests.scores("lightgbm"))


class City(enum.StrEnum):
    OSLO = "Oslo"


@pytest.mark.parametrize(
    "changes",
    [
        {"tags": ["a", "b"], "nested": {"amount": 9}, 3: None},
        {"amount": Decimal("0.5"), "visit count": np.int16(20), "is_new": np.True_},
        {"amount": np.float32(0.5), "visit count": 20.0, "is_new": 1},
        {"city": City.OSLO, "shop": np.int64(412)},
        {"city": np.str_("Oslo"), "shop": "412"},
        {"shop": 412.0, "unused": None},
        {"city": 1},  # Its labels are words, so a number is a code.
    ],
)
def test_other_spellings_of_a_row(model, library, changes):
    for kind in (dict, dict, OrderedDict, OrderedDict):
        assert_array_equal(model.predict(kind(ROW | changes)), score_of(library, ROW))


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA, Decimal("NaN"), np.float32("nan")])
def test_missing_values(model, library, missing):
    for _ in range(2):
        assert_array_equal(model.predict(dict.fromkeys(ROW, missing)), score_of(library, dict.fromkeys(ROW)))
    assert_array_equal(model.predict(ROW), score_of(library, ROW))


def without(key):
    return {name: value for name, value in ROW.items() if name != key}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (without("shop"), "lacks the model's key 'shop'. Give every key, with None"),
        (without("unused"), "lacks the model's key 'unused'"),
        (defaultdict(float, without("amount")), "lacks the model's key 'amount'"),
        (without("amount") | {"Amount": 1}, "Is 'Amount' meant for 'amount'"),
        ({}, "lacks the model's keys 'amount', 'city'"),
        ([ROW, ROW, without("city")], "Row 2 lacks the model's key 'city'"),
        ([ROW, [1] * 6], "row 1 is a list"),
        (ROW | {"amount": "0.5"}, "'amount' holds '0.5', but the model takes numbers"),
        (ROW | {"unused": ""}, "'unused' holds '', but the model takes numbers"),
        ([ROW, ROW | {"amount": "n/a"}], "'amount' holds 'n/a' in row 1"),
        (ROW | {"amount": datetime.date(2020, 1, 1)}, "'amount' holds datetime.date"),
        (ROW | {"amount": 1j}, "'amount' holds 1j"),
        (ROW | {"amount": 10**400}, "'amount' holds a number that no float can"),
        (ROW | {"city": b"Oslo"}, "'city' holds the bytes b'Oslo'"),
        (ROW | {"city": True}, "'city' holds True, but its labels are words"),
        ([ROW, ROW | {"city": 1}], "'city' holds both text and numbers"),
        (ROW | {"shop": [412]}, "'shop' holds a sequence of 1 values, but 'amount' holds a single one"),
        (COLUMNS | {"shop": [412]}, "'amount' holds a sequence of 600 values, but 'shop' holds 1"),
        (COLUMNS | {"amount": np.zeros((600, 2))}, r"'amount' holds an array of shape \(600, 2\)"),
    ],
)
def test_refusals(model, data, message):
    with pytest.raises(InputError, match=message):
        model.predict(data)


def test_unseen_labels(model, library):
    unseen = ROW | {"city": "Rome"}
    wanted = score_of(library, ROW | {"city": None})
    for _ in range(2):
        assert_array_equal(model.predict(unseen, unseen="missing"), wanted)
        model.predict(ROW, unseen="error")
        with pytest.raises(InputError, match="'Rome', which training did not see"):
            model.predict(unseen, **({"unseen": "error"} if library == "lightgbm" else {}))


def test_keys_are_names_even_where_the_trainer_would_not_check_them(model, library):
    backwards = dict(reversed(ROW.items()))
    for data in (backwards, [backwards]):
        assert_array_equal(model.predict(data, validate_features=False), score_of(library, ROW))


def test_no_rows(model):
    assert model.predict({key: [] for key in ROW}).shape == (0,)
    assert model.predict([]).shape == (0,)
    assert model.explain([]).shape == (0, 7)
    assert treecomp.compile_many([requests.booster("lightgbm")] * 2, n_jobs=1).predict([]).shape == (0, 2)


def test_every_method(model, library):
    ensemble = treecomp.compile_many([requests.booster(each) for each in requests.LIBRARIES], n_jobs=1)
    for data, frame in ((ROWS[3], FRAME[3:4]), (ROWS, FRAME), (COLUMNS, FRAME)) * 2:
        for method in (model.explain, model.predict_leaves, ensemble.predict, ensemble.predict_mean):
            assert_array_equal(method(data), method(frame))
        keys = np.arange(len(frame)) % 2
        assert_array_equal(ensemble.predict_routed(data, keys), ensemble.predict_routed(frame, keys))
        assert_array_equal(model.predict(data, num_iteration=2), model.predict(frame, num_iteration=2))
    both = np.column_stack([requests.scores(each) for each in requests.LIBRARIES])
    assert_array_equal(ensemble.predict(ROWS), both)


@pytest.mark.parametrize(("library", "prefix"), [("lightgbm", "Column_"), ("xgboost", "f")])
def test_a_model_without_names_never_trusts_the_order_of_keys(library, prefix):
    X = np.random.default_rng(0).normal(size=(200, 2))
    booster = train(library, X, X[:, 0] - X[:, 1])
    model = treecomp.compile(booster)
    first, second = X[0].tolist()
    wanted = trainer_scores(booster, X[:1])
    for _ in range(2):
        assert_array_equal(model.predict({f"{prefix}1": second, f"{prefix}0": first, "id": "x"}), wanted)
        assert_array_equal(model.predict({1: second, 0: first}), wanted)
        assert_array_equal(model.predict({"a": first, "b": second}, columns="position"), wanted)
        assert_array_equal(model.predict({"b": first, "a": second}, columns="position"), wanted)
        with pytest.raises(InputError, match=f"no names for its features.*'{prefix}0'"):
            model.predict({"a": first, "b": second})


def test_a_request_imports_neither_pandas_nor_arrow(tmp_path):
    treecomp.compile(requests.booster("lightgbm")).save(tmp_path / "model.tcm")
    script = f"""
import json, sys, treecomp
model = treecomp.load({str(tmp_path / "model.tcm")!r})
for data in [{ROW!r}, [{ROW!r}], {{key: [value] for key, value in {ROW!r}.items()}}, [0] * 6] * 2:
    model.predict(data)
print(json.dumps([model.predict({ROW!r}).tolist(), sorted({{"pandas", "pyarrow"}} & set(sys.modules))]))
"""
    assert json.loads(run_python(script)) == [score_of("lightgbm", ROW).tolist(), []]
