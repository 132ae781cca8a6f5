import json
import os
import subprocess
import sys

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.process.refusing import refusing_executable_memory
from tests.support.forests import RandomModel, Recipe
from treecomp.cli.commands.doctor import advice
from treecomp.targets import Architecture, Target


def doctor(*arguments, status=0, **settings):
    command = [sys.executable, "-m", "treecomp", "doctor", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert result.returncode == status, result.stderr
    return result.stdout


def test_the_report_describes_this_machine(tmp_path):
    (tmp_path / "file").touch()
    settings = {
        "TREECOMP_NUM_THREADS": "3",
        "OMP_NUM_THREADS": "5",
        "TREECOMP_CACHE_DIR": f"{tmp_path}/file/c",
    }
    report = json.loads(doctor("--json", **settings))
    assert Target.from_json(report["target"]) == Target.host()
    assert report["target"]["fingerprint"] == Target.host().fingerprint
    assert report["cpu"]["brand"]
    assert (report["threads"]["count"], report["threads"]["set_by"]) == (3, "TREECOMP_NUM_THREADS")
    assert report["threads"]["limits"]["OMP_NUM_THREADS"] == 5
    assert "cannot be written" in report["cache"]["problem"]


@pytest.mark.skipif(Target.host().architecture != Architecture.X86_64, reason="caps an x86 CPU")
def test_artifacts_are_judged_against_the_capped_host(tmp_path):
    rows = np.random.default_rng(0).normal(size=(100, 2))
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(rows, rows[:, 0]), 1)
    treecomp.compile(booster, target=["x86-64", "haswell"]).save(tmp_path / "both.tcm")
    treecomp.compile(booster, target="haswell").save(tmp_path / "wide.tcm")
    paths = [tmp_path / name for name in ("both.tcm", "wide.tcm", "absent.tcm")]

    both, wide = json.loads(doctor("--json", *paths[:2], TREECOMP_MAX_TARGET="nehalem"))["artifacts"]
    assert (both["runs_here"], both["uses"]) == (True, "x86-64")
    assert (wide["runs_here"], wide["uses"]) == (False, None)
    assert wide["targets"] == [{"name": "x86-64-v3", "needs": "avx, avx2, bmi, bmi2"}]

    text = doctor(*paths, status=1, TREECOMP_MAX_TARGET="x86-64")
    assert "both.tcm runs here" in text
    assert "wide.tcm has no code for this CPU" in text
    assert "absent.tcm" in text
    assert "TREECOMP_MAX_TARGET hides" in text


def test_nothing_runs_without_executable_memory(tmp_path):
    treecomp.compile(RandomModel(Recipe(seed=1)).lightgbm_text()).save(tmp_path / "model.tcm")
    script = f"{refusing_executable_memory()}; from treecomp.cli import main; main()"
    command = [sys.executable, "-c", script, "doctor", "--json", tmp_path / "model.tcm"]
    result = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(result.stdout)
    assert result.returncode == 1 and result.stderr.endswith(f"error: {report['error']}\n")
    assert "refused executable memory" in report["error"]
    assert not report["artifacts"][0]["runs_here"]


HEALTHY = {
    "cpu": {"visible_cores": 64, "masked_by_machine": [], "masked_by_setting": []},
    "threads": {"count": 64, "set_by": "CPU affinity", "limits": {"CPU affinity": 64}, "throttling": None},
    "cache": {"problem": None},
    "artifacts": [],
}


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        ("cpu", {"masked_by_machine": ["avx512f"]}, "usually have avx512f"),
        ("cpu", {"masked_by_setting": ["avx2"]}, "TREECOMP_MAX_TARGET hides avx2"),
        (
            "threads",
            {"count": 2, "set_by": "cgroup quota"},
            "64 cores are visible, but cgroup quota allows 2",
        ),
        ("threads", {"limits": {"cgroup quota": 1.5}}, "64 threads exceed the quota of 1.5"),
        ("threads", {"throttling": {"periods": 90, "throttled_periods": 30, "seconds": 1.5}}, "30 of 90"),
        ("cache", {"problem": "the folder cannot be written"}, "TREECOMP_CACHE_DIR"),
    ],
)
def test_each_cause_of_slowness_gets_one_piece_of_advice(part, change, words):
    [text] = advice(HEALTHY | {part: HEALTHY[part] | change})
    assert words in text
