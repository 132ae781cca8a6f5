"""Fetch the next member's tables a few lines at a time, while the row kernel works on this one's."""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import ALIGNMENT


class Prefetcher:
    def __init__(self, f: Function) -> None:
        """Start at `ahead_start`, in a function with the parameters of SCORE_ROWS."""
        self._f = f
        self._address = f.variable(f.arguments.ahead_start)

    def fetch(self, byte_count: int) -> None:
        """Fetch so many more bytes, unless all have been."""
        address = self._address.value
        with self._f.when(address < self._f.arguments.ahead_end):
            for offset in range(0, byte_count, ALIGNMENT):
                (Pointer.from_address(address) + offset).prefetch()
            self._address.value = address + byte_count
