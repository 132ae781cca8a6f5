"""Put machine code that needs no linking where it can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from treecomp.compiler.llvm.types import ALIGNMENT
from treecomp.errors import TreecompError
from treecomp.forest import Array
from treecomp.process import pages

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
            yield from map(executable_copy(joined).__getitem__, spans)
            joined.clear()
            spans.clear()
    yield from map(executable_copy(joined).__getitem__, spans)


def executable_copy(code: bytes | bytearray) -> Array:
    """Return an executable copy, whose memory is given back when the array is collected."""
    if not code:
        return np.zeros(0, np.uint8)
    try:
        copy = np.frombuffer(pages.allocate(len(code)), np.uint8)
        copy[:] = np.frombuffer(code, np.uint8)
        copy.flags.writeable = False
        pages.make_executable(copy.ctypes.data, copy.size)
    except OSError as error:
        raise TreecompError(
            f"The system refused executable memory for a model: {error.strerror}. "
            "Allow this process to make code at run time (under systemd, MemoryDenyWriteExecute=no; "
            "under SELinux, execmem), or use the library that `treecomp export --shared` makes."
        ) from error
    return copy


def require_executable_memory() -> None:
    """Raise an error if the system refuses it now. A process may give up the right at any time."""
    executable_copy(bytes(1))
