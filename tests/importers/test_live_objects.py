"""An odd but ordinary object is compiled, or is refused with treecomp's own error and a remedy."""

import copy
import datetime
import io
import pickle
import zipfile
from decimal import Decimal

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import treecomp
import treecomp.sklearn
from tests.support.kinds import answer, assert_identical, train_lightgbm, trained, training_data
from treecomp.errors import MissingFileError, ModelError, UnsupportedModelError

ROWS, SIGNAL = training_data()


def xgboost_wrapper(**options):
    return xgboost.XGBRegressor(n_estimators=3, n_jobs=1, **options).fit(ROWS, SIGNAL)


def train(frame):
    """Without keep_training_booster, training saves the model, and itself fails on odd labels."""
    settings = {"verbose": -1, "num_threads": 1}
    return lightgbm.train(settings, lightgbm.Dataset(frame, SIGNAL), 3, keep_training_booster=True)


@pytest.mark.parametrize(
    "labels",
    [
        pd.to_datetime(["2024-01-01", "2024-02-01"]),
        [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)],
        pd.interval_range(0, 2),
        [Decimal(1), Decimal(2)],
        [b"a", b"b"],
    ],
)
def test_category_labels_that_lightgbm_cannot_save(labels):
    column = pd.Series(pd.Categorical.from_codes((SIGNAL > 0).astype(int), labels))
    frame = column.to_frame("label")
    booster = train(frame)
    with pytest.raises(UnsupportedModelError, match=r"category label.*rename_categories\(str\)"):
        treecomp.compile(booster)
    as_text = column.cat.rename_categories(str).to_frame("label")
    assert_identical(treecomp.compile(train(as_text)).predict(as_text), booster.predict(frame))


@pytest.mark.parametrize(
    ("missing", "meaning"), [(None, np.nan), (np.float16("nan"), np.nan), (np.int8(0), 0), ("0", 0)]
)
def test_missing_of_an_odd_type(missing, meaning):
    wrapper = xgboost_wrapper()
    wrapper.missing = meaning
    expected = wrapper.predict(ROWS)
    wrapper.missing = missing
    assert_identical(treecomp.sklearn.compile(wrapper).predict(ROWS), expected)


@pytest.mark.parametrize("missing", ["?", pd.NA, [0, -1]])
def test_missing_that_is_no_number(missing):
    wrapper = xgboost_wrapper()
    wrapper.missing = missing
    with pytest.raises(ModelError, match=r"missing=.*not a number.*numpy\.nan"):
        treecomp.compile(wrapper)


@pytest.mark.parametrize(
    "sigmoid", [None, 2, "1.23456789", [0.123456789], np.float32(0.1), 1 / 3, 7 / 3, 1e-5 / 7, "1E-1", 1e-120]
)
def test_a_sigmoid_given_in_any_way(sigmoid):
    booster = train_lightgbm({"objective": "binary", "sigmoid": sigmoid}, keep_training_booster=True)
    assert_identical(treecomp.compile(booster).predict(ROWS), answer(booster, ROWS))


@pytest.mark.parametrize(
    "change",
    [
        lambda booster: booster.free_dataset(),
        lambda booster: booster.model_from_string(booster.model_to_string()),
        lambda booster: pickle.loads(pickle.dumps(booster)),
        copy.copy,
    ],
    ids=["freed", "reloaded", "unpickled", "copied"],
)
def test_a_booster_keeps_or_loses_its_exact_slope(change):
    booster = change(train_lightgbm({"objective": "binary", "sigmoid": 1 / 3}, keep_training_booster=True))
    assert_identical(treecomp.compile(booster).predict(ROWS), answer(booster, ROWS))


def freed_xgboost():
    booster = trained("xgb/softprob").copy()
    booster.__del__()
    return booster


def emptied_lightgbm():
    booster = copy.copy(trained("lgb/binary"))
    with pytest.raises(lightgbm.basic.LightGBMError):
        booster.model_from_string("no model")
    return booster


def lightgbm_wrapper_given_a_booster():
    wrapper = lightgbm.LGBMRegressor()
    wrapper._Booster = trained("lgb/regression")
    return wrapper


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lightgbm.CVBooster, "each fold.*compile_many"),
        (lambda: lightgbm.Dataset(ROWS), "training data.*Booster"),
        (lambda: xgboost.DMatrix(ROWS, nthread=1), "training data.*Booster"),
        (lambda: make_pipeline(lightgbm.LGBMRegressor()), "last step"),
        (lambda: GridSearchCV(lightgbm.LGBMRegressor(), {}), "GridSearchCV is not fitted"),
        (lambda: zipfile.ZipFile(io.BytesIO(), "w"), "archive.*inside"),
        (lambda: lightgbm.Booster, "Booster is a class"),
        (lambda: io.BytesIO, "BytesIO is a class"),
        (lambda: clone(xgboost_wrapper()), "not fitted"),
        (lambda: xgboost_wrapper(booster="gblinear"), "gblinear"),
        (lambda: pd.DataFrame({"read": [1]}), "type DataFrame"),
        (freed_xgboost, "Train or load"),
        (emptied_lightgbm, "Train or load"),
        (lightgbm_wrapper_given_a_booster, "Train or load"),
    ],
)
def test_what_holds_no_model(make, advice):
    with pytest.raises(ModelError, match=advice):
        treecomp.compile(make())
    with pytest.raises(ModelError):
        treecomp.sklearn.compile(make())


@pytest.mark.parametrize("uri", ["s3://bucket/model.txt", "models:/churn/3"])
def test_a_uri_is_no_path(uri):
    with pytest.raises(MissingFileError, match=f"{uri} is a URI.*local path"):
        treecomp.compile(uri)
