"""Artifacts and pickles made here arrive in a Python on another CPU, and give the trainers' answers."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import treecomp
from tests.emulated import cases
from tests.support.forests import assert_same_bits
from tests.support.old_cpus import MASKED_CPU, MASKED_TARGET, OLD_CPU, OLD_TARGET
from tests.support.plans import selector_of
from tests.support.requirements import emulated_python

pytestmark = pytest.mark.slow

LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"]
MODELS = ("lightgbm-categorical", "xgboost-multiclass")
# Per CPU of qemu's: what treecomp should find there, and the best level that runs on it.
# NumPy's wheels need x86-64-v2, so test_kernels.py runs the code for plain x86-64 without Python.
CPUS = {
    OLD_CPU: (OLD_TARGET.name, "x86-64-v2"),
    "Haswell": ("x86-64-v3", "x86-64-v3"),
    "EPYC": ("x86-64-v3", "x86-64-v3"),
    MASKED_CPU: (MASKED_TARGET.name, "x86-64-v2"),
}
ROWS = 300  # A block, and a rest.


@pytest.fixture(scope="module")
def parcel(tmp_path_factory):
    """A folder with what is sent."""
    folder = tmp_path_factory.mktemp("parcel")

    def send(name, model, rows):
        model.save(folder / f"{name}.tcm")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        np.save(folder / f"{name}.npy", rows[:ROWS])

    for name in MODELS:
        send(name, treecomp.compile(cases.case(name).source, target=LEVELS), cases.case(name).rows)
    case = cases.case(MODELS[0])
    wide = treecomp.compile(case.source, target="x86-64-v4")
    send("wide", wide, case.rows)
    selector_of(wide).jit = False  # As after `load(jit=False)` on a machine with AVX-512.
    (folder / "strict").write_bytes(pickle.dumps(wide))
    send("ensemble", treecomp.compile_many([case.source] * 2, target=LEVELS), case.rows)
    return folder


@pytest.fixture(scope="module", params=CPUS)
def arrived(request, parcel, tmp_path_factory):
    """One process a CPU does everything, since Python starts slowly there."""
    cache = tmp_path_factory.mktemp("cache")
    command = [*emulated_python(request.param), Path(__file__).with_name("arrive.py"), parcel]
    settings = {"TREECOMP_CACHE_DIR": str(cache), "TREECOMP_MAX_TARGET": "", "OPENBLAS_NUM_THREADS": "1"}
    # Under qemu 7.2, NumPy's AVX2 argsort does not sort. Its releases have two names for that code.
    settings["NPY_DISABLE_CPU_FEATURES"] = "X86_V3 AVX2"
    ended = subprocess.run(command, capture_output=True, timeout=600, env=os.environ | settings)
    assert ended.returncode == 0, ended.stderr.decode()
    return *CPUS[request.param], pickle.loads(ended.stdout)


def check_scores(report, name):
    case = cases.case(name)
    wanted = case.scores(case.rows[:ROWS], raw=True)
    for scores in report["scores"]:
        assert_same_bits(scores, wanted[: len(scores)])


def test_the_host_is_what_can_be_used(arrived):
    host, _, reports = arrived
    assert reports["host"] == host


@pytest.mark.parametrize("form", ["tcm", "pickle"])
@pytest.mark.parametrize("name", MODELS)
def test_the_best_code_that_runs_is_used(arrived, name, form):
    _, level, reports = arrived
    report = reports[f"{name}.{form}"]
    assert (report["target"], report["origin"]) == (level, "artifact")
    check_scores(report, name)


@pytest.mark.parametrize("form", ["tcm", "pickle"])
def test_ensembles_travel_too(arrived, form):
    _, level, reports = arrived
    report = reports[f"ensemble.{form}"]
    assert (report["target"], report["origin"]) == (level, "artifact")
    check_scores({"scores": [member for scores in report["scores"] for member in scores.T]}, MODELS[0])


def test_code_that_cannot_run_is_compiled_again_once(arrived):
    host, _, reports = arrived
    both = reports["wide.pickle"], reports["wide.tcm"]
    assert [(report["target"], report["origin"]) for report in both] == [(host, "compiled"), (host, "cache")]
    for report in both:
        check_scores(report, MODELS[0])


def test_without_jit_it_is_refused(arrived):
    host, level, reports = arrived
    for message in (reports["refusal"], reports["pickled refusal"]):
        assert "avx512f" in message
        assert ("avx2" in message) == (level != "x86-64-v3")
        assert f"--march {host}" in message
