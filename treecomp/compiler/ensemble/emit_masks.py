"""From the nibble masks of the shared ranks to the masks of one member's numeric conditions.

Two operations a nibble compare all the rows of a block with a constant:

    rank >= 0x25  =  high nibble >= 3  or  (high nibble >= 2  and  low nibble >= 5)
"""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.binning.tables import FIRST_CONDITION_MASK
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.tables import (
    MASKS_PER_NIBBLE,
    MEMBER,
    MEMBER_CHANNEL,
    MEMBER_IN_TILE,
    MOST_NIBBLES,
    NIBBLE_BITS,
)
from treecomp.compiler.interface import MAKE_MASKS
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I64, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type


def emit_shared_masks(module: ir.Module, name: str, config: KernelConfig) -> None:
    f = Function(module, name, MAKE_MASKS)
    args = f.arguments
    in_tile = args.context.cast(MEMBER_IN_TILE).at(0)
    member = Pointer.from_address(in_tile.member, MEMBER).at(0)
    conditions = Pointer.from_address(member.conditions, U32)
    block_masks = Pointer.from_address(in_tile.nibble_masks, mask_type(config))
    block_masks += args.first_row / config.block_rows * in_tile.masks_per_block
    masks = args.masks.cast(mask_type(config)) + FIRST_CONDITION_MASK

    first_condition = f.variable(0)
    with f.each(Pointer.from_address(member.channels, MEMBER_CHANNEL), 0, member.channel_count) as channel:
        nibble_masks = block_masks + channel.first_mask
        end_condition = channel.end_condition
        for nibble_count in f.switch(channel.nibble_count, range(1, MOST_NIBBLES + 1)):
            with f.range(first_condition.value, end_condition) as index:
                masks[index] = _at_least(nibble_masks, nibble_count, conditions[index].to(I64))
        first_condition.value = end_condition
    f.finish()


def _at_least(nibble_masks: Pointer, nibble_count: int, condition: Value) -> Value:
    def masks_from(nibble: int) -> Pointer:
        """The masks of "that nibble is at least the condition's", and then of "it is greater"."""
        least = condition >> (NIBBLE_BITS * nibble)
        if nibble < nibble_count - 1:
            least &= (1 << NIBBLE_BITS) - 1
        return nibble_masks + least + nibble * MASKS_PER_NIBBLE

    mask = masks_from(0)[0]
    for nibble in range(1, nibble_count):
        masks = masks_from(nibble)
        mask = masks[1] | (masks[0] & mask)
    return mask
