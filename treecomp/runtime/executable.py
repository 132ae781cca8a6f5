"""Put machine code that needs no linking where it can run. It is never both writable and executable."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
from collections.abc import Iterable, Iterator

import numpy as np

from treecomp.compiler.llvm.types import ALIGNMENT
from treecomp.errors import TreecompError
from treecomp.forest import Array

_SHARED_BYTES = 1 << 15  # Enough to waste little of the last page, and little to keep for one live model.


def executable_copies(codes: Iterable[bytes]) -> Iterator[Array]:
    """Yield a copy of each. Small ones share their pages, which are given back with the last of them."""
    joined = bytearray()
    spans: list[slice] = []
    for code in codes:
        spans.append(slice(len(joined), len(joined) + len(code)))
        joined += code
        joined += bytes(-len(joined) % ALIGNMENT)
        if len(joined) >= _SHARED_BYTES:
            yield from _parts(executable_copy(joined), spans)
            joined.clear()
            spans.clear()
    yield from _parts(executable_copy(joined), spans)


def _parts(copy: Array, spans: list[slice]) -> list[Array]:
    return [copy[span] for span in spans]


def executable_copy(code: bytes | bytearray) -> Array:
    """Return the copy, whose memory is given back when the array is collected."""
    if not code:
        return np.zeros(0, np.uint8)
    memory = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE)
    memory.write(code)
    copy = np.frombuffer(memory, np.uint8)
    copy.flags.writeable = False
    pages = ctypes.c_void_p(copy.ctypes.data), ctypes.c_size_t(copy.size)
    if _c_library().mprotect(*pages, mmap.PROT_READ | mmap.PROT_EXEC):
        raise TreecompError(
            f"The system refused executable memory for a model: {os.strerror(ctypes.get_errno())}. "
            "Allow this process to make code at run time, or use `treecomp export`."
        )
    if sys.platform == "darwin":  # Linux updates the instruction cache when a page first becomes executable.
        _c_library().sys_icache_invalidate(*pages)
    return copy


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
