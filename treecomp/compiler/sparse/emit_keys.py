"""From one sparse row to what the row kernel starts from: its numeric keys, and its categories' values."""

from __future__ import annotations

from treecomp.compiler.binning.tables import CategoricalTables, NumericTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, U8, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.sparse.emit_entries import SparseInput
from treecomp.compiler.sparse.tables import SparseTables
from treecomp.compiler.table_view import TableView

SPARSE_KEYS = Signature(
    tables=POINTER, columns=PointerTo(COLUMN), row=I64, values=PointerTo(F64), keys=PointerTo(U8)
)


@defines(SPARSE_KEYS)
def emit_sparse_keys(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    sparse = TableView(args.tables, SparseTables)
    categorical = TableView(args.tables, CategoricalTables)
    f.copy(args.keys, sparse.absent_keys, sparse.key_count)
    with f.each(categorical.channels, 0, categorical.channel_count) as channel:
        args.values[channel.column] = sparse.absent_value

    bounds = TableView(args.tables, NumericTables).bounds
    columns = sparse.columns
    keys = sparse.keys
    with SparseInput(f, args.columns, sparse).used_entries(args.row) as entry:
        args.values[entry.column] = entry.value
        column = columns.at(entry.column)
        with f.each(keys, column.first_key, column.end_key) as key:
            bin = _count_exceeded(f, bounds + key.first_bound, key.end_bound - key.first_bound, entry.value)
            is_missing = entry.is_missing(key.zero_is_missing)
            args.keys[key.index] = is_missing.select(key.missing, bin | key.floor).to(U8)


def _count_exceeded(f: Function, bounds: Pointer, bound_count: Value, value: Value) -> Value:
    """Count the bounds that the value exceeds, by binary search."""
    low = f.variable(0)
    high = f.variable(bound_count)
    with f.loop() as loop:
        loop.break_unless(low.value < high.value)
        middle = (low.value + high.value) >> 1
        exceeds = value > bounds[middle]
        low.value = exceeds.select(middle + 1, low.value)
        high.value = exceeds.select(high.value, middle)
    return low.value
