"""Score each row with its own member, which stages just its own columns of just its own rows.

Rows are sorted by member first, so that each gets whole blocks:

    members   1 0 1 0 0        order   1 3 4 | 0 2
"""

from __future__ import annotations

import math
from types import SimpleNamespace

from treecomp.compiler.binning.emit_gather import read_listed_rows
from treecomp.compiler.ensemble.emit_convert import convert_in_place
from treecomp.compiler.ensemble.emit_member import MemberLoop, describe_column
from treecomp.compiler.ensemble.tables import SCORE_ROUTED
from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64, I64, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.threads.emit_pieces import call_in_pieces

_FEWEST_SORTED_ROWS = 32  # Sorting takes a pass over all the members, and fewer rows fill no block.
_STACK_BYTES = 2048
_PIECE_ROWS = 64


def emit_sort_rows(f: Function) -> None:
    """Emit a counting sort. Rows that have no member come last."""
    args = f.arguments
    with f.when(args.end_row - args.first_row < _FEWEST_SORTED_ROWS):
        with f.range(args.first_row, args.end_row) as row:
            args.order[row - args.first_row] = row
        f.finish(0)

    with scratch(f, {"starts": (I64, args.member_count + 1)}) as memory:
        f.zero(memory.starts, args.member_count + 1)
        with f.range(args.first_row, args.end_row) as row:
            memory.starts[_member_of(f, row, args.member_count)] += 1
        earlier_rows = f.variable(0)
        with f.range(0, args.member_count + 1) as member:
            row_count = memory.starts[member]
            memory.starts[member] = earlier_rows.value
            earlier_rows.value += row_count
        with f.range(args.first_row, args.end_row) as row:
            start = memory.starts + _member_of(f, row, args.member_count)
            position = start[0]
            args.order[position] = row
            start[0] = position + 1
    f.finish(0)


def _member_of(f: Function, row: Value, member_count: Value) -> Value:
    """Return the index of the row's member, or `member_count` if it has none."""
    index: Value = f.arguments.members.cast(U32)[row].to(I64)
    return index.at_most(member_count)


class RoutedLoop(MemberLoop):
    def emit(self) -> None:
        """Emit the loop over the runs of rows in `order` that have one member."""
        f, args, plan = self.f, self.args, self.plan
        with f.when(args.threads.address() != 0):
            f.finish(call_in_pieces(f, f.name, SCORE_ROUTED, args.threads, _PIECE_ROWS, threads=f.null()))
        most_rows = args.count.at_most(plan.routed_rows)
        last_end = args.first + args.count
        arrays: Arrays = {
            "columns": (COLUMN, plan.most_columns),
            "staged": (F64, (~self.is_sparse).select(plan.most_columns * most_rows, 0)),
            "results": (F64, most_rows * self.width),
        }
        end = f.variable(args.first)
        with scratch(f, arrays, stack_bytes=_STACK_BYTES) as memory, f.loop() as runs:
            start = end.value
            runs.break_unless(start < last_end)
            rows = args.order + start
            index = _member_of(f, rows[0], plan.member_count)
            with f.loop() as run:
                end.value += 1
                run.break_unless(end.value < last_end.at_most(start + most_rows))
                run.break_unless(args.members[args.order[end.value]] == args.members[rows[0]])
            row_count = end.value - start
            with f.if_else(index < plan.member_count) as (scoring, without_member):
                with scoring:
                    self._score(memory, self.members.at(index), start, row_count)
                with without_member, f.range(0, row_count) as row, f.range(0, self.width) as output:
                    args.out[rows[row] * self.width + output] = math.nan
        f.finish(self.status.value)

    def _score(self, memory: SimpleNamespace, member: Record, start: Value, row_count: Value) -> None:
        f = self.f
        rows = self.args.order + start
        with f.if_else(self.is_sparse) as (sparse, dense):
            with sparse:
                self.describe_sparse(memory.columns, member, start)
            with dense, f.range(0, member.column_count) as column:
                index = self.column_indices[member.first_column + column]
                staged = self.staged_columns + index
                values = memory.staged + column * row_count
                source = f.stack(COLUMN, 1).at(0)
                self.describe_input(source, staged.at(0).input)
                read_listed_rows(f, source, rows, row_count, values)
                with f.when(index >= self.plan.input_count):
                    convert_in_place(
                        f, column=staged, recodings=self.recodings, values=values, count=row_count
                    )
                describe_column(memory.columns.at(column), values)

        for results in self.run(
            member, memory.columns, row_count, memory.results, mask_maker=f.null(), few_rows=f.null()
        ):
            with f.range(0, self.width) as output, f.range(0, row_count) as row:
                self.args.out[rows[row] * self.width + output] = results[row * self.width + output].to(F64)
