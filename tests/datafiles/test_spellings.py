"""A file's cell finds its label however a program has spelt it, or stops the command."""

import functools
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import treecomp
from tests.support.gathering import train
from tests.support.predict_command import run
from treecomp import InputError

BOTH = "lightgbm", "catboost"


@functools.cache
def trained(library, labels):
    """Return the model, and its score for each label."""
    codes = np.arange(60 * len(labels)) % len(labels)
    frame = pd.DataFrame({"size": 0.5, "shop": pd.Categorical.from_codes(codes, labels)})
    if library == "lightgbm":
        model = train(library, frame.assign(size=np.random.default_rng(0).normal(size=len(frame))), codes)
    else:
        model = catboost.CatBoostRegressor(
            8, cat_features=["shop"], thread_count=1, one_hot_max_size=9, allow_writing_files=False
        )
        model.fit(frame.assign(size=np.arange(len(frame)) % 7 / 9), codes**2, verbose=False)
    scores = model.predict(frame[: len(labels)])
    assert len(set(scores)) == len(labels)
    return model, scores


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores_of(models, cells, *options):
    treecomp.compile_many(models, n_jobs=1).save("all.tcm")
    Path("rows.csv").write_text("size,shop\n" + "".join(f"0.5,{cell}\n" for cell in cells), encoding="utf-8")
    run("all.tcm", "rows.csv", "-o", "scores.npy", *options)
    return np.load("scores.npy")


@pytest.mark.parametrize("library", BOTH)
@pytest.mark.parametrize(
    ("labels", "cells"),
    [
        (("Oslo", "New York", "Köln"), [" Oslo  ", "New\xa0York", "Ko\N{COMBINING DIAERESIS}ln"]),
        ((" a", " b"), [" a", "b"]),
        ((7, 412, 1500, 2**53 + 1), ["7.0", "0412", '"1,500"', "9007199254740993.0"]),
        (("7", "412", "1500"), ["7.0", "4.12E+02", '"1,500"']),
        (("007", "010", "123"), ["7", "10.0", "123"]),
        (("7.0", "412.0"), ["7", "412"]),
        ((False, True), ["FALSE", "True"]),
        (("False", "True"), ["FALSE", "true"]),
        (("", "NA", "a"), ['""', "NA", "a"]),
    ],
)
def test_a_respelt_cell_finds_its_label(library, labels, cells):
    model, scores = trained(library, labels)
    assert_array_equal(scores_of([model], cells)[:, 0], scores)


@pytest.mark.parametrize("library", BOTH)
@pytest.mark.parametrize(
    ("labels", "cell", "message"),
    [
        (("Oslo", "New York", "Köln"), "OSLO", "differs from .*'Oslo'"),
        (("Oslo", "New York", "Köln"), "new york", "differs from .*'New York'"),
        ((7, 412, 1500, 2**53 + 1), "9.0072E+15", "a spreadsheet has rounded"),
        ((7, 412, 1500, 2**53 + 1), "9007199254740990", "a spreadsheet has rounded"),
    ],
)
def test_a_near_miss_stops_the_command(library, labels, cell, message):
    model, _ = trained(library, labels)
    with pytest.raises(InputError, match=f"line 3, column 2 .*{message}.*unseen"):
        scores_of([model], [labels[0], cell])
    as_unseen = scores_of([model], [cell, 99 if labels[0] == 7 else "Rome"], "--unseen", "missing")
    assert as_unseen[0] == as_unseen[1]


@pytest.mark.parametrize("library", BOTH)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_file_with_types_is_never_respelt(library, suffix):
    trained(library, ("Oslo", "New York", "Köln"))[0].save_model("model")
    rows = pd.DataFrame({"size": 0.5, "shop": ["Oslo", "Köln "]})
    rows.to_parquet("rows.parquet")
    rows.to_json("rows.jsonl", orient="records", lines=True)
    with pytest.raises(InputError, match=r" 2, column 2 .*'Köln ', .*differs from .*'Köln'"):
        run("model", f"rows.{suffix}")


def test_each_member_finds_its_own_spelling():
    kinds = [
        ("lightgbm", ("007", "010")),
        ("lightgbm", (7, 10)),
        ("lightgbm", ("7", "10")),
        ("catboost", (7, 10)),
    ]
    models, scores = zip(*(trained(*kind) for kind in kinds), strict=True)
    assert_array_equal(scores_of(models, ["7.0", "010"]), np.transpose(scores))


def test_members_that_hash_two_spellings_are_refused():
    models = [trained("catboost", labels)[0] for labels in ((" a", " b"), ("a", "b"))]
    with pytest.raises(InputError, match="the members spell in two ways"):
        scores_of(models, [" a", " b"])


def test_an_empty_cell_is_the_empty_label_only_where_it_cannot_be_missing():
    (light, _), (hashing, scores) = (trained(library, ("", "NA", "a")) for library in BOTH)
    assert_array_equal(scores_of([hashing], ["", "a"])[:, 0], scores[::2])
    with pytest.raises(InputError, match=r"line 2.*the label '' or a missing value"):
        scores_of([light], ["", "a"])
    with pytest.raises(InputError, match=r"line 2.*'null', which looks like a missing value"):
        scores_of([hashing], ["null"])


def test_a_cell_that_the_tables_hide_follows_its_column_or_is_refused():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.integers(9, size=2000), "shop": random.integers(40, size=2000)})
    model = catboost.CatBoostRegressor(
        20, cat_features=["size", "shop"], max_ctr_complexity=2, thread_count=1, allow_writing_files=False
    )
    model.fit(frame, (frame["size"] + frame.shop) % 2 + (frame.shop < 5), verbose=False).save_model("model")
    rows = frame[:300].assign(shop=frame.shop + 1)
    rows.astype(float).to_csv("rows.csv", index=False)
    run("model", "rows.csv", "-o", "scores.npy")
    assert_array_equal(np.load("scores.npy"), model.predict(rows))
    Path("rows.csv").write_text("size,shop\n1,99.0\n")
    with pytest.raises(InputError, match=r"line 2.*'99.0', which may be spelt otherwise"):
        run("model", "rows.csv")
