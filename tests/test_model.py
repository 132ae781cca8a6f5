import ctypes
import gc
import mmap
import os
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pytest
import xgboost

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import selector_of, stored_of
from tests.support.requirements import posix_only
from treecomp.inputs import open_rows

MADE = RandomModel(Recipe(seed=3, trees=20, features=11, categories=9))
TEXT, ROWS = MADE.lightgbm_text(), MADE.rows(3000)


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(TEXT)


@pytest.fixture(scope="module")
def booster():
    return lightgbm.Booster(model_str=TEXT)


def unaligned(rows):
    shifted = np.zeros(rows.nbytes + 1, np.uint8)[1:].view(rows.dtype).reshape(rows.shape)
    shifted[:] = rows
    return shifted


VIEWS = {
    "fortran": np.asfortranarray,
    "every other row": lambda rows: rows[::2],
    "rows reversed": lambda rows: rows[::-1],
    "columns reversed": lambda rows: rows[:, ::-1],
    "spaced columns": lambda rows: np.repeat(rows, 3, axis=1)[:, ::3],
    "one row repeated": lambda rows: np.broadcast_to(rows[0], rows.shape),
    "unaligned": unaligned,
}


@pytest.mark.filterwarnings("ignore:overflow", "ignore:Usage of np.ndarray subset")
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [3, 3000])
@pytest.mark.parametrize("columns", ["name", "position"], ids=["native entry", "general path"])
def test_any_strides(model, booster, view, dtype, count, columns):
    rows = VIEWS[view](ROWS[:count].astype(dtype))
    assert_same_bits(model.predict(rows, columns=columns), booster.predict(np.ascontiguousarray(rows)))


def forbid_access(address, size):
    if os.name == "nt":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(
            address, size, no_access, ctypes.byref(ctypes.c_uint32())
        )
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("count", [1, 17, 100, 257, 300])
def test_nothing_past_the_last_row_is_read(model, booster, order, count):
    memory = mmap.mmap(-1, 17 * 2**16)
    whole, size = np.frombuffer(memory, np.uint8), ROWS[:count].nbytes
    guard = ctypes.c_void_p(whole.ctypes.data + 2**20)
    forbid_access(guard, ctypes.c_size_t(2**16))
    rows = whole[2**20 - size : 2**20].view("f8").reshape(count, -1, order=order)
    rows[:] = ROWS[:count]
    assert_same_bits(model.predict(rows), booster.predict(ROWS[:count]))


def test_the_input_is_not_copied(model):
    rows = np.tile(ROWS, (40, 1))[::2]
    model.predict(rows[:1])
    tracemalloc.start()
    result = model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + rows.nbytes / 20


@pytest.mark.parametrize("outputs", [1, 3])
def test_zero_rows(outputs):
    model = treecomp.compile(RandomModel(Recipe(seed=0, outputs=outputs)).xgboost_json())
    for _ in ("general path", "native entry"):
        result = model.predict(np.empty((0, 4)))
        assert (result.shape, result.dtype) == ((0, 3) if outputs > 1 else (0,), np.float32)


@pytest.mark.parametrize("width", [10, 12])
def test_a_wrong_column_count_gives_both_counts(model, width):
    model.predict(ROWS[:1])
    with pytest.raises(treecomp.InputError, match=f"{width} columns.* 11"):
        model.predict(np.zeros((1, width)))


@pytest.mark.parametrize(
    "options",
    [
        {"start_iteration": 0.0},
        {"n_jobs": 0},
        {"n_jobs": 1.5},
        {"columns": "order"},
        {"num_iteration": 2.5},
        {"base_margin": [0.0]},
    ],
)
def test_bad_options_are_refused_for_one_row_too(model, options):
    model.predict(ROWS[:1])
    with pytest.raises(treecomp.InputError, match=next(iter(options))):
        model.predict(ROWS[:1], **options)


def test_the_native_entry_takes_only_what_it_can_read(model):
    model.predict(ROWS[:1])
    entry, row = model._scorer.final_entry, ROWS[:1]
    assert_same_bits(entry(row, 0, model.n_iterations), model.predict(ROWS.tolist())[:1])
    others = [
        row.astype(">f8"),
        np.ones((1, 11), int),
        np.ma.array(row),
        row[None],
        np.zeros(()),
        [0] * 11,
        None,
    ]
    assert all(entry(other, 0, 1) is None for other in others)


