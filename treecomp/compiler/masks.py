"""Masks, which have one bit for each row of a block, and the moves between them and bytes.

A byte for each row fills eight vectors of a mask's size, W bytes. Row r is byte r % W of vector r // W. In a
mask it is bit r // W of byte r % W. So one transpose turns bytes into bit planes, and planes into bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.compiler.config import WIDEST_BLOCK_ROWS, KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import BOOL, I64, U64, Type
from treecomp.compiler.llvm.values import Value

BITS_LISTED_AT_ONCE = 8


def mask_type(config: KernelConfig) -> Type:
    return U64 * (config.block_rows // 64)


def transpose(vectors: Sequence[Value], unit_bits: int = 1) -> list[Value]:
    """Transpose squares of 8 by 8 units: in each, unit i of vector j becomes unit j of vector i.

    Vectors that are left out at the end count as zeros. The short swaps come first, since they skip those.
    """
    result = dict(enumerate(vectors))
    has_bit_select = (
        8 * vectors[0].type.itemsize == WIDEST_BLOCK_ROWS
    )  # AVX-512 mixes two vectors in one step.
    for distance in (1, 2, 4):  # Swap the corners of squares of 2, 4 and then 8 units a side.
        shift = distance * unit_bits
        low_corner = sum(1 << bit for bit in range(64) if not bit & shift)
        for low in [index for index in result if not index & distance]:
            high = low + distance
            if high in result and has_bit_select:
                into_low = (result[high] << shift) & ~low_corner
                into_high = (result[low] >> shift) & low_corner
                result[low] = result[low] & low_corner | into_low
                result[high] = result[high] & ~low_corner | into_high
            elif high in result:
                difference = ((result[low] >> shift) ^ result[high]) & low_corner
                result[low] ^= difference << shift
                result[high] ^= difference
            else:
                result[high] = (result[low] >> shift) & low_corner
                result[low] &= low_corner
    return [result[index] for index in range(8)]


def at_least_masks(planes: Sequence[Value]) -> list[Value]:
    """Turn bit planes, lowest first, into the masks of "it is at least k", for k from 0 to 2 ** planes."""
    masks = [planes[0].like(-1), planes[0].like(0)]
    for plane in planes:
        below_this_bit = [plane | mask for mask in masks[:-1]]
        from_this_bit = [plane & mask for mask in masks]
        masks = below_this_bit + from_this_bit
    return masks


def append_set_bits(f: Function, word: Value, offset: Value, entries: Pointer, entry_count: Value) -> Value:
    """Append `offset` plus the index of each set bit to a list, and return its new length.

    The number of bits is hard to predict, so it writes BITS_LISTED_AT_ONCE entries at a time, wanted or not.
    """
    assert isinstance(entries.element, Type)
    unlisted = f.variable(word)
    written = f.variable(entry_count)
    with f.loop() as loop:
        for index in range(BITS_LISTED_AT_ONCE):
            zero_is_undefined = f.constant(0, BOOL)
            lowest_bit = unlisted.value.intrinsic("cttz", zero_is_undefined)
            (entries + written.value)[index] = (offset + lowest_bit.to(I64)).to(entries.element)
            unlisted.value &= unlisted.value - 1
        written.value += BITS_LISTED_AT_ONCE
        loop.break_unless(unlisted.value != 0)
    return entry_count + word.intrinsic("ctpop").to(I64)
