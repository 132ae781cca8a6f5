"""`treecomp predict --keep-all` copies cells as they are."""

import pytest

from tests.datafiles.rows import write
from tests.support.predict_command import run
from treecomp.datafiles import decoding
from treecomp.errors import InputError

pytestmark = pytest.mark.usefixtures("in_folder_with_models")


def test_all_columns_of_a_csv_file_stay_text(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 100)
    write("rows.csv", "id,Price,age,code,store,prediction\n" + "007,1.50,NA,007,9.0,old\n" * 20)
    with pytest.raises(InputError, match=r"its own column 'prediction'.*--prefix"):
        run("model.txt", "rows.csv", "--keep-all")
    lines = run("model.txt", "rows.csv", "--keep-all", "--prefix", "new_").stdout.splitlines()
    assert lines[0] == "id,Price,age,code,store,prediction,new_prediction"
    assert [line.rpartition(",")[0] for line in lines[1:]] == ["007,1.50,NA,007,9.0,old"] * 20
