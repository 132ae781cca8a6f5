"""From a block of sparse rows to the masks of all conditions. `masks.py` says which bit a row has."""

from __future__ import annotations

from collections.abc import Mapping

from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.binning.emit_group import make_group_masks
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP, FIRST_CONDITION_MASK
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I8, I64, POINTER, U8, U64, PointerTo
from treecomp.compiler.sparse.emit_entries import SparseInput
from treecomp.compiler.sparse.tables import NOT_STAGED, SparseTables
from treecomp.compiler.table_view import TableView

SPARSE_MASKS = Signature(
    tables=POINTER,
    columns=PointerTo(COLUMN),
    first_row=I64,
    row_count=I64,  # At most a block.
    staged=PointerTo(F64),  # With room for all dense groups.
    masks=POINTER,
)

_VALUES_AT_ONCE = 8


@defines(SPARSE_MASKS)
def emit_sparse_masks(f: Function, config: KernelConfig, callees: Mapping[str, str]) -> None:
    args = f.arguments
    sparse = TableView(args.tables, SparseTables)
    _start_with_absent_entries(f, config, sparse)
    _apply_entries(f, config, sparse)
    with f.range(0, sparse.dense_group_count) as group:
        make_group_masks(
            f,
            config,
            callees,
            column_group=sparse.dense_groups[group].to(I64),
            staged=args.staged + group * (COLUMNS_PER_GROUP * staged_stride(config)),
            row_count=args.row_count,
            masks=args.masks,
        )


def _start_with_absent_entries(f: Function, config: KernelConfig, sparse: TableView) -> None:
    args = f.arguments
    absent_answers = sparse.absent_answers
    masks = args.masks.cast(I8 * config.mask_bytes) + FIRST_CONDITION_MASK
    with f.range(0, sparse.condition_count) as condition:
        masks[condition] = absent_answers[condition]

    absent_value = sparse.absent_value
    padded_rows = args.row_count.rounded_up(config.mask_bytes)
    with (
        f.range(0, sparse.dense_group_count * COLUMNS_PER_GROUP) as column,
        f.range(0, padded_rows, _VALUES_AT_ONCE) as row,
    ):
        args.staged.fill(column * staged_stride(config) + row, _VALUES_AT_ONCE, absent_value)


def _apply_entries(f: Function, config: KernelConfig, sparse: TableView) -> None:
    """Set or clear each stored entry's bits, so that the last of repeated ones counts, as in the trainers."""
    args = f.arguments
    rows = SparseInput(f, args.columns, sparse)
    columns = sparse.columns
    conditions = sparse.conditions
    with f.range(0, args.row_count) as row:
        row_bytes = args.masks + (row & (config.mask_bytes - 1)) + FIRST_CONDITION_MASK * config.mask_bytes
        row_bit = f.constant(1, U8) << (row.to(U64) / config.mask_bytes).to(U8)
        with rows.used_entries(args.first_row + row) as entry:
            column = columns.at(entry.column)
            with f.when(column.staged_column != NOT_STAGED):
                args.staged[column.staged_column * staged_stride(config) + row] = entry.value
            with f.range(column.first_condition, column.end_condition) as index:
                condition = conditions.at(index)
                goes_right = entry.is_missing(condition.zero_is_missing).select(
                    condition.missing_goes_right != 0, ~(entry.value <= condition.bound)
                )
                byte = row_bytes + index * config.mask_bytes
                byte[0] = (byte[0] & ~row_bit) | goes_right.select(row_bit, 0)
