"""From the bit planes of a channel's bins to one mask for each of its conditions.

A few operations on planes give, for each nibble (half byte) of the bins, the masks of "at least 0" to
"at least 16". Any condition is two operations on those, however many rows the block has:

    bin > 0x25  =  high nibble >= 3  or  (high nibble >= 2  and  low nibble > 5)
"""

from __future__ import annotations

from treecomp.compiler.binning.tables import (
    BIN_BITS,
    CHANNEL,
    FIRST_CONDITION_MASK,
    HIGH_NIBBLE_MASKS,
    LOW_NIBBLE_MASKS,
    NumericTables,
)
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import POINTER, U8, U32, PointerTo
from treecomp.compiler.masks import at_least_masks, mask_type
from treecomp.compiler.table_view import TableView

MASKS = Signature(
    tables=POINTER,
    channel=PointerTo(CHANNEL),
    planes=POINTER,  # As BINS leaves them.
    masks=PointerTo(U8, no_alias=True),
)

_CONDITIONS_AT_ONCE = 4


@defines(MASKS)
def emit_masks(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    planes = [args.planes.cast(mask_type(config))[bit] for bit in range(BIN_BITS + 1)]
    missing = planes.pop()
    high_at_least = at_least_masks(planes[4:])
    low_at_least = at_least_masks(planes[:4])

    # `tables.py` lists them. No condition reads "at least -1" but ANDed with an empty mask.
    without_missing = [missing.like(0), ~missing, *high_at_least[1:]]
    with_missing = [mask | missing for mask in without_missing]
    low_exceeds = low_at_least[1:]
    nibble_masks = f.stack(missing.type, 2 * HIGH_NIBBLE_MASKS + LOW_NIBBLE_MASKS)
    for position, mask in enumerate(without_missing + with_missing + low_exceeds):
        nibble_masks[position] = mask

    channel = args.channel.at(0)
    conditions = TableView(args.tables, NumericTables).conditions.cast(U32)  # Both fields in one load.
    masks = args.masks.cast(missing.type) + FIRST_CONDITION_MASK
    for index in f.unrolled(channel.first_condition, channel.end_condition, _CONDITIONS_AT_ONCE):
        condition = conditions[index]
        high = nibble_masks.plus_bytes(condition & 0xFFFF)
        masks[index] = high[1] | (high[0] & nibble_masks.plus_bytes(condition >> 16)[0])
