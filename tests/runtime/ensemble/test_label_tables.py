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
from treecomp.runtime.ensemble import label_tables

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
def served(monkeypatch):
    """For each lookup, whether a table had the codes."""
    outcomes = []
    codes = label_tables.LabelTable.codes

    def record(*arguments):
        found = codes(*arguments)
        outcomes.append(found is not None)
        return found

    monkeypatch.setattr(label_tables.LabelTable, "codes", record)
    return outcomes


def alone(models, rows, **options):
    return np.column_stack([model.predict(rows, **options) for model in models])


@pytest.mark.parametrize("form", FORMS)
def test_each_member_answers_as_it_does_alone(models, frame, form, served):
    ensemble = treecomp.compile_many(models)
    wanted = alone(models, frame, unseen="missing")
    for n_jobs in (3, 1):
        assert_same_bits(ensemble.predict(FORMS[form](frame), unseen="missing", n_jobs=n_jobs), wanted)
    assert served and all(served)


def test_a_label_that_one_member_refuses_is_an_error_on_every_call(models, served):
    ensemble = treecomp.compile_many(models)
    frame = make_frame(ROW_COUNT, 99, ["Oslo", "Bern"]).astype({"city": object})
    assert_same_bits(ensemble.predict(frame), alone(models, frame))
    assert all(served)
    frame.loc[ROW_COUNT - 1, "city"] = "Nowhere"
    for _ in range(2):
        with pytest.raises(treecomp.InputError, match="'Nowhere', which training did not see"):
            ensemble.predict(frame)


def test_more_values_than_a_table_holds(models, frame, served, monkeypatch):
    monkeypatch.setattr(label_tables, "_MOST_CODES", 40 * len(models))
    ensemble = treecomp.compile_many(models[:-1])
    frame["shop"] = pd.Series([*frame.shop[:6000], *range(3000)], dtype=float)
    for _ in range(2):
        assert_same_bits(ensemble.predict(frame, n_jobs=1), alone(models[:-1], frame))
    assert served[0] and served.count(False) == 1
