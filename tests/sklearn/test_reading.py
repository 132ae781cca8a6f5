"""The stand-ins for scikit-learn's and CatBoost's models read rows as their originals do."""

from collections import namedtuple
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

import treecomp.sklearn
from tests.sklearn.originals import FRAME, LABELS, fitted, unfitted
from tests.support.sklearn_models import RELEASE
from tests.support.stand_ins import assert_acts_alike, assert_same_results
from treecomp import InputError

pytestmark = pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")

NAMES = ["DecisionTreeClassifier", "RandomForestRegressor", "GradientBoostingRegressor"]
NAMES += ["HistGradientBoostingRegressor", "IsolationForest", "CatBoostRegressor"]
WITH_CATEGORIES = ["HistGradientBoostingRegressor"]
if RELEASE >= (1, 10):
    WITH_CATEGORIES += ["DecisionTreeRegressor", "RandomForestRegressor"]

CODES = np.arange(len(FRAME)) % 4
COLUMNS = {
    "integers": CODES * 100 + 12,
    "fractions": CODES / 10,
    "words": np.array(["Oslo", "Bern", "Lima", "Pune"])[CODES],
    "numerals": (CODES * 100 + 12).astype(str),
}
AS_TEXT = FRAME.astype({"a": str})
FORMS = {
    "text": AS_TEXT,
    "text as objects": AS_TEXT.astype(object),
    "bytes": FRAME.assign(a=[numeral.encode() for numeral in AS_TEXT.a]),
    "array of text": FRAME.to_numpy().astype(str),
    "list with text": AS_TEXT.to_numpy().tolist(),
    "masked objects": np.ma.masked_greater(FRAME.to_numpy(), 0.5).astype(object),
    "masked in column order": np.ma.masked_greater(np.asfortranarray(FRAME), 0.5),
}


@cache
def with_labels(name, kind):
    """Return the original, its stand-in, and its training frame, whose column "c" holds labels."""
    frame = FRAME.assign(c=COLUMNS[kind])
    option = "cat_features" if name.startswith("CatBoost") else "categorical_features"
    original = unfitted(name).set_params(**{option: [2]}).fit(frame, LABELS + 3 * np.sin(2 * CODES))
    return original, treecomp.sklearn.compile(original), frame


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_input(name, form):
    original, stand_in = fitted(name)
    if name.startswith("CatBoost") and form.startswith("masked in") and not stand_in._ignores_masks:
        with pytest.raises(InputError, match="heeds a mask only in some layouts"):
            stand_in.predict(FORMS[form])
    else:
        assert_same_results(stand_in.predict(FORMS[form]), original.predict(FORMS[form]))


@pytest.mark.parametrize("name", NAMES)
def test_names_are_matched_beside_text(name):
    original, stand_in = fitted(name)
    wanted = original.predict(FRAME)
    shuffled = AS_TEXT.iloc[:, ::-1].assign(note="late", blank=np.nan)
    for rows in (shuffled, pl.from_pandas(shuffled), pl.from_pandas(shuffled).to_arrow()):
        assert_same_results(stand_in.predict(rows), wanted)
    assert_same_results(stand_in.predict(AS_TEXT.add_prefix("new_"), columns="position"), wanted)
    with pytest.raises(InputError, match="'soon'"):
        stand_in.predict(FRAME.assign(a="soon"))


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("Regressor")])
def test_named_rows_are_read_as_the_model_reads_them(name):
    _, stand_in = fitted(name)
    backwards = FRAME.iloc[:20, ::-1]
    named_tuples = list(map(namedtuple("Row", backwards.columns)._make, backwards.to_numpy().tolist()))
    for rows in (named_tuples, [row for _, row in backwards.iterrows()]):
        assert_same_results(stand_in.predict(rows), stand_in.model.predict(rows))


def test_catboosts_words_for_a_missing_number():
    original, stand_in = fitted("CatBoostRegressor")
    words = ["", "-", "NA", "n/a", "#N/A N/A", "NULL", "None", "nan", "-1.#IND", None, "0.5", "1e50"]
    rows = FRAME[: len(words)].assign(a=words)
    for data in (rows, rows.to_numpy().tolist(), rows.iloc[2], rows.iloc[2].tolist()):
        assert_same_results(stand_in.predict(data), original.predict(data))


