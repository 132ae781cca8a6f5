"""CatBoost knows its labels by their hashes, and reads them from arrays too."""

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import treecomp
from scripts import catboost_cases as cases
from tests.support.catboost_models import assert_same_bits, trained
from treecomp import InputError
from treecomp.forest.city_hash import city_hash, city_hashes

QUIET = {"iterations": 20, "thread_count": 1, "logging_level": "Silent", "allow_writing_files": False}
AS_CATEGORIES = dict.fromkeys(cases.LABELS, "category")
FORMS = {
    "frame": lambda frame: frame,
    "objects": lambda frame: frame.astype(dict.fromkeys(cases.LABELS, object)),
    "categories": lambda frame: frame.astype(AS_CATEGORIES),
    "other order": lambda frame: frame[frame.columns[::-1]].assign(extra="x"),
    "whole floats": lambda frame: frame.astype({"level": float}),
    "numerals": lambda frame: frame.astype({"level": str}),
    "nullable": lambda frame: frame.astype({"level": "Int8"}),
    "arrow": pa.Table.from_pandas,
    "arrow categories": lambda frame: pa.Table.from_pandas(frame.astype(AS_CATEGORIES)),
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"kind": pl.Categorical}),
    "dicts": lambda frame: frame.to_dict("records"),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of arrays": lambda frame: {name: np.array(frame[name].tolist()) for name in frame},
    "array of objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
    "tuples": lambda frame: list(frame.itertuples(index=False, name=None)),
}
WHOLE_FORMS = {
    "int64": lambda rows: rows,
    "int8": lambda rows: rows.astype(np.int8),
    "float64": lambda rows: rows.astype(np.float64),
    "float32": lambda rows: np.asfortranarray(rows, np.float32),
    "text": lambda rows: rows.astype(str),
    "lists": lambda rows: rows.tolist(),
    "frame": pd.DataFrame,
    "csr": sparse.csr_matrix,
    "csc": lambda rows: sparse.csc_array(rows.astype(float)),
}


@pytest.fixture(scope="module")
def whole():
    """A model of a nameless array of integers, and its rows."""
    rows = np.random.default_rng(0).integers(-2, 9, (1200, 4))
    target = rows[:, 0] + 3 * (rows[:, 1] % 3) + 4 * (rows[:, 3] % 2)
    return catboost.CatBoostRegressor(**QUIET).fit(rows, target, cat_features=[1, 3]), rows


def check_all_paths(model, convert, rows, wanted):
    """The first call of a layout takes the general path, and later small ones a reader."""
    for count in (len(wanted), 1, 1, 5, 5, len(wanted)):
        assert_same_bits(model.predict(convert(rows[:count])), wanted[:count])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_labels(form):
    live, rows = trained("ctrs")
    check_all_paths(treecomp.compile(live), FORMS[form], rows, live.predict(rows))


@pytest.mark.parametrize("form", WHOLE_FORMS)
def test_numbers_in_an_array_are_labels(whole, form):
    live, rows = whole
    check_all_paths(treecomp.compile(live), WHOLE_FORMS[form], rows, live.predict(rows))


def test_one_row_with_one_axis():
    live, rows = trained("ctrs")
    model, wanted = treecomp.compile(live), live.predict(rows[:1])
    for row in 2 * [rows.iloc[0], rows.iloc[0].to_numpy(), rows.iloc[0].tolist()]:
        assert_same_bits(model.predict(row), wanted)


def test_labels_of_every_length_and_script():
    labels = [
        "",
        *(("Zürich 東京 🌲 " * 20)[:size] for size in range(1, 130)),
        *("x" * size for size in range(2, 126)),
    ]
    frame = pd.DataFrame({"label": labels * 2})
    settings = QUIET | {"iterations": 400, "depth": 2, "learning_rate": 1, "one_hot_max_size": 255}
    live = catboost.CatBoostRegressor(**settings).fit(
        frame, list(range(len(labels))) * 2, cat_features=["label"]
    )
    wanted = live.predict(frame)
    assert len(np.unique(wanted)) > 0.9 * len(labels)  # So a wrong hash shows.
    model = treecomp.compile(live)
    assert_same_bits(model.predict(frame), wanted)
    assert_same_bits(
        np.concatenate([model.predict({"label": label}) for label in labels]), wanted[: len(labels)]
    )


