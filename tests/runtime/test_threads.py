import contextlib
import ctypes
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import treecomp
from tests.support.processes import run_python
from tests.support.requirements import posix_only
from treecomp.compiler.threads.tables import RUN_JOB
from treecomp.runtime import linked_kernel, threads
from treecomp.runtime.linked_kernel import LinkedKernel
from treecomp.runtime.threads import native_threads, run_spans

HANG = 60  # Seconds after which a wait is a failure.
MODEL = Path(__file__).parents[1] / "corpus/lgb-3.3.5-gamma-categorical/model.txt"
# The pool's native code comes with any model that is linked.
PRELUDE = f"import treecomp; treecomp.compile({str(MODEL)!r}).target\n"


@pytest.fixture(autouse=True, scope="module")
def pool_kernel():
    exec(PRELUDE)


def spans(count):
    return ((start, start + 1) for start in range(count))


@pytest.mark.parametrize("limit", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 2, 100])
def test_every_span_runs_once_within_the_limit(count, limit):
    ran = []

    def work(*span):
        time.sleep(0.0002)
        ran.append((span, threading.get_ident()))

    run_spans(work, spans(count), limit)
    assert sorted(span for span, _ in ran) == list(spans(count))
    workers = {worker for _, worker in ran}
    assert len(workers) <= limit
    if min(count, limit) == 1:
        assert workers == {threading.get_ident()}


def test_spans_run_at_once_and_the_caller_takes_part():
    together, workers = threading.Barrier(4, timeout=HANG), set()
    run_spans(lambda *span: (together.wait(), workers.add(threading.get_ident())), spans(4), 4)
    assert threading.get_ident() in workers


def test_a_slow_span_holds_up_no_other():
    last_done = threading.Event()

    def work(start, stop):
        if start == 0:
            assert last_done.wait(HANG)
        elif stop == 50:
            last_done.set()

    run_spans(work, spans(50), 2)


@pytest.mark.parametrize("caller_fails", [True, False])
def test_an_error_stops_the_rest_and_waits_for_running_spans(caller_fails):
    together, caller, ended = threading.Barrier(2, timeout=HANG), threading.get_ident(), []

    def work(start, stop):
        if start < 2:
            together.wait()
        if (threading.get_ident() == caller) == caller_fails:
            raise ZeroDivisionError
        time.sleep(0.1)
        ended.append(start)

    with pytest.raises(ZeroDivisionError):
        run_spans(work, spans(100), 2)
    assert 1 <= len(ended) < 50


@posix_only
def test_repeated_ctrl_c_waits_for_running_spans():
    script = """
        import signal, threading, time
        from treecomp.runtime.threads import run_spans
        signal.signal(signal.SIGINT, signal.default_int_handler)
        together, main, ended = threading.Barrier(2), threading.get_ident(), []

        def work(start, stop):
            together.wait()
            if threading.get_ident() == main:
                time.sleep(1000)
            for _ in range(3):
                time.sleep(0.05)
                signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.1)
            ended.append(start)

        try:
            run_spans(work, ((start, start + 1) for start in range(10**9)), 2)
        except KeyboardInterrupt:
            print(len(ended))
    """
    assert run_python(PRELUDE + dedent(script)) == "1"


def test_many_callers_share_the_pool():
    def call(_):
        counts = np.zeros(200, int)
        run_spans(lambda start, stop: np.add.at(counts, start, 1), spans(200), 3)
        return counts

    with ThreadPoolExecutor(8) as callers:
        assert (np.array(list(callers.map(call, range(64)))) == 1).all()


@pytest.mark.parametrize("fails", [False, True])
def test_the_pool_keeps_no_buffer_alive(fails):
    together = threading.Barrier(2, timeout=HANG)

    class Work:
        def __call__(self, start, stop):
            together.wait()
            if fails:
                raise ZeroDivisionError

    work = Work()
    reference = weakref.ref(work)
    gc.disable()
    try:
        with contextlib.suppress(ZeroDivisionError):
            run_spans(work, spans(2), 2)
        del work
        assert reference() is None
    finally:
        gc.enable()


@posix_only
def test_the_pool_starts_lazily_stays_one_and_survives_fork_and_exit():
    script = """
        import atexit, os, threading
        from treecomp.runtime.threads import run_spans

        def use_three_threads():
            together = threading.Barrier(3, timeout=60)
            run_spans(lambda *span: together.wait(), [(0, 1), (1, 2), (2, 3)], 3)
            print(threading.active_count(), flush=True)

        print(threading.active_count(), flush=True)
        use_three_threads()
        if os.fork() == 0:
            use_three_threads()
            os._exit(0)
        os.wait()
        atexit.register(use_three_threads)
    """
    assert run_python(PRELUDE + dedent(script)).split() == ["1", "3", "3", "3"]


