"""A compiled model reads each form of input as scikit-learn does."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import treecomp
import treecomp.sklearn
from tests.support.forests import assert_same_bits
from tests.support.sklearn_models import BY_CATEGORY, FRAME, SHOP_ROWS, fitted, fitted_on_frame

pytestmark = pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")

# Rounding to float32 moves a time by up to 64 seconds, and so changes its leaves. The counts hold zeros.
RANDOM = np.random.default_rng(0)
INTEGERS = np.column_stack(
    [1_700_000_000 + RANDOM.integers(2000, size=200), RANDOM.integers(3, size=200) * 5]
)
FLOATS = INTEGERS.astype(np.float64)
TARGET = (INTEGERS[:, 0] - 1.7e9) / 100 + 5 * (INTEGERS[:, 1] == 0)
WITH_NONE = np.where(RANDOM.random(FLOATS.shape) < 0.1, None, FLOATS)
TIMES = pd.DataFrame(INTEGERS, columns=["time", "count"])
DENSE_FORMS = {
    "floats": FLOATS,
    "by columns": np.asfortranarray(FLOATS),
    "float32": FLOATS.astype(np.float32),
    "integers": INTEGERS,
    "objects": FLOATS.astype(object),
    "objects with None": WITH_NONE,
    "list of integers": INTEGERS.tolist(),
    "list with None": WITH_NONE.tolist(),
    "pandas": TIMES,
    "pandas with NA": TIMES.astype("Int64").replace(5, pd.NA),
    "pandas with categories of numbers": TIMES.astype({"count": "category"}),
    "polars": pl.from_pandas(TIMES),
    "Arrow": pa.table(TIMES),
}


def assert_read_alike(estimator, data):
    wanted = estimator.predict(data)
    for compiled in (treecomp.compile(estimator), treecomp.sklearn.compile(estimator)):
        for _ in range(2):  # The second call may take a native reader.
            assert_same_bits(compiled.predict(data), wanted)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestRegressor(3, max_leaf_nodes=12, random_state=0).fit(TIMES, TARGET),
        HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=2).fit(TIMES, TARGET),
    ],
    ids=["float32", "float64"],
)
@pytest.mark.parametrize("form", DENSE_FORMS)
def test_numbers(estimator, form):
    assert_read_alike(estimator, DENSE_FORMS[form])


@pytest.mark.parametrize("layout", ["csr_matrix", "csc_array", "dok_array", "lil_matrix"])
def test_absent_entries_are_zeros(layout):
    rows = getattr(scipy.sparse, layout)(np.nan_to_num(SHOP_ROWS[:, [0, 1, 3, 4]]))
    assert_read_alike(fitted("forest"), rows)


def test_a_wide_integer_is_rounded_once():
    regressor = DecisionTreeRegressor().fit([[2.0**60], [2.0**60 + 2**37]], [0, 1])
    rows = np.array([[2**60 + 2**36 + 1]])
    assert regressor.predict(rows) != regressor.predict(rows.astype(float))
    assert_read_alike(regressor, rows)


STRANGE = FRAME.assign(
    shop=FRAME.shop.replace({3: 2, 40: 2**24}), city=FRAME.city.cat.rename_categories({"Oslo": "Rome"})
)
LABEL_FORMS = {
    "as in training": FRAME,
    "unseen labels": STRANGE,
    "other codes": FRAME.assign(city=FRAME.city.cat.reorder_categories(FRAME.city.cat.categories[::-1])),
    "text": FRAME.astype({"city": object, "shop": "category"}),
    "objects": STRANGE.to_numpy(),
    "lists": STRANGE.to_numpy().tolist(),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_labels(form):
    assert_read_alike(fitted_on_frame(), LABEL_FORMS[form])


def test_labels_in_forms_that_scikit_learn_reads_otherwise():
    model = treecomp.compile(fitted_on_frame())
    for data in (
        STRANGE.to_dict("records"),
        pa.table(STRANGE),
        pl.from_pandas(STRANGE),
        STRANGE.iloc[:, ::-1],
    ):
        assert_same_bits(model.predict(data), fitted_on_frame().predict(STRANGE))


def test_an_array_of_numbers_holds_labels():
    booster = fitted("hist-categories")
    integers = np.nan_to_num(SHOP_ROWS, nan=1).astype(np.int64)
    for data in (SHOP_ROWS, SHOP_ROWS.tolist(), integers):
        assert_read_alike(booster, data)
    sparse_scores = treecomp.compile(booster).predict(scipy.sparse.csr_array(integers))
    assert_same_bits(sparse_scores, booster.predict(integers))


def test_a_model_lists_its_labels():
    model = treecomp.compile(fitted_on_frame())
    assert model.feature_names == tuple(FRAME.columns)
    assert model.categories == {
        "shop": (-4, 3, 7, 40, 412, 2**24 + 1),
        "city": ("Bern", "Lima", "Oslo", "Łódź"),
    }
    with pytest.raises(treecomp.InputError, match="training did not see"):
        model.predict(STRANGE, unseen="error")


def test_flags_many_labels_and_none():
    frame = pd.DataFrame({"flag": BY_CATEGORY > 1, "many": np.arange(len(FRAME)) // 2 * 3, "empty": np.nan})
    booster = HistGradientBoostingRegressor(max_iter=3, categorical_features=[0, 1, 2], min_samples_leaf=1)
    many_times = pd.concat([frame] * 8)  # A category needs about ten rows to be split on.
    assert_read_alike(booster.fit(many_times, np.tile(BY_CATEGORY, 8)), frame)


def every_way(estimator):
    """Return calls that each give the estimator's own scores."""
    ensemble = treecomp.compile_many([estimator] * 40, n_jobs=1)
    return [
        ensemble[0].predict,
        lambda rows: ensemble.predict(rows)[:, 0],
        lambda rows: ensemble.predict_routed(rows, [1] * rows.shape[0]),
    ]


