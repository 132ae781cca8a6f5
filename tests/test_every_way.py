"""Every family gives its trainer's bits for every kind of name and label, by every way in.

The estimators come from the table of families: each regressor that a family claims and that takes categories.
"""

import collections
import datetime
import functools
import importlib
import inspect
import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import treecomp
from tests.support.predict_command import run
from treecomp.forest.conventions import CONVENTIONS
from treecomp.importers.families import family_table

LABELS = {
    "words": ["Oslo", "lima", "NA", 'a "b", c'],
    "accents": ["Köln", "Łódź", "東京"],
    "padded": [" a", "a", "b  ", " c "],
    "empty": ["", "east", "west"],
    "zeros": ["007", "010", "123"],
    "numerals": ["3", "1", "412", "2"],
    "truth words": ["True", "False"],
    "integers": [412, -5, 101, 3],
    "long integers": [2**53 + 1, 2**53 + 3, 2**53 + 5, 5],
    "booleans": [True, False],
}
NAMES = {
    "words": ["size", "shop", "age"],
    "spaces": ["unit price", "Shop Name", "âge"],
    "positions": [0, 1, 2],
    "shuffled positions": [2, 0, 1],
    "numbers": [2024, 7, 31],
    "generated": ["f0", "f1", "f2"],
}
EXTRAS = {"note": "x,y", "day": datetime.date(2024, 1, 31), "tags": [1, 2], "nothing": None}
# Each estimator gets those of these that it has.
OPTIONS = {
    **dict.fromkeys(["n_estimators", "max_iter"], 6),
    **dict.fromkeys(["min_samples_leaf", "min_child_samples", "min_data_per_group"], 2),
    **dict.fromkeys(["n_jobs", "thread_count"], 1),
    "random_state": 0,
    "silent": True,
    "allow_writing_files": False,
}
CATEGORY_OPTIONS = {"enable_categorical": True, "cat_features": [1], "categorical_features": [1]}
ROW_COUNT = 24


def regressors_of(family):
    """A class that takes any keyword, as LightGBM's do, is taken to find its categories by itself."""
    modules = {family.library, *(module for module, _ in family.model_classes)}
    found = {}
    for module in map(importlib.import_module, sorted(modules)):
        for name, value in vars(module).items():
            if name.endswith("Regressor") and "RF" not in name and "Dask" not in name:
                parameters = inspect.signature(value).parameters
                if "kwargs" in parameters or parameters.keys() & CATEGORY_OPTIONS:
                    found[name] = value
    return list(found.values())


ESTIMATORS = {library: regressors_of(family) for library, family in family_table().items()}


def fitted(estimator_class, frame, target):
    known = {*estimator_class().get_params(), *inspect.signature(estimator_class).parameters}
    options = {name: value for name, value in (OPTIONS | CATEGORY_OPTIONS).items() if name in known}
    # LightGBM would take the name of a category column for a position, if it is a number.
    names_categories = "categorical_feature" in inspect.signature(estimator_class.fit).parameters
    fit_options = {"categorical_feature": [1]} if names_categories else {}
    return estimator_class(**options).fit(frame, target, **fit_options)


def records(table):
    return table.to_pylist()


def as_pandas(table):
    return table.to_pandas(integer_object_nulls=True)


def named_tuples(table):
    row = collections.namedtuple("Row", table.column_names, rename=True)
    row._fields = tuple(table.column_names)
    return [row(*each.values()) for each in records(table)]


def as_categories(table, name):
    return table.set_column(table.column_names.index(name), name, table[name].dictionary_encode())


FRAMES = {
    "Arrow": lambda table: table,
    "pandas": as_pandas,
    "Arrow-backed pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "list of Series": lambda table: [pd.Series(row, dtype=object) for row in records(table)],
    "named tuples": named_tuples,
}
DICTS = {
    "list of dicts": records,
    "dict of lists": pa.Table.to_pydict,
    "ordered dicts": lambda table: list(map(collections.OrderedDict, records(table))),
}


def write_hive(table, path):
    partitioning = {"partitioning": [table.schema.metadata[b"label"].decode()], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, path, format="parquet", use_threads=False, **partitioning)


def write_json(table, path):
    Path(path).write_text("\n".join(json.dumps(row, default=str) for row in records(table)))


FILES = {
    "rows.parquet": pyarrow.parquet.write_table,
    "rows.arrow": pyarrow.feather.write_feather,
    "rows.jsonl": write_json,
    "arrow.csv": lambda table, path: pyarrow.csv.write_csv(
        table.drop_columns(["tags"] * ("tags" in table.column_names)), path
    ),
    "polars.tsv": lambda table, path: (
        pl.from_arrow(table).drop("tags", strict=False).write_csv(path, separator="\t")
    ),
    "hive": write_hive,
}


def from_file(model, path, *options):
    run(model, path, "-o", "scores.parquet", "--keep", "id", *options)
    return pd.read_parquet("scores.parquet").astype({"id": int}).sort_values("id").iloc[:, -1]


