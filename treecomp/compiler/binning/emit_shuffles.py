"""Find bins by byte shuffles: a binary search of 32 values at once, on the short keys of `plan_pivots.py`.

A key and a pivot are each held as a vector of low bytes and one of high bytes. Keys keep the values' order,
so only a value that ties with a pivot is in doubt. Those few are then compared with the bounds themselves.
"""

from __future__ import annotations

from functools import partial, reduce
from operator import xor
from typing import NamedTuple

from treecomp.compiler import lookups
from treecomp.compiler.binning.emit_search import NARROW_LANES, BinSearch, scaled
from treecomp.compiler.binning.tables import GREATEST_SHORT_KEY, MOST_PIVOT_LEVELS, PIVOT_CHUNK
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import BOOL, F32, I8, I32, I64, U8, U32, U64
from treecomp.compiler.llvm.values import Value, concatenate

_TOP_LEVELS = PIVOT_CHUNK.bit_length() - 1  # The first chunk holds them all.
_VECTORS_AT_ONCE = 2  # Their searches overlap in the CPU.
_ROWS_AT_ONCE = _VECTORS_AT_ONCE * lookups.BYTE_LANES
_ROWS_PER_TIE = 6  # With more ties than one in this many rows, the grid is quicker.


class _Bytes(NamedTuple):
    low: Value  # Less 128, so that it compares as a signed byte.
    high: Value


