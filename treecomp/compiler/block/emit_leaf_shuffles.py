"""Look up one tree's leaves for many rows at once, with the leaves in vector registers.

Some shuffles do not keep the rows in order, so each way also says which row is in which lane:

    leaf numbers  0 2 1 0      found  A B | C A      row_order  0 2 | 1 3
"""

from __future__ import annotations

from treecomp.compiler import lookups
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I32, I64, U8, U16, Type
from treecomp.compiler.llvm.values import Value

_AVX512_ROWS = 64  # Enough sums under way to hide the latency of an addition.
_AVX512_INDICES = {
    Lookup.VPERMI2PD: I64 * lookups.DOUBLE_LANES,
    Lookup.VPERMI2: I32 * lookups.WORD_LANES,
    Lookup.VPERMI2W: U16 * lookups.SHORT_LANES,
}


def look_up_leaves(config: KernelConfig, leaves: Pointer, leaf_numbers: Pointer) -> list[Value]:
    """Return vectors of a tree's leaves, for the rows whose leaf numbers start there."""
    sum_type = Type.of(config.precision)
    if config.leaf_lookup in _AVX512_INDICES:
        indices = _load_indices(leaf_numbers, _AVX512_INDICES[config.leaf_lookup])
        if config.leaf_lookup is Lookup.VPERMI2PD:
            return [lookups.look_up_doubles(leaves, index) for index in indices]
        if config.leaf_lookup is Lookup.VPERMI2:
            return lookups.look_up_wordwise(leaves, indices, sum_type)
        return lookups.look_up_shortwise(leaves, config.leaf_table_size, indices, sum_type)
    index = leaf_numbers.load_vector(0, lookups.BYTE_LANES)
    if config.leaf_lookup is Lookup.BLEND:
        return lookups.blend(leaves, index, sum_type)
    return lookups.look_up_bytewise(config.lookup, leaves, config.leaf_table_size, index, sum_type)


def row_order(config: KernelConfig) -> list[list[int]]:
    """Return the row in each lane of each vector of `look_up_leaves`."""
    sum_type = Type.of(config.precision)
    if config.leaf_lookup is Lookup.BLEND:
        return lookups.strided_order(lookups.BYTE_LANES, sum_type.itemsize)
    if config.leaf_lookup not in _AVX512_INDICES:
        return lookups.joined_order(sum_type, U8 * lookups.BYTE_LANES)
    index_type = _AVX512_INDICES[config.leaf_lookup]
    by_index = lookups.strided_order(_AVX512_ROWS, index_type.scalar.itemsize)
    by_result = lookups.joined_order(sum_type, index_type)
    return [[rows[lane] for lane in lanes] for rows in by_index for lanes in by_result]


def _load_indices(leaf_numbers: Pointer, type: Type) -> list[Value]:
    """Return vectors of that type, whose lanes have the numbers of _AVX512_ROWS rows in their lowest bytes.

    Permutes ignore the other bytes. Unlike widening, shifts do not compete with permutes for one port.
    """
    numbers = leaf_numbers.load_vector(0, _AVX512_ROWS).view(type)
    return [numbers >> shift for shift in range(0, type.scalar.bits, 8)]
