"""Everything works on a thread with 32 KiB of stack, and no kernel's frame is large."""

import re
import sys

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.emulated import cases
from tests.support.plans import stored_of
from tests.support.processes import run_python
from treecomp import Target
from treecomp.compiler.kernels import all_kernels
from treecomp.compiler.llvm import backend
from treecomp.compiler.llvm.module import render

# From 3.14 on, Python demands 48 KiB more for its own checks of the stack.
STACK_BYTES = (32 + 48 if sys.version_info >= (3, 14) else 32) * 1024
SCRIPT = """
import os, pickle, sys, threading
import numpy, pandas, polars, treecomp

def use():
    rows, scores = numpy.load("rows.npy"), numpy.load("scores.npy")
    model = treecomp.compile("model.txt", cache=False)
    model.save("model.tcm")
    for each in (model, treecomp.load("model.tcm"), pickle.loads(pickle.dumps(model))):
        for count in (len(rows), 1, 2, 300):
            assert (each.predict(rows[:count], raw_score=True, n_jobs=2) == scores[:count]).all()
    for frame in (pandas.DataFrame(rows), polars.DataFrame(rows)):
        assert (model.predict(frame, raw_score=True) == scores).all()
    ensemble = treecomp.compile_many(["model.txt"] * 2)
    assert (ensemble.predict_mean(rows, raw_score=True) == scores).all()
    model.predict_leaves(rows), model.explain(rows[:9])
    try:
        treecomp.compile('{"tree_info":' + "[" * 100_000)
    except treecomp.ModelError:
        print("done", threading.stack_size())

threading.stack_size(int(sys.argv[1]))
thread = threading.Thread(target=use)
thread.start()
thread.join()
"""


def test_on_a_stack_of_32_kib(tmp_path):
    case = cases.case("lightgbm-deep")
    (tmp_path / "model.txt").write_text(case.source)
    np.save(tmp_path / "rows.npy", case.rows)
    np.save(
        tmp_path / "scores.npy", lightgbm.Booster(model_str=case.source).predict(case.rows, raw_score=True)
    )
    assert run_python(SCRIPT, STACK_BYTES, cwd=tmp_path) == f"done {STACK_BYTES}"


@pytest.mark.parametrize("name", ["x86-64-v3", "x86-64-v4"])
def test_frames_are_small_and_touch_each_page(name):
    """The manual promises that a call fits in 16 KiB."""
    target = Target.parse(f"{name}@linux")
    (build,) = stored_of(treecomp.compile(cases.case("lightgbm-deep").source, target=target)).code
    kernels = all_kernels(build.plan.config).values()
    assembly = backend.to_assembly(render([kernel.emit for kernel in kernels], target), target)
    functions = assembly.split(".Lfunc_end")
    frames = [list(map(int, re.findall(r"subq\s+\$(\d+), %rsp", function))) for function in functions]
    assert 4096 < max(map(sum, frames)) < 9 * 1024
    assert max(step for frame in frames for step in frame) <= 4096
