"""The loops over few rows: make their keys, start their sums, run the row kernel, and apply the link.

Each is a function of its own, so that only calls with few rows have the row kernel's arrays on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from llvmlite import ir

from treecomp.compiler.binning.emit_gather import read_row
from treecomp.compiler.binning.tables import CategoricalTables
from treecomp.compiler.combinations.emit import COMBINATION_KEYS
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.interface import DRIVER, FEW_ROWS, FLOAT_TYPES, MATRIX_DRIVER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F64, I64, U8, U32, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit import SCORE_ROWS
from treecomp.compiler.row.emit_bins import ROW_KEYS
from treecomp.compiler.row.tables import KEYS_PER_LINE, RowBinTables, RowTables
from treecomp.compiler.sparse.emit_keys import SPARSE_KEYS
from treecomp.compiler.table_view import TableView

COLUMN_ROWS = Signature(I64, **DRIVER.parameters, first_row=I64)

_CELLS_AT_ONCE = 4
_STACK_BYTES = 2560  # For a single row, `malloc` would be a noticeable part of the time.


class _Row(NamedTuple):
    number: Value  # In the call.
    values: Pointer
    keys: Pointer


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
    f = call.f
    config = call.config
    none = f.stack(FEW_ROWS, 1)
    none.at(0).store(keys=0, ahead_start=0, ahead_end=0)
    given_address = call.args.few_rows.address()
    given = Pointer.from_address((given_address != 0).select(given_address, none.address()), FEW_ROWS).at(0)
    has_keys = given.keys != 0
    with _rows(call, call.args.first_row, has_keys, (given.ahead_start, given.ahead_end)) as row:
        with f.when(has_keys):
            keys = Pointer.from_address(given.keys + row.number * given.key_stride)
            key_count = TableView(call.args.tables, RowBinTables).numeric_count
            with f.range(0, key_count, KEYS_PER_LINE) as key:
                row.keys.store_vector(key, keys.load_vector(key, KEYS_PER_LINE))
        with nullcontext() if config.reads_values else f.when(~has_keys):
            read_row(f, call.args.columns, call.model.column_count, row.number, row.values)
            call.check_row(row.values)


def _sparse_rows(call: DriverCall) -> None:
    columns = call.args.columns
    with _rows(call, call.args.first_row, has_keys=call.f.constant(1, BOOL)) as row:
        call.run(
            "sparse_keys", SPARSE_KEYS, columns=columns, row=row.number, values=row.values, keys=row.keys
        )


def _matrix_rows(call: DriverCall) -> None:
    args = call.args
    features = call.model.features
    column_count = call.model.column_count
    with _rows(call, 0, has_keys=call.f.constant(0, BOOL)) as row:
        row_address = args.address + row.number * args.row_stride
        for case in call.f.switch(args.column_type, FLOAT_TYPES):
            cells = Pointer.from_address(row_address, Type.of(case.dtype))
            for column in call.f.unrolled(call.f.constant(0), column_count, _CELLS_AT_ONCE):
                cell = cells.plus_bytes(features[column].to(I64) * args.column_stride)
                row.values[column] = cell[0].to(F64)
        call.check_row(row.values)


@contextmanager
def _rows(
    call: DriverCall, first_row: Index, has_keys: Value, ahead: tuple[Index, Index] = (0, 0)
) -> Iterator[_Row]:
    """Score the rows from `first_row` on, and return the status.

    The body stores a row's values, and with `has_keys` its numeric keys. `ahead` is as in FEW_ROWS.
    """
    f = call.f
    config = call.config
    tables = call.args.tables
    row_count = call.args.row_count - first_row
    pass_rows = row_count.at_most(TableView(tables, RowTables).rows_per_pass)
    key_stride = TableView(tables, RowBinTables).key_stride
    code_count = TableView(tables, CategoricalTables).channel_count
    column_count = call.model.column_count
    arrays: Arrays = {
        "sums": (call.sum_type, pass_rows * call.sum_count),
        "values": (F64, pass_rows * column_count if config.linear else column_count),
        "codes": (U32, pass_rows * code_count),
        "keys": (U8, pass_rows * key_stride),
        "key_chunks": (U8, pass_rows * key_stride),
    }
    with (
        scratch(f, arrays, stack_bytes=_STACK_BYTES) as memory,
        f.pieces(row_count, pass_rows) as (start, count),
    ):
        with f.range(0, count) as offset:
            values = memory.values + offset * column_count if config.linear else memory.values
            row = _Row(start + first_row + offset, values, memory.keys + offset * key_stride)
            yield row
            codes = memory.codes + offset * code_count
            with nullcontext() if config.categorical else f.when(~has_keys):
                call.run(
                    "row_keys",
                    ROW_KEYS,
                    values=values,
                    has_numeric_keys=has_keys.to(I64),
                    keys=row.keys,
                    codes=codes,
                )
            if config.combinations:
                call.run("combination_keys", COMBINATION_KEYS, values=values, keys=row.keys)
            call.start_sums(memory.sums + offset * call.sum_count, 1, row.number, row_count=1)
        call.run("row", SCORE_ROWS, row_count=count, ahead_start=ahead[0], ahead_end=ahead[1], **vars(memory))
        # Sums are held row by row here, and the link wants them output by output. With one, that is the same.
        rows_at_once = (call.sum_count == 1).select(count, 1)
        with f.range(0, count, rows_at_once) as offset:
            sums = memory.sums + offset * call.sum_count
            call.store_results(sums, rows_at_once, start + first_row + offset, rows_at_once)
    f.finish(call.status.value)
