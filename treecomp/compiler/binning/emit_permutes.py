"""Find bins with AVX-512: a binary search of 16 values at once, among pivots that are held in registers."""

from __future__ import annotations

from treecomp.compiler import lookups
from treecomp.compiler.binning.emit_search import BinSearch
from treecomp.compiler.binning.tables import FEWEST_PIVOTS, MOST_PIVOT_LEVELS
from treecomp.compiler.llvm.types import BOOL, F32, I32, U8, Type
from treecomp.compiler.llvm.values import Value, concatenate

_TOP_LEVELS = FEWEST_PIVOTS.bit_length() - 1  # One permute chooses from them all.


def by_permutes(search: BinSearch) -> Value:
    """Return whether the bins are in doubt. Rounding to float32 keeps order, so only a tie leaves any."""
    f = search.f
    lanes = lookups.WORD_LANES
    mask_bytes = search.config.mask_bytes
    pivots = (search.numeric.pivots + search.channel.first_pivot).cast(F32)
    levels = search.channel.pivot_levels
    tied = f.variable(f.constant(0, BOOL * mask_bytes))
    top_pivots = lookups.load_words(pivots, FEWEST_PIVOTS)
    one = levels.at_most(1).to(I32)  # Not a constant, of which LLVM would make three instructions.
    with f.range(0, search.row_count, mask_bytes) as row:
        search.ahead.fetch(f, row, mask_bytes)
        narrow = search.load_narrow(row, lanes)
        nodes = [f.variable(f.constant(1, I32 * lanes)) for _ in narrow]
        ceilings = [f.variable(values.like(float("nan"))) for values in narrow]  # Least pivots not exceeded.

        def descend(level_pivots: list[Value]) -> None:
            for values, node, ceiling in zip(narrow, nodes, ceilings, strict=True):
                pivot = lookups.look_up_words(level_pivots, node.value)
                left_child = node.value + node.value
                node.value = (values > pivot).select(left_child + one, left_child)
                ceiling.value = (values > pivot).select(ceiling.value, pivot)

        with f.range(0, levels.at_most(_TOP_LEVELS)):
            descend(top_pivots)
        for level in range(_TOP_LEVELS, MOST_PIVOT_LEVELS):
            with f.when(levels > level):
                descend(lookups.load_words(pivots + (1 << level), 1 << level))

        first_leaf = (levels.like(1) << levels).to(I32)
        for index, node in enumerate(nodes):
            (search.bins + row).store_vector(lanes * index, (node.value - first_leaf).to(U8))
        tied.value |= concatenate(narrow) == concatenate([ceiling.value for ceiling in ceilings])

    # A model that rounds its input to float32 has no doubt: the tie goes left.
    has_ties = tied.value.view(Type("u", mask_bytes)) != 0
    is_in_doubt: Value = has_ties & (search.numeric.rounds_input == 0)
    return is_in_doubt
