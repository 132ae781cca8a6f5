"""The one thread pool of the process. Its threads start on demand, sleep when idle, and are not pinned."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator

from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.stack import LargeStackThread

Span = tuple[int, int]
Work = Callable[[int, int], None]


def run_spans(work: Work, spans: Iterable[Span], threads: int) -> None:
    """Call `work(start, stop)` for each span, on the caller's thread and up to `threads - 1` others.

    An error or Ctrl-C stops further spans, and is raised once the running ones have ended: native code
    is still using the caller's buffers until then.
    """
    later_spans = iter(spans)
    first_spans = list(itertools.islice(later_spans, threads))
    if len(first_spans) <= 1:
        for span in itertools.chain(first_spans, later_spans):
            work(*span)
        return

    job = _SharedWork(work, itertools.chain(first_spans, later_spans))
    busy_locks = [threading.Lock() for _ in first_spans[1:]]  # Each helping thread holds one while it works.
    try:
        _pool.offer(job, busy_locks)
        job.drain()
    finally:
        while True:
            try:
                job.close(busy_locks)
                break
            except BaseException as interruption:
                job.errors.append(interruption)
    if job.errors:
        try:
            # Ctrl-C goes first, so that a caller who handles errors does not swallow it.
            raise min(job.errors, key=lambda error: isinstance(error, Exception))
        finally:
            job.errors.clear()  # Their tracebacks refer to the job, and would keep the buffers alive.


class _SharedWork:
    def __init__(self, work: Work, spans: Iterator[Span]) -> None:
        self._remaining: tuple[Work, Iterator[Span]] | None = work, spans
        self._next_span_lock = threading.Lock()
        self.errors: list[BaseException] = []

    def drain(self) -> None:
        try:
            while remaining := self._remaining:
                work, spans = remaining
                with self._next_span_lock:
                    span = next(spans, None)
                if span is None:
                    return
                work(*span)
        except BaseException as error:
            self._remaining = None
            self.errors.append(error)

    def close(self, busy_locks: list[threading.Lock]) -> None:
        """Wait for the threads that are busy with it. One that comes later finds nothing to do."""
        self._remaining = None
        for busy_lock in busy_locks:
            with busy_lock:
                pass


class _Pool:
    def __init__(self) -> None:
        self._offers: queue.SimpleQueue[tuple[_SharedWork, threading.Lock]] = queue.SimpleQueue()
        self._growing = threading.Lock()
        self._size = 0

    def offer(self, job: _SharedWork, busy_locks: list[threading.Lock]) -> None:
        # Where no thread can start, as under a limit on processes, the caller does the work alone.
        with self._growing, contextlib.suppress(RuntimeError):
            while self._size < len(busy_locks):
                LargeStackThread(target=self._serve, name=f"treecomp-{self._size}", daemon=True).start()
                self._size += 1
        for busy_lock in busy_locks[: self._size]:
            self._offers.put((job, busy_lock))

    @in_default_float_mode  # A thread starts in the mode of the one that made it.
    def _serve(self) -> None:
        while True:
            job, busy_lock = self._offers.get()
            with busy_lock:
                job.drain()


def _forget_pool() -> None:
    """Start a new pool, since a forked child has none of the threads."""
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
