"""Install as a user would: outside the checkout, with only the declared dependencies and no compiler."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import treecomp
from scripts import blend
from tests.support.requirements import require, require_program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
PREDICT = """
import sys, numpy, treecomp
assert treecomp.__file__.startswith(sys.prefix), treecomp.__file__
models = treecomp.load("model.tcm", jit=False), treecomp.compile("model.txt")
numpy.save("scores.npy", [model.predict(numpy.load("rows.npy"), raw_score=True) for model in models])
"""
PREDICT_BLEND = """
import importlib.util, numpy, pyarrow.parquet, treecomp
assert not any(map(importlib.util.find_spec, ["lightgbm", "xgboost", "catboost", "sklearn"]))
rows = pyarrow.parquet.ParquetFile("rows.parquet").read()
numpy.save("blend.npy", treecomp.load("blend.tcm", jit=False).predict(rows, raw_score=True))
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` folder of an empty environment. Both tests use it, so that dependencies are fetched once."""
    require(importlib.util.find_spec("pip"), "this environment has no pip")
    folder = tmp_path_factory.mktemp("environment")
    probe = [*PIP, "download", "--retries=0", "--no-deps", "--dest", folder / "probe", "hatchling"]
    require(subprocess.run(probe, capture_output=True).returncode == 0, "pip reaches no package index")
    venv.create(folder, symlinks=True)
    return folder / "bin"


def wheel(folder):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    [built] = folder.glob("treecomp_gbdt-*-py3-none-any.whl")
    return built


def git_url(folder):
    """The README's requirement, for a repository of the files as they are now, committed or not."""
    git = (
        require_program("git"),
        "-C",
        folder,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    )
    shutil.copytree(ROOT / "treecomp", folder / "treecomp")
    for path in [ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore", *ROOT.glob("LICENSE*")]:
        shutil.copy(path, folder)
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "-c", "commit.gpgsign=false", "commit", "--message", "Snapshot")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    name, url = re.search(r'pip install "([\w-]+)\[\w+\] @ (git\+\S+)"', readme).groups()
    return f"{name} @ {url.replace('/path/to/this/repository', str(folder))}"  # Without the large extra.


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_builds_and_predicts(source, programs, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = (*PIP, "--python", programs / "python")
    run(*pip, "uninstall", "--yes", "treecomp-gbdt", env=environment)
    run(*pip, "install", "--no-compile", source(tmp_path / "source"), env=environment)

    rows = np.random.default_rng(0).normal(size=(600, 4))
    data = lightgbm.Dataset(rows, rows[:, 0] > rows[:, 1])
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, data, 5)
    booster.save_model(tmp_path / "model.txt")
    np.save(tmp_path / "rows.npy", rows)

    as_a_user = {"cwd": tmp_path, "env": environment | {"PATH": str(programs)}}
    run("treecomp", "build", "model.txt", "--march", "native", "-o", "model.tcm", **as_a_user)
    run("python", "-c", PREDICT, **as_a_user)
    np.testing.assert_array_equal(
        np.load(tmp_path / "scores.npy"), [booster.predict(rows, raw_score=True)] * 2
    )

    members, (frame, _) = blend.train(), blend.sample(1, 600)
    treecomp.compile_many(members, n_jobs=1).save(tmp_path / "blend.tcm")
    frame.to_parquet(tmp_path / "rows.parquet")
    run("python", "-c", PREDICT_BLEND, **as_a_user)
    np.testing.assert_array_equal(np.load(tmp_path / "blend.npy"), blend.raw_scores(members, frame))
