"""Look up one tree's leaves for many rows at once, with the leaves in vector registers.

Some shuffles do not keep the rows in order, so each way also says which row is in which lane:

    leaf numbers  0 2 1 0      found  A B | C A      row_order  0 2 | 1 3
"""

from __future__ import annotations

from treecomp.compiler import lookups
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F32, F64, I32, I64, Type
from treecomp.compiler.llvm.values import Value

_AVX512_ROWS = 64  # Enough sums under way to hide the latency of an addition.
# A float64's two words are interleaved within each 128 bits, which is quickest. So these lanes go together.
_LOW_ENDS = [lane for lane in range(lookups.WORD_LANES) if lane % 4 < 2]
_ENDS = _LOW_ENDS, [lane + 2 for lane in _LOW_ENDS]


def look_up_leaves(config: KernelConfig, leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
    """Return vectors of a tree's leaves, for the rows whose leaf numbers start there."""
    sum_type = Type.of(config.precision)
    if config.leaf_lookup is Lookup.VPERMI2PD:
        indices = _load_indices(leaf_numbers, I64 * lookups.DOUBLE_LANES)
        return [lookups.look_up_doubles(leaves, index) for index in indices]
    if config.leaf_lookup is Lookup.VPERMI2:
        return _by_words(leaves.cast(F32), config.leaf_table_size, leaf_numbers, sum_type)
    index = leaf_numbers.load_vector(0, lookups.BYTE_LANES)
    if config.leaf_lookup is Lookup.BLEND:
        return lookups.blend(leaves, index, sum_type)
    return lookups.look_up_bytewise(config.lookup, leaves, config.leaf_table_size, index, sum_type)


def row_order(config: KernelConfig) -> list[list[int]]:
    """Return the row in each lane of each vector of `look_up_leaves`."""
    sum_type = Type.of(config.precision)
    match config.leaf_lookup:
        case Lookup.VPERMI2 if sum_type == F64:
            by_word = lookups.strided_order(_AVX512_ROWS, F32.itemsize)
            return [[rows[lane] for lane in end] for rows in by_word for end in _ENDS]
        case Lookup.VPERMI2 | Lookup.VPERMI2PD:
            return lookups.strided_order(_AVX512_ROWS, sum_type.itemsize)
        case Lookup.BLEND:
            return lookups.strided_order(lookups.BYTE_LANES, sum_type.itemsize)
        case _:
            return lookups.bytewise_order(sum_type)


def _by_words(words: Pointer, table_size: int, leaf_numbers: Pointer, sum_type: Type) -> list[Value]:
    """Look up 32 bits at a time: a float32, or each half of a float64."""
    lanes = lookups.WORD_LANES
    word_count = sum_type.bits // F32.bits
    tables = [lookups.load_words(words + word * table_size, table_size) for word in range(word_count)]
    found = []
    for index in _load_indices(leaf_numbers, I32 * lanes):
        parts = [lookups.look_up_words(table, index) for table in tables]
        if sum_type == F32:
            found += parts
            continue
        low_words, high_words = parts
        for end in _ENDS:
            interleaved = [pick for lane in end for pick in (lane, lanes + lane)]
            found.append(low_words.shuffle(interleaved, high_words).view(F64 * len(end)))
    return found


def _load_indices(leaf_numbers: Pointer, type: Type) -> list[Value]:
    """Return vectors of that type, whose lanes have the numbers of _AVX512_ROWS rows in their lowest bytes.

    Permutes ignore the other bytes. Unlike widening, shifts do not compete with permutes for one port.
    """
    numbers = leaf_numbers.load_vector(0, _AVX512_ROWS).view(type)
    return [numbers >> shift for shift in range(0, type.scalar.bits, 8)]
