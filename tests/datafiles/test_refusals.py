"""The inputs and outputs that `treecomp predict` refuses."""

import sys
from pathlib import Path

import pyarrow.feather
import pyarrow.parquet
import pytest

from tests.datafiles.rows import TABLE, write
from tests.support.predict_command import run
from treecomp.cli.commands import predict as predict_module
from treecomp.errors import InputError, TreecompError

pytestmark = pytest.mark.usefixtures("in_folder_with_models")


@pytest.mark.parametrize(
    ("other_file", "content", "arguments", "message"),
    [
        ("a", "", "data -o data/0.parquet", r"would replace data.0\.parquet"),
        ("a", "", "data -o data/scores.csv", "would be read as part of data"),
        ("a", "", "d* -o data/scores.csv", r"would be read as part of d\*"),
        ("a", "", "**/*.parquet -o scores.parquet", "would be read as part of"),
        ("a", "", "data data/0.parquet", "given twice"),
        ("a", "", "data scores.csv", r"scores\.csv does not exist"),
        ("a", "", "data/*.csv", "No data file matches"),
        ("none/_SUCCESS", "", "none", "has no data files"),
        ("none/a", "", "none", "is empty"),
        ("data/1.parquet", "", "data", r"1\.parquet is empty, so its writer did not finish"),
        ("data/scores.csv", TABLE, "data", r"scores\.csv is not a Parquet file"),
        ("data/1.parquet", TABLE.drop_columns("age"), "data", r"1\.parquet: The data lacks .* 'age'"),
        ("data/1.parquet", TABLE.drop_columns("id"), "data --keep-all", "only one of .* has 'id'"),
        ("a.csv", "price,age,code,store,x,x\n", "a.csv --keep-all", "more than one column is called 'x'"),
        ("data/_delta_log/0.json", "{}", "data", "Delta Lake"),
        ("data/metadata/v1.metadata.json", "{}", "data", "Iceberg"),
        ("a.parquet", TABLE.append_column("x", [[[1]] * 120]), "a.parquet --keep-all", "'x' is list"),
        ("a", '{"price":1,"age":1,"code":"7","store":9,"x":{}}', "a --keep x -o b.parquet", "Parquet cannot"),
        ("a.jsonl", '// A note\n{"price": 1}', "a.jsonl", "line 1: The line is not one whole JSON object"),
        ("a.json", '[\n  {"price": 1}\n]', "a.json", "one JSON array"),
        ("a.json", '{\n  "price": 1\n}', "a.json", "line 1: The line is not one whole JSON object"),
    ],
)
def test_refusals(other_file, content, arguments, message):
    write("data/0.parquet", TABLE)
    write(other_file, content)
    with pytest.raises(TreecompError, match=message):
        run("model.txt", *arguments.split())
    assert pyarrow.parquet.read_table("data/0.parquet").equals(TABLE)


def test_redirected_output_is_no_input(monkeypatch):
    write("data/0.csv", TABLE)
    with Path("data/scores.csv").open("w") as output:
        monkeypatch.setattr(sys, "stdout", output)
        with pytest.raises(InputError, match="which is an input"):
            predict_module.command(Path("model.txt"), ["data"])