def test_every_family_has_an_estimator():
    assert all(ESTIMATORS.values())


@pytest.mark.parametrize("label_kind", LABELS)
@pytest.mark.parametrize(
    ("library", "estimator_class"),
    [(library, each) for library in ESTIMATORS for each in ESTIMATORS[library]],
)
def test_every_way_in_gives_the_trainers_bits(library, estimator_class, label_kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seed = zlib.crc32(estimator_class.__name__.encode())
    random = np.random.default_rng([seed, list(LABELS).index(label_kind)])
    labels = LABELS[label_kind]
    names = list(NAMES.values())[(seed + list(LABELS).index(label_kind)) % len(NAMES)]
    takes_missing_labels = not CONVENTIONS[library].hashes_labels

    codes = np.resize(np.arange(-takes_missing_labels, len(labels)), 300)
    sizes, ages = random.normal(size=(2, 300)).round(3)
    ages[random.random(300) < 0.1] = np.nan
    frame = pd.DataFrame(
        dict(zip(names, [sizes, pd.Categorical.from_codes(codes, labels), ages], strict=True))
    )
    try:
        estimator = fitted(estimator_class, frame, 2.0**codes + sizes + np.nan_to_num(ages))
    except (TypeError, ValueError) as error:
        pytest.skip(f"The trainer takes no such labels: {error!s:.80}")
    wanted = estimator.predict(frame[:ROW_COUNT])
    assert len(set(wanted)) >= len(labels)

    model = treecomp.compile(estimator)
    if None in (model.categories or {}).values():  # XGBoost before 3.4 stores such labels cut short.
        with pytest.raises(treecomp.InputError, match="are damaged"):
            model.predict(frame)
        return
    other = fitted(estimator_class, frame[codes != 0], sizes[codes != 0])
    ensemble = treecomp.compile_many({"other": other, 412: estimator}, n_jobs=1)
    model.save("model.tcm")
    ensemble.save("ensemble.tcm")

    values = [
        sizes[:ROW_COUNT],
        [labels[code] if code >= 0 else None for code in codes[:ROW_COUNT]],
        ages[:ROW_COUNT],
    ]
    columns = dict(zip(map(str, names), values, strict=True))
    order = list(columns)
    if model.feature_names is not None or library == "catboost":
        columns |= {name: [value] * ROW_COUNT for name, value in EXTRAS.items()}
        order = random.permutation(list(columns)).tolist()
    table = pa.table({name: pa.array(columns[name], from_pandas=True) for name in order})
    label_name = str(names[1])
    # A trainer that stores no names cannot say whether numbered columns were in this order in training.
    matching = "position" if model.feature_names is None and names == NAMES["shuffled positions"] else "name"

    calls = {
        "model": model.predict,
        "each": lambda rows, **options: ensemble.predict(rows, unseen="missing", **options)[:, 1],
        "mean": functools.partial(ensemble.predict_mean, weights={"other": 0, "412": 1}),
        "routed": functools.partial(ensemble.predict_routed, keys=["412", 412.0] * (ROW_COUNT // 2)),
    }
    for form, convert in (FRAMES | DICTS).items():
        is_positional = model.feature_names is None and library != "catboost" and form in DICTS
        for source in (table, as_categories(table, label_name)):
            rows = convert(source)
            for name, call in [*calls.items()] * 3:  # Later calls have a native reader.
                found = call(rows, columns="position" if is_positional else matching)
                assert_array_equal(found, wanted, f"{form} by {name}")

    arrays_hold_labels = CONVENTIONS[library].arrays_hold_labels
    in_arrays = values[1] if arrays_hold_labels else np.where(codes < 0, np.nan, codes).tolist()
    lists = [list(row) for row in zip(values[0].tolist(), in_arrays, values[2].tolist(), strict=False)]
    for rows in [lists, np.array(lists, object if arrays_hold_labels else float)] * 3:
        assert_array_equal(model.predict(rows), wanted)
        assert_array_equal(calls["routed"](rows), wanted)

    table = table.append_column("id", pa.array(range(ROW_COUNT))).replace_schema_metadata(
        {"label": label_name}
    )
    routed = table.append_column("key", pa.array([412.0] * ROW_COUNT))
    options = "--columns", matching, "--header"
    for path, write in FILES.items():
        if path == "hive" and model.feature_names is None:
            continue  # A partition has no position.
        write(table, path)
        write(routed, f"routed-{path}")
        assert_array_equal(from_file("model.tcm", path, *options), wanted, path)
        assert_array_equal(from_file("ensemble.tcm", path, "--unseen", "missing", *options), wanted, path)
        assert_array_equal(
            from_file("ensemble.tcm", f"routed-{path}", "--route", "key", *options), wanted, path
        )
    if not arrays_hold_labels:
        np.save("rows.npy", lists)
        run("model.tcm", "rows.npy", "-o", "scores.npy")
        assert_array_equal(np.load("scores.npy"), wanted)
