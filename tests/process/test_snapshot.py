"""A process runs, and caches under, the source that it imported, whatever then happens to the files."""

import compileall
import os
import shutil
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.support.forests import RandomModel, Recipe
from tests.support.processes import run_python

MADE = RandomModel(Recipe(seed=0))
PRELUDE = """
import pathlib, numpy, treecomp
assert treecomp.__file__.startswith(str(pathlib.Path.cwd())), treecomp.__file__

def check(model):
    scores = model.predict(numpy.load("rows.npy"), raw_score=True)
    assert (scores.T == numpy.load("scores.npy")).all()
    return model.origin
"""
COMPILE = "print(check(treecomp.compile('model.txt')))\n"
# A release whose tables are the same, and whose every score is one too high.
UPGRADE = """
importer = pathlib.Path("treecomp/importers/lightgbm/model.py")
assert "base_margin=np.zeros(" in importer.read_text()
importer.write_text(importer.read_text().replace("base_margin=np.zeros(", "base_margin=np.ones("))
emitter = next(pathlib.Path("treecomp").rglob("emit_traverse.py"))
emitter.write_text("raise SystemExit('the new release was imported')")
"""


@pytest.fixture
def run(tmp_path):
    """Run a script on a copy of the package, with a cache of its own."""
    shutil.copytree(Path(treecomp.__file__).parent, tmp_path / "treecomp")
    text, rows = MADE.lightgbm_text(), MADE.rows(300)
    (tmp_path / "model.txt").write_text(text)
    np.save(tmp_path / "rows.npy", rows)
    np.save(tmp_path / "scores.npy", lightgbm.Booster(model_str=text).predict(rows, raw_score=True))
    settings = os.environ | {"TREECOMP_CACHE_DIR": str(tmp_path / "cache")}
    return lambda script, before="": run_python(before + PRELUDE + script, cwd=tmp_path, env=settings)


def test_a_change_to_any_file_is_a_miss(run, tmp_path):
    assert [run(COMPILE), run(COMPILE)] == ["compiled", "cache"]
    (tmp_path / "treecomp/targets/deeper").mkdir()
    (tmp_path / "treecomp/targets/deeper/new.py").touch()
    assert run(COMPILE) == "compiled"


def test_the_digest_covers_every_module_and_its_name(run, tmp_path):
    script = "print(treecomp.process.snapshot.source_digest())"
    digests = [run(script)]
    target = tmp_path / "treecomp/targets/target.py"
    target.write_text(target.read_text().replace("macosx11", "macosx12"))
    digests.append(run(script))
    target.rename(target.with_name("target2.py"))
    digests.append(run(script))
    assert len(set(digests)) == 3


def test_an_upgrade_beside_a_process_changes_neither_its_answers_nor_its_key(run, tmp_path):
    shutil.copytree(tmp_path / "treecomp", tmp_path / "original")
    assert run(UPGRADE + COMPILE) == "compiled"
    shutil.copytree(tmp_path / "original", tmp_path / "treecomp", dirs_exist_ok=True)
    assert run(COMPILE) == "cache"


def test_worker_processes_of_another_release_are_not_used(run):
    upgrade = UPGRADE.partition("emitter =")[0]
    run(upgrade + "check(treecomp.compile_many(['model.txt'] * 50, n_jobs=2))")


@pytest.mark.parametrize("form", ["zip", "bytecode"])
def test_without_source_files_nothing_is_cached(run, tmp_path, form):
    package = tmp_path / "treecomp"
    if form == "zip":
        shutil.make_archive(tmp_path / "package", "zip", tmp_path, "treecomp")
        shutil.rmtree(package)
    else:
        compileall.compile_dir(package, quiet=1, legacy=True)
        for file in package.rglob("*.py"):
            file.unlink()
    before = "import os, sys; sys.path.insert(0, os.path.abspath('package.zip')); sys.stderr = sys.stdout\n"
    printed = run(COMPILE, before)
    assert "nothing is cached" in printed and printed.endswith("compiled")
    assert not (tmp_path / "cache").exists()
