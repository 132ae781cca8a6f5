"""Small trained models with their rows. A new seed gives a model that no cache holds yet."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost


def matrix(count, seed=0):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 4))
    rows[random.random(rows.shape) < 0.05] = np.nan
    return rows


def frame(count, seed=0):
    """Its categories are in no sorted order, and some are missing."""
    codes = np.random.default_rng(seed).integers(-1, 4, count)
    city = pd.Categorical.from_codes(codes, ["oslo", "bern", "rome", "kyiv"])
    return pd.DataFrame(matrix(count, seed), columns=["a", "b b", "c", "d"]).assign(city=city)


def codes(count):
    """A model trained on these stores no labels."""
    return frame(count).assign(city=lambda rows: rows["city"].cat.codes).to_numpy()


def _labels(rows, classes):
    numbers = rows.assign(city=rows["city"].cat.codes) if "city" in getattr(rows, "columns", ()) else rows
    return pd.qcut(np.nansum(np.asarray(numbers, float), axis=1), classes, labels=False)


def train_lightgbm(rows, classes=2, **options):
    task = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    parameters = task | {"verbose": -1, "num_threads": 1, "num_leaves": 15, "min_data_per_group": 10}
    return lightgbm.train(parameters, lightgbm.Dataset(rows, _labels(rows, classes), **options), 8)


def train_xgboost(rows, classes=3):
    task = (
        {"objective": "multi:softprob", "num_class": 3} if classes == 3 else {"objective": "binary:logistic"}
    )
    table = xgboost.DMatrix(rows, _labels(rows, classes), enable_categorical=True)
    return xgboost.train(task | {"max_depth": 4, "nthread": 1}, table, 8)


def train_linear(rows):
    """It has no SHAP values."""
    parameters = {"objective": "binary", "linear_tree": True, "verbose": -1, "num_threads": 1}
    return lightgbm.train(parameters, lightgbm.Dataset(rows, _labels(rows, 2)), 3)


def assert_same(found, expected):
    """Shape, dtype and every bit."""
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.tobytes() == expected.tobytes()
