"""Give deep recursion a large stack, whatever thread asks for it.

A thread's stack may be as small as 32 KiB. The kernels fit in that, but LLVM, parsers and imports do not.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

_LARGE_STACK_BYTES = 8 << 20  # What a main thread usually has.
# Read once: after a fork, Python calls the forking thread the main one, however small its stack.
_MAIN_THREAD = threading.main_thread()

_setting_size = threading.Lock()


class LargeStackThread(threading.Thread):
    def start(self) -> None:
        # Python has only a process-wide setting, so it is put back at once.
        with _setting_size:
            usual_size = threading.stack_size(_LARGE_STACK_BYTES)
            try:
                super().start()
            finally:
                threading.stack_size(usual_size)


def on_large_stack(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function to run on a thread of its own, unless the caller's stack is known to be large."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        caller = threading.current_thread()
        if caller is _MAIN_THREAD or isinstance(caller, LargeStackThread):
            return function(*arguments, **options)
        return side_by_side(lambda: None, lambda: function(*arguments, **options))[1]

    return call


def side_by_side(here: Callable[[], S], elsewhere: Callable[[], T]) -> tuple[S, T]:
    """Call one function on this thread and another on a new one with a large stack, and wait for both."""
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(elsewhere())
        except BaseException as error:
            errors.append(error)

    thread = LargeStackThread(target=run, name="treecomp-large-stack")
    try:
        thread.start()
    except RuntimeError:  # No thread can start, as under a limit on processes.
        return here(), elsewhere()
    try:
        own_result = here()
    finally:
        thread.join()
    if errors:
        raise errors.pop()
    return own_result, results[0]


def _renew_lock() -> None:
    global _setting_size
    _setting_size = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