def by_shuffles(search: BinSearch) -> Value:
    """Return whether the bins are still in doubt. It gives up early where many rows tie."""
    f = search.f
    keys = _KeyMaker(search)
    ties = f.stack(U32, search.config.block_rows // lookups.BYTE_LANES)  # A bit for each row.
    tie_count = f.variable(0)
    row = f.variable(0)
    with f.loop() as loop:
        search.ahead.fetch(f, row.value, _ROWS_AT_ONCE)
        firsts = [row.value + offset for offset in range(0, _ROWS_AT_ONCE, lookups.BYTE_LANES)]
        # A short block may have no last vector, so that the one before it is searched twice.
        firsts[-1] = firsts[-1].at_most(search.row_count - lookups.BYTE_LANES)
        ties[row.value / lookups.BYTE_LANES + (_VECTORS_AT_ONCE - 1)] = 0
        found = _search_pivots(search, [keys.make(first) for first in firsts])
        for first, (bins, is_tied) in zip(firsts, found, strict=True):
            search.bins.store_vector(first, bins)
            ties[first / lookups.BYTE_LANES] = is_tied.view(U32)
            tie_count.value += is_tied.view(U32).intrinsic("ctpop").to(I64)
        row.value += _ROWS_AT_ONCE
        loop.break_unless((row.value < search.row_count) & (tie_count.value * _ROWS_PER_TIE <= row.value))

    is_in_doubt = (tie_count.value * _ROWS_PER_TIE > row.value) | keys.met_infinity()
    with f.when(~is_in_doubt & (tie_count.value > 0)):
        _settle_ties(search, ties.cast(U64))
    return is_in_doubt


class _KeyMaker:
    def __init__(self, search: BinSearch) -> None:
        self._search = search
        self._origin = search.channel.key_origin
        self._knee = search.channel.key_knee
        self._shift = search.channel.load("key_shift")
        self._farthest = search.f.variable(search.f.constant(0, F32 * NARROW_LANES))

    def make(self, row: Value) -> _Bytes:
        """Return the keys of BYTE_LANES rows, and note which are missing."""
        search = self._search
        pack = partial(lookups.pack, search.config.lookup)
        # Packing works within each half of a register, so each vector takes rows from both halves.
        values = (search.values + row).as_vectors(NARROW_LANES // 2)
        not_numbers = []
        keys = []
        for pair in ((0, 1), (2, 3)):
            narrow = [concatenate([values[index].to(F32), values[index + 4].to(F32)]) for index in pair]
            not_numbers.append(pack(*(-each.is_nan().to(I32) for each in narrow)))
            magnitudes, offsets = zip(
                *(scaled(each, self._origin, self._knee) for each in narrow), strict=True
            )
            magnitude = pack(*(each >> self._shift for each in magnitudes)).at_most(GREATEST_SHORT_KEY - 1)
            keys.append(lookups.times_sign(search.config.lookup, magnitude + 1, pack(*offsets)))
            for each in narrow:
                self._farthest.value = (abs(each - self._origin) + self._knee).at_least(self._farthest.value)
        search.add_missing(row, pack(*not_numbers))
        return _Bytes(pack(*((key & 255) - 128 for key in keys)), pack(*(key >> 8 for key in keys)))

    def met_infinity(self) -> Value:
        """Tell whether some value was infinite on the scale."""
        return (self._farthest.value == float("inf")).view(U8) != 0


def _search_pivots(search: BinSearch, keys: list[_Bytes]) -> list[tuple[Value, Value]]:
    """Return, for each vector of keys, its bins and which lanes tie."""
    f = search.f
    chunks = (search.numeric.pivots + search.channel.first_pivot).cast(I8 * PIVOT_CHUNK)
    levels = search.channel.pivot_levels
    descents = [_Descent(search, key) for key in keys]
    with f.range(0, levels.at_most(_TOP_LEVELS)):
        for descent in descents:
            descent.step(chunks, first_node=0, node_count=PIVOT_CHUNK)
    for level in range(_TOP_LEVELS, MOST_PIVOT_LEVELS):
        with f.when(levels > level):
            for descent in descents:
                descent.step(chunks, first_node=1 << level, node_count=1 << level)
    first_leaf = (levels.like(1) << levels).to(I8)
    return [(descent.node.value - first_leaf, descent.nearest.value == 0) for descent in descents]


class _Descent:
    """A vector of keys on its way down the pivots."""

    def __init__(self, search: BinSearch, key: _Bytes) -> None:
        self._lookup = search.config.lookup
        self._key = key
        self.node = search.f.variable(key.low.like(1))
        self.nearest = search.f.variable(key.low.like(1).to(U8))  # 0 once the key has tied.

    def step(self, chunks: Pointer, first_node: int, node_count: int) -> None:
        """Go down one level. The nodes that it may be at are in whole chunks."""
        found = [
            [
                lookups.look_up_chunk(
                    self._lookup, chunks[2 * first // PIVOT_CHUNK + byte], self.node.value - first
                )
                for first in range(first_node, first_node + node_count, PIVOT_CHUNK)
            ]
            for byte in (0, 1)
        ]
        pivot = _Bytes(*(reduce(xor, each) for each in found))
        low_difference = self._key.low.intrinsic("ssub.sat", pivot.low)
        high_difference = self._key.high.intrinsic("ssub.sat", pivot.high)
        # Where the low byte is greater, it is enough for the high one to be equal.
        exceeds = high_difference > -(low_difference > 0).to(I8)
        self.node.value += self.node.value + exceeds.to(I8)
        self.nearest.value = (low_difference | high_difference).to(U8).at_most(self.nearest.value)


def _settle_ties(search: BinSearch, ties: Pointer) -> None:
    """Move each tied row from the bin of the first bound with its key past the bounds that it exceeds."""
    f = search.f
    bounds = search.numeric.bounds + search.channel.first_bound
    with f.range(0, search.row_count, 64) as first_row:
        unsettled = f.variable(ties[first_row / 64])
        with f.loop() as rows:
            rows.break_unless(unsettled.value != 0)
            zero_is_undefined = f.constant(1, BOOL)
            row = first_row + unsettled.value.intrinsic("cttz", zero_is_undefined).to(I64)
            unsettled.value &= unsettled.value - 1
            value = search.values[row]
            bin = f.variable(search.bins[row].to(I64))
            with f.loop() as steps:
                bin.value += (value > bounds[bin.value]).to(I64)
                steps.break_unless(value > bounds[bin.value])
            search.bins[row] = bin.value.to(U8)
