"""From a tile's staged column to the digit masks of its shared ranks. This runs once for all members."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.emit_search import store_ranks
from treecomp.compiler.ensemble.tables import RANK_CHANNELS
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import I64, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type, transpose

_VECTORS_PER_BLOCK = 8  # Of one byte a row.


def emit_shared_ranks(module: ir.Module, name: str, config: KernelConfig) -> None:
    f = Function(module, name, RANK_CHANNELS)
    args = f.arguments
    with (
        f.each(args.channels, args.first, args.first + args.count) as channel,
        f.when(args.is_read[channel.column] != 0),
    ):
        _rank_channel(f, config, channel)
    f.finish(0)


def _rank_channel(f: Function, config: KernelConfig, channel: Record) -> None:
    args = f.arguments
    ranks = f.stack(U32, config.block_rows)
    ranks.fill(0, config.block_rows, 0)  # A short block's other rows are read too.
    # A channel takes all the blocks in turn, so that its bounds stay in the cache.
    with f.pieces(args.row_count, config.block_rows) as (first_row, row_count):
        values = args.staged + channel.column * args.row_count + first_row
        first_mask = first_row / config.block_rows * args.masks_per_block + channel.first_mask
        store_ranks(f, config, args.bounds + channel.first_bound, channel.levels, values, row_count, ranks)
        missing = _missing_mask(f, config, channel, values, row_count)
        _store_digit_masks(
            f, config, channel, ranks, missing, args.digit_masks.cast(missing.type) + first_mask
        )


def _store_digit_masks(
    f: Function, config: KernelConfig, channel: Record, ranks: Pointer, missing: Value, masks: Pointer
) -> None:
    vectors = f.stack(U8 * config.mask_bytes, _VECTORS_PER_BLOCK)
    planes = vectors.cast(missing.type)
    lower_bits = f.variable(0)
    mask_count = f.variable(0)
    with f.range(0, channel.digit_count) as digit:
        with f.range(0, _VECTORS_PER_BLOCK) as index:
            vectors[index] = (ranks.as_vectors(config.mask_bytes)[index] >> lower_bits.value.to(U32)).to(U8)
        for bit, plane in enumerate(transpose([planes[index] for index in range(_VECTORS_PER_BLOCK)])):
            planes[bit] = plane
        bits = channel.field("digit_bits").cast(U8)[digit].to(I64)
        digit_masks = masks + mask_count.value
        digit_mask_count = _store_at_least(f, planes, bits, digit_masks)
        with f.when(digit == channel.digit_count - 1), f.range(0, digit_mask_count) as least:
            digit_masks[digit_mask_count + least] = digit_masks[least] | missing
            digit_masks[least] &= ~missing
        lower_bits.value += bits
        mask_count.value += digit_mask_count


def _store_at_least(f: Function, planes: Pointer, plane_count: Value, masks: Pointer) -> Value:
    """Store what `at_least_masks` gives, for a number of planes that is known only now. Return how many."""
    masks[0] = -1
    size = f.variable(1)
    with f.range(0, plane_count) as bit:
        plane = planes[bit]
        with f.range(0, size.value) as least:
            masks[size.value + least] = masks[least] & plane
            masks[least] |= plane
        size.value += size.value
    masks[size.value] = 0
    return size.value + 1


def _missing_mask(
    f: Function, config: KernelConfig, channel: Record, values: Pointer, row_count: Value
) -> Value:
    """Return the mask of the missing values. `masks.py` says which bit a row has."""
    mask = f.stack(mask_type(config), 1)
    mask[0] = 0
    mask_bytes = mask.cast(U8)
    band = channel.missing_band
    with f.pieces(row_count, config.mask_bytes) as (first_row, byte_count):
        bit = (f.constant(1) << (first_row / config.mask_bytes)).to(U8)
        with f.range(0, byte_count) as byte:
            is_missing = ~(abs(values[first_row + byte]) > band)
            mask_bytes[byte] |= (-is_missing.to(I64)).to(U8) & bit
    return mask[0]
