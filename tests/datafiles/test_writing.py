import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from treecomp.datafiles.writing import Results, write_results
from treecomp.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(1200, 2))
READERS = {
    "out.csv": lambda path: pd.read_csv(path, dtype=object),
    "out.csv.gz": lambda path: pd.read_csv(path, dtype=object),
    "out.TSV": lambda path: pd.read_csv(path, sep="\t", dtype=object),
    "out.parquet": pd.read_parquet,
    "out.npy": np.load,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", READERS)
def test_values_come_back_to_the_bit(tmp_path, name, dtype):
    values = VALUES.astype(dtype)
    write_results([Results(part, ["a", "b"], {}) for part in np.split(values, [0, 7])], tmp_path / name)
    assert_array_equal(np.asarray(READERS[name](tmp_path / name), dtype), values)


def test_kept_text_is_never_a_formula(tmp_path):
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", '=A1&","']
    plain = ["007", "-5", "+1.5e3", "NA", 'a,"b"\nc', "x;=1", "é"]
    kept = {"=id": pa.array([*formulas, *plain, None]).dictionary_encode()}
    write_results([Results(np.zeros(len(kept["=id"])), ["p"], kept)], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=id", *(f"'{formula}" for formula in formulas), *plain, ""]


def test_parquet_keeps_types_and_text_as_they_are(tmp_path):
    kept = {"id": pa.array(["=1"]), "number": pa.array([2**62 + 1]), "parts": pa.array([[1]])}
    write_results([Results(np.zeros(1), ["p"], kept)], tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").iloc[0].tolist() == ["=1", 2**62 + 1, [1], 0]


@pytest.mark.parametrize("name", READERS)
def test_a_failure_leaves_the_old_file(tmp_path, name):
    def results():
        yield Results(VALUES, ["a", "b"], {})
        raise InputError("a bad row")

    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="a bad row"):
        write_results(results(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "kept", "message"),
    [
        ("out.xlsx", {}, "that format"),
        ("out.npy", {"id": pa.array([1])}, "only numbers"),
        ("out.csv", {"p": pa.array([1])}, "its own column 'p'"),
        ("out.csv", {"id": pa.array([[1]])}, "Write Parquet"),
    ],
)
def test_refusals(tmp_path, name, kept, message):
    with pytest.raises(InputError, match=message):
        write_results([Results(np.zeros(1), ["p"], kept)], tmp_path / name)
    assert not list(tmp_path.iterdir())
