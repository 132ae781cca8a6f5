"""The one thread pool of the process. Its threads start on demand, sleep when idle, and are not pinned.

They live in native code, which `compiler/threads/` explains, and take the GIL only for work in Python.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from treecomp.compiler.tables import records
from treecomp.compiler.threads.tables import (
    JOB,
    JOB_STEP,
    LOCK_FUNCTIONS,
    MAILBOX,
    POOL,
    SERVE,
    THREADS,
)
from treecomp.forest import Array
from treecomp.process.c_api import c_api, c_api_address
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.stack import LargeStackThread

Span = tuple[int, int]
Work = Callable[[int, int], None]

_MOST_HELPERS = 1024

_kernel_addresses: list[Mapping[str, int]] = []
_pools: dict[None, _Pool] = {}  # A dict, so that racing threads agree on one without a lock.


def lend_pool_kernel(addresses: Mapping[str, int]) -> None:
    """Tell the pool where its native code is. Any model's will do, since linked code is never dropped."""
    if not _kernel_addresses:
        _kernel_addresses.append(addresses)


def native_threads(count: int) -> int:
    """Return the address of the THREADS with which native code shares its work among that many; 0 for one.

    Ctrl-C is noticed only after a native call, so a long call is made of several.
    """
    return 0 if count == 1 else _pool_with(count - 1).threads(count)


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

    shared = _SharedWork(work, itertools.chain(first_spans, later_spans))
    helpers = len(first_spans) - 1
    pool = _pool_with(helpers)
    # A helper's piece is to take spans until none is left.
    drain = ctypes.cast(_drain_callback(), ctypes.c_void_p).value
    job = records(
        JOB,
        1,
        pool=pool.address,
        do_piece=drain,
        context=id(shared),
        piece_count=helpers,
        helpers_wanted=helpers,
    )
    job_address = job.ctypes.data
    try:
        shared.drain(before_span=lambda: pool.start(job=job_address))
    finally:
        while True:
            try:
                shared.stop()
                pool.finish(job=job_address)
                break
            except BaseException as interruption:
                shared.errors.append(interruption)
    if shared.errors:
        try:
            # Ctrl-C goes first, so that a caller who handles errors does not swallow it.
            raise min(shared.errors, key=lambda error: isinstance(error, Exception))
        finally:
            shared.errors.clear()  # Their tracebacks refer to the work, and would keep the buffers alive.


class _SharedWork:
    def __init__(self, work: Work, spans: Iterator[Span]) -> None:
        self._remaining: tuple[Work, Iterator[Span]] | None = work, spans
        self._next_span_lock = threading.Lock()
        self.errors: list[BaseException] = []

    def drain(self, before_span: Callable[[], object] = lambda: None) -> None:
        try:
            while remaining := self._remaining:
                work, spans = remaining
                with self._next_span_lock:
                    span = next(spans, None)
                if span is None:
                    return
                before_span()
                work(*span)
        except BaseException as error:
            self.stop()
            self.errors.append(error)

    def stop(self) -> None:
        self._remaining = None


@functools.cache
def _drain_callback() -> Any:
    """Return a DO_PIECE whose context is a `_SharedWork`."""

    def drain(shared: _SharedWork, _piece: int) -> int:
        shared.drain()
        return 0

    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64)(drain)


class _Pool:
    def __init__(self, addresses: Mapping[str, int]) -> None:
        self.start = JOB_STEP.bind(addresses["threads_start"])
        self.finish = JOB_STEP.bind(addresses["threads_finish"])
        # A thread starts in the float mode of the one that made it.
        self._serve = in_default_float_mode(SERVE.bind(addresses["threads_serve"]))
        self._mailboxes = _lasting_records(MAILBOX, _MOST_HELPERS)
        self._fields = _lasting_records(POOL, 1)
        self._fields["mailboxes"] = self._mailboxes.ctypes.data
        for name in LOCK_FUNCTIONS:
            self._fields[name] = c_api_address(name)
        self.address = self._fields.ctypes.data
        self._run_address = addresses["threads"]
        self.threads = functools.cache(self._threads)
        self._growing = threading.Lock()
        self.size = 0

    def _threads(self, count: int) -> int:
        threads = _lasting_records(THREADS, 1)
        threads[0] = self._run_address, self.address, count
        return threads.ctypes.data

    def grow(self, size: int) -> None:
        # Where no thread can start, as under a limit on processes, the caller does the work alone.
        with self._growing, contextlib.suppress(RuntimeError):
            while self.size < min(size, _MOST_HELPERS):
                self._add_helper()

    def _add_helper(self) -> None:
        mailbox = self._mailboxes[self.size :]
        if not mailbox["wake_lock"][0]:  # An earlier attempt may have made it.
            lock = c_api("PyThread_allocate_lock", ctypes.c_void_p)()
            if lock is None:
                raise MemoryError
            c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
            mailbox["wake_lock"][0] = lock
        serve = functools.partial(self._serve, pool=self.address, mailbox=mailbox.ctypes.data)
        LargeStackThread(target=serve, name=f"treecomp-{self.size}", daemon=True).start()
        self._fields["helper_count"] = self.size + 1
        self.size += 1


def _lasting_records(dtype: np.dtype[Any], count: int) -> Array:
    """Return zeroed records that are never freed, since helpers may read them while the interpreter exits."""
    allocate = c_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    address = allocate(count, dtype.itemsize)
    if address is None:
        raise MemoryError
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype)


def _pool_with(helpers: int) -> _Pool:
    """Return the pool, with that many threads if they can be started."""
    pool = _pools.get(None) or _pools.setdefault(None, _Pool(_kernel_addresses[0]))
    if pool.size < helpers:
        pool.grow(helpers)
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # A forked child has none of the threads.
