"""A label gives the trainer's score whatever its kind, its column's type and the way that it comes in."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import treecomp
import treecomp.sklearn
from tests.support.gathering import schema_of, train, trainer_scores
from tests.support.plans import stored_of
from treecomp.datafiles import ReadOptions, read_batches
from treecomp.errors import InputError
from treecomp.ray import Predictor
from treecomp.ray.deployment.parcel import Parcel
from treecomp.ray.deployment.shards import open_input

# The labels in the order of their codes, and one that training does not see.
KINDS = {
    "text": (["oslo", "lima", "NA", "pune"], "rome"),
    "padded with spaces": (["a  ", " a", "b", " c "], " d"),
    "padded with zeros": (["007", "010", "000", "123"], "055"),
    "numerals": (["3", "1", "2", "4"], "9"),
    "integers from 1": ([1, 2, 3, 4], 9),
    "integers": ([412, -5, 101, 0], 77),
    "long integers": ([2**53 + 1, 2**53 + 2, 2**53, 5], 2**53 + 3),
    "floats": ([0.1, 2.5, -1.0, 1e-7], 0.25),
    "float32": (np.float32([0.1, 2.5, -1.0, 1e-7]), np.float32(0.3)),
    "booleans": ([True, False], None),
    "truth words": (["True", "False"], None),
}
NOT_FOR_XGBOOST = ("floats", "float32", "booleans")  # It refuses to train on them.
MODELS = [
    (library, kind)
    for library in ("lightgbm", "xgboost")
    for kind in KINDS
    if library == "lightgbm" or kind not in NOT_FOR_XGBOOST
]
NUMERIC = ("padded with zeros", "numerals", "integers from 1", "integers")
FRACTIONS = ("floats", "float32")


def as_text(values):
    return [None if value is None else str(value) for value in values]


def as_numbers(values, convert):
    return [None if value is None else convert(value) for value in values]


def column_types(kind, values):
    """Each type of column that can hold these values, as an Arrow array."""
    plain = pa.array(values)
    types = {"plain": plain, "text": pa.array(as_text(values), pa.string())}
    if kind in NUMERIC:
        integers = pa.array(as_numbers(values, int))
        types |= {str(type_): integers.cast(type_) for type_ in (pa.int16(), pa.float32(), pa.float64())}
        types["decimal"] = integers.cast(pa.decimal128(30, 2))
    if kind in ("integers from 1", "integers"):
        types["text with a point"] = pa.array(as_text(as_numbers(values, float)))
    if kind in FRACTIONS:
        types["float32"] = plain.cast(pa.float32())
        types["float64"] = pa.array(as_numbers(as_text(values), float))
    if kind in ("booleans", "truth words"):
        types["boolean"] = pa.array(as_numbers(as_text(values), lambda text: text == "True"))
    return types | {f"{name} category": array.dictionary_encode() for name, array in types.items()}


def to_pandas(table, **options):
    return table.to_pandas(integer_object_nulls=True, **options)


def by_rows(model, table, **options):
    rows = [pd.Series(row, dtype=object) for row in table.to_pylist()]
    return np.concatenate([model.predict(row, **options) for row in rows])


def from_file(model, path, **options):
    batches = read_batches(path, [stored_of(model).schema], ReadOptions(**options))
    return np.concatenate([model.predict(batch, **options) for batch in batches])


def through_parquet(model, table, folder, **options):
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    return from_file(model, folder / "rows.parquet", **options)


def through_csv(model, table, folder, **options):
    to_pandas(table).to_csv(folder / "rows.csv", index=False)
    return from_file(model, folder / "rows.csv", **options)


def in_shards(model, table, **options):
    shards = open_input(to_pandas(table), [stored_of(model).schema], "name")
    arrived = Parcel.of([shards.cut(0, 3), shards.cut(3, len(table))]).open()
    return np.concatenate([model.predict(shard, **options) for shard in arrived])


def ways_in(model, ensemble, folder):
    return {
        "Arrow": model.predict,
        "pandas": lambda table, **options: model.predict(to_pandas(table), **options),
        "Arrow-backed pandas": lambda table, **options: model.predict(
            table.to_pandas(types_mapper=pd.ArrowDtype), **options
        ),
        "polars": lambda table, **options: model.predict(pl.from_arrow(table), **options),
        "records": lambda table, **options: model.predict(
            to_pandas(table).to_records(index=False), **options
        ),
        "Series": functools.partial(by_rows, model),
        "dict": lambda table, **options: np.concatenate(
            [model.predict(row, **options) for row in table.to_pylist()]
        ),
        "list of dicts": lambda table, **options: model.predict(table.to_pylist(), **options),
        "dict of lists": lambda table, **options: model.predict(table.to_pydict(), **options),
        "dict of Arrow arrays": lambda table, **options: model.predict(
            dict(zip(table.column_names, table.columns, strict=True)), **options
        ),
        "ensemble of dicts": lambda table, **options: ensemble.predict(table.to_pylist(), **options)[:, 1],
        "Parquet": functools.partial(through_parquet, model, folder=folder),
        "CSV": functools.partial(through_csv, model, folder=folder),
        "Ray Data batch": lambda table, **options: Predictor(model, **options)(table)[
            "prediction"
        ].to_numpy(),
        "Ray shards": functools.partial(in_shards, model),
        "ensemble": lambda table, **options: ensemble.predict(table, **options)[:, 1],
        "routed": lambda table, **options: ensemble.predict_routed(table, [1] * len(table), **options),
    }


@functools.cache
def trained(library, kind):
    """Return the booster, and its scores for each label and then for a missing one."""
    labels = pd.Index(KINDS[kind][0])
    codes = np.tile([*range(len(labels)), -1], 40)
    sizes = np.random.default_rng(0).normal(size=len(codes))
    frame = pd.DataFrame({"size": sizes, "store": pd.Categorical.from_codes(codes, labels)})
    booster = train(library, frame, 3.0**codes + sizes / 10, max_cat_to_onehot=9)
    scores = trainer_scores(booster, frame[: len(labels) + 1].assign(size=0.5))
    assert len(set(scores[:-1])) == len(labels)
    return booster, scores


def tables(kind, values):
    for name, column in column_types(kind, values).items():
        yield name, pa.table({"store": column, "id": ["x"] * len(column), "size": [0.5] * len(column)})


@pytest.mark.parametrize(("library", "kind"), MODELS)
def test_seen_labels(library, kind, tmp_path):
    booster, wanted = trained(library, kind)
    model, ensemble = treecomp.compile(booster), treecomp.compile_many([booster] * 2)
    for column_type, table in tables(kind, [*KINDS[kind][0], None]):
        for way, predict in ways_in(model, ensemble, tmp_path).items():
            if way == "records" and (kind, column_type) == ("long integers", "plain category"):
                continue  # pandas makes floats of them, which another test expects to be refused.
            for _ in range(1 if way in ("Parquet", "CSV") else 3):  # Later calls have a native reader.
                assert_array_equal(predict(table), wanted, f"{column_type} column by {way}")


@pytest.mark.parametrize(("library", "kind"), [each for each in MODELS if KINDS[each[1]][1] is not None])
def test_unseen_labels(library, kind, tmp_path):
    booster, scores = trained(library, kind)
    model, ensemble = treecomp.compile(booster), treecomp.compile_many([booster] * 2)
    labels, unseen = KINDS[kind]
    as_missing = [*scores[:3], scores[-1]]
    for column_type, table in tables(kind, [*labels[:3], unseen]):
        for way, predict in ways_in(model, ensemble, tmp_path).items():
            case = f"{column_type} column by {way}"
            assert_array_equal(predict(table, unseen="missing"), as_missing, case)
            for options in [{"unseen": "error"}, {}] if library == "xgboost" else [{"unseen": "error"}]:
                with pytest.raises(InputError, match=r"'store'.* training did not see"):
                    predict(table, **options)
            if library == "lightgbm":
                assert_array_equal(predict(table), as_missing, case)


def test_the_grid_has_labels_that_are_not_their_codes():
    assert schema_of(trained("xgboost", "integers from 1")[0]).category_labels == ((), (1, 2, 3, 4))
