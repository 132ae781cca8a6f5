"""Take many *walkers*, each one row in one tree, down a level a pass, until all are at a leaf.

A pass first moves every listed walker, and then drops those that have arrived:

    list    (0, split 4)  (1, split 4)  (5, split 9)
    moved   (0, split 6)  (1, leaf 2)   (5, split 3)
    list    (0, split 6)  (5, split 3)                     reached[1] = 2

In one loop, each store's address would wait for a walker's cache misses, and hold up the walkers after it.
"""

from __future__ import annotations

from collections.abc import Callable

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I32, I64, U32, U64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.tables import record

# A *child* is the index of a split, or ~(that of a leaf).
LISTED_WALKER = record(child="<i4", walker="<u4")
SPARE_WALKERS = 8  # The list has room for this many more, since they are dropped this many at a time.


def descend(
    f: Function,
    listed: Pointer,
    count: Value,
    step: Callable[[Value, Value], Value],
    *,
    reached: Pointer,
    spare_walker: int,
) -> None:
    """Take the listed walkers to their leaves. `step` gives a walker's child from a split, both as U64.

    Each walker's leaf is stored in `reached`, and anything at `spare_walker`.
    """
    assert isinstance(reached.element, Type)
    whole_entries = listed.cast(U64)
    listed_count = f.variable(count)
    with f.loop() as passes:
        passes.break_unless(listed_count.value > 0)
        with f.each(listed, 0, listed_count.value) as entry:
            entry.store(child=step(entry.load("walker").to(U64), entry.load("child").to(U32).to(U64)))

        whole_entries.fill(listed_count.value, SPARE_WALKERS, spare_walker << 32 | 0xFFFFFFFF)
        kept_count = f.variable(0)
        with f.range(0, listed_count.value, SPARE_WALKERS) as first:
            for whole_entry in [(whole_entries + first)[index] for index in range(SPARE_WALKERS)]:
                leaf = ~whole_entry.to(I32)
                reached[whole_entry >> 32] = leaf.to(reached.element)
                whole_entries[kept_count.value] = whole_entry
                kept_count.value += (leaf < 0).to(I64)
        listed_count.value = kept_count.value
