"""Score each row with its own member, which stages just its own columns of just its own rows.

member of each row   b a b a a        order  1 3 4 | 0 2
"""

from __future__ import annotations

from treecomp.compiler.binning.emit_gather import read_listed_rows
from treecomp.compiler.ensemble.emit_member import (
    describe_column,
    describe_matrix,
    each_result_type,
    run_member,
)
from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64


def emit_score_routed(f: Function) -> None:
    args = f.arguments
    arrays: Arrays = {
        "columns": (COLUMN, args.most_columns),
        "staged": (F64, args.most_columns * args.most_rows),
        "results": (F64, args.most_rows * args.width),
    }
    status = f.variable(0)
    with scratch(f, arrays) as memory, f.each(args.members, 0, args.member_count) as member:
        rows = args.order + member.first_row
        row_count = member.end_row - member.first_row
        column_numbers = args.column_numbers + member.first_column
        with f.if_else(args.is_sparse != 0) as (sparse, dense):
            with sparse:
                describe_matrix(memory.columns, args.columns.at(column_numbers[0]), member.first_row)
            with dense, f.range(0, member.column_count) as column:
                values = memory.staged + column * row_count
                read_listed_rows(f, args.columns.at(column_numbers[column]), rows, row_count, values)
                describe_column(memory.columns.at(column), values)

        status.value |= run_member(f, member, memory.columns, row_count, memory.results, mask_maker=f.null())
        for results in each_result_type(f, member, memory.results):
            with f.range(0, args.width) as output, f.range(0, row_count) as index:
                args.out[rows[index] * args.width + output] = results[index * args.width + output].to(F64)
    f.finish(status.value)
