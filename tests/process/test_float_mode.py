"""The CPU's floating-point mode and NumPy's error settings change no table and no answer."""

import ctypes
import decimal
import functools
import warnings
from contextlib import contextmanager

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from treecomp.compiler.llvm import backend
from treecomp.runtime.linking.linkers import link_object

CONTROL_BITS = 0xFFC0
MXCSR_FUNCTIONS = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define void @read_mxcsr(ptr %word) nounwind { call void @llvm.x86.sse.stmxcsr(ptr %word) ret void }
define void @write_mxcsr(ptr %word) nounwind { call void @llvm.x86.sse.ldmxcsr(ptr %word) ret void }
"""


@functools.cache
def mxcsr_functions():
    """No C library has one way to set every bit, on all systems."""
    host = treecomp.Target.host()
    if host.architecture != "x86-64":
        pytest.skip("the mode is set through x86's MXCSR")
    code = backend.to_object(f'target triple = "{host.triple}"\n{MXCSR_FUNCTIONS}', host)
    addresses = link_object(code, ["read_mxcsr", "write_mxcsr"], {})
    return [ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address) for address in addresses.values()]


@contextmanager
def mxcsr_with(bits):
    read, write = mxcsr_functions()
    before, after = ctypes.c_uint32(), ctypes.c_uint32()
    read(ctypes.byref(before))
    changed = ctypes.c_uint32(before.value | bits)
    write(ctypes.byref(changed))
    try:
        yield
        read(ctypes.byref(after))
        assert after.value & CONTROL_BITS == changed.value & CONTROL_BITS
    finally:
        write(ctypes.byref(before))


@contextmanager
def everything_raising():
    every_signal = list(decimal.getcontext().traps)
    with (
        np.errstate(all="raise"),
        decimal.localcontext(traps=every_signal, prec=3),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error")
        yield


STATES = {
    "flush to zero": lambda: mxcsr_with(0x8000),
    "subnormals are zero": lambda: mxcsr_with(0x0040),
    "-Ofast": lambda: mxcsr_with(0x8040),
    "round down": lambda: mxcsr_with(0x2000),
    "round up": lambda: mxcsr_with(0x4000),
    "round to zero": lambda: mxcsr_with(0x6000),
    "errors raise": everything_raising,
}


@pytest.fixture(scope="module", params=["lightgbm", "xgboost"])
def case(request):
    """A model with subnormal thresholds, its rows, and the trainer's raw scores."""
    made = RandomModel(Recipe(seed=0, trees=30, categories=5))
    made.pools = [np.array([0, 1e-45, -1e-45, 1e-40, 7.038531e-26, 1e-310, 0.1, 3.4e38])] * 4
    made.trees = [made._tree(0) for _ in made.trees]
    rows = made.rows(20_000)
    if request.param == "lightgbm":
        source = made.lightgbm_text()
        return source, rows, lightgbm.Booster(model_str=source).predict(rows, raw_score=True)
    source = made.xgboost_json().replace(b"7.038531e-26", b"7.038531E-26")
    booster = xgboost.Booster(model_file=bytearray(source))
    return source, rows, booster.inplace_predict(rows, predict_type="margin")


@pytest.mark.parametrize("state", STATES)
def test_artifacts_are_the_same(case, state, tmp_path):
    treecomp.compile(case[0]).save(tmp_path / "plain.tcm")
    with STATES[state]():
        treecomp.compile(case[0], cache=False).save(tmp_path / "other.tcm")
    assert (tmp_path / "plain.tcm").read_bytes() == (tmp_path / "other.tcm").read_bytes()


@pytest.mark.parametrize("state", STATES)
def test_answers_are_the_same_by_every_way_in(case, state):
    source, rows, wanted = case
    model, ensemble = treecomp.compile(source), treecomp.compile_many([source] * 2)
    frame, objects, sparse = (
        pd.DataFrame(rows),
        rows[:300].astype(object),
        scipy.sparse.csr_matrix(rows[:300]),
    )
    calls = [
        lambda: model.predict(rows, raw_score=True, n_jobs=3),
        lambda: np.concatenate([model.predict(row) for row in rows[:300]]),
        lambda: model.predict(rows[:300]),
        lambda: model.predict(frame, n_jobs=3),
        lambda: model.predict(objects),
        lambda: model.predict(sparse),
        lambda: model.predict_leaves(rows),
        lambda: model.explain(rows[:300]),
        lambda: ensemble.predict_mean(rows, weights=[1e-310, 3e-310], n_jobs=3),
    ]
    usual = [call() for call in calls]
    with STATES[state]():
        changed = [call() for call in calls]
    assert_same_bits(changed[0], wanted)
    for got, want in zip(changed, usual, strict=True):
        assert_same_bits(got, want)
