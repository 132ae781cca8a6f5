"""Run the manual's examples.

Those that need Ray run in tests/ray, inside a network namespace, and the recipes in test_recipes.py and
tests/platforms.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.inspection import partial_dependence

import treecomp
from tests.support.processes import run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("ray.md", "serve.md", "recipes.md", "platforms.md")
NEEDS_RAY = re.compile(r"\bray\b|\bcluster\b")
PRELUDE = """
import pandas as _pandas
frame = _pandas.read_parquet("rows.parquet").drop(columns="id")
X = frame.to_numpy()
"""


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [block for block in found if page.name not in RUN_ELSEWHERE and not NEEDS_RAY.search(block)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 4)), columns=["age", "income", "visits", "score"])
    label = frame.age + frame.income * frame.visits > 0
    (folder / "models").mkdir()
    for rounds, name in enumerate(
        ["model.txt", "models/north.txt", "models/south.txt", "models/west.txt"], 8
    ):
        settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
        lightgbm.train(settings, lightgbm.Dataset(frame, label), rounds).save_model(folder / name)
    settings = {"objective": "binary:logistic", "nthread": 1}
    xgboost.train(settings, xgboost.DMatrix(frame, label), 8).save_model(folder / "model.json")
    frame["id"] = np.arange(len(frame))
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:python|sh)")], ids=lambda page: page.name
)
def test_the_examples_run(page, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "work")
    settings = {"TREECOMP_CACHE_DIR": str(tmp_path / "cache")} if page.name == "cache.md" else {}
    settings = os.environ | settings | {"MPLBACKEND": "agg"}
    if python := blocks(page, "python"):
        run_python("\n".join([PRELUDE, *python]), cwd=folder, env=settings)
    script = f'treecomp() {{ "{sys.executable}" -m treecomp "$@"; }}\n' + "".join(blocks(page, "sh"))
    done = subprocess.run(
        ["bash", "-exo", "pipefail", "-c", script], cwd=folder, env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def run_explaining_recipe(word, **names):
    (block,) = [block for block in blocks(ROOT / "docs/explain.md", "python") if word in block]
    plt.switch_backend("agg")
    names |= {"np": np, "plt": plt}
    exec(block, names)
    return names


@pytest.mark.parametrize("library", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
def test_the_shap_plots_name_the_right_features(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.close("all")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["age", "net pay", "visits"])
    model = treecomp.compile(library(n_estimators=20, n_jobs=1).fit(frame, frame @ [3, 9, 1]))
    names = run_explaining_recipe("shap.plots", model=model, frame=frame.assign(note="text").iloc[:, ::-1])
    from_the_top = [label.get_text() for label in plt.figure(1).axes[0].get_yticklabels()[::-1]]
    plt.close("all")
    assert from_the_top == ["net pay", "age", "visits"]
    np.testing.assert_array_equal(names["explanation"].data, frame)  # The colours of the dots.


def test_the_reason_codes_and_the_partial_dependence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(900, 4)), columns=["age", "income", "visits", "score"])
    trained = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1).fit(frame, frame @ [3, 2, 9, 1])
    model = treecomp.compile(trained)
    reasons = run_explaining_recipe("def reasons", model=model, background=model.background(frame))["reasons"]
    assert reasons({"score": 1, "visits": -1, "income": 1, "age": -1}) == ["visits", "age"]

    names = run_explaining_recipe("curves", model=model, frame=frame)
    plt.close("all")
    wanted = partial_dependence(trained, frame, ["age"], method="brute", custom_values={"age": names["grid"]})
    np.testing.assert_allclose(names["curves"].mean(axis=1), wanted["average"][0], atol=1e-12)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", treecomp.__all__)
def test_the_public_surface_is_documented(name):
    thing = getattr(treecomp, name)
    assert re.search(rf"`(treecomp\.)?{name}\b", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert thing.__doc__
    if name in ("Model", "Ensemble"):
        assert [each for each in dir(thing) if each[0] != "_" and not getattr(thing, each).__doc__] == []