def test_the_native_entry_keeps_reference_counts(model):
    row = ROWS[:1]
    model.predict(row)
    gc.collect()
    before = sys.getrefcount(None), sys.getrefcount(row)
    for _ in range(5000):
        model._scorer.final_entry((), 0, 1)
        result, plain = model.predict(row), np.empty(1)
    assert sys.getrefcount(result) == sys.getrefcount(plain)
    assert abs(sys.getrefcount(None) - before[0]) < 1000
    assert sys.getrefcount(row) == before[1]


def test_threads_do_not_change_the_answers(model, booster):
    rows = np.tile(ROWS, (30, 1))
    want = np.tile(booster.predict(ROWS), 30)
    with ThreadPoolExecutor(8) as pool:
        jobs = [(count, n_jobs) for count in (1, 300, len(rows)) for n_jobs in (None, 1, 3, -1)] * 3
        for got in pool.map(lambda job: model.predict(rows[: job[0]], n_jobs=job[1]), jobs):
            assert_same_bits(got, want[: len(got)])


@pytest.mark.parametrize("way", ["the native entry", "the general path"])
def test_other_threads_run_during_a_call(model, way):
    """With switching put off, the other thread can only run if the call gives up the GIL."""
    rows = np.ascontiguousarray(ROWS[:256])
    model.predict(rows)
    kernel = selector_of(model).kernel()
    opened = open_rows(rows)
    requests = opened.select(stored_of(model).schema, kernel.plan.features, "name")
    calls = {
        "the native entry": lambda: model._scorer.raw_entry(rows, 0, model.n_iterations),
        "the general path": lambda: kernel.run(opened, requests),
    }
    go = threading.Lock()
    go.acquire()
    seen = []
    other = threading.Thread(target=lambda: seen.append(go.acquire()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        go.release()
        for _ in range(100_000):  # The other thread may take a while to wake.
            assert calls[way]() is not None
            if seen:
                break
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_predicting_after_a_fork(model):
    rows = np.tile(ROWS, (30, 1))
    want = model.predict(rows, n_jobs=2)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(not np.array_equal(model.predict(rows, n_jobs=2), want, equal_nan=True))
    assert os.waitpid(child, 0)[1] == 0


@posix_only
def test_more_than_two_to_the_31_cells():
    made = RandomModel(Recipe(seed=1, features=2**12, thresholds=1, trees=1, leaves=8))
    text, count = made.lightgbm_text(), 2**19 + 300
    memory = mmap.mmap(-1, count * 2**14, flags=mmap.MAP_PRIVATE)  # Untouched pages take no memory.
    rows = np.frombuffer(memory, np.float32).reshape(count, -1)
    rows[-600:] = made.rows(600, "f4")
    want = lightgbm.Booster(model_str=text).predict(rows[-600:])
    assert rows.size > 2**31 and len(set(want)) > 1
    assert_same_bits(treecomp.compile(text).predict(rows)[-600:], want)


@pytest.mark.parametrize(("start", "count"), [(0, 3), (5, None), (5, 4), (18, 9), (25, 2), (-2, 4), (3, 0)])
def test_lightgbm_ranges_are_clamped(model, booster, start, count):
    options = {"start_iteration": start, "num_iteration": count, "raw_score": True}
    for rows in (ROWS[:2], ROWS):
        assert_same_bits(model.predict(rows, **options), booster.predict(rows, **options))


def test_xgboost_ranges_and_base_margins():
    made = RandomModel(Recipe(seed=2, outputs=3))
    model, rows = treecomp.compile(made.xgboost_json()), made.rows(515).clip(-1e38, 1e38)
    booster = xgboost.Booster(model_file=bytearray(made.xgboost_json()))
    margins = np.random.default_rng(0).normal(size=(len(rows), 3))
    want = booster.predict(xgboost.DMatrix(rows, base_margin=margins), iteration_range=(1, 4))
    assert_same_bits(model.predict(rows, base_margin=margins, start_iteration=1, num_iteration=3), want)
    with pytest.raises(treecomp.InputError, match="5 iterations"):
        model.predict(rows, num_iteration=6)
    with pytest.raises(treecomp.InputError, match=r"\(515, 3\)"):
        model.predict(rows, base_margin=margins.T)


def test_the_cache_is_used_unless_turned_off(tmp_path):
    origins = [treecomp.compile(TEXT, cache=cache).origin for cache in (tmp_path, tmp_path, False)]
    assert origins == ["compiled", "cache", "compiled"]


def test_code_for_a_better_cpu_is_never_run(monkeypatch, booster):
    monkeypatch.setenv("TREECOMP_MAX_TARGET", "x86-64")
    model = treecomp.compile(TEXT, target="x86-64-v4")
    assert_same_bits(model.predict(ROWS), booster.predict(ROWS))
    assert model.target == treecomp.Target.host()
