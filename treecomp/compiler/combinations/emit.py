"""Look up every combination: for a block, whose answers become masks, or for one row, as keys."""

from __future__ import annotations

from collections.abc import Callable

from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.combinations.tables import HALF_ROTATION, CombinationTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F64, I64, POINTER, U8, U32, U64, PointerTo
from treecomp.compiler.llvm.values import Value, vector
from treecomp.compiler.masks import mask_type, transpose
from treecomp.compiler.row.tables import RowBinTables
from treecomp.compiler.table_view import TableView
from treecomp.forest.combinations import ANSWER_BITS, HASH_BITS

COMBINATION_MASKS = Signature(
    tables=POINTER,
    staged=PointerTo(F64),  # All columns.
    row_count=I64,
    masks=POINTER,
)
COMBINATION_KEYS = Signature(tables=POINTER, values=PointerTo(F64), keys=PointerTo(U8))

_ROWS_AT_ONCE = 32
_LOOKUPS_AT_ONCE = 8
_INTEGER_IN_LOW_BITS = 2.0**52  # Added to a smaller whole number, it leaves that in the low bits of the sum.


@defines(COMBINATION_MASKS)
def emit_combination_masks(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    tables = TableView(args.tables, CombinationTables)
    mixed_keys = f.stack(U64, config.block_rows)
    indices = f.stack(U32, 2 * config.block_rows)  # Loading one is quicker than taking it out of a vector.
    answers = f.stack(U8, config.block_rows)
    answers.fill(0, config.block_rows, 0)
    masks = args.masks.cast(mask_type(config)) + tables.first_mask
    hashes = tables.hashes
    tests = tables.tests
    staged: Pointer = args.staged

    def values_of(part: Record, row: Value) -> Value:
        return staged.load_vector(part.column * staged_stride(config) + row, _ROWS_AT_ONCE)

    with f.range(0, tables.count) as index:
        combination = tables.combinations.at(index)
        table = _Table(tables.entries, combination)
        with f.range(0, args.row_count, _ROWS_AT_ONCE) as row:
            mixed = f.variable(f.constant(0, U64 * _ROWS_AT_ONCE) + combination.load("start"))
            with f.each(hashes, combination.first_hash, combination.end_hash) as part:
                mixed.value += _hash_term(part, values_of(part, row))
            with f.each(tests, combination.first_test, combination.end_test) as part:
                mixed.value += _test_term(part, values_of(part, row))
            mixed_keys.store_vector(row, mixed.value)
            indices.store_vector(row * 2, table.indices(mixed.value))

        with f.range(0, args.row_count, _LOOKUPS_AT_ONCE) as row:
            row_indices = indices + row * 2
            found = table.answers(mixed_keys.load_vector(row, _LOOKUPS_AT_ONCE), row_indices.__getitem__)
            answers.store_vector(row, found)
        vectors = answers.cast(mask_type(config))
        for bit, mask in enumerate(transpose([vectors[each] for each in range(ANSWER_BITS)])):
            masks[index * ANSWER_BITS + bit] = mask


@defines(COMBINATION_KEYS)
def emit_combination_keys(f: Function, config: KernelConfig) -> None:
    """Emit one row's lookups. Each loop takes all combinations, as short, uneven loops are mispredicted."""
    args = f.arguments
    tables = TableView(args.tables, CombinationTables)
    combinations = tables.combinations
    entries = tables.entries
    last = combinations.at(tables.count - 1)
    first_key = TableView(args.tables, RowBinTables).set_key_offset + tables.first_mask
    keys = (args.keys + first_key).as_vectors(ANSWER_BITS)
    mixed_keys = keys.cast(U64)  # Each is made where its answers will be.

    with f.range(0, tables.count) as index:
        mixed_keys[index] = combinations.at(index).load("start")
    with f.each(tables.hashes, 0, last.end_hash) as part:
        mixed_keys[part.combination] += _hash_term(part, args.values[part.column])
    with f.each(tables.tests, 0, last.end_test) as part:
        mixed_keys[part.combination] += _test_term(part, args.values[part.column])
    with f.range(0, tables.count) as index:
        table = _Table(entries, combinations.at(index))
        answers = table.answers(mixed_keys[index], table.indices(mixed_keys[index]).lane)
        keys[index] = answers.view(BOOL * ANSWER_BITS).to(U8)


def _hash_term(part: Record, value: Value) -> Value:
    shifted = value + (_INTEGER_IN_LOW_BITS + (1 << (HASH_BITS - 1)))
    return (shifted.view(U64 * value.type.lanes) & ((1 << HASH_BITS) - 1)) * part.load("weight")


def _test_term(part: Record, value: Value) -> Value:
    bits = value.view(U64 * value.type.lanes)
    exceeds = (bits ^ part.load("sign")).view(value.type) > part.bound
    if value.type.lanes:
        return exceeds.select(bits.like(part.load("weight")), 0)
    return part.field("zero")[exceeds.to(I64)]  # Or the weight after it: a load, and so never a branch.


class _Table:
    def __init__(self, entries: Pointer, combination: Record) -> None:
        self._index_bits = combination.index_bits.to(U64)
        self._half_size = self._index_bits.like(1) << self._index_bits
        self._unknown_answers = combination.unknown_answers.to(U8)
        self._first_half = entries + combination.first_entry

    def indices(self, mixed: Value) -> Value:
        """Return two lanes for each mixed key: its index in the second half, and in the first."""
        words = mixed.view(U32 * (2 * max(mixed.type.lanes, 1)))
        return words >> (self._index_bits.like(HALF_ROTATION) - self._index_bits).to(U32)

    def answers(self, mixed: Value, index_at: Callable[[int], Value]) -> Value:
        """Look up the answers of one mixed key, or of a vector of them. `index_at` reads their `indices`."""
        lanes = mixed.type.lanes
        rotated = mixed << HALF_ROTATION | mixed >> (64 - HALF_ROTATION)
        found = mixed.like(0)
        for word, half, key in (
            (1, self._first_half, mixed),
            (0, self._first_half + self._half_size, rotated),
        ):
            entries = [half[index_at(2 * lane + word)] for lane in range(max(lanes, 1))]
            difference = (vector(entries) if lanes else entries[0]) ^ (key << self._index_bits)
            if lanes:
                found |= (difference & -self._half_size == 0).select(difference, 0)
                continue
            # All ones for a match. LLVM would make a branch of a comparison, which could not be predicted.
            matches = ((difference >> self._index_bits) - 1).to(I64) >> 63
            found |= difference & matches.to(U64)
        return found.to(U8) ^ self._unknown_answers