@pytest.mark.parametrize("name", [*WITH_CATEGORIES, "CatBoostRegressor"])
@pytest.mark.parametrize("kind", ["integers", "words", "numerals"])
def test_labels_beside_numerals(name, kind):
    original, stand_in, frame = with_labels(name, kind)
    unseen = frame.assign(c=frame.c.mask(CODES == 1, frame.c * 2))
    for rows in (frame, unseen, frame.astype({"c": "category"}), frame.astype({"a": str}), frame[:1]):
        assert_acts_alike(stand_in, original, rows)
        assert_same_results(stand_in.predict(rows.to_numpy(object)), original.predict(rows))
        assert_same_results(stand_in.predict(pl.from_pandas(rows)), original.predict(rows))


@pytest.mark.parametrize("name", WITH_CATEGORIES)
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("fractions", COLUMNS["fractions"].astype(np.float32)),
        ("integers", COLUMNS["numerals"]),
        ("integers", pd.Categorical(COLUMNS["numerals"])),
        ("numerals", COLUMNS["integers"].astype(object)),
        ("words", CODES.astype(object)),
    ],
)
def test_labels_of_another_type_are_refused(name, kind, values):
    original, stand_in, frame = with_labels(name, kind)
    assert_acts_alike(stand_in, original, frame)
    rows = frame.assign(c=values)
    assert (original.predict(rows) != stand_in.model.predict(rows)).any()
    as_array = rows.to_numpy(np.float32 if kind == "fractions" else object)
    for data in (rows, rows[1:2], as_array, as_array.tolist()):
        with pytest.raises(InputError, match=r"column 'c' holds .* would take it for an unseen label"):
            stand_in.predict(data)


@pytest.mark.parametrize("name", WITH_CATEGORIES)
def test_numbers_that_the_original_refuses_find_their_numerals(name):
    original, stand_in, frame = with_labels(name, "numerals")
    rows = frame.astype({"c": int})
    with pytest.raises((TypeError, ValueError)):
        original.predict(rows)
    assert_same_results(stand_in.predict(rows), original.predict(frame))


@pytest.mark.parametrize("name", WITH_CATEGORIES[1:])
def test_a_tree_with_labels_rejects_infinity(name):
    _, stand_in, frame = with_labels(name, "words")
    with pytest.raises(InputError, match="contains infinity"):
        stand_in.predict(frame.assign(a=np.inf))


@pytest.mark.parametrize("name", WITH_CATEGORIES)
def test_null_labels_of_polars(name):
    sizes = pl.Series(["small", "large", None] * 40, dtype=pl.Categorical)
    frame = pl.DataFrame({"a": FRAME.a.to_numpy(), "size": sizes})
    original = unfitted(name).set_params(categorical_features=[1]).fit(frame, np.arange(120) % 3)
    stand_in = treecomp.sklearn.compile(original)
    for rows in (frame, frame[2]):
        assert_acts_alike(stand_in, original, rows)
    with pytest.raises(InputError, match="holds nan, where training had None"):
        stand_in.predict(frame.to_pandas())


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "IsolationForest"])
def test_integers_that_are_rounded_twice(name):
    """By way of float64 it falls midway between two float32s, and so to the lower."""
    low, high, between = 2**60, 2**60 + 2**37, 2**60 + 2**36 + 1
    frame = pd.DataFrame({"time": [low] * 9 + [high], "size": 0.5})
    original = unfitted(name).fit(frame, frame.time == high)
    stand_in = treecomp.sklearn.compile(original)
    rows = frame.assign(time=between)
    forms = [
        rows,
        rows.astype({"size": int}),
        rows.astype({"size": bool}),
        [[between, 0]],
        np.array([[between, 0]]),
    ]
    assert {original.predict(form)[0] for form in forms} == set(original.predict(frame))
    for form in forms:
        assert_same_results(stand_in.predict(form), original.predict(form))


@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "GradientBoostingClassifier"])
def test_gradient_boosting_takes_nan_only_for_its_leaves(name):
    original, stand_in = fitted(name)
    rows = FRAME.mask(FRAME > 0.5).to_numpy()
    assert_same_results(stand_in.apply(rows), original.apply(rows))
    with pytest.raises(InputError, match="contains NaN"):
        stand_in.predict(rows)
