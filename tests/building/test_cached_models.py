"""The cache under real models: whatever happens to it, the answers are the trainer's."""

import os
import shutil

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.support.processes import run_python
from tests.support.requirements import posix_only
from treecomp.cache import folder as files
from treecomp.errors import TreecompWarning
from treecomp.targets import Architecture, Target

ROWS = np.random.default_rng(0).normal(size=(700, 4))
PRELUDE = """
import multiprocessing, numpy, treecomp

def origin(_=None):
    model = treecomp.compile("model.txt", cache="cache")
    assert (model.predict(numpy.load("rows.npy"), raw_score=True) == numpy.load("scores.npy")).all()
    return model.origin
"""


def train(column):
    return lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(ROWS, ROWS[:, column]), 3)


def origin(booster, cache):
    model = treecomp.compile(booster, cache=cache)
    np.testing.assert_array_equal(model.predict(ROWS, raw_score=True), booster.predict(ROWS, raw_score=True))
    return model.origin


@pytest.mark.slow
@posix_only
def test_sixteen_processes_compile_once_and_recover_from_damage_to_every_entry(tmp_path):
    booster = train(0)
    booster.save_model(tmp_path / "model.txt")
    np.save(tmp_path / "rows.npy", ROWS)
    np.save(tmp_path / "scores.npy", booster.predict(ROWS, raw_score=True))
    race = PRELUDE + (
        "fork = multiprocessing.get_context('fork')\n"
        "with fork.Pool(16, initializer=fork.Barrier(16).wait) as pool:\n"
        "    print(*sorted(pool.map(origin, range(16), chunksize=1)))"
    )
    assert run_python(race, cwd=tmp_path).split() == ["cache"] * 15 + ["compiled"]

    entries = files.entries(tmp_path / "cache")
    assert {files.read_entry(entry.path).header["about"]["kind"] for entry in entries} == {"model", "kernel"}
    for entry in entries:
        data = bytearray(entry.path.read_bytes())
        data[len(data) // 2] ^= 4
        entry.path.write_bytes(data)
    assert run_python(PRELUDE + "print(origin(), origin())", cwd=tmp_path) == "compiled cache"
    assert not files.damaged(tmp_path / "cache")


def entries_of(folder, kind):
    paths = [entry.path for entry in files.entries(folder)]
    return [path for path in paths if files.read_entry(path).header["about"]["kind"] == kind]


@pytest.fixture
def work(tmp_path):
    """A folder for PRELUDE, whose cache this process has filled."""
    booster = train(0)
    booster.save_model(tmp_path / "model.txt")
    np.save(tmp_path / "rows.npy", ROWS)
    np.save(tmp_path / "scores.npy", booster.predict(ROWS, raw_score=True))
    treecomp.compile(booster, cache=False)  # Kernels that are already in memory must reach the folder too.
    treecomp.compile(tmp_path / "model.txt", cache=tmp_path / "cache")
    return tmp_path


def test_a_models_entry_holds_no_kernels_and_a_hit_needs_no_ir_builder(work):
    (entry,) = entries_of(work / "cache", "model")
    assert len(files.read_entry(entry).blobs) == len(["forest", "tables", "tree code"])
    script = PRELUDE + "import sys; print(origin(), 'treecomp.compiler.kernels' in sys.modules)"
    assert run_python(script, cwd=work) == "cache False"


def test_a_lost_or_damaged_kernel_is_compiled_again(work):
    *_, lost, damaged = sorted(entries_of(work / "cache", "kernel"), key=os.path.getsize, reverse=True)
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert run_python(PRELUDE + "print(origin(), origin())", cwd=work) == "compiled cache"
    assert lost.exists() and not files.damaged(work / "cache")


def test_a_hit_restores_its_kernels_and_keeps_them_from_eviction(work):
    cache = work / "cache"
    (model,), kernels = entries_of(cache, "model"), entries_of(cache, "kernel")
    for path in kernels:
        os.utime(path, (1, 1))
    kernels[0].unlink()
    assert treecomp.compile(work / "model.txt", cache=cache).origin == "cache"
    assert min(path.stat().st_mtime_ns for path in kernels) >= model.stat().st_mtime_ns


def test_one_models_entry_never_serves_another(tmp_path):
    one, other = train(0), train(1)
    assert [origin(one, tmp_path), origin(other, tmp_path)] == ["compiled", "compiled"]
    first, second = (
        entry.path
        for entry in files.entries(tmp_path)
        if files.read_entry(entry.path).header["about"]["kind"] == "model"
    )
    data = first.read_bytes()
    shutil.copy(second, first)
    second.write_bytes(data)
    assert [origin(booster, tmp_path) for booster in (one, other, one)] == ["compiled", "compiled", "cache"]


def test_unlike_nodes_share_a_folder(tmp_path, monkeypatch):
    if Target.host().architecture != Architecture.X86_64 or not Target.host().features:
        pytest.skip("needs a CPU above the x86-64 baseline")
    booster, origins = train(0), []
    for cap in ("native", "x86-64", "native", "x86-64"):
        monkeypatch.setenv("TREECOMP_MAX_TARGET", cap)
        origins.append(origin(booster, tmp_path))
        assert treecomp.compile(booster, cache=tmp_path).target == Target.host()
    assert origins == ["compiled", "compiled", "cache", "cache"]


def test_an_unusable_folder_gives_one_warning_and_a_working_model(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(TreecompWarning) as caught:
        assert [origin(train(column), tmp_path / "file") for column in (0, 0, 1)] == ["compiled"] * 3
    assert len(caught) == 1
