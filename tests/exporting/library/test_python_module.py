"""The Python module beside a library gives treecomp's own bits, or refuses by the column's name."""

import ast
import json
import math
import subprocess
import sys
import tracemalloc
from array import array
from collections import namedtuple
from decimal import Decimal

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import treecomp
from tests.support import pipelines
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, SHOPS, make_frame, make_target, train_lightgbm
from tests.support.libraries import export_module

METADATA = {"version": 7, "note": '"""\n\\ $name \ud800 é'}
ODD_NAME = 'it\'s """\nodd\\'  # LightGBM takes no such name.
# Scores rows.json from eight threads, and prints what they all got.
BARE_PROGRAM = """
import json, sys, threading
sys.path.insert(0, ".")
import model
rows, results = json.load(open("rows.json")), []
score = (lambda rows: model.predict_routed(rows, "store")) if model.members else model.predict
def work():
    results.append([score(rows), [score(row)[0] for row in rows]])
sys.setswitchinterval(1e-5)
threads = [threading.Thread(target=work) for _ in range(8)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
assert results == [[results[0][0]] * 2] * 8
assert not [each for each in sys.path if "site-packages" in each]
print(json.dumps([results[0][0], model.metadata]))
"""


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def make_rows(count=300):
    """They have labels that no model saw."""
    frame = make_frame(count, 99, [*CITIES, "Nowhere"], [*SHOPS, 100_000]).astype({"city": str, "shop": int})
    return frame.assign(**{ODD_NAME: frame["age"]})


def train_catboost(frame, **settings):
    settings |= {"verbose": False, "allow_writing_files": False, "thread_count": 1, "one_hot_max_size": 6}
    trained = catboost.CatBoostRegressor(30, depth=4, cat_features=["city", "shop"], **settings)
    return trained.fit(frame.rename(columns={"age": ODD_NAME}), make_target(frame))


def train_pipeline(frame, last_step):
    """Its encoder tells None from NaN, and it drops a column."""
    rows = frame.astype({"city": object, "shop": int})
    rows.loc[::5, "city"] = None
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city", "shop"]),
        (StandardScaler(), ["age"]),
    )
    return make_pipeline(steps, last_step).fit(rows, make_target(frame) + 3 * rows["city"].isna())


