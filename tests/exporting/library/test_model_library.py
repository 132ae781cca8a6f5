"""One model as a shared library: its answers, and what it says of itself."""

import ctypes
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import treecomp
from tests.support import catboost_models
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, SHOPS, make_frame, make_target, train_lightgbm
from tests.support.libraries import export_library
from tests.support.plans import forest_of
from treecomp.inputs.labels.rule import Codebook, number_spelt_by

INVALID_ARGUMENT = 3
MISSING_VALUE = 4
# Each is the labels of a category column.
LABELS = {
    "whole": [0, 1, -7, 412, 4200, 2**53 + 1, 2**62],
    "floats": [0.0, 0.1, -2.5, 412.0, 1e-7, 1e22, float(np.float32(0.3))],
    "numerals": ["7", "007", "412", "1.0", "true", ""],
    "flags": [False, True],
    "many": [f"store {number}" for number in range(3000)],
}


@pytest.fixture(scope="module")
def booster():
    frame = make_frame(3000, 0)
    for name, labels in LABELS.items():
        frame[name] = pd.Categorical.from_codes(np.arange(len(frame)) % len(labels), labels)
    return train_lightgbm(frame, make_target(frame) > 0, objective="binary"), frame


@pytest.fixture(scope="module")
def library(booster, tmp_path_factory):
    return export_library(
        treecomp.compile(booster[0], metadata={"version": "7 */ é"}), tmp_path_factory.mktemp("library")
    )


def test_text_gives_the_trainers_scores(booster, library):
    trained, frame = booster
    rows = library.encode(frame)
    for count in (1, 70, len(frame)):
        wanted = trained.predict(frame[:count], raw_score=True)
        assert_same_bits(library.score(library.predict, rows[:count], raw=True), wanted)
    model = treecomp.compile(trained)
    assert_same_bits(library.score(library.predict, rows), model.predict(frame))
    assert_same_bits(
        library.score(library.predict_float, rows.astype("f4")), model.predict(rows.astype("f4"))
    )


def test_the_library_the_json_and_the_header_agree_with_the_model(booster, library):
    model = treecomp.compile(booster[0])
    about = json.loads((library.folder / "libmodel.json").read_text(encoding="utf-8"))
    assert library.names() == [each["name"] for each in about["features"]] == list(model.feature_names)
    assert {
        each["name"]: tuple(each["labels"]) for each in about["features"] if each["labels"]
    } == model.categories
    for count in ("interface_version", "feature_count", "output_count", "raw_output_count"):
        assert getattr(library, count)() == about[count]
    assert (about["interface_version"], about["feature_count"], about["output_count"]) == (2, 9, 1)
    assert json.loads(library.metadata()) == about["metadata"] == {"version": "7 */ é"}
    assert [library.target().decode()] == about["targets"] == [model.target.name]
    assert library.supported() == 1 and about["members"] is None and about["file"] == library.path.name

    header = (library.folder / "model.h").read_text(encoding="utf-8")
    names = [json.loads(each) for each in re.findall(r"^ \*   \[\d+\] (.*)", header, re.M)]
    labels = [json.loads(each) for each in re.findall(r"^ \*       \d+ = (.*)", header, re.M)]
    assert names == library.names() and labels[: len(CITIES + SHOPS)] == CITIES + SHOPS
    assert "東京" in header and "année" in header


SPELLINGS = [
    *(
        "412",
        "412.",
        "412.000",
        "+412",
        " 412\t",
        "0412",
        "4.12e2",
        "4120E-1",
        "42e+002",
        "-7",
        "-7.0",
        "- 7",
    ),
    *("0", "-0", "0.0", ".0", "0e999", ".", "", " ", "-", "e5", "1e", "1e+", "1e0001", "412x", "4 12", "1,0"),
    *("9007199254740993", "9007199254740992", "9007199254740993.0", "4611686018427387904", "1e22", "1e23"),
    *("0.1", ".1", "0.10000000000000001", "0.100000000000000006", "0.1000000000000001", "1e-7", "-2.50"),
    *("0.3", "0.30000001192092896", "412.00000000000000000001", "1e-999", "7", "7.0", "007", "1", "1.0"),
    *("true", " TRUE ", "False", "truer", "tru", "+true", "nan", "0x10", "٤", "store 2999", "store 3000"),
    *("0." + "0" * 900 + "1e901", "412" + "0" * 900 + "e-900", "412." + "0" * 2000),
]
NUMERALS = st.from_regex(r"\A ?[-+]?[0-9]{0,20}\.?[0-9]{0,20}([eE][-+]?[0-9]{0,4})? ?\Z")


def check_text(library, text):
    for name, labels in LABELS.items():
        wanted = Codebook(tuple(labels)).find(text)
        code = library.code(library.names().index(name), text.encode())
        assert math.isnan(code) if wanted is None else code == wanted, (name, text)
    number = number_spelt_by(text)
    assert (
        math.isnan(library.code(0, text.encode()))
        if number is None
        else library.code(0, text.encode()) == float(number)
    )


