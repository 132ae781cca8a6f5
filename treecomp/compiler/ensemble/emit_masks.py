"""From the digit masks of the shared ranks to the masks of one member's numeric conditions.

Two operations a digit compare all the rows of a block with a constant. With decimal digits it would be:

    rank >= 25  =  high digit >= 3  or  (high digit >= 2  and  low digit >= 5)
"""

from __future__ import annotations

from treecomp.compiler.binning.tables import FIRST_CONDITION_MASK
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.tables import MEMBER_CHANNEL, MEMBER_IN_TILE, MOST_DIGITS
from treecomp.compiler.interface import MAKE_MASKS
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I64, U16, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type

_CONDITIONS_AT_ONCE = 2


@defines(MAKE_MASKS)
def emit_shared_masks(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    in_tile = args.context.cast(MEMBER_IN_TILE).at(0)
    block_masks = Pointer.from_address(in_tile.digit_masks, mask_type(config))
    block_masks += args.first_row / config.block_rows * in_tile.masks_per_block
    masks = args.masks.cast(mask_type(config)) + FIRST_CONDITION_MASK

    first_condition = f.variable(0)
    offsets_address = f.variable(in_tile.digit_offsets)
    with f.each(Pointer.from_address(in_tile.channels, MEMBER_CHANNEL), 0, in_tile.channel_count) as channel:
        digit_masks = block_masks + channel.first_mask
        end_condition = channel.end_condition
        for digit_count in f.switch(channel.digit_count, range(1, MOST_DIGITS + 1)):
            for index in f.unrolled(first_condition.value, end_condition, _CONDITIONS_AT_ONCE):
                offsets = _load_offsets(Pointer.from_address(offsets_address.value, U16), digit_count)
                masks[index] = _at_least([digit_masks.plus_bytes(offset) for offset in offsets])
                offsets_address.value += digit_count * U16.itemsize
        first_condition.value = end_condition


def _load_offsets(offsets: Pointer, count: int) -> list[Value]:
    """Load two at a time, since loads are what limits the speed."""
    pairs = [offsets.cast(U32)[pair].to(I64) for pair in range(count // 2)]
    loaded = [offset for pair in pairs for offset in (pair & 0xFFFF, pair >> 16)]
    return [*loaded, offsets[count - 1]] if count % 2 else loaded


def _at_least(digits: list[Pointer]) -> Value:
    """Join the digits' masks of "at least the constant's". After each lies that of "greater"."""
    mask = digits[0][0]
    for masks in digits[1:]:
        mask = masks[1] | (masks[0] & mask)
    return mask
