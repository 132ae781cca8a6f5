"""The loops over single rows: read a row, start its sums, run the row kernel, and apply the link function.

Each is a function of its own, so that only calls with single rows have the row kernel's arrays on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace

from llvmlite import ir

from treecomp.compiler.binning.emit_gather import read_matrix_row, read_row
from treecomp.compiler.combinations.emit import COMBINATION_KEYS
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.interface import DRIVER, MATRIX_DRIVER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit import SCORE_ROW, row_scratch
from treecomp.compiler.sparse.emit_keys import SPARSE_KEYS

COLUMN_ROWS = Signature(I64, **DRIVER.parameters, first_row=I64)

_STACK_BYTES = 8192  # For a single row, `malloc` would be a noticeable part of the time.


def emit_column_rows(module: ir.Module, name: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    call = DriverCall(_private_function(module, name, COLUMN_ROWS), config, callees)
    with _rows(call, call.args.first_row) as (row, memory):
        read_row(call.f, call.args.columns, call.model.column_count, row, memory.values)
    call.f.finish(call.status.value)


def emit_sparse_rows(module: ir.Module, name: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    call = DriverCall(_private_function(module, name, COLUMN_ROWS), config, callees)
    with _rows(call, call.args.first_row, has_keys=True) as (row, memory):
        call.run(
            "sparse_keys",
            SPARSE_KEYS,
            columns=call.args.columns,
            row=row,
            values=memory.values,
            keys=memory.keys,
        )
    call.f.finish(call.status.value)


def emit_matrix_rows(module: ir.Module, name: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    call = DriverCall(_private_function(module, name, MATRIX_DRIVER), config, callees)
    args = call.args
    features = call.model.features
    column_count = call.model.column_count
    with _rows(call, 0) as (row, memory):
        row_address = args.address + row * args.row_stride
        read_matrix_row(
            call.f, row_address, args.column_stride, args.column_type, features, column_count, memory.values
        )
    call.f.finish(call.status.value)


def _private_function(module: ir.Module, name: str, signature: Signature) -> Function:
    f = Function(module, name, signature)
    f.make_internal()
    f.never_inline()
    return f


@contextmanager
def _rows(
    call: DriverCall, first_row: Index, *, has_keys: bool = False
) -> Iterator[tuple[Value, SimpleNamespace]]:
    """Loop over the rows from `first_row` on. The body stores a row's values or keys, for scoring."""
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
        call.run(
            "row",
            SCORE_ROW,
            first_iteration=call.iterations.first,
            end_iteration=call.iterations.end,
            has_keys=has_keys,
            **vars(memory),
        )
        call.store_results(memory.sums, output_stride=1, first_row=row, row_count=1)
