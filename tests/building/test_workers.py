"""Many models are compiled in other processes where those can start, and here where they cannot."""

import os
import subprocess
import sys

import numpy as np
import pytest

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.processes import run_python
from treecomp.artifact import container

# Python runs this as each process starts. It prints, and notes which processes plan a model.
SITE = """
import os, sys
print("Loading site settings")

def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".lock"):
        os.makedirs(f"compiled-in/{os.getpid()}", exist_ok=True)

sys.addaudithook(note)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    for seed in range(50):
        (tmp_path / f"models/{seed:02}.txt").write_text(RandomModel(Recipe(seed, leaves=4)).lightgbm_text())
    return tmp_path


def processes_that_compile(folder, script):
    """Run a script that has no `__main__` guard."""
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(SITE)
    (folder / "script.py").write_text(f"import treecomp\n{script}")
    search_path = os.pathsep.join([str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])
    settings = os.environ | {"PYTHONPATH": search_path, "TREECOMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, env=settings, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return len(list((folder / "compiled-in").iterdir()))


def test_processes_share_the_work_whatever_they_print(folder):
    script = "treecomp.compile_many('models', cache='cache').save('shared.tcm')"
    assert processes_that_compile(folder, script) > 1
    treecomp.compile_many(folder / "models", n_jobs=1).save(folder / "alone.tcm")
    assert (folder / "shared.tcm").read_bytes() == (folder / "alone.tcm").read_bytes()


def test_without_a_cache_the_processes_send_their_kernels(folder):
    (folder / "models/50.json").write_bytes(RandomModel(Recipe(0, leaves=4)).xgboost_json())
    script = """
        import treecomp
        from treecomp.compiler.kernels import Kernel
        names, to_object = [], Kernel.to_object
        Kernel.to_object = lambda kernel, target: names.append(kernel.name) or to_object(kernel, target)
        treecomp.compile_many("models", cache=False, n_jobs=2).save("shared.tcm")
        print(*names)
    """
    compiled_here = run_python(script, cwd=folder, env=os.environ | {"TREECOMP_NUM_THREADS": "2"})
    assert "float64" in compiled_here and "float32" not in compiled_here
    treecomp.compile_many(folder / "models", n_jobs=1).save(folder / "alone.tcm")
    assert (folder / "shared.tcm").read_bytes() == (folder / "alone.tcm").read_bytes()


def test_an_old_ensemble_is_migrated_by_several_processes(folder):
    ensemble = treecomp.compile_many(folder / "models", n_jobs=1)
    ensemble.save(folder / "old.tcm")
    packed = container.read(folder / "old.tcm")
    for model in packed.header["models"]:
        model["builds"][0]["abi"] = 2
    container.write(folder / "old.tcm", container.pack(packed.header, packed.blobs))
    script = (
        "import numpy\n"
        "numpy.save('scores.npy', treecomp.load('old.tcm', jit=False, cache='cache').predict(numpy.eye(4)))"
    )
    assert processes_that_compile(folder, script) > 1
    assert_same_bits(np.load(folder / "scores.npy"), ensemble.predict(np.eye(4)))


@pytest.mark.parametrize(
    "trouble",
    [
        "import sys; sys.executable = '/bin/false'",
        "import sys; sys.executable = '/no/such/python'",
        "import multiprocessing; multiprocessing.current_process().daemon = True",
    ],
)
def test_the_build_goes_on_without_processes(folder, trouble):
    script = f"{trouble}\nimport treecomp\nprint(len(treecomp.compile_many('models', cache=False, n_jobs=2)))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (0, "50\n"), done.stderr
