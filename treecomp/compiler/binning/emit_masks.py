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
from treecomp.compiler.llvm.types import POINTER, U8, PointerTo
from treecomp.compiler.masks import at_least_masks, mask_type
from treecomp.compiler.table_view import TableView

MASKS = Signature(
    tables=POINTER,
    channel=PointerTo(CHANNEL),
    planes=POINTER,  # As BINS leaves them.
    masks=PointerTo(U8, no_alias=True),
)

_CONDITIONS_AT_ONCE = 4
_FIRST_HIGH_MASKS = 3  # Up to "at least 1", which is all that ranks below 16 read.


@defines(MASKS)
def emit_masks(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    planes = [args.planes.cast(mask_type(config))[bit] for bit in range(BIN_BITS + 1)]
    missing = planes.pop()
    high_at_least = at_least_masks(planes[4:])
    low_at_least = at_least_masks(planes[:4])

    # `tables.py` lists them. No condition reads "at least -1" but ANDed with an empty mask.
    without_missing = [missing.like(0), ~missing, *high_at_least[1:]]
    nibble_masks = f.stack(missing.type, 2 * HIGH_NIBBLE_MASKS + LOW_NIBBLE_MASKS)
    channel = args.channel.at(0)

    def store_high_masks(positions: range) -> None:
        for position in positions:
            nibble_masks[position] = without_missing[position]
            nibble_masks[HIGH_NIBBLE_MASKS + position] = without_missing[position] | missing

    for position, mask in enumerate(low_at_least[1:]):
        nibble_masks[2 * HIGH_NIBBLE_MASKS + position] = mask
    store_high_masks(range(_FIRST_HIGH_MASKS))
    with f.when(channel.bound_count > LOW_NIBBLE_MASKS):
        store_high_masks(range(_FIRST_HIGH_MASKS, HIGH_NIBBLE_MASKS))

    conditions = TableView(args.tables, NumericTables).conditions + channel.first_condition
    masks = args.masks.cast(missing.type) + FIRST_CONDITION_MASK + channel.first_condition
    # The first conditions have the ranks in order, so whole nibbles of them find most operands in registers.
    ordered_count = channel.bound_count & -LOW_NIBBLE_MASKS
    with f.range(0, ordered_count, LOW_NIBBLE_MASKS) as first:
        nibble_reached = nibble_masks[first / LOW_NIBBLE_MASKS + 1]
        for low, low_exceeds in enumerate(low_at_least[1:]):
            high = nibble_masks.plus_bytes((conditions + first).at(low).high)
            (masks + first)[low] = high[1] | (nibble_reached & low_exceeds)
    condition_count = channel.end_condition - channel.first_condition
    for index in f.unrolled(ordered_count, condition_count, _CONDITIONS_AT_ONCE):
        high = nibble_masks.plus_bytes(conditions.at(index).high)
        masks[index] = high[1] | (high[0] & nibble_masks.plus_bytes(conditions.at(index).low)[0])
