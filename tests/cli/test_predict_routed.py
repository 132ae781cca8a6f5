"""`treecomp predict --route`, on members with columns and labels of their own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import treecomp
from tests.cli.test_predict import assert_cells, predict
from tests.support.gathering import train, trainer_scores
from treecomp.datafiles import decoding
from treecomp.errors import InputError

RANDOM = np.random.default_rng(0)
LABELS = {"007": ["tea", "rum"], "7": ["oat", "fig", "tea"], "412": ["ale", "gin"]}
FRAMES = {
    store: pd.DataFrame(
        {"price": RANDOM.normal(size=60).round(3), "item": pd.Categorical(RANDOM.choice(labels, 60), labels)}
    )
    for store, labels in LABELS.items()
}
ROWS = pd.concat([rows.assign(store=store) for store, rows in FRAMES.items()], ignore_index=True)


@pytest.fixture(scope="module")
def boosters():
    found = {
        store: train("lightgbm" if store == "7" else "xgboost", rows, rows["price"] + rows["item"].cat.codes)
        for store, rows in FRAMES.items()
    }
    other = pd.DataFrame({"rain": np.arange(60.0), "store": np.arange(60) % 9})
    return found | {"nan": train("lightgbm", other, other.sum(axis=1))}


@pytest.fixture(scope="module")
def expected(boosters):
    return np.concatenate([trainer_scores(boosters[store], rows) for store, rows in FRAMES.items()])


@pytest.fixture(autouse=True)
def _files(boosters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    treecomp.compile_many(boosters, n_jobs=1).save("all.tcm")


def routed(text, *options, model="all.tcm"):
    Path("rows.csv").write_text(text)
    return predict(model, "rows.csv", "--route", "store", *options)


@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet", "rows.arrow", "rows.jsonl", "parts"])
def test_each_row_gets_its_members_answer(expected, data, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 600)
    ROWS.to_csv("rows.csv", index=False)
    ROWS.astype({"store": "category"}).to_parquet("rows.parquet")
    ROWS.to_feather("rows.arrow")
    ROWS.to_json("rows.jsonl", orient="records", lines=True)
    ROWS.to_parquet("parts", partition_cols=["store"])
    paths = [f"parts/store={store}" for store in LABELS] if data == "parts" else [data]
    cells = predict("all.tcm", *paths, "--route", "store", "--keep", "store")
    assert list(cells) == ["store", "prediction"]
    assert cells["store"].tolist() == ROWS["store"].tolist()
    assert_cells(cells[["prediction"]], expected)


def test_numbers_and_padded_cells_find_members_named_by_text(expected):
    ROWS[120:].astype({"store": int}).to_parquet("rows.parquet")
    assert_cells(predict("all.tcm", "rows.parquet", "--route", "store"), expected[120:])
    for spelling in ("412.0", " 412 "):
        assert_cells(routed(ROWS[120:].assign(store=spelling).to_csv(index=False)), expected[120:])


def test_the_default_takes_unknown_and_missing_keys(boosters, expected):
    text = ROWS[60:63].assign(store=["08", None, "7"]).to_csv(index=False)
    assert_cells(routed(text, "--default", "7"), expected[60:63])
    assert_cells(routed(text, "--default", "NaN"), np.array([np.nan, np.nan, expected[62]]))
    # A member's name comes first. This one has the keys for a feature too.
    cells = routed("store,rain\n3,50\n8,2\n", "--default", "nan")
    assert_cells(cells, boosters["nan"].predict([[50, 3], [2, 8]]))


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("1,tea,9", [], r"rows.csv, line 3, column 3 \('store'\): no member is named '9'.*--default MEMBER"),
        ("1,tea,", [], "line 3.*the key is missing"),
        ("1,tea,nan", [], "line 3.*goes to member 'nan'. The data lacks the model's column 'rain'"),
        ("1,tea,412", [], "^Member '412': .*rows.csv, line 3, column 2 .*'tea', which training did not see"),
        ("1,tea,7", ["--default", "8"], "--default '8' names no member"),
        ("1,tea,7", ["--route", "shop"], "rows.csv.*--route needs one column called 'shop'"),
    ],
)
def test_refusals(row, options, message):
    with pytest.raises(InputError, match=message):
        routed(f"price,item,store\n1,tea,7\n{row}\n", *options)


def test_no_rows_give_a_header():
    assert list(routed("price,item,store\n")) == ["prediction"]


def test_members_without_names_skip_the_keys():
    rows = RANDOM.normal(size=(60, 2))
    members = [train("lightgbm", rows, rows[:, column]) for column in range(2)]
    treecomp.compile_many(members, n_jobs=1).save("plain.tcm")
    keys = np.arange(60) % 2
    expected = np.choose(keys, [member.predict(rows) for member in members])
    table = pd.DataFrame({"x": rows[:, 0], "store": keys, "y": rows[:, 1]})
    assert_cells(routed(table.to_csv(index=False), model="plain.tcm"), expected)
    table.to_csv("bare.csv", index=False, header=False)
    np.save("bare.npy", table.to_numpy())
    np.save("records.npy", table.to_records(index=False))
    for data, column in [("bare.csv", "column_2"), ("bare.npy", "column_2"), ("records.npy", "store")]:
        assert_cells(predict("plain.tcm", data, "--route", column), expected)
    by_default = predict("plain.tcm", "bare.npy", "--route", "column_2", "--default", "1")
    assert_cells(by_default, expected)


def test_a_key_is_never_a_feature_by_position():
    rows = RANDOM.normal(size=(60, 2))
    treecomp.compile_many([train("lightgbm", rows, rows[:, 0])], n_jobs=1).save("plain.tcm")
    with pytest.raises(InputError, match="never a feature by position"):
        routed("store,y\n0,2.5\n", model="plain.tcm")
    np.save("bare.npy", np.zeros((3, 2)))
    with pytest.raises(InputError, match="1 column"):
        predict("plain.tcm", "bare.npy", "--route", "column_1")


def test_keys_are_respelt_as_labels_are(boosters, expected):
    treecomp.compile_many({"007": boosters["007"], 1500: boosters["7"], "Oslo": boosters["412"]}).save(
        "few.tcm"
    )
    text = ROWS[::60].assign(store=["7", "1,500", " Oslo"]).to_csv(index=False)
    assert_cells(routed(text, model="few.tcm"), expected[::60])
    mistaken = text.replace("Oslo", "OSLO")
    with pytest.raises(InputError, match=r"line 4.*'OSLO', which differs from 'Oslo'.*--unseen missing"):
        routed(mistaken, "--default", "nan", model="few.tcm")
    cells = routed(mistaken, "--default", "nan", "--unseen", "missing", model="few.tcm")
    assert_cells(cells, np.append(expected[:120:60], np.nan))
