import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treecomp
from tests.support.gathering import assert_read_as_by_trainer, gather, plain_schema, train
from treecomp.errors import InputError
from treecomp.forest import ZERO_BAND
from treecomp.inputs import open_rows

RANDOM = np.random.default_rng(0)
X = RANDOM.choice([0, np.nan, -1.5, 2, 3], (300, 5))
CLASSES = [
    getattr(sparse, f"{form}_{base}") for form in ("csr", "csc", "coo", "lil") for base in ("matrix", "array")
]


@pytest.fixture(scope="module", params=["lightgbm", "xgboost"])
def booster(request):
    return train(request.param, X, np.nan_to_num(X, nan=9).sum(axis=1))


@pytest.mark.filterwarnings("ignore:Converting data to scipy sparse", "ignore:Unknown data type")
@pytest.mark.parametrize("class_", CLASSES)
def test_every_format(booster, class_):
    assert_read_as_by_trainer(booster, class_(X), sparse.csr_matrix(X))


def test_a_stored_zero_and_an_absent_entry(booster):
    matrix = sparse.csr_matrix(X)
    matrix.data[::3] = 0
    assert_read_as_by_trainer(booster, matrix)
    row = sparse.csr_matrix(([0.0], [1], [0, 1]), shape=(1, 2))
    assert_array_equal(gather(row, plain_schema(2)), [[0, 0]])
    assert_array_equal(gather(row, plain_schema(2, "xgboost")), [[np.nan, 0]])


def test_unsorted_and_repeated_entries(booster):
    entries = (RANDOM.choice([-1.5, 2, 3], 600), RANDOM.integers(0, 5, 600), np.arange(0, 601, 3))
    assert_read_as_by_trainer(booster, sparse.csr_matrix(entries, shape=(200, 5)))


def test_one_row_of_integers_with_a_missing_value():
    row = sparse.coo_array(np.array([3, 0, -1]))
    assert_array_equal(gather(row, plain_schema(3, "xgboost", missing_value=-1)), [[3, np.nan, np.nan]])


@pytest.mark.filterwarnings("ignore:Converting data to scipy sparse")
@pytest.mark.parametrize("class_", CLASSES)
def test_tiny_values_are_kept_just_where_lightgbm_keeps_them(class_):
    signs = np.tile([-1.0, 0, 1], 50)[:, None]
    booster = train("lightgbm", signs, signs[:, 0])
    tiny = class_(np.array([[-ZERO_BAND]]))
    is_kept = booster.predict(tiny)[0] != booster.predict(np.zeros((1, 1)))[0]
    assert open_rows(tiny).keeps_tiny_values == is_kept
    assert not open_rows(class_(X)).keeps_tiny_values


def test_a_wide_matrix_is_never_dense():
    count, width = 20_000, 100_000
    matrix = sparse.csr_matrix((np.ones(count), np.arange(count), np.arange(count + 1)), shape=(count, width))
    rows = open_rows(matrix)
    requests = rows.select(plain_schema(width), tuple(range(0, width, 200)), "name")
    tracemalloc.start()
    for span in rows.spans(requests, count):
        rows.piece(requests, *span)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert gather(matrix, plain_schema(width), features=(7, 99_999), longest=count).sum() == 1


def test_wrong_width():
    with pytest.raises(InputError, match="has 5 columns, but the model takes 6"):
        gather(sparse.csr_matrix(X), plain_schema(6))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_an_absent_entry_stays_missing_when_codes_are_checked(dtype):
    codes = np.arange(400) % 4 - 1
    frame = pd.DataFrame({"shop": pd.Categorical.from_codes(codes, list("pqr"))})
    model = treecomp.compile(train("xgboost", frame, codes))
    rows = sparse.csr_matrix(np.array([[0], [1]], dtype))
    assert_array_equal(model.predict(rows, unseen="error"), model.predict(np.array([[np.nan], [1]])))
