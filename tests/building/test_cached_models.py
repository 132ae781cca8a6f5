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


KERNELS_BY_STEP = """
import pathlib, pickle, sys, numpy, treecomp
from treecomp.cache import folder

def report(known=set()):
    entries = (folder.read_entry(each.path).header["about"] for each in folder.entries(pathlib.Path("new")))
    names = {about["name"].split("_")[1] for about in entries if about["kind"] == "kernel"}
    print(*sorted((names - known) & {"driver", "python", "threads", "readers", "ensemble"}), sep="+", end=";")
    known |= names

rows, scores = numpy.load("rows.npy"), numpy.load("scores.npy")
model = treecomp.compile("model.txt", cache="new")
for count in (1, 1, len(rows)):
    assert (model.predict(rows[:count], n_jobs=1) == scores[:count]).all()
report()
assert (model.predict(rows[:2].tolist()) == scores[:2]).all()
report()
pathlib.Path("model.pickle").write_bytes(pickle.dumps(model))
report()
"""
WITHOUT_A_COMPILER = """
import pathlib, pickle, sys, numpy, treecomp

rows, scores = numpy.load("rows.npy")[:2].tolist(), numpy.load("scores.npy")[:2]
sent = pickle.loads(pathlib.Path("model.pickle").read_bytes())
for model in treecomp.compile("model.txt", cache="new"), sent:
    ensemble = treecomp.compile_many([model, model], cache=False)
    for call in [model.predict, ensemble.predict_mean] * 2:
        assert (call(rows) == scores).all()
print("treecomp.compiler.kernels" in sys.modules)
"""


def test_kernels_are_compiled_when_first_needed_and_then_kept_and_sent(work):
    assert run_python(KERNELS_BY_STEP, cwd=work) == "driver+python;readers;ensemble+threads;"
    assert run_python(WITHOUT_A_COMPILER, cwd=work) == "False"


def test_a_lost_or_damaged_kernel_is_compiled_again(work):
    paths = entries_of(work / "cache", "kernel")
    by_stage = {files.read_entry(path).header["about"]["name"].split("_")[1]: path for path in paths}
    lost, damaged = by_stage["masks"], by_stage["link"]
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
