"""Run the manual's examples.

Those that need Ray run in tests/ray, inside a network namespace, and the recipes in test_recipes.py.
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

import treecomp
from tests.support.processes import run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("ray.md", "serve.md", "recipes.md")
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


@pytest.mark.parametrize("library", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
def test_the_shap_plot_names_the_right_features(library):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["age", "net pay", "visits"])
    trained = library(n_estimators=20, n_jobs=1).fit(frame, frame @ [3, 9, 1])
    names = {"model": treecomp.compile(trained), "frame": frame.assign(note="text").iloc[:, ::-1]}
    (block,) = [block for block in blocks(ROOT / "docs/explain.md", "python") if "shap.plots" in block]
    plt.switch_backend("agg")
    exec(block, names)
    from_the_top = [label.get_text() for label in plt.gcf().axes[0].get_yticklabels()[::-1]]
    names["shap"].plots.bar(names["explanation"], show=False)
    names["shap"].plots.waterfall(names["explanation"][0], show=False)
    plt.close("all")
    assert from_the_top == ["net pay", "age", "visits"]
    np.testing.assert_array_equal(names["explanation"].data, frame)  # The colours of the dots.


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
