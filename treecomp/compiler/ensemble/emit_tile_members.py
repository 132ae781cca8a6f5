"""Run some members on a staged tile, with its shared ranks for blocks or its shared keys for few rows."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace

from treecomp.compiler.ensemble.emit_member import MemberLoop, describe_column, each_vector, weight_of
from treecomp.compiler.ensemble.emit_prefetch import prefetch_tables, row_tables
from treecomp.compiler.ensemble.tables import (
    LOADED_PLAN,
    MEMBER_IN_TILE,
    NO_ARRAY,
    SHARE_KEYS,
    SQUAD,
    SQUAD_MEMBERS,
)
from treecomp.compiler.interface import COLUMN, FEW_ROWS, MAKE_MASKS, MASK_MAKER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, U8, U32, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.tables import KEYS_PER_LINE
from treecomp.compiler.table_view import TableView

# What has no comment is as in SCORE_TILES.
SCORE_MEMBERS = Signature(
    I64,
    ensemble=PointerTo(LOADED_PLAN),
    columns=PointerTo(COLUMN),
    is_sparse=I64,
    raw=I64,
    weights=PointerTo(F64),
    first_row=I64,  # The tile.
    row_count=I64,
    staged=PointerTo(F64),
    digit_masks=POINTER,  # Null if the members bin for themselves.
    has_few_rows=I64,  # Whether they take their row kernels.
    first=I64,  # The members.
    count=I64,
    out=PointerTo(F64),  # For the tile's first row.
    member_stride=I64,
)
# Adds stored results to a sum, member by member.
ADD_RESULTS = Signature(
    I64,
    results=PointerTo(F64),
    weights=PointerTo(F64),
    first_member=I64,
    member_count=I64,
    member_stride=I64,
    first=I64,  # Among one member's results.
    count=I64,
    out=PointerTo(F64),
)

_SHARED_KEYS_GAIN = 4  # A member takes about so many times as long to make its own.


class TileMembers(MemberLoop):
    def __init__(self, f: Function, callees: Mapping[str, str]) -> None:
        super().__init__(f)
        f.make_internal()
        self._callees = callees
        self._has_few_rows = self.args.has_few_rows != 0

    def emit(self) -> None:
        f, args, plan = self.f, self.args, self.plan
        keyed_rows = self._has_few_rows.select(args.row_count, 0)
        arrays: Arrays = {
            "columns": (COLUMN, plan.most_columns),  # Of one member, like the next.
            "results": (F64, args.row_count * self.width),
            "keys": (U8, keyed_rows * plan.most_squad_keys + KEYS_PER_LINE),  # Of one squad, like the next.
            "ranks": (U32, keyed_rows * plan.most_squad_channels),
        }
        end = args.first + args.count
        with (
            scratch(f, arrays) as memory,
            f.range(args.first & -SQUAD_MEMBERS, end, SQUAD_MEMBERS) as squad_start,
        ):
            squad = self.data(plan.squads, SQUAD) + squad_start / SQUAD_MEMBERS
            members = squad_start.at_least(args.first), (squad_start + SQUAD_MEMBERS).at_most(end)
            shares_keys = (
                self._has_few_rows & (squad.at(0).key_count != 0) & self._are_enough(squad_start, *members)
            )
            with f.when(shares_keys):
                data = self.data(f.constant(0)).address()
                working = {"ranks": memory.ranks, "keys": memory.keys}
                f.forward(self._callees["shared_keys"], SHARE_KEYS, data=data, squad=squad, **working)
            with f.range(*members) as index, f.when(weight_of(f, index) != 0):
                self._score(memory, squad.at(0), index, shares_keys)
        f.finish(self.status.value)

    def _are_enough(self, squad_start: Value, first: Value, end: Value) -> Value:
        """Tell whether enough of a squad will run, among those members, to pay for the keys of all."""
        f = self.f
        running_count = f.variable(end - first)
        with f.when(self.args.weights.address() != 0), f.range(first, end) as index:
            running_count.value -= (self.args.weights[index] == 0).to(I64)
        squad_size = (self.plan.member_count - squad_start).at_most(SQUAD_MEMBERS)
        are_enough: Value = running_count.value * _SHARED_KEYS_GAIN >= squad_size
        return are_enough

    def _score(self, memory: SimpleNamespace, squad: Record, index: Value, shares_keys: Value) -> None:
        f, args = self.f, self.args
        member = self.members.at(index)
        next_tables, later_tables = (
            self.data(self.members.at((index + ahead).at_most(self.plan.member_count - 1)).tables)
            for ahead in (1, 2)
        )
        has_row_kernel = TableView(self.data(member.tables), ModelTables).row_kernel_below != 0
        takes_rows = self._has_few_rows & has_row_kernel
        gets_keys = takes_rows & shares_keys & (member.first_key != NO_ARRAY)
        prefetch_tables(f, next_tables, later_tables, makes_keys=~gets_keys)
        with f.when(~gets_keys | (member.reads_values != 0)):
            self._describe_columns(memory.columns, member)

        few_rows = f.stack(FEW_ROWS, 1)
        with f.when(takes_rows):
            ahead_start, ahead_end = row_tables(next_tables, args.row_count)
            few_rows.at(0).store(
                keys=gets_keys.select((memory.keys + member.first_key).address(), 0),
                key_stride=squad.key_count,
                ahead_start=ahead_start,
                ahead_end=(self.plan.are_cold != 0).select(ahead_end, 0),
            )
        given_rows = Pointer.from_address(takes_rows.select(few_rows.address(), 0))
        out = args.out + index * args.member_stride
        for results in self.run(
            member, memory.columns, args.row_count, memory.results, self._mask_maker(member), given_rows
        ):
            with f.if_else(args.member_stride == 0) as (adding, storing):
                with adding:
                    _add(f, results, weight_of(f, index), out, args.row_count * self.width)
                with storing:
                    for position, lanes in each_vector(f, args.row_count * self.width):
                        out.store_vector(position, results.load_vector(position, lanes).to(F64))

    def _describe_columns(self, columns: Pointer, member: Record) -> None:
        args = self.args
        indices = self.column_indices + member.first_column
        with self.f.if_else(self.is_sparse) as (sparse, dense):
            with sparse:
                self.describe_sparse(columns, member, args.first_row)
            with dense, self.f.range(0, member.column_count) as column:
                describe_column(columns.at(column), args.staged + indices[column] * args.row_count)

    def _mask_maker(self, member: Record) -> Pointer:
        """Return the MASK_MAKER that works from the tile's shared ranks, or null."""
        f = self.f
        digit_masks = self.args.digit_masks.address()
        in_tile = f.stack(MEMBER_IN_TILE, 1)
        maker = f.stack(MASK_MAKER, 1)
        shares_ranks = (digit_masks != 0) & (member.channel_count != 0)
        with f.when(shares_ranks):
            in_tile.at(0).store(
                channels=self.data(member.channels).address(),
                channel_count=member.channel_count,
                digit_offsets=self.data(member.digit_offsets).address(),
                digit_masks=digit_masks,
                masks_per_block=self.plan.masks_per_block,
            )
            make_masks = f.address_of(self._callees["shared_masks"], MAKE_MASKS)
            maker.at(0).store(function=make_masks, context=in_tile.address())
        return Pointer.from_address(shares_ranks.select(maker.address(), 0))


def emit_add_results(f: Function) -> None:
    f.make_internal()
    args = f.arguments
    with f.range(args.first_member, args.first_member + args.member_count) as index:
        weight = weight_of(f, index)
        with f.when(weight != 0):
            _add(
                f,
                args.results + (index * args.member_stride + args.first),
                weight,
                args.out + args.first,
                args.count,
            )
    f.finish(0)


def _add(f: Function, results: Pointer, weight: Value, sums: Pointer, count: Value) -> None:
    for index, lanes in each_vector(f, count):
        sums.store_vector(
            index, sums.load_vector(index, lanes) + results.load_vector(index, lanes).to(F64) * weight
        )