def test_a_text_finds_what_it_finds_in_python(library):
    for text in SPELLINGS + [str(label) for labels in LABELS.values() for label in labels[:9]]:
        check_text(library, text)
    assert library.code(0, b" -Inf") == -math.inf and library.code(0, b"infinity") == math.inf
    assert math.isnan(library.code(0, b"1." + b"1" * 5000)) and math.isnan(library.code(1, b"\xff\xfe"))


@given(NUMERALS | st.floats(allow_infinity=False).map(repr) | st.text("0123456789.e-+ ", max_size=6))
def test_any_numeral_is_read_as_in_python(library, text):
    check_text(library, text)


def test_null_pointers_and_features_out_of_range(library):
    for feature in (library.feature_count(), 2**63, 2**64 - 1):
        assert library.feature_name(feature) is None and math.isnan(library.code(feature, b"1"))
    assert math.isnan(library.code(0, None)) and math.isnan(library.code(1, None))
    numbers = (ctypes.c_double * 16)()
    for predict in (library.predict, library.predict_float):
        assert predict(None, 1, 0, numbers) == predict(numbers, 1, 0, None) == INVALID_ARGUMENT
        assert predict(numbers, 2**64 - 1, 0, numbers) == INVALID_ARGUMENT
        assert predict(None, 0, 0, None) == 0
    assert not any(numbers)


def test_a_retrained_library_is_loaded_beside_the_old_one(booster, library, tmp_path):
    """It has other columns, other codes, several classes and a marker for missing values."""
    frame = make_frame(900, 1, cities=["Rome", "Lima", "Bern"])[["city", "age"]]
    frame.loc[::5, "age"] = -999
    classes = np.where(frame.age == -999, 2, frame.city == "Lima")
    settings = {"objective": "multi:softmax", "missing": -999, "enable_categorical": True, "n_jobs": 1}
    trained = xgboost.XGBClassifier(n_estimators=3, **settings).fit(frame, classes)
    ctypes.CDLL(str(library.path), ctypes.RTLD_GLOBAL)  # Its names now come first, as in a linked program.
    new = export_library(treecomp.compile(trained), tmp_path)

    assert (new.names(), new.output_count(), new.raw_output_count()) == (["city", "age"], 1, 3)
    rows = new.encode(frame)
    assert_same_bits(
        new.score(new.predict, rows, raw=True), trained.predict(frame, output_margin=True).astype("f8")
    )
    assert (new.score(new.predict, rows) == trained.predict(frame)).all()
    assert (new.code(0, b"Rome"), library.code(1, b"Rome")) == (0, 2)


def test_labels_whose_columns_are_unknown_need_them_named(tmp_path):
    frame = make_frame(900, 2)[["age", "city"]]
    frame["size of it"] = pd.Categorical.from_codes(np.arange(900) % 3, ["S", "M", "L"], ordered=True)
    trained = train_lightgbm(frame)
    model = treecomp.compile(trained)
    for given_columns, fault in [
        ([], "2 in all"),
        (["city"], "2 in all"),
        (["town"], "no category"),
    ]:
        with pytest.raises(treecomp.InputError, match=fault):
            export_library(model, tmp_path, category_columns=given_columns)
    assert not list(tmp_path.iterdir())
    library = export_library(model, tmp_path, category_columns=["size of it", "city"])
    assert_same_bits(library.score(library.predict, library.encode(frame)), trained.predict(frame))


def test_what_c_cannot_spell_is_refused(tmp_path):
    with_nul = train_lightgbm(
        make_frame(300, 3)[["age", "city"]].assign(city=pd.Categorical(["a\0b", "c", "d"] * 100))
    )
    with pytest.raises(treecomp.UnsupportedModelError, match="NUL"):
        export_library(treecomp.compile(with_nul), tmp_path)


@pytest.mark.parametrize("name", ["1.2.10-every-ctr", "0.26.1-lossguide-ctrs"])
def test_catboosts_labels(name, tmp_path):
    path, frame, raw, _ = catboost_models.stored(name)
    library = export_library(path, tmp_path)
    rows = library.encode(frame.set_axis(library.names(), axis=1))
    for count in (1, len(rows)):
        assert_same_bits(library.score(library.predict, rows[:count], raw=True), raw[:count])

    out = np.zeros(raw.shape)
    assert library.predict_float(rows.ctypes.data, 1, 0, out.ctypes.data) == INVALID_ARGUMENT
    forest = forest_of(path)
    hashed = min(set(forest.schema.hashed_features) & set(forest.used_features.tolist()))
    for no_hash in (library.code(hashed, None), -1, 2**32, math.inf):
        for count in (1, len(rows)):
            rows[count - 1, hashed], earlier = no_hash, rows[count - 1, hashed]
            assert library.predict(rows.ctypes.data, count, 0, out.ctypes.data) == MISSING_VALUE
            rows[count - 1, hashed] = earlier
