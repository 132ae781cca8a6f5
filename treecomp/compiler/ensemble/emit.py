"""Stage a tile's columns, and run each member's driver on them.

For two members and two rows, with results 1 2 and 10 20:

    stored, with member_stride = 2           out = 1 2 10 20
    added, with the weights 1 and 0.5        out += 6 12
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from llvmlite import ir

from treecomp.compiler.binning.emit_gather import GATHER, staged_stride
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.emit_member import (
    describe_column,
    describe_matrix,
    each_result_type,
    prefetch_later_members,
    run_member,
)
from treecomp.compiler.ensemble.emit_routed import emit_score_routed
from treecomp.compiler.ensemble.tables import MEMBER_IN_TILE, SCORE_MEMBERS, SCORE_ROUTED, STAGE_COLUMNS
from treecomp.compiler.interface import COLUMN, MAKE_MASKS, MASK_MAKER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64
from treecomp.compiler.llvm.values import Value

_LANES = 8


def emit_ensemble(module: ir.Module, name: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    _emit_stage_columns(Function(module, f"{name}_stage", STAGE_COLUMNS), config, callees["gather"])
    _emit_score_members(Function(module, name, SCORE_MEMBERS), callees["shared_masks"])
    emit_score_routed(Function(module, f"{name}_routed", SCORE_ROUTED))


def _emit_stage_columns(f: Function, config: KernelConfig, gather: str) -> None:
    args = f.arguments
    stride = staged_stride(config)
    with (
        scratch(f, {"gathered": (F64, COLUMNS_PER_GROUP * stride)}) as memory,
        f.range(0, args.row_count, config.block_rows) as first_row,
        f.range(0, args.column_count, COLUMNS_PER_GROUP) as first_column,
    ):
        row_count = (args.row_count - first_row).at_most(config.block_rows)
        column_count = (args.column_count - first_column).at_most(COLUMNS_PER_GROUP)
        f.call(
            gather,
            GATHER,
            columns=args.columns + first_column,
            column_count=column_count,
            first_row=first_row,
            row_count=row_count,
            staged=memory.gathered,
        )
        with f.range(0, column_count) as column:
            staged = args.staged + (first_column + column) * args.row_count + first_row
            for row, lanes in _each_vector(f, row_count):
                staged.store_vector(row, memory.gathered.load_vector(column * stride + row, lanes))
    f.finish(0)


def _emit_score_members(f: Function, shared_masks: str) -> None:
    args = f.arguments
    arrays: Arrays = {"columns": (COLUMN, args.most_columns), "results": (F64, args.row_count * args.width)}
    status = f.variable(0)
    in_tile = f.stack(MEMBER_IN_TILE, 1)
    in_tile.at(0).store(digit_masks=args.digit_masks, masks_per_block=args.masks_per_block)
    mask_maker = f.stack(MASK_MAKER, 1)
    mask_maker.at(0).store(function=f.address_of(shared_masks, MAKE_MASKS), context=in_tile.address())
    with scratch(f, arrays) as memory, f.range(0, args.member_count) as number:
        member = args.members.at(number)
        prefetch_later_members(f, args.members, number, args.member_count)
        _describe_columns(f, member, memory.columns)
        in_tile.at(0).store(member=member.pointer.address())
        maker_address = (member.channel_count != 0).select(mask_maker.address(), 0)
        status.value |= run_member(
            f, member, memory.columns, args.row_count, memory.results, Pointer.from_address(maker_address)
        )
        _deliver(f, member, memory.results, args.out + number * args.member_stride)
    f.finish(status.value)


def _describe_columns(f: Function, member: Record, columns: Pointer) -> None:
    args = f.arguments
    column_numbers = args.column_numbers + member.first_column
    with f.if_else(args.is_sparse != 0) as (sparse, dense):
        with sparse:
            describe_matrix(columns, args.staged.cast(COLUMN).at(column_numbers[0]), first_row=0)
        with dense, f.range(0, member.column_count) as column:
            describe_column(
                columns.at(column), args.staged.cast(F64) + column_numbers[column] * args.row_count
            )


def _deliver(f: Function, member: Record, results: Pointer, out: Pointer) -> None:
    """Widen a member's results to float64, and store or add them."""
    args = f.arguments
    weight = member.weight
    adds = args.adds != 0
    for typed_results in each_result_type(f, member, results):
        for index, lanes in _each_vector(f, args.row_count * args.width):
            values = typed_results.load_vector(index, lanes).to(F64)
            with f.if_else(adds) as (adding, storing):
                with adding:
                    out.store_vector(index, out.load_vector(index, lanes) + values * weight)
                with storing:
                    out.store_vector(index, values)


def _each_vector(f: Function, count: Value) -> Iterator[tuple[Value, int]]:
    """Use it in a `for`. It yields an index and how many values to take there: _LANES, and then one."""
    vector_count = count & -_LANES
    with f.range(0, vector_count, _LANES) as index:
        yield index, _LANES
    with f.range(vector_count, count) as index:
        yield index, 1
