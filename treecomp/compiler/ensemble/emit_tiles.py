"""Run the members on the same rows: stage a tile's columns, rank them, and have the members score them.

For two members and two rows, with results 1 2 and 10 20:

    stored, with member_stride = 2           out = 1 2 10 20
    summed, with the weights 1 and 0.5       out = 6 12

Threads share out the rows where those are many. Otherwise each would read all the members' tables for its few
rows, so they share out the members. For a sum they then store their results, which are added in member order.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace

from treecomp.compiler.binning.emit_gather import GATHER, staged_stride
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.emit_convert import convert_in_place
from treecomp.compiler.ensemble.emit_member import MemberLoop, each_vector, weight_of
from treecomp.compiler.ensemble.emit_tile_members import ADD_RESULTS, SCORE_MEMBERS
from treecomp.compiler.ensemble.tables import (
    RANK_CHANNELS,
    SCORE_TILES,
    SHARED_CHANNEL,
    SQUAD_MEMBERS,
)
from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.function import Argument, Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64, I64, U8
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.threads.emit_pieces import call_in_pieces, only_if

_FEWEST_MEMBERS_A_THREAD = 4  # With fewer, threads would wait for the one that has the slowest member.
_HELD_RESULTS = 1 << 20  # So many are stored before they are added, unless that leaves threads idle.
_FEWEST_SHARED_ADDITIONS = 1 << 17  # Fewer take less time than waking a thread.
_ADDED_AT_ONCE = 512
_FEWEST_SKIPPING_ROWS = 32


class TileLoop(MemberLoop):
    def __init__(self, f: Function, config: KernelConfig, callees: Mapping[str, str]) -> None:
        """`callees` has the stages "members" and "add" too."""
        super().__init__(f)
        self._config = config
        self._callees = callees
        self._sums = self.args.member_stride == 0
        # A longer call's last few rows are left to the members.
        self._has_few_rows = (self.args.count < self.plan.row_kernel_below) & ~self.is_sparse
        self._has_threads = self.args.threads.address() != 0

    def emit(self) -> None:
        f, args, plan = self.f, self.args, self.plan
        config = self._config
        tile_rows = args.count.at_most(plan.tile_rows)
        held_members = f.variable(0)
        with f.when(self._has_threads):
            self._share_out_many_rows()
            fewest_members = args.threads.at(0).count * _FEWEST_MEMBERS_A_THREAD
            members_in_room = (f.constant(_HELD_RESULTS) / (tile_rows * self.width).at_least(1)).at_least(
                fewest_members
            )
            held_members.value = self._sums.select(members_in_room.at_most(plan.member_count), 0)

        shares_ranks = self._sharing_pays()
        block_count = tile_rows.rounded_up(config.block_rows) / config.block_rows
        mask_bytes = block_count * plan.masks_per_block * config.mask_bytes
        arrays: Arrays = {
            "is_read": (U8, plan.staged_count),  # By a member that has a weight.
            "inputs": (COLUMN, plan.input_count),  # Those that are read, like the next.
            "input_indices": (I64, plan.input_count),
            "gathered": (F64, COLUMNS_PER_GROUP * staged_stride(config)),
            "staged": (F64, tile_rows * plan.staged_count),
            "digit_masks": (U8, shares_ranks.select(mask_bytes, 0)),
            "held": (F64, held_members.value * tile_rows * self.width),
        }
        with scratch(f, arrays) as memory:
            read_count = self._list_inputs(memory)
            with f.pieces(args.count, tile_rows) as (tile_start, row_count):
                first_row = args.first + tile_start
                with f.when(~self.is_sparse):
                    self._stage(memory, read_count, first_row, row_count)
                with f.when(shares_ranks):
                    self._rank(memory, row_count)
                tile: dict[str, Argument] = {
                    "first_row": first_row,
                    "row_count": row_count,
                    "staged": memory.staged,
                    "digit_masks": Pointer.from_address(shares_ranks.select(memory.digit_masks.address(), 0)),
                }
                self._score(
                    tile,
                    args.out + first_row * self.width,
                    row_count * self.width,
                    memory.held,
                    held_members.value,
                )
        f.finish(self.status.value)

    def _share_out_many_rows(self) -> None:
        f, args, plan = self.f, self.args, self.plan
        thread_count = args.threads.at(0).count
        has_many_rows = args.count >= thread_count * plan.thread_rows
        with f.when(has_many_rows | (plan.member_count < thread_count * _FEWEST_MEMBERS_A_THREAD)):
            f.finish(call_in_pieces(f, f.name, SCORE_TILES, args.threads, plan.thread_rows, threads=f.null()))

    def _score(
        self, tile: dict[str, Argument], out: Pointer, result_count: Value, held: Pointer, held_members: Value
    ) -> None:
        """Have the members score a tile: all at once, or so many at a time if their results are held."""
        f, args, plan = self.f, self.args, self.plan
        with f.when(self._sums):
            for index, lanes in each_vector(f, result_count):
                out.fill(index, lanes, 0)
        holds = held_members != 0
        with f.pieces(plan.member_count, holds.select(held_members, plan.member_count)) as (first, count):
            results = held + -first * result_count  # Where those of member 0 would be.
            self.status.value |= call_in_pieces(
                f,
                self._callees["members"],
                SCORE_MEMBERS,
                args.threads,
                self._has_few_rows.select(f.constant(SQUAD_MEMBERS), 1),
                **tile,
                has_few_rows=self._has_few_rows.to(I64),
                first=first,
                count=count,
                out=Pointer.from_address(holds.select(results.address(), out.address())),
                member_stride=holds.select(result_count, args.member_stride),
            )
            with f.when(holds):
                call_in_pieces(
                    f,
                    self._callees["add"],
                    ADD_RESULTS,
                    only_if(count * result_count >= _FEWEST_SHARED_ADDITIONS, args.threads),
                    _ADDED_AT_ONCE,
                    results=results,
                    first_member=first,
                    member_count=count,
                    member_stride=result_count,
                    first=0,
                    count=result_count,
                    out=out,
                )
        with f.when(self._sums):
            for index, lanes in each_vector(f, result_count):
                out.store_vector(index, out.load_vector(index, lanes) / args.divisor)

    def _sharing_pays(self) -> Value:
        f = self.f
        saved_cycles = f.variable(f.constant(0, F64))
        may_share = ~self._has_few_rows & (self.plan.channel_count != 0) & ~self.is_sparse
        with f.when(may_share), f.range(0, self.plan.member_count) as index:
            saved_cycles.value += (weight_of(f, index) != 0).select(self.members.at(index).saved_cycles, 0)
        pays: Value = saved_cycles.value > self.plan.ranking_cycles
        return pays

    def _list_inputs(self, memory: SimpleNamespace) -> Value:
        """Mark the staged columns that are read, list the input's among them, and return how many those are.

        For a few rows, staging them all is quicker than finding out.
        """
        f, args, plan = self.f, self.args, self.plan
        skips = (args.weights.address() != 0) & (args.count >= _FEWEST_SKIPPING_ROWS) & ~self.is_sparse
        f.call_external("memset", I64, memory.is_read, (~skips).to(I64), plan.staged_count)
        with (
            f.when(skips),
            f.range(0, plan.member_count) as member_index,
            f.when(args.weights[member_index] != 0),
        ):
            member = self.members.at(member_index)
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
                for row, lanes in each_vector(f, block_count):
                    staged.store_vector(row, memory.gathered.load_vector(column * stride + row, lanes))

        with f.range(plan.input_count, plan.staged_count) as index, f.when(memory.is_read[index] != 0):
            record = self.staged_columns + index
            values = memory.staged + index * row_count
            unchanged = memory.staged + record.at(0).input * row_count
            f.copy(values, unchanged, row_count)
            convert_in_place(f, column=record, recodings=self.recodings, values=values, count=row_count)

    def _rank(self, memory: SimpleNamespace, row_count: Value) -> None:
        plan = self.plan
        call_in_pieces(
            self.f,
            self._callees["shared_ranks"],
            RANK_CHANNELS,
            only_if(row_count >= self._config.block_rows, self.args.threads),
            1,
            channels=self.data(plan.channels, SHARED_CHANNEL),
            first=0,
            count=plan.channel_count,
            is_read=memory.is_read,
            bounds=self.data(plan.bounds, F64),
            staged=memory.staged,
            row_count=row_count,
            masks_per_block=plan.masks_per_block,
            digit_masks=memory.digit_masks,
        )
