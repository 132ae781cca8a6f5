"""A stand-in reads each form of input as its wrapper does, which is not always as `Booster.predict` does."""

import pickle
from collections import deque
from decimal import Decimal
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost

import treecomp.sklearn
from tests.support.kinds import XGBOOST_VERSION, assert_identical
from treecomp.errors import InputError

pytestmark = pytest.mark.filterwarnings(
    "ignore:X (does not have valid|has) feature names",
    "ignore:Unknown data type",
    "ignore:.*LazyFrame.collect",
)

# Rounding to float32 moves a time by up to 64 seconds, and so changes its leaves. The counts hold zeros.
RANDOM = np.random.default_rng(0)
INTEGERS = np.column_stack([1_700_000_000 + RANDOM.integers(2000, size=200), RANDOM.integers(3, size=200)])
FLOATS = INTEGERS.astype(np.float64)
TARGET = (INTEGERS[:, 0] - 1.7e9) / 100 + 5 * (INTEGERS[:, 1] == 0)
FRAME = pd.DataFrame(INTEGERS, columns=["time", "count"])
WITH_NONE = np.where(RANDOM.random(FLOATS.shape) < 0.1, None, FLOATS)

COMMON_FORMS = {
    "floats": FLOATS,
    "integers": INTEGERS,
    "objects": FLOATS.astype(object),
    "objects with None": WITH_NONE,
    "objects of text": FLOATS.astype(str).astype(object),
    "objects of Decimal": np.vectorize(Decimal)(FLOATS),
    "list of floats": FLOATS.tolist(),
    "list of integers": INTEGERS.tolist(),
    "list with None": WITH_NONE.tolist(),
    "list of object rows": list(FLOATS.astype(object)),
    "deque": deque(FLOATS.tolist()),
    "masked": np.ma.masked_equal(FLOATS, 1),
    "masked objects": np.ma.masked_equal(FLOATS, 1).astype(object),
    "pandas": FRAME,
    "polars": pl.from_pandas(FRAME),
    "polars with floats": pl.from_pandas(FRAME.astype({"count": float})),
    "Arrow table": pa.table(FRAME),
    "Arrow batch": pa.RecordBatch.from_pandas(FRAME),
    "Arrow batch with nulls": pa.RecordBatch.from_pandas(FRAME.astype("Int64").replace(2, pd.NA)),
    **{
        f"{layout}_{kind}": getattr(scipy.sparse, f"{layout}_{kind}")(FLOATS)
        for layout in ("csr", "csc", "coo", "lil", "dok", "bsr")
        for kind in ("matrix", "array")
    },
}
XGBOOST_FORMS = {"matrix": FLOATS.view(np.matrix)}
if XGBOOST_VERSION >= (3, 0):
    XGBOOST_FORMS["lazy frame"] = pl.from_pandas(FRAME).lazy()


@cache
def fitted(kind):
    """Return a wrapper and its stand-in."""
    small = {"n_estimators": 8, "n_jobs": 1}
    wrapper = {
        "lightgbm": lightgbm.LGBMRegressor(min_child_samples=3, verbose=-1, **small),
        "xgboost": xgboost.XGBRegressor(**small),
        "dart": xgboost.XGBRegressor(booster="dart", rate_drop=0.5, **small),
    }[kind]
    # With names, XGBoost refuses most sparse matrices. Without them, LightGBM 4.6 refuses tables.
    wrapper.fit(FRAME if kind == "lightgbm" else FLOATS, TARGET)
    return wrapper, treecomp.sklearn.compile(wrapper)


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "dart"])
def test_every_form_that_the_wrapper_takes(kind):
    wrapper, compiled = fitted(kind)
    forms = COMMON_FORMS if kind == "lightgbm" else COMMON_FORMS | XGBOOST_FORMS
    for name, rows in forms.items():
        np.testing.assert_array_equal(compiled.predict(rows), wrapper.predict(rows), name, strict=True)


def test_the_wrapper_and_its_booster_read_objects_differently():
    wrapper, compiled = fitted("lightgbm")
    rows = FLOATS.astype(object)
    assert (wrapper.predict(rows) != wrapper.booster_.predict(rows)).any()
    assert_identical(compiled.model.predict(rows), wrapper.booster_.predict(rows))


def test_objects_that_the_lightgbm_wrapper_refuses():
    wrapper, compiled = fitted("lightgbm")
    with_na = WITH_NONE.copy()
    with_na[pd.isna(with_na)] = pd.NA
    assert_identical(compiled.predict(with_na), wrapper.predict(WITH_NONE))
    with pytest.raises(InputError, match="'soon'"):
        compiled.predict(np.array([["soon", 1]], object))


def test_a_stand_in_from_an_older_pickle_reads_objects_as_float64():
    wrapper, compiled = fitted("lightgbm")
    older = pickle.loads(pickle.dumps(compiled))
    for name in [name for name in vars(older) if name.startswith("_")]:
        delattr(older, name)
    assert_identical(older.predict(WITH_NONE), wrapper.predict(WITH_NONE))


def test_xgboost_takes_one_dimension_as_a_column():
    times = FRAME["time"]
    wrapper = xgboost.XGBRegressor(n_estimators=3, n_jobs=1).fit(times.to_frame(), TARGET)
    compiled = treecomp.sklearn.compile(wrapper)
    columns = [times, times[5:6], times.to_numpy(), times.tolist(), WITH_NONE[:, 0]]
    if XGBOOST_VERSION >= (3, 0):
        columns.append(pl.from_pandas(times))
    for column in columns:
        assert_identical(compiled.predict(column), wrapper.predict(column))
    assert_identical(compiled.predict(FRAME.iloc[5]), wrapper.predict(times[5:6]))


def test_the_xgboost_ranker_drops_the_query_column():
    frame = FRAME.assign(qid=np.arange(len(FRAME)) // 20)
    wrapper = xgboost.XGBRanker(n_estimators=3, n_jobs=1).fit(frame, TARGET > 10)
    compiled = treecomp.sklearn.compile(wrapper)
    for options in ({}, {"validate_features": False}):
        assert_identical(compiled.predict(frame, **options), wrapper.predict(frame, **options))
