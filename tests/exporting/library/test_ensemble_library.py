"""An ensemble as one shared library."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor

import treecomp
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, SHOPS, make_frame, make_target, train_lightgbm
from tests.support.libraries import export_library
from tests.support.requirements import require_program

INVALID_ARGUMENT = 3
MISSING = {"unseen": "missing"}
MANY_SHOPS = [*range(10_000, 10_400), *SHOPS]


def with_other_columns(frame, seed):
    random = np.random.default_rng(seed)
    return frame.assign(
        region=random.choice([3, 8, 700, 2.5], len(frame)), zip=random.choice(["007", "7", "12"], len(frame))
    )


def sources():
    """They differ in library, columns, their order, labels, and what a column is to them."""
    for seed in range(6):  # Enough to share their binning.
        cities = np.random.default_rng(seed).permutation(CITIES)[: 3 + seed].tolist()
        yield f"light {seed}", train_lightgbm(make_frame(600, seed, cities, SHOPS[seed % 3 :]))
    frame = with_other_columns(make_frame(2000, 6, shops=MANY_SHOPS), 6)
    yield "412", train_lightgbm(frame.astype({"region": "category", "zip": "category"}).iloc[:, ::-1])
    few = frame.assign(shop=pd.Categorical(np.resize([10_399, -3, 7], len(frame))))[["shop", "age"]]
    yield "few shops */", train_lightgbm(few)
    numeric = frame.assign(zip=pd.Categorical(frame.zip.astype(int)))[["zip", "age"]]
    yield "numeric zip", train_lightgbm(numeric)
    frame = make_frame(600, 7, ["Oslo", "Lima", "Bern"])
    frame.loc[::4, "the */ année"] = 0.5
    settings = {"n_estimators": 5, "missing": 0.5, "enable_categorical": True, "n_jobs": 1}
    yield "extreme", xgboost.XGBRegressor(**settings).fit(frame, make_target(frame))
    histogram = HistGradientBoostingRegressor(max_iter=5, categorical_features="from_dtype")
    yield "histogram", histogram.fit(frame, make_target(frame))
    plain = with_other_columns(frame, 7)[["region", "age"]]
    yield "forest", RandomForestRegressor(3, max_depth=5, random_state=0).fit(plain, make_target(plain))
    yield "constant", train_lightgbm(frame[["age"]], np.ones(len(frame)))


@pytest.fixture(scope="module")
def ensemble():
    return treecomp.compile_many(dict(sources()), n_jobs=1)


@pytest.fixture(scope="module")
def library(ensemble, tmp_path_factory):
    return export_library(ensemble, tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="module")
def frame():
    """With labels that some members saw, and that none did."""
    frame = make_frame(9000, 99, [*CITIES, "Lima", "Nowhere"], [*SHOPS, 10_001, 10_399, 1])
    frame.loc[::7, "the */ année"] = 0.5
    frame = with_other_columns(frame.astype({"city": str, "shop": int}), 99)
    frame.loc[::11, ["region", "zip"]] = 4.0, "012"
    return frame


@pytest.fixture(scope="module")
def rows(library, frame):
    return library.encode(frame)


def test_it_names_its_members_and_columns(ensemble, library):
    about = json.loads((library.folder / "libmodel.json").read_text(encoding="utf-8"))
    names = [library.member_name(member).decode() for member in range(library.member_count())]
    assert names == about["members"] == list(ensemble.names)
    assert [library.member_index(name.encode()) for name in names] == list(range(len(names)))
    assert (
        library.member_index(b"412.0") == library.member_index(b"light") == library.member_index(None) == -1
    )
    assert library.member_name(len(names)) is None
    assert library.names() == list(ensemble.feature_names)
    assert not hasattr(library, "predict")


@pytest.mark.parametrize("count", [0, 1, 31, 33, 700, 9000])
def test_every_way_gives_pythons_bits(ensemble, library, frame, rows, count):
    frame, rows = frame[:count], rows[:count]
    each = library.score(library.predict_each, rows, copies=len(ensemble))
    assert_same_bits(each.reshape(len(ensemble), count).T, ensemble.predict(frame, **MISSING))

    random = np.random.default_rng(count)
    uneven = random.normal(size=len(ensemble))
    for weights in (None, uneven, uneven * (np.arange(len(ensemble)) % 5 == 1)):
        for function, method in [
            (library.predict_sum, ensemble.predict_sum),
            (library.predict_mean, ensemble.predict_mean),
        ]:
            assert_same_bits(
                library.score(function, rows, weights), method(frame, weights=weights, **MISSING)
            )

    members = random.integers(-1, len(ensemble), count, np.int32)
    members[count // 2 :] = 6  # More than one part's rows.
    keys = np.array([*ensemble.names, "unknown"])[members]
    routed = ensemble.predict_routed(frame, keys, default=np.nan, **MISSING)
    assert_same_bits(library.score(library.predict_routed, rows, members), routed)


@pytest.mark.parametrize("count", [1, 700])
def test_float32_rows_give_what_the_same_numbers_give_in_float64(ensemble, library, rows, count):
    narrow = rows[:count].astype("f4")
    members = np.arange(count, dtype=np.int32) % len(ensemble)
    for method, options in {"each": (), "sum": (None,), "mean": (None,), "routed": (members,)}.items():
        copies = len(ensemble) if method == "each" else 1
        assert_same_bits(
            library.score(getattr(library, f"predict_{method}_float"), narrow, *options, copies=copies),
            library.score(
                getattr(library, f"predict_{method}"), narrow.astype("f8"), *options, copies=copies
            ),
        )


def test_a_value_that_is_no_code_is_missing(library, rows):
    city = library.names().index("city")
    odd = np.repeat(rows[:1], 7, axis=0)
    odd[:, city] = np.nan, -1, 0.5, 1e300, -np.inf, np.inf, 2**32
    scores = library.score(library.predict_routed, odd, np.ones(7, np.int32))
    assert (scores == scores[0]).all()


def test_bad_arguments_give_a_status_and_write_nothing(ensemble, library, rows):
    out = np.zeros(len(ensemble))
    row, result = rows.ctypes.data, out.ctypes.data
    statuses = [
        library.predict_each(None, 1, 0, result),
        library.predict_sum(row, 1, None, 0, None),
        library.predict_routed(row, 1, None, 0, result),
    ]
    for member in (-2, len(ensemble), 2**31 - 1):
        members = np.array([0, member], np.int32)
        statuses.append(library.predict_routed(row, 2, members.ctypes.data, 0, result))
    for first_weights in ([np.nan], [np.inf], [1, -1], [0]):
        weights = np.pad(np.array(first_weights, float), (0, len(ensemble)))
        statuses.append(library.predict_mean(row, 1, weights.ctypes.data, 0, result))
    assert set(statuses) == {INVALID_ARGUMENT} and not out.any()
    assert (library.score(library.predict_sum, rows[:3], np.zeros(len(ensemble))) == 0).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_each_kernel_is_there_once_and_only_the_headers_functions_are_exported(library):
    def symbols(*options):
        listed = subprocess.check_output([require_program("nm"), "--defined-only", *options, library.path])
        return [line.split()[-1] for line in listed.decode().splitlines()]

    kernels = [name for name in symbols() if name.startswith("treecomp_")]
    assert kernels and len(kernels) == len(set(kernels))
    assert {name.removeprefix("model_") for name in symbols("-D")} == vars(library).keys() - {
        "folder",
        "path",
    }


def test_many_members_without_names_with_several_classes(tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal(size=(300_000, 3))  # More than are routed at a time.
    settings = {"objective": "multiclass", "num_class": 3, "num_leaves": 3}
    models = [
        treecomp.compile(train_lightgbm(rows[part::900], random.integers(3, size=334), **settings))
        for part in range(3)
    ]
    ensemble = treecomp.compile_many(models * 97)
    library = export_library(ensemble, tmp_path)
    assert library.names() == ["Column_0", "Column_1", "Column_2"]
    assert library.member_index(b"17") == library.member_index(b"17.0") == 17

    few = rows[:40]
    for raw in (False, True):
        each = library.score(library.predict_each, few, raw=raw, copies=len(ensemble))
        assert_same_bits(each.reshape(-1, 40, 3).transpose(1, 0, 2), ensemble.predict(few, raw_score=raw))
    for weights in random.random((20, len(ensemble))):  # The order in which they are added shows.
        assert_same_bits(
            library.score(library.predict_mean, few, weights), ensemble.predict_mean(few, weights=weights)
        )
    members = random.integers(len(ensemble), size=len(rows), dtype=np.int32)
    assert_same_bits(
        library.score(library.predict_routed, rows, members), ensemble.predict_routed(rows, members)
    )


def test_members_that_share_no_row_are_refused(tmp_path):
    frame = make_frame(300, 0)[["age", "city"]]
    labelled = train_lightgbm(frame)
    others = {
        "takes numbers there": train_lightgbm(frame.assign(city=frame.city.cat.codes * 1.5)),
        "1 columns without names": train_lightgbm(frame[["age"]].to_numpy(), make_target(frame)),
    }
    for fault, other in others.items():
        with pytest.raises(treecomp.UnsupportedModelError, match=f"Member 'b'.* {fault}"):
            export_library(treecomp.compile_many({"a": labelled, "b": other}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_members_with_other_classes_are_not_added_up(tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    models = [
        RandomForestClassifier(2, random_state=0).fit(rows, np.where(rows[:, 0] > 0, *classes))
        for classes in (["a", "b"], ["b", "c"])
    ]
    ensemble = treecomp.compile_many(models)
    library = export_library(ensemble, tmp_path)
    out = np.zeros(2 * rows.size)
    for combine in (library.predict_sum, library.predict_mean):
        assert combine(rows.ctypes.data, len(rows), None, 0, out.ctypes.data) == INVALID_ARGUMENT
    each = library.score(library.predict_each, rows, copies=2)
    assert_same_bits(each.reshape(2, -1), ensemble.predict(rows).swapaxes(0, 1).reshape(2, -1))
