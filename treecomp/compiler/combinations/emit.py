"""Look up every combination: for a block, whose answers become masks, or for one row, as keys."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.combinations.tables import HALF_ROTATION, CombinationTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F64, I64, POINTER, U8, U64, PointerTo
from treecomp.compiler.llvm.values import Value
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

_ROWS_AT_ONCE = 16
_INTEGER_IN_LOW_BITS = 2.0**52  # Added to a smaller whole number, it leaves that in the low bits of the sum.


def emit_combination_masks(module: ir.Module, name: str, config: KernelConfig) -> None:
    """A table's entries are fetched while the table before is read, since most are beyond the near caches."""
    f = Function(module, name, COMBINATION_MASKS)
    args = f.arguments
    tables = TableView(args.tables, CombinationTables)
    padded_rows = args.row_count.rounded_up(_ROWS_AT_ONCE)
    key_buffers = f.stack(U64, 2 * config.block_rows)
    answers = f.stack(U8, config.block_rows)
    answers.fill(0, config.block_rows, 0)
    masks = args.masks.cast(mask_type(config)) + tables.first_mask

    with f.range(0, tables.count + 1) as step:
        next_keys = key_buffers + (step & 1) * config.block_rows
        keys = key_buffers + (~step & 1) * config.block_rows
        upcoming = tables.combinations.at(step.at_most(tables.count - 1))
        with f.range(0, padded_rows, _ROWS_AT_ONCE) as row:
            staged = args.staged + row
            mixed = _mixed_key(
                f,
                tables,
                upcoming,
                lambda column: staged.load_vector(column * staged_stride(config), _ROWS_AT_ONCE),
                lanes=_ROWS_AT_ONCE,
            )
            next_keys.store_vector(row, mixed)
        with f.when(step > 0):
            table = _Table(tables, tables.combinations.at(step - 1))
            next_table = _Table(tables, upcoming)
            with f.range(0, args.row_count) as row:
                next_table.prefetch(next_keys[row])
                answers[row] = table.answers(keys[row])
            vectors = answers.cast(mask_type(config))
            for bit, mask in enumerate(transpose([vectors[index] for index in range(ANSWER_BITS)])):
                masks[(step - 1) * ANSWER_BITS + bit] = mask
    f.finish()


def emit_combination_keys(module: ir.Module, name: str, config: KernelConfig) -> None:
    f = Function(module, name, COMBINATION_KEYS)
    args = f.arguments
    tables = TableView(args.tables, CombinationTables)
    first_key = TableView(args.tables, RowBinTables).set_key_offset + tables.first_mask
    keys = (args.keys + first_key).as_vectors(ANSWER_BITS)
    mixed_keys = keys.cast(U64)  # Each waits where its answers will be, while its entries are fetched.
    with f.range(0, tables.count) as number:
        combination = tables.combinations.at(number)
        mixed_keys[number] = _mixed_key(f, tables, combination, args.values.__getitem__, lanes=0)
        _Table(tables, combination).prefetch(mixed_keys[number])
    with f.range(0, tables.count) as number:
        answers = _Table(tables, tables.combinations.at(number)).answers(mixed_keys[number])
        keys[number] = answers.view(BOOL * ANSWER_BITS).to(U8)
    f.finish()


def _mixed_key(
    f: Function, tables: TableView, combination: Record, load: Callable[[Value], Value], *, lanes: int
) -> Value:
    """`load` gives a column's value, or a vector of them."""
    zero = f.constant(0, U64 * lanes)
    mixed = f.variable(zero + combination.load("start"))
    with f.each(tables.parts, combination.first_part, combination.first_test) as part:
        shifted = load(part.column) + (_INTEGER_IN_LOW_BITS + (1 << (HASH_BITS - 1)))
        mixed.value += (shifted.view(zero.type) & ((1 << HASH_BITS) - 1)) * part.load("weight")
    with f.each(tables.parts, combination.first_test, combination.end_part) as part:
        value = load(part.column)
        mixed.value += ((value < part.least) | (value > part.most)).select(zero, part.load("weight"))
    return mixed.value


class _Table:
    def __init__(self, tables: TableView, combination: Record) -> None:
        self._shift = combination.shift.to(U64)
        self._unknown_answers = combination.unknown_answers.to(U8)
        self._first_half: Pointer = tables.entries + combination.first_entry
        self._second_half = self._first_half + (self._shift.like(-1) >> self._shift) + 1

    def prefetch(self, mixed: Value) -> None:
        for entry, _ in self._places(mixed):
            entry.prefetch()

    def answers(self, mixed: Value) -> Value:
        answers = self._unknown_answers
        for entry, number in self._places(mixed):
            difference = entry[0] ^ (number << ANSWER_BITS)
            # As a mask, since a branch could not be predicted.
            matches = -(difference < (1 << ANSWER_BITS)).to(U8)
            answers ^= difference.to(U8) & matches
        return answers

    def _places(self, mixed: Value) -> list[tuple[Pointer, Value]]:
        """The two entries that may hold the key, each with the number that indexes it."""
        rotated = mixed << HALF_ROTATION | mixed >> (64 - HALF_ROTATION)
        return [
            (self._first_half + (mixed >> self._shift), mixed),
            (self._second_half + (rotated >> self._shift), rotated),
        ]
