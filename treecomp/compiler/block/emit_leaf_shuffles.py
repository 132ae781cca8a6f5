"""Look up one tree's leaves for many rows at once, with the leaves in vector registers.

Some shuffles do not keep the rows in order, so each way also says which row is in which lane:

    leaf numbers  0 2 1 0      found  A B | C A      row_order  0 2 | 1 3
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from treecomp.compiler import lookups
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F32, F64, I32, I64, Type
from treecomp.compiler.llvm.values import Value

_AVX512_ROWS = 64  # Enough sums under way to hide the latency of an addition.


class LeafShuffles(NamedTuple):
    look_up: Callable[[Pointer, Pointer], list[Value]]  # From a tree's leaves and the rows' leaf numbers.
    row_order: list[list[int]]  # For each lane of each of those vectors, its row.


def leaf_shuffles(config: KernelConfig) -> LeafShuffles:
    sum_type = Type.of(config.precision)
    match config.leaf_lookup:
        case Lookup.VPERMI2PD:
            return _by_doubles()
        case Lookup.VPERMI2 if sum_type == F32:
            return _by_words(config.leaf_table_size)
        case Lookup.VPERMI2:
            return _by_word_pairs(config.leaf_table_size)
        case Lookup.BLEND:
            return _by_blends(sum_type)
        case _:
            return _by_bytes(config, sum_type)


def _by_doubles() -> LeafShuffles:
    def look_up(leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
        indices = _load_indices(leaf_numbers, I64 * lookups.DOUBLE_LANES)
        return [lookups.look_up_doubles(leaves, index) for index in indices]

    return LeafShuffles(look_up, _index_order(lookups.DOUBLE_LANES))


def _by_words(table_size: int) -> LeafShuffles:
    def look_up(leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
        table = lookups.load_words(leaves, table_size)
        return [
            lookups.look_up_words(table, index)
            for index in _load_indices(leaf_numbers, I32 * lookups.WORD_LANES)
        ]

    return LeafShuffles(look_up, _index_order(lookups.WORD_LANES))


def _by_word_pairs(table_size: int) -> LeafShuffles:
    """Look up the two halves of each float64, and interleave them within each 128 bits, which is quickest."""
    lanes = lookups.WORD_LANES
    low_ends = [lane for lane in range(lanes) if lane % 4 < 2]
    ends = low_ends, [lane + 2 for lane in low_ends]

    def look_up(leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
        low_table = lookups.load_words(leaves, table_size)
        high_table = lookups.load_words(leaves.cast(F32) + table_size, table_size)
        found = []
        for index in _load_indices(leaf_numbers, I32 * lanes):
            low_words = lookups.look_up_words(low_table, index)
            high_words = lookups.look_up_words(high_table, index)
            for end in ends:
                interleaved = [pick for lane in end for pick in (lane, lanes + lane)]
                found.append(low_words.shuffle(interleaved, high_words).view(F64 * len(end)))
        return found

    return LeafShuffles(
        look_up, [[rows[lane] for lane in end] for rows in _index_order(lanes) for end in ends]
    )


def _by_blends(sum_type: Type) -> LeafShuffles:
    def look_up(leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
        return lookups.blend(leaves, leaf_numbers.load_vector(0, lookups.BYTE_LANES), sum_type)

    return LeafShuffles(look_up, lookups.strided_order(lookups.BYTE_LANES, sum_type.itemsize))


def _by_bytes(config: KernelConfig, sum_type: Type) -> LeafShuffles:
    def look_up(leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
        index = leaf_numbers.load_vector(0, lookups.BYTE_LANES)
        return lookups.look_up_bytewise(config.lookup, leaves, config.leaf_table_size, index, sum_type)

    return LeafShuffles(look_up, lookups.bytewise_order(sum_type))


def _load_indices(leaf_numbers: Pointer, type: Type) -> list[Value]:
    """Return vectors of that type, whose lanes have the numbers of _AVX512_ROWS rows in their lowest bytes.

    Permutes ignore the other bytes. Unlike widening, shifts do not compete with permutes for one port.
    """
    numbers = leaf_numbers.load_vector(0, _AVX512_ROWS).view(type)
    return [numbers >> shift for shift in range(0, type.scalar.bits, 8)]


def _index_order(lanes: int) -> list[list[int]]:
    """Return the row in each lane of each vector of `_load_indices`."""
    return lookups.strided_order(_AVX512_ROWS, _AVX512_ROWS // lanes)
