"""Find bins with AVX-512: a binary search of 16 values at once, among pivots that are held in registers.

A value's *path* has bit k if it went left at level k, so a step only flips a bit. Each level's pivots are
stored in the order of the paths that lead to them. The same XOR makes the bin, in the lane's second byte.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from treecomp.compiler import lookups
from treecomp.compiler.binning.emit_search import BinSearch
from treecomp.compiler.binning.tables import MOST_PIVOT_LEVELS
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import BOOL, F32, I32, U8, Type
from treecomp.compiler.llvm.values import Value, concatenate

_TOP_LEVELS = lookups.WORD_LANES.bit_length()  # Each of these fits in one register.
_BYTE_VECTORS_AT_ONCE = 2  # Each level waits for the last, so many searches must overlap.


def by_permutes(search: BinSearch) -> Value:
    """Return whether the bins are in doubt. Rounding to float32 keeps order, so only a tie leaves any."""
    f = search.f
    lanes = lookups.WORD_LANES
    mask_bytes = search.config.mask_bytes
    rows_at_once = _BYTE_VECTORS_AT_ONCE * mask_bytes
    pivots = (search.numeric.pivots + search.channel.first_pivot).cast(F32)
    levels = search.channel.pivot_levels
    last_bin = (levels.like(1) << levels) - 1
    start = f.constant(0, I32 * lanes).like((last_bin << 8).to(I32))
    tied = f.variable(f.constant(0, BOOL * rows_at_once))
    with f.range(0, search.row_count, rows_at_once) as row:
        search.ahead.fetch(f, row, rows_at_once)
        # A short block may have no last vector of bytes, so that the one before it is searched twice.
        firsts = [
            (row + offset).at_most(search.row_count - mask_bytes)
            for offset in range(0, rows_at_once, mask_bytes)
        ]
        narrow = [values for first in firsts for values in search.load_narrow(first, lanes)]
        paths = [f.variable(start) for _ in narrow]
        ceilings = [f.variable(values.like(float("nan"))) for values in narrow]  # Least pivots not exceeded.

        def descend(level: Value, find_pivots: Callable[[Value], Value]) -> None:
            left_turn = start.like((level.like(1) << level | level.like(128) << (levels - level)).to(I32))
            for values, path, ceiling in zip(narrow, paths, ceilings, strict=True):
                pivot = find_pivots(path.value)
                goes_left = values <= pivot
                path.value = goes_left.select(path.value ^ left_turn, path.value)
                ceiling.value = goes_left.select(pivot, ceiling.value)

        descend(f.constant(0), lambda _: narrow[0].like(pivots[1]))
        with f.range(1, levels.at_most(_TOP_LEVELS)) as top_level:
            descend(top_level, _pivot_finder(pivots + (top_level.like(1) << top_level), lanes))
        for level in range(_TOP_LEVELS, MOST_PIVOT_LEVELS):
            with f.when(levels > level):
                descend(f.constant(level), _pivot_finder(pivots + (1 << level), 1 << level))

        vector_rows = [first + offset for first in firsts for offset in range(0, mask_bytes, lanes)]
        for vector_row, path in zip(vector_rows, paths, strict=True):
            search.bins.store_vector(vector_row, (path.value >> 8).to(U8))
        tied.value |= concatenate(narrow) == concatenate([ceiling.value for ceiling in ceilings])

    # A model that rounds its input to float32 has no doubt: the tie goes left.
    has_ties = tied.value.view(Type("u", rows_at_once)) != 0
    is_in_doubt: Value = has_ties & (search.numeric.rounds_input == 0)
    return is_in_doubt


def _pivot_finder(level_pivots: Pointer, count: int) -> Callable[[Value], Value]:
    """Load a level's pivots, and return an emitter of those at the ends of some paths."""
    return partial(lookups.look_up_words, lookups.load_words(level_pivots, count))