@pytest.mark.parametrize("width", [20, 200])  # The wider has the sparse kernels.
@pytest.mark.parametrize("dtype", [int, np.float64, np.float32])
def test_a_sparse_matrix_with_repeated_entries(width, dtype):
    words = np.random.default_rng(0).integers(0, width, 300 * 40)

    def counts():
        entries = np.ones(len(words), dtype), words.copy(), np.arange(301) * 40
        return scipy.sparse.csr_matrix(entries, shape=(300, width))

    forest = RandomForestRegressor(3, random_state=0).fit(counts().toarray(), counts() @ np.sin(range(width)))
    for predict in every_way(forest):
        for rows in (counts(), counts()[:2], counts().tocsc()):
            entry_count = rows.nnz
            np.testing.assert_array_equal(predict(rows), forest.predict(rows.copy()))
            assert rows.nnz == entry_count


@pytest.mark.parametrize("width", [11, 200])
@pytest.mark.parametrize("row_count", [1, 5, 520, 2500])
def test_nan_is_refused_where_the_trainer_has_no_answer(width, row_count):
    rows = np.random.default_rng(0).normal(size=(2500, width))
    boosting = GradientBoostingRegressor(n_estimators=9, random_state=0).fit(rows[:99], rows[:99, -1])
    model = treecomp.compile(boosting)
    for row in {0, row_count - 1}:
        gappy = rows[:row_count].copy()
        gappy[row, -1] = np.nan
        for call in (*every_way(boosting), model.explain):
            call(rows[:row_count])
            for form in (np.asarray, pd.DataFrame, scipy.sparse.csr_matrix):
                with pytest.raises(treecomp.InputError, match="contains NaN"):
                    call(form(gappy))
        np.testing.assert_array_equal(model.predict_leaves(gappy), boosting.apply(gappy))
