"""Fetch the next member's tables a few lines at a time, while the row kernel works on this one's.

A CPU stalls on prefetches that come faster than memory answers, so they are spread over all the rows.
"""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import ALIGNMENT, I64, U32
from treecomp.compiler.llvm.values import Value


class Prefetcher:
    def __init__(self, f: Function, chances: Value) -> None:
        """Plan for about so many calls of `fetch`, in a function with the parameters of SCORE_ROWS."""
        args = f.arguments
        self._f = f
        self._fetched_end = f.variable(args.ahead_start)
        self._due_end = f.variable(args.ahead_start)
        self._bytes_per_chance = f.variable(0)
        with f.when(args.ahead_end != 0):
            byte_count = (args.ahead_end - args.ahead_start).to(U32)
            self._bytes_per_chance.value += (byte_count / (chances + 1).to(U32) + 1).to(I64)

    def fetch(self, byte_count: int) -> None:
        """Fetch so many more bytes, if they are due."""
        f = self._f
        end = f.arguments.ahead_end
        with f.when(self._fetched_end.value < end):
            address = self._fetched_end.value
            self._due_end.value += self._bytes_per_chance.value
            with f.when(address < self._due_end.value):
                for offset in range(0, byte_count, ALIGNMENT):
                    (Pointer.from_address(address) + offset).prefetch()
                self._fetched_end.value = address + byte_count