def test_many_texts_hash_as_each_does():
    random = np.random.default_rng(0)
    texts = [random.bytes(size) for size in 3 * list(range(300))]
    assert city_hashes(texts).tolist() == list(map(city_hash, texts))


@pytest.mark.parametrize("dtype", [bool, object, "category", "boolean"])
def test_booleans(dtype):
    frame = pd.DataFrame({"flag": [True, False] * 20, "other": ["a", "a", "b", "c"] * 10})
    frame = frame.astype({"flag": dtype})
    target = [5, 0] * 20
    live = catboost.CatBoostRegressor(**QUIET, one_hot_max_size=0).fit(
        frame, target, cat_features=list(frame)
    )
    assert live.predict(frame[:1]) > live.predict(frame[1:2]) + 1
    check_all_paths(treecomp.compile(live), FORMS["frame"], frame, live.predict(frame))


def test_long_identifiers():
    frame = pd.DataFrame({"id": [2**62, 2**62 + 1, -(2**63)] * 20})
    live = catboost.CatBoostRegressor(**QUIET).fit(frame, [0, 5, 9] * 20, cat_features=["id"])
    model = treecomp.compile(live)
    for form in (FORMS["frame"], FORMS["dicts"], pd.DataFrame.to_numpy):
        check_all_paths(model, form, frame, live.predict(frame))
    with pytest.raises(InputError, match="cannot tell the label"):
        model.predict(frame.astype(float))


@pytest.mark.parametrize(
    "form", ["frame", "categories", "arrow", "polars", "dicts", "array of objects", "lists"]
)
def test_a_missing_label_is_an_error_as_in_catboost(form):
    live, rows = trained("ctrs")
    model, good = treecomp.compile(live), rows[:3]
    bad = good.assign(kind=good["kind"].mask([False, True, False]))
    with pytest.raises(catboost.CatBoostError):
        live.predict(bad)
    for _ in range(2):  # The second time, a reader has been made.
        with pytest.raises(InputError, match=r"Column '(kind|6)' holds a missing value.*Fill it"):
            model.predict(FORMS[form](bad))
        model.predict(FORMS[form](good))


@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "a missing value"), (2.5, "2.5, and"), (np.inf, "inf, and")]
)
@pytest.mark.parametrize("count", [1, 1200])
def test_a_number_that_is_no_label(whole, value, fault, count):
    live, rows = whole
    model, rows = treecomp.compile(live), rows[:count].astype(float)
    model.predict(rows)
    rows[0, 3] = value
    with pytest.raises(InputError, match=f"Column '3' holds {fault}"):
        model.predict(rows)


def test_text_among_an_arrays_numbers(whole):
    with pytest.raises(InputError, match=r"'many' at \[1, 2\], which is not a number"):
        treecomp.compile(whole[0]).predict([[1, "a", 2, "b"], [1, "a", "many", "b"]])


def test_a_row_of_the_wrong_width_is_refused_once_a_reader_exists(whole):
    model = treecomp.compile(whole[0])
    for convert in (list, np.array):
        model.predict(convert([[1, 2, 3, 4]]))
        with pytest.raises(InputError, match="has 5 columns"):
            model.predict(convert([[1, 2, 3, 4, 5]]))


def test_unseen_labels_cannot_be_reported():
    live, rows = trained("ctrs")
    with pytest.raises(InputError, match="CatBoost model does not store them"):
        treecomp.compile(live).predict(rows, unseen="error")


def test_a_category_column_of_numbers_gives_its_values_and_not_its_codes(whole):
    live, rows = whole
    check_all_paths(
        treecomp.compile(live), lambda part: pd.DataFrame(part).astype("category"), rows, live.predict(rows)
    )


def test_a_model_whose_unused_features_were_dropped():
    frame, signal = cases.sample(0, 300)
    frame.insert(1, "constant", 0.0)
    live = catboost.CatBoostRegressor(**QUIET).fit(frame, signal, cat_features=cases.LABELS)
    wanted = live.predict(frame)
    live.drop_unused_features()
    model = treecomp.compile(live)
    assert "constant" not in model.feature_names
    assert_same_bits(model.predict(frame), wanted)
    with pytest.raises(InputError, match="has 9 columns"):
        model.predict(frame.to_numpy())
