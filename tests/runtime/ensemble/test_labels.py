"""Many members with labels of their own share one lookup a column, and each answers as it does alone."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost

import treecomp
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, SHOPS, make_frame, make_target, train_lightgbm
from treecomp.inputs.labels import coder

ROW_COUNT = 9000  # More than a reader takes.
FORMS = {
    "categories": lambda frame: frame,
    "plain": lambda frame: frame.astype({"city": object, "shop": float}),
    "numerals": lambda frame: frame.assign(shop=frame.shop.cat.rename_categories(str)),
    "polars": lambda frame: pl.from_pandas(frame.astype({"shop": "Int64"})),
    "chunks": lambda frame: pa.concat_tables([pa.table(frame[:3001]), pa.table(frame[3001:])]),
}


@pytest.fixture(scope="module")
def models():
    random = np.random.default_rng(0)
    frames = [
        make_frame(400, seed, random.permutation(CITIES)[:6].tolist(), random.permutation(SHOPS)[:5].tolist())
        for seed in range(12)
    ]
    # Its marker for a missing value is also the code of a label.
    settings = {"n_estimators": 4, "missing": 1, "enable_categorical": True, "n_jobs": 1}
    all_labels = make_frame(400, 12, [city for city in CITIES if city.isascii()])
    extreme = xgboost.XGBRegressor(**settings).fit(all_labels, make_target(all_labels))
    return [*map(treecomp.compile, map(train_lightgbm, frames)), treecomp.compile(extreme)]


@pytest.fixture
def frame():
    frame = make_frame(ROW_COUNT, 99, [*CITIES, "Nowhere"], [*SHOPS, 123])
    frame.loc[::13, ["city", "shop"]] = None
    return frame


@pytest.fixture
def looked_up(monkeypatch):
    """For each lookup, its count of encodings and of values."""
    counts = []
    look_up = coder._look_up

    def record(encodings, values, holds_objects):
        counts.append((len(encodings), len(values)))
        return look_up(encodings, values, holds_objects)

    monkeypatch.setattr(coder, "_look_up", record)
    return counts


def alone(models, rows, **options):
    return np.column_stack([model.predict(rows, **options) for model in models])


def summed(models, rows, weights, **options):
    pairs = zip(models, weights, strict=True)
    return sum(weight * model.predict(rows, **options).astype(float) for model, weight in pairs if weight)


@pytest.mark.parametrize("form", FORMS)
def test_each_member_answers_as_it_does_alone(models, frame, form, looked_up):
    ensemble = treecomp.compile_many(models)
    wanted = alone(models, frame, unseen="missing")
    looked_up.clear()
    assert_same_bits(ensemble.predict(FORMS[form](frame), unseen="missing", n_jobs=1), wanted)
    assert looked_up and all(encoding_count > 1 for encoding_count, _ in looked_up)
    looked_up.clear()
    assert_same_bits(ensemble.predict(FORMS[form](frame), unseen="missing", n_jobs=3), wanted)
    assert all(value_count == 1 for _, value_count in looked_up)  # A short span's NaN equals no earlier one.


@pytest.mark.parametrize("row_count", [1, 40, ROW_COUNT])
@pytest.mark.parametrize("skipped", [[3], range(11), range(13)])
def test_a_weight_of_zero_looks_nothing_up_again(models, frame, row_count, skipped, looked_up):
    ensemble = treecomp.compile_many(models)
    ensemble.predict(frame, unseen="missing")
    weights = np.linspace(1, 2, len(models))
    weights[list(skipped)] = 0
    rows = frame[:row_count]
    wanted = np.zeros(row_count) + summed(models, rows, weights, unseen="missing")
    looked_up.clear()
    for _ in range(3):
        assert_same_bits(ensemble.predict_sum(rows, weights=weights, unseen="missing"), wanted)
    assert not looked_up


def test_a_label_that_one_member_refuses_is_an_error_on_every_call(models):
    ensemble = treecomp.compile_many(models)
    frame = make_frame(ROW_COUNT, 99, ["Oslo", "Bern"]).astype({"city": object})
    assert_same_bits(ensemble.predict(frame), alone(models, frame))
    frame.loc[ROW_COUNT - 1, "city"] = "Nowhere"
    for _ in range(2):
        with pytest.raises(treecomp.InputError, match="'Nowhere', which training did not see"):
            ensemble.predict(frame)


@pytest.mark.parametrize("row_count", [1, 40, ROW_COUNT])
def test_a_member_without_a_weight_refuses_no_label(models, row_count):
    ensemble = treecomp.compile_many(models)
    frame = make_frame(row_count, 99, ["Nowhere"])
    weights = [1] * 12 + [0]
    for _ in range(3):
        assert_same_bits(ensemble.predict_sum(frame, weights=weights), summed(models, frame, weights))
        with pytest.raises(treecomp.InputError, match="'Nowhere', which training did not see"):
            ensemble.predict_sum(frame, weights=weights[::-1])


def test_more_values_than_a_coder_remembers(models, frame, monkeypatch):
    monkeypatch.setattr(coder, "_MOST_CODES", 40 * len(models))
    ensemble = treecomp.compile_many(models[:-1])
    frame["shop"] = pd.Series([*frame.shop[:6000], *range(3000)], dtype=float)
    for _ in range(2):
        assert_same_bits(ensemble.predict(frame, n_jobs=1), alone(models[:-1], frame))


@pytest.mark.parametrize("form", ["categories", "polars", "chunks"])
def test_only_the_categories_that_rows_use_are_looked_up(models, frame, form, looked_up):
    wanted = alone(models[:-1], frame)
    frame["city"] = frame.city.cat.add_categories([f"unused {index}" for index in range(50_000)])
    rows = FORMS[form](frame)
    looked_up.clear()
    assert_same_bits(treecomp.compile_many(models[:-1]).predict(rows), wanted)
    assert_same_bits(models[0].predict(rows), wanted[:, 0].copy())
    keys = np.arange(ROW_COUNT) % 12
    routed = treecomp.compile_many(models).predict_routed(rows, keys)
    assert_same_bits(routed, wanted[np.arange(ROW_COUNT), keys])
    assert max(value_count for _, value_count in looked_up) < 20


def test_more_layouts_than_are_remembered(models, frame, monkeypatch):
    monkeypatch.setattr("treecomp.runtime.ensemble.scorer._MOST_LAYOUTS", 3)
    ensemble = treecomp.compile_many(models[:-1])
    wanted = alone(models[:-1], frame)
    for call in range(15):
        assert_same_bits(ensemble.predict(frame.assign(**{f"extra {call % 5}": 0})), wanted)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, lambda codes: codes.astype(object)])
def test_a_routed_array_has_its_codes_checked_only_by_each_rows_member(form):
    boosters = [train_lightgbm(make_frame(400, 0, CITIES[:count])[["city"]]) for count in (2, 5)]
    ensemble = treecomp.compile_many(boosters)
    codes = np.array([[1.0], [4.0], [np.nan]])
    wanted = np.concatenate([boosters[0].predict(codes[:1]), boosters[1].predict(codes[1:])])
    assert_same_bits(ensemble.predict_routed(form(codes), [0, 1, 1], unseen="error"), wanted)
    with pytest.raises(treecomp.InputError, match="Member 0: Column '0' holds the label 4"):
        ensemble.predict_routed(form(codes), [1, 0, 1], unseen="error")


@pytest.mark.parametrize("form", ["categories", "plain", "dicts"])
def test_readers_leave_many_rows_of_many_members_to_the_coder(models, frame, form, monkeypatch):
    monkeypatch.setattr("treecomp.runtime.small_calls.readers.fields._FEW_REPEATS_IN_ROW", 1)
    convert = FORMS.get(form, lambda rows: rows.to_dict("records"))
    ensemble = treecomp.compile_many(models[:-1])
    wanted = alone(models[:-1], frame)
    coded = []
    codes = coder.ColumnCoder.codes
    for _ in range(2):
        ensemble.predict(convert(frame[1:20]))
    monkeypatch.setattr(coder.ColumnCoder, "codes", lambda *given: coded.append(1) or codes(*given))
    assert_same_bits(ensemble.predict(convert(frame[1:20])), wanted[1:20])
    assert not coded
    assert_same_bits(ensemble.predict(convert(frame[:5000])), wanted[:5000])
    assert coded
