"""Rank values in one of the trees of `plan_search.py`."""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.plan_search import search_fanout
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import U8, U32
from treecomp.compiler.llvm.values import Value

_ROWS_AT_ONCE = 4


def store_ranks(
    f: Function,
    config: KernelConfig,
    tree: Pointer,
    levels: Value,
    values: Pointer,
    count: Value,
    ranks: Pointer,
) -> None:
    """Count the bounds that each value exceeds, a level at a time so that cache misses overlap. NaN has 0."""
    fanout = search_fanout(config)
    f.zero(ranks.cast(U32), count)
    level_start = f.variable(0)
    with f.range(0, levels):
        level = tree + level_start.value
        for row in f.unrolled(f.constant(0), count, _ROWS_AT_ONCE):
            first_bound = ranks[row] * fanout
            if fanout == 2:
                exceeded = values[row] > level[first_bound]
            else:
                exceeded = (
                    (level.load_vector(first_bound, fanout) < values[row]).view(U8).to(U32).intrinsic("ctpop")
                )
            ranks[row] = first_bound + exceeded.to(U32)
        level_start.value = (level_start.value + 1) * fanout
