"""A pyarrow that cannot be imported gives an error with its remedy, and stops only what needs it."""

import subprocess
import sys

import pytest

from tests.support.forests import RandomModel, Recipe
from tests.support.processes import run_python

# pyarrow goes by this text alone, so the real one can be made to refuse the NumPy that is installed.
OLD_NUMPY = """
import numpy, polars, treecomp.cli
numpy.__version__ = "1.26.4"
"""
NO_PYARROW = """
import sys, polars, treecomp.cli
sys.modules["pyarrow"] = None
"""
FROM_PYTHON = """
try:
    treecomp.compile("model.txt").predict(polars.DataFrame([[0.0]] * 4))
except treecomp.MissingDependencyError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("prelude", "remedy"),
    [(OLD_NUMPY, 'pip install "pyarrow<26"'), (NO_PYARROW, "pip install pyarrow")],
    ids=["NumPy 1", "absent"],
)
def test_python_and_the_command_name_the_remedy(prelude, remedy, tmp_path):
    if prelude is OLD_NUMPY:
        pytest.importorskip("pyarrow", minversion="26")
    (tmp_path / "model.txt").write_text(RandomModel(Recipe(seed=1)).lightgbm_text())
    (tmp_path / "rows.csv").write_text("1,2,3,4\n")
    message = run_python(prelude + FROM_PYTHON, cwd=tmp_path)
    assert message.endswith(remedy)
    command = [sys.executable, "-c", f"{prelude}treecomp.cli.main()", "predict", "model.txt", "rows.csv"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"error: {message}\n")
