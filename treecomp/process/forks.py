"""Make `fork` safe while other threads use treecomp.

A forked child has only the thread that forked. A lock that any other thread held stays locked in the child
for ever. Three kinds of lock are in our way: llvmlite's, those of modules that are being imported, and on
Python 3.11 that of `functools.cached_property`.
"""

from __future__ import annotations

import importlib

# Its fork handler takes a lock that importing other modules needs. Handlers run last registered first, so
# importing it here makes ours wait for those imports before it takes that lock.
import logging  # noqa: F401
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# The packages that treecomp imports at first use. Imports of a user's own modules may never end.
_LATE_IMPORTS = {
    *("treecomp", "numpy", "llvmlite", "filelock", "platformdirs", "loky", "rich", "pyarrow"),
    *sys.stdlib_module_names,
}
_LONGEST_WAIT_SECONDS = 30
_POLL_SECONDS = 0.002

_forking_thread = threading.local()


class cached_property(Generic[T]):
    """Like that of `functools`, with no lock. Racing threads may each compute the value; one is kept."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _before_fork() -> None:
    """Return once no other thread is importing or is inside LLVM, and keep them out of LLVM."""
    _forking_thread.llvm_lock = None
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while True:
        if (lock := _llvm_lock()) is not None:
            lock.acquire()
            _forking_thread.llvm_lock = lock
        if not _another_thread_is_importing() or time.monotonic() > deadline:
            return
        _after_fork()  # The import may itself need LLVM.
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    # No attribute: the handlers were registered while this fork was under way.
    if (lock := getattr(_forking_thread, "llvm_lock", None)) is not None:
        _forking_thread.llvm_lock = None
        lock.release()


def _llvm_lock() -> Any:
    """Return the one lock that llvmlite takes for every call; None until llvmlite is imported."""
    library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    return None if library is None else library._lock._lock


def _another_thread_is_importing() -> bool:
    # Python has no public way to ask. It keeps a weak reference to a lock for each import in progress.
    module_locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    for module, reference in module_locks.copy().items():
        owner = getattr(reference(), "owner", None)
        if owner not in (None, threading.get_ident()) and module.partition(".")[0] in _LATE_IMPORTS:
            return True
    return False
