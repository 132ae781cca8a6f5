"""The examples that use Ray, run as a reader would: in an empty folder, with no cluster running."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import ray

from tests.ray.models import assert_same, matrix, train_lightgbm, train_xgboost
from tests.ray.namespace import ROOT

PAGE = ROOT / "docs/ray.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def uses_ray(text):
    return re.search(r"\bray\b|\bcluster\b", text)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [line for line in lines if line.startswith("treecomp ") and uses_ray(line)]


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Make the files that examples may count on, and return the variables."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(matrix(600), columns=["age", "income", "visits", "score"])
    train_lightgbm(frame).save_model("model.txt")
    train_xgboost(frame).save_model("model.json")
    (tmp_path / "models").mkdir()
    for number in range(3):
        train_lightgbm(frame[number::3]).save_model(f"models/{number}.txt")
    rows = frame.assign(id=np.arange(len(frame)))
    rows.to_csv("rows.csv", index=False)
    rows.to_parquet("rows.parquet")
    yield {"X": frame.to_numpy(), "frame": frame, "__name__": "__main__"}
    ray.shutdown()


def run_blocks(page, code, names):
    for number, block in enumerate(code, 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)


def test_the_python_of_the_page(names):
    run_blocks(PAGE, blocks(PAGE, "python"), names)
    expected = names["model"].predict(names["X"])
    assert_same(np.concatenate([names["first"], names["rest"]]), expected)
    assert_same(names["predictions"], expected)
    assert_same(names["means"], names["ensemble"].predict_mean(names["frame"]))
    scored = pd.read_parquet("scored").sort_values("id")
    assert list(scored.columns) == ["id", "prediction"]
    assert_same(scored["prediction"].to_numpy(), expected)


def test_the_python_of_other_pages(names):
    """A page is run from its start to its last block that uses Ray."""
    examples = {}
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        code = blocks(page, "python")
        if ends := [count for count, block in enumerate(code, 1) if re.search(r"\bray\b", block)]:
            examples[page] = code[: ends[-1]]
    tested_elsewhere = {PAGE, ROOT / "docs/serve.md"}
    assert tested_elsewhere <= examples.keys(), "the search misses the examples that there are"
    for page, code in examples.items():
        if page not in tested_elsewhere:
            run_blocks(page, code, dict(names))
            ray.shutdown()


COMMANDS = sorted({line for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) for line in commands(page)})


def test_commands_are_found():
    """With none, pytest would skip the next test."""
    assert any(line.startswith("treecomp cluster") for line in COMMANDS)


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command(names, line):
    command = [sys.executable, "-m", *shlex.split(line, comments=True)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout
