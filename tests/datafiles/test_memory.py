"""`treecomp predict` holds only a batch of its data at a time."""

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from tests.datafiles.rows import TABLE, write
from tests.support.processes import run_python

pytestmark = pytest.mark.usefixtures("in_folder_with_models")


def test_arrow_holds_no_more_memory_for_more_data():
    """A fresh process, since Arrow's peak cannot be reset. It also shows that pandas is not imported."""
    for name, copies in {"short": 20, "long": 100}.items():
        table = pa.concat_tables([TABLE] * copies)
        write(f"{name}.jsonl", table)
        write(f"{name}.csv", table)
        pyarrow.feather.write_feather(table, f"{name}.arrow", chunksize=1000)
        for number in range(copies // 20):
            write(f"{name}.parts/{number}.parquet", table[:2400])
    script = """
        import pathlib, sys, pyarrow
        from treecomp.cli.commands.predict import command
        from treecomp.datafiles import decoding
        decoding.CHUNK_BYTES = 1 << 15
        for name in ("short", "long"):
            command(pathlib.Path("model.txt"), [f"{name}.*"], pathlib.Path("out.csv"), keep=["id"], n_jobs=1)
            print(pyarrow.default_memory_pool().max_memory())
        assert "pandas" not in sys.modules
    """
    short_peak, long_peak = map(int, run_python(script).split())
    assert long_peak < 1.2 * short_peak
    assert len(pd.read_csv("out.csv")) == 4 * 100 * 120
