"""The sharing drivers, which cut a call's rows into pieces and run a model's own driver on each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from treecomp.compiler.interface import COLUMN, DRIVER, MATRIX_DRIVER, SPARSE_TYPE
from treecomp.compiler.llvm.function import Argument, Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.threads.emit_pieces import call_in_pieces
from treecomp.compiler.threads.tables import SHARING, THREADS


def emit_sharing_drivers(module: ir.Module, prefix: str) -> None:
    """Emit `prefix`_driver and `prefix`_matrix."""
    with _sharing(module, f"{prefix}_matrix", MATRIX_DRIVER) as (f, sharing):
        args = f.arguments
        address = args.address + args.first * args.row_stride
        f.finish(f.forward(sharing.matrix_driver, MATRIX_DRIVER, **_own_part(f, sharing), address=address))

    with _sharing(module, f"{prefix}_driver", DRIVER) as (f, sharing):
        args = f.arguments
        margins = args.margins.plus_bytes(args.first * sharing.margin_stride)
        with scratch(f, {"columns": (COLUMN, sharing.column_count)}) as memory:
            with f.range(0, sharing.column_count) as index:
                _skip_rows(args.columns.at(index), args.first, memory.columns.at(index))
            status = f.forward(
                sharing.driver, DRIVER, **_own_part(f, sharing), columns=memory.columns, margins=margins
            )
        f.finish(status)


@contextmanager
def _sharing(module: ir.Module, name: str, signature: Signature) -> Iterator[tuple[Function, Record]]:
    """Emit a driver that shares out its rows. The body emits the function that gets some of them."""
    some_rows = Signature(I64, **signature.parameters, first=I64, count=I64)
    callee = Function(module, f"{name}_rows", some_rows)
    callee.make_internal()
    yield callee, callee.arguments.tables.cast(SHARING).at(0)

    f = Function(module, name, signature)
    sharing = f.arguments.tables.cast(SHARING).at(0)
    threads = Pointer.from_address(sharing.threads, THREADS)
    f.finish(
        call_in_pieces(
            f, callee.name, some_rows, threads, sharing.tile_rows, first=0, count=f.arguments.row_count
        )
    )


def _own_part(f: Function, sharing: Record) -> dict[str, Argument]:
    """Return what both of the model's drivers get in place of the whole call's arguments."""
    args = f.arguments
    out = args.out.plus_bytes(args.first * sharing.out_stride)
    return {"tables": Pointer.from_address(sharing.tables), "row_count": args.count, "out": out}


def _skip_rows(column: Record, row_count: Value, copy: Record) -> None:
    """Copy a COLUMN, so that it starts that many rows later."""
    is_sparse = column.type == SPARSE_TYPE
    copy.store(
        address=is_sparse.select(column.address, column.address + row_count * column.stride),
        stride=is_sparse.select(column.stride + row_count, column.stride),
        type=column.type,
        validity=(column.validity != 0).select(column.validity + row_count, 0),
    )
