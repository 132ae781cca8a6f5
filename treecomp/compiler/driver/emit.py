"""The driver's two entries: one takes a list of columns, and one a matrix.

The second only describes the matrix's used columns and calls the first. For features 0 and 2 of a row-major
float64 matrix with three features, they are (address, stride 24) and (address + 16, stride 24).
"""

from __future__ import annotations

from collections.abc import Mapping

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.driver.emit_blocks import explain_blocks, traverse_blocks
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.driver.emit_rows import COLUMN_ROWS, emit_row_loops
from treecomp.compiler.driver.emit_tiles import walk_tiles
from treecomp.compiler.interface import COLUMN, DRIVER, MATRIX_DRIVER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.table_view import TableView

_SHARED_BLOCK_GAIN = 4  # A short block with shared masks pays from this many times fewer rows.


def emit_driver(module: ir.Module, name: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    """Emit `name`, a DRIVER, and `name`_matrix, a MATRIX_DRIVER."""
    if config.has_row_kernel:
        emit_row_loops(module, name, config, callees)
    call = DriverCall(Function(module, name, DRIVER), config, callees)
    if config.refuses_values and config.sparse:
        call.check_sparse_rows()
    if config.walk:
        walk_tiles(call)
    elif config.task == "scores":
        _score(call)
    elif config.task == "leaves":
        traverse_blocks(call, call.args.row_count)
    else:
        explain_blocks(call)
    call.f.finish(call.status.value)
    _emit_matrix_driver(module, name, config)


def _score(call: DriverCall) -> None:
    f = call.f
    row_count = call.args.row_count
    with f.when(call.args.few_rows.address() != 0):
        f.finish(f.forward(f"{f.name}_column_rows", COLUMN_ROWS, first_row=0))
    rest = row_count & (call.config.block_rows - 1)
    row_kernel_below = call.model.row_kernel_below
    if call.config.sparse:
        row_kernel_below = call.has_sparse_rows.select(call.sparse.row_kernel_below, row_kernel_below)
    # In an ensemble a block needs no binning, and the row kernel's tables would come from memory.
    has_mask_maker = call.args.mask_maker.address() != 0
    row_kernel_below = has_mask_maker.select(row_kernel_below / _SHARED_BLOCK_GAIN, row_kernel_below)
    rows_in_blocks = (rest < row_kernel_below).select(row_count - rest, row_count)
    with f.when(rows_in_blocks > 0):
        traverse_blocks(call, rows_in_blocks)
    with f.when((rows_in_blocks < row_count) & (call.status.value == 0)):
        if call.config.sparse:
            with f.when(call.has_sparse_rows):
                f.finish(f.forward(f"{f.name}_sparse_rows", COLUMN_ROWS, first_row=rows_in_blocks))
        f.finish(f.forward(f"{f.name}_column_rows", COLUMN_ROWS, first_row=rows_in_blocks))


def _emit_matrix_driver(module: ir.Module, driver: str, config: KernelConfig) -> None:
    f = Function(module, f"{driver}_matrix", MATRIX_DRIVER)
    args = f.arguments
    model = TableView(args.tables, ModelTables)
    features = model.features
    column_count = model.column_count
    if config.has_row_kernel:
        # For a wide row, describing its columns would take longer than reading them.
        with f.when(args.row_count < model.row_kernel_below):
            f.finish(f.forward(f"{driver}_matrix_rows", MATRIX_DRIVER))

    with scratch(f, {"columns": (COLUMN, column_count)}) as memory:
        with f.range(0, column_count) as column:
            address = args.address + features[column].to(I64) * args.column_stride
            memory.columns.at(column).store(
                address=address, stride=args.row_stride, type=args.column_type, validity=0
            )
        status = f.forward(
            driver, DRIVER, columns=memory.columns, margins=f.null(), mask_maker=f.null(), few_rows=f.null()
        )
    f.finish(status)
