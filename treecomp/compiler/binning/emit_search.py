"""What the searches for a channel's bins share, and the simplest of them, which counts."""

from __future__ import annotations

from dataclasses import dataclass

from treecomp.compiler.binning.emit_prefetch import Ahead
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.types import F32, I32, I64, U8, U64
from treecomp.compiler.llvm.values import Value, concatenate
from treecomp.compiler.table_view import TableView

NARROW_LANES = 8


@dataclass
class BinSearch:
    """One channel's search. It stores a bin for each value, and any bin for a missing one."""

    f: Function
    config: KernelConfig
    numeric: TableView
    channel: Record
    values: Pointer
    row_count: Value  # A multiple of `mask_bytes`: rows are taken one vector of bytes at a time.
    bins: Pointer
    ahead: Ahead

    def __post_init__(self) -> None:
        self.missing = self.f.variable(self.f.constant(0, U8 * self.config.mask_bytes))

    def load_narrow(self, row: Value, lanes: int = NARROW_LANES) -> list[Value]:
        """Load `mask_bytes` values as float32, in vectors of `lanes`, and add the NaNs to `missing`."""
        vectors = (self.values + row).as_vectors(lanes)
        narrow = [vectors[index].to(F32) for index in range(self.config.mask_bytes // lanes)]
        self.add_missing(row, -concatenate(narrow).is_nan().to(U8))
        return narrow

    def add_missing(self, row: Value, is_missing: Value) -> None:
        """Note the missing ones of `mask_bytes` rows, which have -1. `masks.py` says which bit a row has."""
        bit = (row.like(1) << (row.to(U64) / self.config.mask_bytes)).to(U8)
        self.missing.value |= is_missing & bit


def scaled(narrow: Value, origin: Value, knee: Value) -> tuple[Value, Value]:
    """Return float32 values' unshifted magnitudes and the bits of their offsets. See `plan_scales.py`."""
    bits = I32 * narrow.type.lanes
    offset = narrow - origin
    return (abs(offset) + knee).view(bits) - narrow.like(knee).view(bits), offset.view(bits)


def search_step(bounds: Pointer, found: Value, value: Value, power: Index) -> Value:
    """Take a step of binary search: move on by 2 ** power bounds if the value exceeds them all.

    NaN moves on too, which lets x86 add a carry in place of a branch.
    """
    last_of_step = bounds + ((found.like(1) << power) - 1)
    exceeds = ~(last_of_step[found] >= value)
    return found + (exceeds.to(I64) << power)


def by_counting(search: BinSearch) -> None:
    f = search.f
    lanes = search.config.mask_bytes
    bounds = search.numeric.bounds + search.channel.first_bound
    with f.range(0, search.row_count, lanes) as row:
        search.ahead.fetch(f, row, lanes)
        values = search.values.load_vector(row, lanes)
        exceeded = f.variable(f.constant(0, I64 * lanes))
        with f.range(0, search.channel.bound_count) as index:
            exceeded.value += (values > bounds[index]).to(I64)
        search.bins.store_vector(row, (exceeded.value & 255).to(U8))
        search.load_narrow(row)
