"""Run the members on the same rows: stage a tile's columns, rank them, and call each member's driver.

For two members and two rows, with results 1 2 and 10 20:

    stored, with member_stride = 2           out = 1 2 10 20
    summed, with the weights 1 and 0.5       out = 6 12
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from treecomp.compiler.binning.emit_gather import GATHER, staged_stride
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.emit_convert import convert_in_place
from treecomp.compiler.ensemble.emit_member import MemberLoop, describe_column, prefetch_tables, row_tables
from treecomp.compiler.ensemble.tables import (
    FEWEST_RANKED_ROWS,
    MEMBER_IN_TILE,
    NO_ARRAY,
    RANK_COLUMN,
    SHARE_KEYS,
    SHARED_CHANNEL,
    SQUAD,
)
from treecomp.compiler.interface import COLUMN, FEW_ROWS, MAKE_MASKS, MASK_MAKER
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64, I64, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.tables import KEYS_PER_LINE

_LANES = 8


class TileLoop(MemberLoop):
    def __init__(self, f: Function, config: KernelConfig, callees: Mapping[str, str]) -> None:
        super().__init__(f)
        self._config = config
        self._callees = callees
        self._sums = self.args.member_stride == 0

    def emit(self) -> None:
        f, args, plan = self.f, self.args, self.plan
        config = self._config
        shares_ranks = self._sharing_pays()
        tile_rows = args.row_count.at_most(plan.tile_rows)
        block_count = tile_rows.rounded_up(config.block_rows) / config.block_rows
        # A longer call's last few rows are left to the members.
        self._has_few_rows = (args.row_count < plan.row_kernel_below) & ~self.is_sparse
        keyed_rows = self._has_few_rows.select(tile_rows, 0)
        arrays: Arrays = {
            "active": (I64, plan.member_count + 1),  # The members that have a weight.
            "is_read": (U8, plan.staged_count),  # By one of those.
            "inputs": (COLUMN, plan.input_count),  # Those that are read, like the next.
            "input_indices": (I64, plan.input_count),
            "columns": (COLUMN, plan.most_columns),  # Of one member, like the next.
            "results": (F64, tile_rows * self.width),
            "gathered": (F64, COLUMNS_PER_GROUP * staged_stride(config)),
            "staged": (F64, tile_rows * plan.staged_count),
            "keys": (U8, keyed_rows * plan.most_squad_keys + KEYS_PER_LINE),
            "ranks": (U32, keyed_rows * plan.most_squad_channels),
            "digit_masks": (
                U8,
                shares_ranks.select(block_count * plan.masks_per_block * config.mask_bytes, 0),
            ),
        }
        with scratch(f, arrays) as memory:
            active_count = self._list_active(memory)
            read_count = self._list_inputs(memory, active_count)
            with f.pieces(args.row_count, tile_rows) as (first_row, row_count):
                with f.when(~self.is_sparse):
                    self._stage(memory, read_count, first_row, row_count)
                with f.when(shares_ranks):
                    self._rank(memory, row_count)
                out = args.out + first_row * self.width
                with f.when(self._sums):
                    for index, lanes in _each_vector(f, row_count * self.width):
                        out.fill(index, lanes, 0)
                self._run_members(memory, active_count, shares_ranks, first_row, row_count)
                with f.when(self._sums):
                    for index, lanes in _each_vector(f, row_count * self.width):
                        out.store_vector(index, out.load_vector(index, lanes) / args.divisor)
        f.finish(self.status.value)

    def _weight(self, index: Value) -> Value:
        weight = self.f.variable(self.f.constant(1, F64))
        with self.f.when(self.args.weights.address() != 0):
            weight.value = self.args.weights[index]
        value: Value = weight.value
        return value

    def _sharing_pays(self) -> Value:
        f = self.f
        saved_cycles = f.variable(f.constant(0, F64))
        may_share = (
            (self.args.row_count >= FEWEST_RANKED_ROWS) & (self.plan.channel_count != 0) & ~self.is_sparse
        )
        with f.when(may_share), f.range(0, self.plan.member_count) as index:
            member = self.members.at(index)
            takes_blocks = (self._weight(index) != 0) & (self.args.row_count >= member.row_kernel_below)
            saved_cycles.value += takes_blocks.select(member.saved_cycles, 0)
        pays: Value = saved_cycles.value > self.plan.ranking_cycles
        return pays

    def _list_active(self, memory: SimpleNamespace) -> Value:
        """List the members whose weight is not zero, and return how many there are."""
        count = self.f.variable(0)
        with self.f.range(0, self.plan.member_count) as index:
            memory.active[count.value] = index
            count.value += (self._weight(index) != 0).to(I64)
        return count.value

    def _list_inputs(self, memory: SimpleNamespace, active_count: Value) -> Value:
        """Mark the staged columns that are read, list the input's among them, and return how many those are.

        For a few rows, staging them all is quicker than finding out.
        """
        f, plan = self.f, self.plan
        skips = (
            (active_count < plan.member_count) & (self.args.row_count >= FEWEST_RANKED_ROWS) & ~self.is_sparse
        )
        f.call_external("memset", I64, memory.is_read, (~skips).to(I64), plan.staged_count)
        with f.when(skips), f.range(0, active_count) as position:
            member = self.members.at(memory.active[position])
            with f.range(0, member.column_count) as column:
                index = self.column_indices[member.first_column + column]
                memory.is_read[index] = 1
                memory.is_read[self.staged_columns.at(index).input] = 1
        count = f.variable(0)
        with f.range(0, plan.input_count) as index, f.when(memory.is_read[index] != 0):
            self.describe_input(memory.inputs.at(count.value), index)
            memory.input_indices[count.value] = index
            count.value += 1
        return count.value

    def _stage(self, memory: SimpleNamespace, read_count: Value, first_row: Value, row_count: Value) -> None:
        f, plan = self.f, self.plan
        stride = staged_stride(self._config)
        with (
            f.pieces(row_count, self._config.block_rows) as (block_start, block_count),
            f.pieces(read_count, COLUMNS_PER_GROUP) as (first_column, column_count),
        ):
            f.call(
                self._callees["gather"],
                GATHER,
                columns=memory.inputs + first_column,
                column_count=column_count,
                first_row=first_row + block_start,
                row_count=block_count,
                staged=memory.gathered,
            )
            with f.range(0, column_count) as column:
                staged = memory.staged + memory.input_indices[first_column + column] * row_count + block_start
                for row, lanes in _each_vector(f, block_count):
                    staged.store_vector(row, memory.gathered.load_vector(column * stride + row, lanes))

        with f.range(plan.input_count, plan.staged_count) as index, f.when(memory.is_read[index] != 0):
            record = self.staged_columns + index
            values = memory.staged + index * row_count
            unchanged = memory.staged + record.at(0).input * row_count
            f.call_external("memcpy", I64, values, unchanged, row_count * F64.itemsize)
            convert_in_place(f, column=record, recodings=self.recodings, values=values, count=row_count)

    def _rank(self, memory: SimpleNamespace, row_count: Value) -> None:
        f, plan = self.f, self.plan
        channels = self.data(plan.channels, SHARED_CHANNEL)
        with f.each(channels, 0, plan.channel_count) as channel, f.when(memory.is_read[channel.column] != 0):
            f.call(
                self._callees["shared_ranks"],
                RANK_COLUMN,
                channel=channel.pointer,
                bounds=self.data(plan.bounds, F64),
                staged=memory.staged,
                row_count=row_count,
                masks_per_block=plan.masks_per_block,
                digit_masks=memory.digit_masks,
            )

    def _run_members(
        self, memory: SimpleNamespace, count: Value, shares_ranks: Value, first_row: Value, row_count: Value
    ) -> None:
        f, args = self.f, self.args
        in_tile = f.stack(MEMBER_IN_TILE, 1).at(0)
        in_tile.store(digit_masks=memory.digit_masks.address(), masks_per_block=self.plan.masks_per_block)
        mask_maker = f.stack(MASK_MAKER, 1)
        make_masks = f.address_of(self._callees["shared_masks"], MAKE_MASKS)
        mask_maker.at(0).store(function=make_masks, context=in_tile.pointer.address())
        few_rows = f.stack(FEW_ROWS, 1)
        squad_address = f.variable(self.data(self.plan.squads).address() - SQUAD.itemsize)
        squad_end = f.variable(0)
        with f.range(0, count) as position:
            index = memory.active[position]
            member = self.members.at(index)
            next_tables, later_tables = (
                self.data(self.members.at(memory.active[(position + ahead).at_most(count - 1)]).tables)
                for ahead in (1, 2)
            )
            takes_rows = self._has_few_rows & (row_count < member.row_kernel_below)
            gets_keys = takes_rows & (member.first_key != NO_ARRAY)
            prefetch_tables(f, next_tables, later_tables, ~gets_keys)
            with f.when(~gets_keys | (member.reads_values != 0)):
                self._describe_columns(memory, member, first_row, row_count)
            with f.when(takes_rows):
                with f.when(index >= squad_end.value):
                    with f.loop() as squads:
                        squad_address.value += SQUAD.itemsize
                        squad = Pointer.from_address(squad_address.value, SQUAD)
                        squad_end.value = squad.at(0).end_member
                        squads.break_unless(index >= squad_end.value)
                    f.call(
                        self._callees["shared_keys"],
                        SHARE_KEYS,
                        data=self.data(f.constant(0)).address(),
                        squad=squad,
                        staged=memory.staged,
                        row_count=row_count,
                        ranks=memory.ranks,
                        keys=memory.keys,
                    )
                    few_rows.at(0).store(key_stride=squad.at(0).key_count)
                keys = (member.first_key != NO_ARRAY).select((memory.keys + member.first_key).address(), 0)
                ahead_start, ahead_end = row_tables(next_tables, row_count)
                few_rows.at(0).store(
                    keys=keys,
                    ahead_start=ahead_start,
                    ahead_end=(member.cold_code_bytes != 0).select(ahead_end, 0),
                )
            in_tile.store(
                channels=self.data(member.channels).address(),
                channel_count=member.channel_count,
                digit_offsets=self.data(member.digit_offsets).address(),
            )
            maker = Pointer.from_address(
                (shares_ranks & (member.channel_count != 0)).select(mask_maker.address(), 0)
            )
            given = Pointer.from_address(takes_rows.select(few_rows.address(), 0))
            weight = self._weight(index)
            out = args.out + index * args.member_stride + first_row * self.width
            for results in self.run(member, memory.columns, row_count, memory.results, maker, given):
                self._deliver(results, row_count * self.width, weight, out)

    def _describe_columns(
        self, memory: SimpleNamespace, member: Record, first_row: Value, row_count: Value
    ) -> None:
        indices = self.column_indices + member.first_column
        with self.f.if_else(self.is_sparse) as (sparse, dense):
            with sparse:
                self.describe_sparse(memory.columns, member, first_row)
            with dense, self.f.range(0, member.column_count) as column:
                describe_column(memory.columns.at(column), memory.staged + indices[column] * row_count)

    def _deliver(self, results: Pointer, count: Value, weight: Value, out: Pointer) -> None:
        """Widen a member's results to float64, and store or add them."""
        for index, lanes in _each_vector(self.f, count):
            values = results.load_vector(index, lanes).to(F64)
            with self.f.if_else(self._sums) as (adding, storing):
                with adding:
                    out.store_vector(index, out.load_vector(index, lanes) + values * weight)
                with storing:
                    out.store_vector(index, values)


def _each_vector(f: Function, count: Value) -> Iterator[tuple[Value, int]]:
    """Yield to a `for` an index and how many values to take there: _LANES, and then one."""
    vector_count = count & -_LANES
    with f.range(0, vector_count, _LANES) as index:
        yield index, _LANES
    with f.range(vector_count, count) as index:
        yield index, 1
