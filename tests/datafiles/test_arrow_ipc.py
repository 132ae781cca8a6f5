"""`treecomp predict` on Arrow IPC files and streams."""

from pathlib import Path

import polars as pl
import pyarrow.feather
import pyarrow.parquet
import pytest

from tests.datafiles.rows import FRAME, ROWS, TABLE, assert_scores, predict
from tests.support.predict_command import run
from treecomp.datafiles import columnar
from treecomp.errors import InputError

pytestmark = pytest.mark.usefixtures("in_folder_with_models")

ARROW_WRITERS = {
    "Feather": lambda: pyarrow.feather.write_feather(TABLE, "rows", chunksize=50),
    "pandas": lambda: FRAME.assign(id=ROWS["id"]).to_feather("rows", compression="zstd"),
    "polars file": lambda: pl.from_arrow(TABLE).cast({"code": pl.Categorical}).write_ipc("rows"),
    "polars stream": lambda: pl.from_arrow(TABLE).write_ipc_stream("rows"),
}


@pytest.mark.parametrize("data", ["rows", "-"])
@pytest.mark.parametrize("writer", ARROW_WRITERS)
def test_arrow_files_and_streams(scores, monkeypatch, writer, data):
    monkeypatch.setattr(columnar, "BATCH_CELLS", 200)
    ARROW_WRITERS[writer]()
    output = predict("model.txt", data, "--keep-all", input=Path("rows").read_bytes())
    assert output["id"].tolist() == ROWS["id"].tolist()
    assert_scores(output, scores)


@pytest.mark.parametrize(
    ("writer", "change", "message"),
    [
        ("Feather", lambda data: data[:-20], "cut or damaged Arrow IPC"),
        ("polars stream", lambda data: data[:-20], "cut or damaged Arrow stream"),
        ("polars stream", lambda data: data + data, "goes on after the end"),
    ],
)
def test_a_damaged_arrow_file(writer, change, message):
    ARROW_WRITERS[writer]()
    Path("rows").write_bytes(change(Path("rows").read_bytes()))
    with pytest.raises(InputError, match=message):
        run("model.txt", "rows")
