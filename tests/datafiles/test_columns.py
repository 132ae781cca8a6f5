"""Labels, several models, and the binary formats."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from tests.support.gathering import gather, plain_schema, schema_of, train, trainer_scores
from treecomp.datafiles import columnar, npy, read_batches
from treecomp.errors import FileError, InputError, MissingFileError

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "net weight": RANDOM.normal(size=300),
        "colour": pd.Categorical(RANDOM.choice(["z", "a", "007", None], 300), ["z", "a", "007"]),
        "shop": pd.Categorical(RANDOM.choice([30, 10, 2, None], 300), [30, 10, 2]),
        "flag": RANDOM.random(300) < 0.5,
    }
)
TARGET = FRAME["colour"].cat.codes * 5 + FRAME["shop"].cat.codes ** 2 + FRAME["net weight"] + FRAME["flag"]
X = RANDOM.normal(size=(50, 3))


def read(path, *schemas):
    batches = list(read_batches(path, schemas))
    return [np.concatenate([gather(batch, schema) for batch in batches]) for schema in schemas]


def save(frame, path):
    frame.to_parquet(path, row_group_size=70) if path.suffix == ".parquet" else frame.to_csv(path)
    return path


@pytest.fixture(scope="module")
def boosters():
    return [train(library, FRAME, TARGET) for library in ("lightgbm", "xgboost")]


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize("types", [{}, {"colour": object, "shop": float}])
def test_a_saved_frame_scores_as_the_frame_does(boosters, tmp_path, monkeypatch, name, types):
    monkeypatch.setattr(columnar, "BATCH_CELLS", 200)
    path = save(FRAME.astype(types).assign(id="x").iloc[:, ::-1], tmp_path / name)
    for booster, rows in zip(boosters, read(path, *map(schema_of, boosters)), strict=True):
        assert_array_equal(trainer_scores(booster, rows), trainer_scores(booster, FRAME))


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_ordered_categories_are_found_by_their_labels(tmp_path, name):
    frame = FRAME.drop(columns="shop").assign(colour=FRAME["colour"].cat.as_ordered())
    booster = train("lightgbm", frame, TARGET)
    [rows] = read(save(frame, tmp_path / name), schema_of(booster))
    assert_array_equal(booster.predict(rows), booster.predict(frame))


def test_numeric_labels_of_unknown_columns_are_refused(tmp_path):
    frame = FRAME.assign(shop=FRAME["shop"].cat.as_ordered())
    with pytest.raises(InputError, match="does not say which"):
        read(save(frame, tmp_path / "rows.csv"), schema_of(train("lightgbm", frame, TARGET)))


def test_unseen_labels(boosters, tmp_path, capsys):
    frame = FRAME.astype({"colour": object})
    frame.loc[[5, 9], "colour"] = "new"
    path = save(frame, tmp_path / "rows.csv")
    [rows] = read(path, schema_of(boosters[0]))
    assert np.isnan(rows[[5, 9], 1]).all()
    assert capsys.readouterr().err.count("line 7, column 3 ('colour'): 'new'") == 1
    with pytest.raises(InputError, match=r"line 7, column 3 \('colour'\): it holds the label 'new'"):
        read(path, schema_of(boosters[1]))


def test_models_with_their_own_columns_and_labels(tmp_path):
    (path := tmp_path / "rows.csv").write_text("c,x,y\nb,1,2\na,3,4\n")
    first = plain_schema(2, names="cx", category_labels=(("a", "b"),), categorical_features=(0,))
    second = plain_schema(2, names="yc", category_labels=(("b",),), categorical_features=(1,))
    assert_array_equal(read(path, first, second), [[[1, 1], [0, 3]], [[2, 0], [4, np.nan]]])
    with pytest.raises(InputError, match=r"both text and numbers in column 1 \('c'\)"):
        read(path, first, plain_schema(1, names="c"))


def test_models_with_and_without_names(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    assert_array_equal(read(path, plain_schema(2, names="yx"), plain_schema(2)), [[[2, 1]], [[1, 2]]])


def test_own_codes_must_not_change_within_a_file(tmp_path):
    parts = [pa.table({"c": pa.array(labels).dictionary_encode()}) for labels in (["a", "b"], ["b", "a"])]
    with pyarrow.parquet.ParquetWriter(path := tmp_path / "rows.parquet", parts[0].schema) as writer:
        for part in parts:
            writer.write_table(part)
    with pytest.raises(InputError, match=r"row 3, column 1 .* change their order"):
        read(path, plain_schema(1))


def test_parquet_by_position_leaves_out_the_index(tmp_path):
    frame = pd.DataFrame(X, RANDOM.permutation(50), ["a.b", "a", "c"])
    assert_array_equal(read(save(frame, tmp_path / "rows.parquet"), plain_schema(3))[0], X)


def test_parquet_with_no_rows(boosters, tmp_path):
    assert read(save(FRAME.iloc[:0], tmp_path / "rows.parquet"), schema_of(boosters[0]))[0].shape == (0, 4)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), X[0], X[:0]])
def test_npy(tmp_path, monkeypatch, array):
    monkeypatch.setattr(npy, "BATCH_BYTES", 100)
    np.save(tmp_path / "rows.npy", array)
    assert_array_equal(read(tmp_path / "rows.npy", plain_schema(3))[0], np.atleast_2d(array))


@pytest.mark.parametrize(("array", "message"), [(X.astype(object), "pickled"), (X[None], "shape")])
def test_npy_refusals(tmp_path, array, message):
    np.save(tmp_path / "rows.npy", array)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "rows.npy", plain_schema(3))


@pytest.mark.parametrize("name", ["rows.npy", "rows.parquet"])
@pytest.mark.parametrize("length", [20, -9])
def test_a_cut_file(tmp_path, name, length):
    path = tmp_path / name
    np.save(path, X) if name == "rows.npy" else save(pd.DataFrame(X), path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut|damaged"):
        read(path, plain_schema(3))


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(MissingFileError, match=r"none\.csv"):
        read(tmp_path / "none.csv", plain_schema(3))
    with pytest.raises(FileError, match="folder"):
        read(tmp_path, plain_schema(3))