def imputed_catboost(frame):
    steps = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value="Oslo"), ["city"]), ("passthrough", ["age"])
    )
    last_step = catboost.CatBoostRegressor(9, cat_features=[0], verbose=False, allow_writing_files=False)
    return make_pipeline(steps, last_step).fit(frame.astype({"city": object}), make_target(frame))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Return the model of a kind, its module and their folder."""
    frame = make_frame(900, 0)
    histogram = HistGradientBoostingRegressor(max_iter=9, categorical_features="from_dtype")
    classes = np.digitize(make_target(frame), [-1, 1])
    sources = {
        "lightgbm": lambda: train_lightgbm(frame),
        "classes": lambda: train_lightgbm(frame, classes, objective="multiclass", num_class=3),
        "catboost": lambda: train_catboost(frame),
        "xgboost": lambda: xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1).fit(
            make_frame(900, 0, CITIES[:3]), make_target(frame)
        ),
        "histogram": lambda: histogram.fit(frame[["age", "shop"]], make_target(frame)),
        "boosting": lambda: GradientBoostingRegressor(n_estimators=9).fit(
            frame[["shop", "age"]].dropna().astype(float), make_target(frame.dropna())
        ),
        "pipeline": lambda: train_pipeline(frame, HistGradientBoostingRegressor(max_iter=9)),
        "imputed catboost": lambda: imputed_catboost(frame),
        "numerals": lambda: train_lightgbm(make_frame(900, 0, ["007", "1", "01", "412", "2.50"])),
    }
    found = {}

    def get(kind):
        if kind == "stores" and kind not in found:
            others = {f"{seed:03}": train_lightgbm(make_frame(600, seed, CITIES[seed:])) for seed in (1, 2)}
            members = {name: get(name)[0] for name in ("lightgbm", "catboost", "pipeline")}
            found[kind] = treecomp.compile_many(members | others, n_jobs=1)
        elif kind not in found:
            found[kind] = treecomp.compile(sources[kind](), metadata=METADATA)
        if not isinstance(found[kind], tuple):
            folder = tmp_path_factory.mktemp("module")
            found[kind] = found[kind], export_module(found[kind], folder), folder
        return found[kind]

    return get


@pytest.mark.parametrize("kind", ["lightgbm", "catboost", "stores"])
def test_eight_threads_in_a_python_without_packages(exported, kind):
    model, module, folder = exported(kind)
    rows = records(
        make_rows().assign(store=np.resize(["lightgbm", "catboost", "pipeline", "001", "002"], 300))
    )
    (folder / "rows.json").write_text(json.dumps(rows))
    command = [sys.executable, "-I", "-S", "-c", BARE_PROGRAM]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores, metadata = json.loads(done.stdout)
    assert scores == (model.predict_routed(rows, "store") if module.members else model.predict(rows)).tolist()
    assert (metadata["catboost"] if module.members else metadata) == METADATA


def test_its_text_is_that_of_python_3_8_and_has_no_name_or_label(exported):
    texts = {
        kind: (exported(kind)[2] / "model.py").read_text() for kind in ("lightgbm", "catboost", "stores")
    }
    ast.parse(texts["stores"], feature_version=(3, 8))
    assert texts["lightgbm"] == texts["catboost"] and "predict_routed" not in texts["lightgbm"]


@pytest.mark.parametrize("kind", ["lightgbm", "classes", "catboost", "histogram", "pipeline", "stores"])
def test_every_form_of_named_rows(exported, kind):
    model, module, _ = exported(kind)
    frame = make_rows()
    rows = records(frame)
    for raw_score in (False, True):
        assert module.predict(rows, raw_score=raw_score) == model.predict(rows, raw_score=raw_score).tolist()
    wanted = model.predict(rows[:1]).tolist()
    for row in (rows[0], tuple(rows[:1]), frame.iloc[0], dict(reversed(rows[0].items())) | {"extra": []}):
        assert module.predict(row) == wanted
    for shop in (412, 412.0, np.int16(412), np.float32(412), Decimal(412)):
        assert module.predict(rows[0] | {"shop": shop}) == model.predict(rows[0] | {"shop": 412}).tolist()
    assert module.predict([]) == []


def test_a_named_tuple_goes_by_its_names(exported):
    model, module, _ = exported("histogram")
    row = namedtuple("Row", "shop age")(412, 30.0)
    assert module.predict(row) == module.predict([row]) == model.predict(row._asdict()).tolist()


@pytest.mark.parametrize("kind", ["pipeline", "imputed catboost", "stores"])
def test_none_and_nan_are_what_they_are_to_the_pipeline(exported, kind):
    model, module, _ = exported(kind)
    rows = [row | {"city": city} for row in records(make_rows(40)) for city in (math.nan, "Oslo", "Nowhere")]
    if kind != "imputed catboost":
        rows += [row | {"city": None} for row in rows]
    if kind == "stores":
        keys = np.resize(["pipeline", "lightgbm"], len(rows))
        assert module.predict_routed(rows, keys) == model.predict_routed(rows, keys).tolist()
    else:
        rows = [{name: row[name] for name in ("age", "city", "shop")} for row in rows]
        assert module.predict(rows) == model.predict(rows).tolist()


@pytest.mark.parametrize("kind", ["classes", "histogram", "catboost"])
def test_arrays_and_lists_hold_what_they_hold_for_the_trainer(exported, kind):
    """That is codes for LightGBM, and labels for the others."""
    model, module, _ = exported(kind)
    random = np.random.default_rng(0)
    rows = random.choice([0.0, 1, 2, 5, 7, 99, 412], (200, model.n_features))
    read_only = rows.copy()
    read_only.flags.writeable = False
    forms = [rows, read_only, rows[::2], np.asfortranarray(rows), rows[0], rows[:0], rows.astype(">f8")]
    forms += [rows.astype(dtype) for dtype in ("f4", "i8", object)]
    if kind != "catboost":
        forms.append(np.ma.masked_equal(rows, 1))
    for form in forms:
        assert_same_bits(module.predict(form), model.predict(form))
    wanted = model.predict(rows).tolist()
    flat = array("d", rows.ravel())
    for form in (rows.tolist(), list(rows), flat, array("f", flat), memoryview(rows), memoryview(read_only)):
        assert module.predict(form) == wanted
    assert module.predict(rows[0].tolist()) == wanted[:1]


def test_an_array_is_read_in_place(exported):
    _, module, _ = exported("lightgbm")
    rows = np.zeros((50_000, 4))
    rows.flags.writeable = False
    tracemalloc.start()
    module.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


def test_an_ensembles_mean_and_routing(exported):
    stores, module, _ = exported("stores")
    rows = records(make_rows(50))
    assert module.members == stores.names
    for weights in (None, [1, 0, 2.5, -1, 3]):
        assert (
            module.predict_mean(rows, weights=weights) == stores.predict_mean(rows, weights=weights).tolist()
        )
    keys = [1, "002", "catboost", None, 3] * 10
    for default in ("pipeline", 2, math.nan):
        wanted = stores.predict_routed(rows, keys, default=default)
        np.testing.assert_array_equal(module.predict_routed(rows, keys, default=default), wanted)

    for call, fault in [
        (lambda: module.predict_routed(rows, keys), "key None names no member"),
        (lambda: module.predict_routed(rows, keys, default="north"), "default 'north' names no member"),
        (lambda: module.predict_routed(rows, keys[:2]), "2 keys for 50 rows"),
        (lambda: module.predict_routed(rows, "store"), "lacks the column 'store'"),
        (lambda: module.predict_routed(rows, 1), "keys must be"),
        (lambda: module.predict_mean(rows, weights=[1, 2]), "list of 5 numbers"),
        (lambda: module.predict_mean(rows, weights=dict.fromkeys(range(5), 1)), "list of 5 numbers"),
        (lambda: module.predict_mean(rows, weights=[0] * 5), "sum is not 0"),
        (lambda: module.predict_routed([rows[0] | {"city": None}] * 2, [1, "catboost"]), "'city'.* in row 1"),
    ]:
        with pytest.raises(ValueError, match=fault):
            call()


def test_a_number_finds_the_text_that_spells_it(exported):
    model, module, _ = exported("numerals")
    rows = [row | {"city": city} for row in records(make_rows(9)) for city in (7, 412.0, 2.5, 999, "7", "01")]
    assert module.predict(rows) == model.predict(rows).tolist()


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        ("lightgbm", {"age": "41"}, "'age' holds '41', but it takes a number"),
        ("lightgbm", {"age": [41]}, "'age' holds .*takes a number"),
        ("lightgbm", {"age": 10**400}, "'age' holds"),
        ("lightgbm", {"city": b"Oslo"}, "'city' holds b'Oslo', but it takes a label"),
        ("lightgbm", {"city": ["Oslo"]}, "'city' holds .*takes a label"),
        ("lightgbm", {"city": "Oslo\0!"}, "'city' .*NUL"),
        ("lightgbm", {"city": 1}, "'city' .*could be a code"),
        ("lightgbm", {"shop": 2.0**53}, "'shop' .*from its neighbours"),
        ("numerals", {"city": 1}, "'city' .*several labels"),
        ("xgboost", {"city": "Nowhere"}, "'city' .*training did not see"),
        ("catboost", {"shop": 0.5}, "'shop' .*whole numbers"),
        ("catboost", {"city": None, "shop": None}, "'shop' holds a missing value in row 1"),
        ("boosting", {"age": None}, "'age' holds a missing value in row 1"),
        ("pipeline", {"age": math.inf}, "'age' holds inf in row 1"),
    ],
)
def test_an_error_names_the_column(exported, kind, change, fault):
    row = {"age": 41, "city": "Oslo", "the */ année": 0, "shop": 412, ODD_NAME: 1}
    with pytest.raises(ValueError, match=fault):
        exported(kind)[1].predict([row, row | change])


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ({"age": 1}, "lacks the column 'shop'"),
        ([{"age": 1, "shop": 7}, [1, 7]], "has no names"),
        ([[1, 7], {"shop": 7, "age": 1}], "no list of 2 values"),
        ([[1, 7], [1]], "no list of 2 values"),
        ("ab", "no list of 2 values"),
        (None, "no list of 2 values"),
        (np.zeros(4), "shape"),
        (np.zeros((2, 3)), "shape"),
        (np.zeros((2, 2, 2)), "shape"),
        (array("d", [1, 2, 3]), "shape"),
        (np.zeros(2, [("shop", "f8"), ("age", "f8")]), "plain numbers"),
        (list(np.zeros(2, [("shop", "f8"), ("age", "f8")])), "no list of 2 values"),
        (pd.DataFrame({"shop": [7, 7], "age": [1, 2]}), "'age' holds"),
    ],
)
def test_what_is_no_rows_is_refused(exported, rows, fault):
    with pytest.raises(ValueError, match=fault):
        exported("histogram")[1].predict(rows)


@pytest.mark.parametrize("family", pipelines.FAMILIES)
def test_random_pipelines(family, tmp_path):
    fitted = next(each for seed in range(9) if (each := pipelines.random_pipeline(seed, family)).is_named)
    check_pipeline(fitted, tmp_path)


def check_pipeline(fitted, folder):
    model = treecomp.compile(fitted.pipeline)
    frame = pipelines.probing_rows(
        np.random.default_rng(0), fitted, model, dict.fromkeys(fitted.rows, "float64"), 200
    )
    is_accepted = pipelines.accepted_by(model, fitted, frame)
    module = export_module(model, folder)
    rows = frame[is_accepted].to_dict("records")
    np.testing.assert_array_equal(module.predict(rows), model.predict(rows))
    for row in frame[~is_accepted].to_dict("records"):
        with pytest.raises(ValueError, match=r"^Column"):
            module.predict(row)