def test_the_caller_works_alone_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pools", {})
    monkeypatch.setattr(threading.Thread, "start", refuse)
    ran = []
    run_spans(lambda *span: ran.append(span), spans(5), 4)
    assert ran == list(spans(5))


def run_python_pieces(do_piece, count, limit):
    callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(do_piece)
    run_job, pool, _ = (ctypes.c_int64 * 3).from_address(native_threads(limit))
    job = {"do_piece": ctypes.cast(callback, ctypes.c_void_p).value, "context": 7, "piece_count": count}
    return RUN_JOB.bind(run_job)(pool=pool, **job, helpers_wanted=min(limit, count) - 1)


def test_pieces_run_at_once_and_their_statuses_are_joined_and_stop_the_rest():
    together, ran = threading.Barrier(5, timeout=HANG), []

    def do_piece(context, piece):
        together.wait()
        ran.append((context, piece))
        return 1 << piece

    assert run_python_pieces(do_piece, 100, 5) == 0b11111
    assert sorted(ran) == [(7, piece) for piece in range(5)]


def test_every_piece_runs_once_while_callers_compete_for_helpers():
    def call(count):
        ran = []
        assert run_python_pieces(lambda _, piece: ran.append(piece) or 0, count, 4) == 0
        return sorted(ran) == list(range(count))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(call, [0, 1, 2, 3, 9] * 200))


def test_a_call_gets_the_helpers_that_another_is_done_with(monkeypatch):
    monkeypatch.setattr(threads, "_pools", {})
    all_busy, second_began, workers = threading.Barrier(3, timeout=HANG), threading.Event(), set()

    def hold(*_):
        all_busy.wait()
        second_began.wait(HANG)

    def do_piece(*_):
        second_began.set()
        time.sleep(0.001)
        workers.add(threading.get_ident())
        return len(workers) - 1

    with ThreadPoolExecutor(1) as other_caller:
        other_caller.submit(run_spans, hold, spans(2), 2)
        all_busy.wait()
        assert run_python_pieces(do_piece, 1000 * HANG, 2) == 1


@pytest.mark.parametrize("kind", ["array", "copied", "arrow", "sparse"])
@pytest.mark.parametrize("limit", [2, 7])
def test_rows_that_are_shared_natively_get_one_threads_bits(kind, limit, monkeypatch):
    xgboost = pytest.importorskip("xgboost")
    random = np.random.default_rng(0)
    rows = random.normal(size=(9001, 4))
    if kind == "sparse":  # Only wide models read sparse rows in place.
        rows = np.pad(rows, [(0, 0), (0, 70)])
    training = xgboost.DMatrix(rows, rows[:, :4].argmax(axis=1))
    model = treecomp.compile(xgboost.train({"num_class": 4, "nthread": 1}, training, 3))
    is_missing = random.random(rows.shape) < 0.3
    if kind == "arrow":
        pyarrow = pytest.importorskip("pyarrow")
        columns = [pyarrow.array(rows[:, each], mask=is_missing[:, each]) for each in range(4)]
        rows = pyarrow.table(columns, ["f0", "f1", "f2", "f3"])[3:]
    elif kind == "copied":
        rows = np.ma.array(rows, mask=is_missing)
    elif kind == "sparse":
        rows = pytest.importorskip("scipy.sparse").csr_matrix(np.where(is_missing, 0, rows))
    margins = random.normal(size=(rows.shape[0], 4))

    sharing, shared_among = LinkedKernel.sharing, []

    def noting_threads(kernel, address, *others, **options):
        shared_among.append((ctypes.c_int64 * 3).from_address(address)[2])
        return sharing(kernel, address, *others, **options)

    monkeypatch.setattr(LinkedKernel, "sharing", noting_threads)
    monkeypatch.setattr(linked_kernel, "THREAD_SECONDS", 1e-9)
    monkeypatch.setattr(linked_kernel, "SHARED_SPAN_SECONDS", 1e-4)
    with_margins = partial(model.predict, base_margin=margins), partial(model.explain, base_margin=margins)
    for call in *with_margins, model.predict_leaves:
        assert call(rows, n_jobs=limit).tobytes() == call(rows, n_jobs=1).tobytes()
    if kind == "array":  # This many go from the entry to the threads.
        rows = np.tile(rows, (15, 1))
        assert model.predict(rows, n_jobs=limit).tobytes() == model.predict(rows, n_jobs=1).tobytes()
    assert shared_among.count(limit) >= (4 if kind == "array" else 3)
