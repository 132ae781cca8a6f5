"""A model's piece of work: its driver, run on some consecutive rows of a call."""

from __future__ import annotations

from treecomp.compiler.interface import COLUMN, DRIVER, SPARSE_TYPE
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.threads.tables import ROW_PIECES


def emit_row_piece(f: Function) -> None:
    """Emit a DO_PIECE whose context is a ROW_PIECES."""
    call = f.arguments.context.cast(ROW_PIECES).at(0)
    first_rows = Pointer.from_address(call.first_rows, I64) + f.arguments.piece
    first_row = first_rows[0]
    with scratch(f, {"columns": (COLUMN, call.column_count)}) as memory:
        with f.range(0, call.column_count) as index:
            _skip_rows(Pointer.from_address(call.columns, COLUMN) + index, first_row, memory.columns + index)
        status = f.call(
            call.driver,
            DRIVER,
            tables=Pointer.from_address(call.tables),
            tree_code=Pointer.from_address(call.tree_code),
            first_iteration=call.first_iteration,
            end_iteration=call.end_iteration,
            columns=memory.columns,
            row_count=first_rows[1] - first_row,
            margins=Pointer.from_address(call.margins + first_row * call.margin_stride),
            mask_maker=f.null(),
            out=Pointer.from_address(call.out + first_row * call.out_stride),
            raw=call.raw,
        )
    f.finish(status)


def _skip_rows(source: Pointer, row_count: Value, destination: Pointer) -> None:
    """Copy a COLUMN, so that it starts that many rows later."""
    column = source.at(0)
    is_sparse = column.type == SPARSE_TYPE
    destination.at(0).store(
        address=is_sparse.select(column.address, column.address + row_count * column.stride),
        stride=is_sparse.select(column.stride + row_count, column.stride),
        type=column.type,
        validity=(column.validity != 0).select(column.validity + row_count, 0),
    )
