"""The loops over single rows: read a row, start its sums, run the row kernel, and apply the link function.

Each is a function of its own, so that only calls with single rows have the row kernel's arrays on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace

from llvmlite import ir

from treecomp.compiler.binning.emit_gather import read_row
from treecomp.compiler.combinations.emit import COMBINATION_KEYS
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.interface import DRIVER, FLOAT_TYPES, MATRIX_DRIVER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit import SCORE_ROW, row_scratch
from treecomp.compiler.sparse.emit_keys import SPARSE_KEYS

COLUMN_ROWS = Signature(I64, **DRIVER.parameters, first_row=I64)

_STACK_BYTES = 8192  # For a single row, `malloc` would be a noticeable part of the time.


def emit_row_loops(module: ir.Module, driver: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    """Emit `driver`_column_rows, `driver`_matrix_rows, and for sparse rows `driver`_sparse_rows."""

    def start(suffix: str, signature: Signature) -> DriverCall:
        f = Function(module, f"{driver}_{suffix}", signature)
        f.make_internal()
        f.never_inline()
        return DriverCall(f, config, callees)

    _column_rows(start("column_rows", COLUMN_ROWS))
    _matrix_rows(start("matrix_rows", MATRIX_DRIVER))
    if config.sparse:
        _sparse_rows(start("sparse_rows", COLUMN_ROWS))


def _column_rows(call: DriverCall) -> None:
    with _rows(call, call.args.first_row) as (row, memory):
        read_row(call.f, call.args.columns, call.model.column_count, row, memory.values)


def _sparse_rows(call: DriverCall) -> None:
    columns = call.args.columns
    with _rows(call, call.args.first_row, has_keys=True) as (row, memory):
        call.run("sparse_keys", SPARSE_KEYS, columns=columns, row=row, values=memory.values, keys=memory.keys)


def _matrix_rows(call: DriverCall) -> None:
    args = call.args
    features = call.model.features
    column_count = call.model.column_count
    with _rows(call, 0) as (row, memory):
        row_address = args.address + row * args.row_stride
        for case in call.f.switch(args.column_type, FLOAT_TYPES):
            cells = Pointer.from_address(row_address, Type.of(case.dtype))
            with call.f.range(0, column_count) as column:
                cell = cells.plus_bytes(features[column].to(I64) * args.column_stride)
                memory.values[column] = cell[0].to(F64)


@contextmanager
def _rows(
    call: DriverCall, first_row: Index, *, has_keys: bool = False
) -> Iterator[tuple[Value, SimpleNamespace]]:
    """Score the rows from `first_row` on, and return the status. The body stores a row's values or keys."""
    f = call.f
    arrays = {"sums": (call.sum_type, call.sum_count), **row_scratch(call.args.tables)}
    with (
        scratch(f, arrays, stack_bytes=_STACK_BYTES) as memory,
        f.range(first_row, call.args.row_count) as row,
    ):
        yield row, memory
        if call.config.refuses_missing and not has_keys:
            call.check_present(memory.values, call.model.column_count)
        if call.config.combinations:
            call.run("combination_keys", COMBINATION_KEYS, values=memory.values, keys=memory.keys)
        call.start_sums(memory.sums, output_stride=1, first_row=row, row_count=1)
        call.run("row", SCORE_ROW, has_keys=has_keys, **vars(memory))
        call.store_results(memory.sums, output_stride=1, first_row=row, row_count=1)
    f.finish(call.status.value)
