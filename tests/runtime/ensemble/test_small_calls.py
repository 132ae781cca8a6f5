"""A small call to an ensemble enters native code directly, and answers as its members do alone."""

import numpy as np
import polars as pl
import pytest
import xgboost

import treecomp
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, SHOPS, make_frame, make_target, train_lightgbm
from treecomp.runtime.ensemble.batch import Batch
from treecomp.runtime.ensemble.routing import Router

MARKER = 0.5
NUMBERS = np.random.default_rng(0).normal(size=(400, 3)).round(1)
WEIGHTS = [0.5, 0, -2, 3]
ARRAYS = {
    "a row": NUMBERS[0],
    "no rows": NUMBERS[:0],
    "float32": NUMBERS[:50].astype(np.float32),
    "by columns": np.asfortranarray(NUMBERS[:50]),
    "backwards": NUMBERS[50:0:-1, ::-1],
    "one row many times": np.broadcast_to(NUMBERS[0], (9, 3)),
    "the marker": np.full((2, 3), MARKER),
}
NAMED_ROWS = {
    "a dict": lambda frame: frame.to_dict("records")[0],
    "dicts": lambda frame: frame.to_dict("records"),
    "a dict of lists": lambda frame: frame.to_dict("list"),
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.from_pandas(frame.astype({"shop": "Int64"})),
}


@pytest.fixture
def forbid(monkeypatch):
    """Call it with a class and a method's name, to fail on any later use of that."""
    return lambda *method: monkeypatch.setattr(*method, lambda *_: pytest.fail("the general path was taken"))


@pytest.fixture(scope="module", params=[1, 3], ids=["one output", "three classes"])
def numeric(request):
    """Members of two precisions, one of which has a marker for missing values."""
    label = (NUMBERS[:, 0] > 0).astype(int) + (NUMBERS[:, 1] == MARKER) + (NUMBERS[:, 2] > 9)
    settings = {"objective": "multiclass", "num_class": 3} if request.param == 3 else {}
    sources = [train_lightgbm(NUMBERS[part::2], label[part::2], **settings) for part in range(2)]
    settings = {"objective": "multi:softprob", "num_class": 3} if request.param == 3 else {}
    booster = xgboost.train({"nthread": 1, **settings}, xgboost.DMatrix(NUMBERS, label, missing=MARKER), 4)
    return [
        *map(treecomp.compile, sources),
        treecomp.compile(booster),
        treecomp.compile(booster, missing=MARKER),
    ]


@pytest.fixture(scope="module")
def labelled():
    """Members with labels of their own. The last one's marker is also the code of a label."""
    cities = [city for city in CITIES if city.isascii()]
    frames = [make_frame(400, seed, cities[seed:], SHOPS[::-1][seed:]) for seed in range(3)]
    frame = make_frame(400, 3, cities)
    settings = {"n_estimators": 4, "missing": 1, "enable_categorical": True, "n_jobs": 1}
    extreme = xgboost.XGBRegressor(**settings).fit(frame, make_target(frame))
    return [*map(treecomp.compile, map(train_lightgbm, frames)), treecomp.compile(extreme)], frame[:40]


def check_every_method(ensemble, models, rows, **options):
    each = np.stack([model.predict(rows, **options).astype(float) for model in models], axis=1)
    total = sum(weight * each[:, index] for index, weight in enumerate(WEIGHTS) if weight)
    assert_same_bits(ensemble.predict(rows, **options), each)
    assert_same_bits(ensemble.predict_mean(rows, **options), sum(each.swapaxes(0, 1)) / len(models))
    assert_same_bits(ensemble.predict_sum(rows, weights=WEIGHTS, **options), total)
    strided_weights = np.repeat(np.array(WEIGHTS, float), 2)[::2]
    assert_same_bits(ensemble.predict_mean(rows, weights=strided_weights, **options), total / sum(WEIGHTS))
    assert_same_bits(ensemble.predict_quantiles(rows, 1, **options), each.max(axis=1))


@pytest.mark.parametrize("raw_score", [False, True])
def test_arrays(numeric, raw_score, forbid):
    ensemble = treecomp.compile_many(numeric)
    check_every_method(ensemble, numeric, NUMBERS, raw_score=raw_score)
    forbid(Batch, "__init__")
    for rows in ARRAYS.values():
        check_every_method(ensemble, numeric, rows, raw_score=raw_score)


def test_lists(numeric, forbid):
    models = numeric[2:] * 2
    ensemble = treecomp.compile_many(models)
    check_every_method(ensemble, models, NUMBERS[:5].tolist())
    forbid(Batch, "__init__")
    for rows in (NUMBERS[:9].tolist(), [MARKER, None, 2]):
        check_every_method(ensemble, models, rows)


@pytest.mark.parametrize("form", NAMED_ROWS)
def test_named_rows(labelled, form, forbid):
    models, frame = labelled
    ensemble = treecomp.compile_many(models)
    check_every_method(ensemble, models, NAMED_ROWS[form](frame[:20]))
    forbid(Batch, "__init__")
    check_every_method(ensemble, models, NAMED_ROWS[form](frame[20:]))


def test_bad_input_is_refused_after_good(numeric):
    ensemble = treecomp.compile_many(numeric)
    for _ in range(3):
        ensemble.predict_mean(NUMBERS[0])
    for rows, options, message in [
        (NUMBERS[:, :2], {}, "has 2 columns"),
        (NUMBERS[0], {"n_jobs": 0}, "n_jobs must be"),
        (NUMBERS[0], {"weights": [1, 2, 3]}, "there are 4 members"),
        (NUMBERS[0], {"weights": [1, 2, 3, np.inf]}, "not finite"),
        (NUMBERS[0], {"weights": [1, -1, 0, 0]}, "add up to zero"),
        (NUMBERS[0], {"columns": []}, "not a way to match"),
    ]:
        with pytest.raises(treecomp.InputError, match=message):
            ensemble.predict_mean(rows, **options)
    masked = np.ma.masked_greater(NUMBERS[:9], 0)
    assert_same_bits(ensemble.predict(masked), ensemble.predict(masked.filled(np.nan)))


def test_a_few_routed_dicts(labelled, forbid):
    models, frame = labelled
    ensemble = treecomp.compile_many(dict(zip("abcd", models, strict=True)))
    keys = list("abcdabcdab")
    rows = frame[:10].assign(store=keys).to_dict("records")
    wanted = np.array([ensemble[key].predict(row)[0] for key, row in zip(keys, rows, strict=True)], float)
    assert_same_bits(ensemble.predict_routed(rows, keys), wanted)
    for bad_rows, bad_keys, message in [
        (rows, keys[1:], "there are 10 rows"),
        (rows, [*keys[1:], "z"], "no member is so named"),
        ([*rows[1:], {"age": 1}], keys, "Member 'b', row 9"),
        ([*rows[1:], [1, 2, 3]], keys, "row 9 is a list"),
    ]:
        with pytest.raises(treecomp.InputError, match=message):
            ensemble.predict_routed(bad_rows, bad_keys)

    forbid(Router, "_predict_rows")
    for given in (keys, tuple(keys), np.array(keys), "store"):
        assert_same_bits(ensemble.predict_routed(rows, given), wanted)
    assert_same_bits(ensemble.predict_routed(rows, ["z", *keys[1:]], default="a"), wanted)
