"""Score each row with its own member. Rows are sorted by member, so that each gets whole blocks.

members   1 0 1 0 0        order   1 3 4 | 0 2
"""

from __future__ import annotations

import math
from types import SimpleNamespace

from llvmlite import ir

from treecomp.compiler.ensemble.emit_member import describe_column, each_result_type, run_member
from treecomp.compiler.ensemble.tables import MEMBER
from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.float_mode import ensure_default_float_mode
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.library.emit_members import convert, locate_member, result_width
from treecomp.exporting.library.interface import ENSEMBLE_PREDICTORS, INVALID_ARGUMENT, NOT_FOUND
from treecomp.exporting.library.plan_members import EnsemblePlan
from treecomp.runtime.ensemble.routed_tiles import TILE_ROWS, rows_in_part

_FEWEST_SORTED_ROWS = 32  # Sorting takes a pass over all the members, and fewer rows fill no block.
_SCORE_PART = "treecomp.score_part"
# Scores the listed rows with one member. `staged`, `columns` and `results` are its working memory.
_SCORE_PART_SIGNATURE = Signature(
    I64,
    member_number=I64,
    rows=PointerTo(F64),
    row_numbers=PointerTo(I64),
    row_count=I64,
    raw=I64,
    out=PointerTo(F64),
    staged=PointerTo(F64),
    columns=PointerTo(COLUMN),
    results=PointerTo(F64),
)


def emit_routed_predictor(module: ir.Module, prefix: str, plan: EnsemblePlan) -> None:
    _emit_score_part(Function(module, _SCORE_PART, _SCORE_PART_SIGNATURE), plan)
    f = Function(module, f"{prefix}_predict_routed", ENSEMBLE_PREDICTORS["predict_routed"].signature)
    ensure_default_float_mode(f)
    args = f.arguments
    count = args.count.to(I64)
    with f.range(0, count) as row:
        member = args.members[row]
        with f.when((member < NOT_FOUND) | (member >= len(plan.members))):
            f.finish(INVALID_ARGUMENT)

    part_rows = count.at_most(rows_in_part(plan.most_columns))
    sorts = count >= _FEWEST_SORTED_ROWS
    arrays: Arrays = {
        "order": (I64, count.at_most(TILE_ROWS)),
        "starts": (I64, sorts.select(f.constant(len(plan.members) + 1), 0)),
        "staged": (F64, part_rows * plan.most_columns),
        "columns": (COLUMN, plan.most_columns),
        "results": (F64, part_rows * plan.raw_width),
    }
    status = f.variable(0)
    with scratch(f, arrays) as memory, f.range(0, count, TILE_ROWS) as first_row:
        end_row = count.at_most(first_row + TILE_ROWS)
        with f.if_else(sorts) as (many, few):
            with many:
                _sort_by_member(f, len(plan.members), first_row, end_row, memory.starts + 1, memory.order)
            with few, f.range(0, count) as row:
                memory.order[row] = row
        status.value |= _score_runs(f, plan, memory, end_row - first_row, part_rows)
    f.finish(status.value.to(I32))


def _sort_by_member(
    f: Function, member_count: int, first_row: Value, end_row: Value, starts: Pointer, order: Pointer
) -> None:
    """A counting sort. `starts` is indexed by member, from NOT_FOUND on."""
    members = f.arguments.members
    with f.range(NOT_FOUND, member_count) as member:
        starts[member] = 0
    with f.range(first_row, end_row) as row:
        starts[members[row]] += 1
    earlier_rows = f.variable(0)
    with f.range(NOT_FOUND, member_count) as member:
        own_rows = starts[member]
        starts[member] = earlier_rows.value
        earlier_rows.value += own_rows
    with f.range(first_row, end_row) as row:
        start = starts + members[row]
        order[start[0]] = row
        start[0] += 1


def _score_runs(
    f: Function, plan: EnsemblePlan, memory: SimpleNamespace, row_count: Value, part_rows: Value
) -> Value:
    """Score each run of rows in `order` that have one member, in parts of at most `part_rows`."""
    args = f.arguments
    status = f.variable(0)
    end = f.variable(0)
    with f.loop() as runs:
        start = end.value
        runs.break_unless(start < row_count)
        member = args.members[memory.order[start]]
        with f.loop() as rows:
            end.value += 1
            rows.break_unless(end.value < row_count.at_most(start + part_rows))
            rows.break_unless(args.members[memory.order[end.value]] == member)
        part_status: Value = f.call(
            _SCORE_PART,
            _SCORE_PART_SIGNATURE,
            member_number=member.to(I64),
            rows=args.rows,
            row_numbers=memory.order + start,
            row_count=end.value - start,
            raw=(args.raw != 0).to(I64),
            out=args.out,
            staged=memory.staged,
            columns=memory.columns,
            results=memory.results,
        )
        status.value |= part_status
    return status.value


def _emit_score_part(f: Function, plan: EnsemblePlan) -> None:
    f.make_internal()
    args = f.arguments
    width = result_width(f, plan)
    with f.when(args.member_number == NOT_FOUND):
        with f.range(0, args.row_count) as index, f.range(0, width) as output:
            args.out[args.row_numbers[index] * width + output] = math.nan
        f.finish(0)

    member = f.stack(MEMBER, 1).at(0)
    locate_member(f, plan, args.member_number, member)
    column_numbers = plan.data.pointer_to(f, plan.column_numbers) + member.first_column
    with f.range(0, member.column_count) as column:
        reading = plan.data.pointer_to(f, plan.readings).at(column_numbers[column])
        cells = args.rows + reading.feature
        values = args.staged + column * args.row_count
        with f.range(0, args.row_count) as index:
            values[index] = cells[args.row_numbers[index] * plan.feature_count]
        with f.when(column_numbers[column] >= plan.unchanged_count):
            convert(f, reading, values, args.row_count)
        describe_column(args.columns.at(column), values)

    status = run_member(f, member, args.columns, args.row_count, args.results, mask_maker=f.null())
    for results in each_result_type(f, member, args.results):
        with f.range(0, args.row_count) as index, f.range(0, width) as output:
            args.out[args.row_numbers[index] * width + output] = results[index * width + output].to(F64)
    f.finish(status)
