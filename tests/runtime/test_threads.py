import contextlib
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.processes import run_python
from tests.support.requirements import posix_only
from treecomp.runtime import threads
from treecomp.runtime.threads import run_spans

HANG = 60  # Seconds after which a wait is a failure.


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
    assert run_python(script) == "1"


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
    assert run_python(script).split() == ["1", "3", "3", "3"]


def test_the_caller_works_alone_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    ran = []
    run_spans(lambda *span: ran.append(span), spans(5), 4)
    assert ran == list(spans(5))
