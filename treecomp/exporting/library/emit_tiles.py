"""Run an ensemble's members on the same rows, a tile at a time, as `runtime/ensemble/tiles.py` does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import IntEnum
from types import SimpleNamespace

from llvmlite import ir

from treecomp.compiler.ensemble.plan import search_cycles
from treecomp.compiler.ensemble.tables import MEMBER, RANK_COLUMNS, SCORE_MEMBERS, STAGE_COLUMNS
from treecomp.compiler.interface import COLUMN, ColumnType
from treecomp.compiler.llvm.float_mode import ensure_default_float_mode
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F64, I32, I64, U8, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.library.emit_members import convert, locate_member, result_width
from treecomp.exporting.library.interface import ENSEMBLE_PREDICTORS, INVALID_ARGUMENT
from treecomp.exporting.library.plan_members import EnsemblePlan
from treecomp.runtime.ensemble.ranks import FEWEST_ROWS

_COMBINE = "treecomp.combine"
_COMBINE_SIGNATURE = Signature(
    I32, rows=PointerTo(F64), count=I64, weights=PointerTo(F64), raw=I32, out=PointerTo(F64), combination=I64
)
# NumPy's pairwise summation adds runs of at most this many numbers, in so many partial sums.
_PAIRWISE_RUN = 128
_PAIRWISE_LANES = 8


class _Combination(IntEnum):
    EACH = 0
    SUM = 1
    MEAN = 2


def emit_tile_predictors(
    module: ir.Module, prefix: str, plan: EnsemblePlan, kernels: Mapping[str, str]
) -> None:
    """`kernels` has the names of the ensemble kernels, by stage."""
    _Combiner(Function(module, _COMBINE, _COMBINE_SIGNATURE), plan, kernels).emit()
    for combination in _Combination:
        suffix = f"predict_{combination.name.lower()}"
        f = Function(module, f"{prefix}_{suffix}", ENSEMBLE_PREDICTORS[suffix].signature)
        arguments = {"weights": f.null(), **vars(f.arguments), "combination": combination}
        f.finish(f.call(_COMBINE, _COMBINE_SIGNATURE, **arguments))


class _Combiner:
    def __init__(self, f: Function, plan: EnsemblePlan, kernels: Mapping[str, str]) -> None:
        self._f = f
        self._plan = plan
        self._kernels = kernels

    def emit(self) -> None:
        f = self._f
        args = f.arguments
        plan = self._plan
        f.make_internal()
        ensure_default_float_mode(f)
        total_weight = self._checked_total_weight()
        shares_ranks = self._sharing_pays()
        tile_rows = args.count.at_most(plan.tile_rows)
        arrays: Arrays = {
            "members": (MEMBER, len(plan.members)),
            "columns": (COLUMN, plan.unchanged_count),
            "staged": (F64, tile_rows * len(plan.readings)),
            "digit_masks": (U8, shares_ranks.select(self._digit_mask_bytes(tile_rows), 0)),
        }
        status = f.variable(0)
        with scratch(f, arrays) as memory:
            member_count = self._list_members(memory.members, shares_ranks)
            with f.range(0, args.count, plan.tile_rows) as first_row:
                row_count = (args.count - first_row).at_most(plan.tile_rows)
                status.value |= self._stage(memory, first_row, row_count)
                with f.when(status.value == 0):
                    with f.when(shares_ranks):
                        self._rank(memory, row_count)
                    status.value |= self._score(memory, member_count, first_row, row_count, total_weight)
        f.finish(status.value.to(I32))

    def _weight(self, number: Value) -> Value:
        f = self._f
        weight = f.variable(f.constant(1, F64))
        weights: Pointer = f.arguments.weights
        with f.when(weights.address() != 0):
            weight.value = weights[number]
        return weight.value

    def _checked_total_weight(self) -> Value:
        f = self._f
        args = f.arguments
        member_count = len(self._plan.members)
        total = f.variable(f.constant(member_count, F64))
        with f.when(args.weights.address() != 0):
            with f.range(0, member_count) as number, f.when(~(abs(args.weights[number]) < math.inf)):
                f.finish(INVALID_ARGUMENT)
            total.value = _pairwise_sum(args.weights, member_count)
        with f.when((args.combination == _Combination.MEAN) & (total.value == 0)):
            f.finish(INVALID_ARGUMENT)
        return total.value

    def _sharing_pays(self) -> Value:
        f = self._f
        shared = self._plan.shared
        if shared is None:
            return f.constant(0, BOOL)
        saved_cycles = f.variable(f.constant(0, F64))
        by_member = self._plan.data.pointer_to(f, shared.saved_cycles)
        with f.when(f.arguments.count >= FEWEST_ROWS), f.range(0, len(self._plan.members)) as number:
            saved_cycles.value += (self._weight(number) != 0).select(by_member[number], 0)
        return saved_cycles.value > search_cycles(shared.channels)

    def _digit_mask_bytes(self, row_count: Value) -> Value:
        config = self._plan.configs[0]
        block_count = row_count.rounded_up(config.block_rows) / config.block_rows
        return block_count * (self._masks_per_block * config.mask_bytes)

    @property
    def _masks_per_block(self) -> int:
        return self._plan.shared.masks_per_block if self._plan.shared else 0

    def _list_members(self, members: Pointer, shares_ranks: Value) -> Value:
        """List those whose weight is not zero, and return how many."""
        f = self._f
        listed = f.variable(0)
        with f.range(0, len(self._plan.members)) as number:
            weight = self._weight(number)
            with f.when(weight != 0):
                member = members.at(listed.value)
                locate_member(f, self._plan, number, member)
                member.store(weight=weight, channel_count=shares_ranks.select(member.channel_count, 0))
                listed.value += 1
        return listed.value

    def _stage(self, memory: SimpleNamespace, first_row: Value, row_count: Value) -> Value:
        f = self._f
        plan = self._plan
        readings = plan.data.pointer_to(f, plan.readings)
        rows = f.arguments.rows + first_row * plan.feature_count
        with f.range(0, plan.unchanged_count) as column:
            memory.columns.at(column).store(
                address=(rows + readings.at(column).feature).address(),
                stride=F64.itemsize * plan.feature_count,
                type=ColumnType.FLOAT64,
                validity=0,
            )
        status: Value = f.call(
            f"{self._kernels['ensemble']}_stage",
            STAGE_COLUMNS,
            columns=memory.columns,
            column_count=plan.unchanged_count,
            row_count=row_count,
            staged=memory.staged,
        )
        with f.range(plan.unchanged_count, len(plan.readings)) as column:
            reading = readings.at(column)
            values = memory.staged + column * row_count
            source = memory.staged + reading.source * row_count
            f.call_external("memcpy", I64, values, source, row_count * F64.itemsize)
            convert(f, reading, values, row_count)
        return status

    def _rank(self, memory: SimpleNamespace, row_count: Value) -> None:
        f = self._f
        plan = self._plan
        if plan.shared is None:
            return
        f.call(
            self._kernels["shared_ranks"],
            RANK_COLUMNS,
            channels=plan.data.pointer_to(f, plan.shared.channels),
            channel_count=len(plan.shared.channels),
            bounds=plan.data.pointer_to(f, plan.shared.bounds),
            staged=memory.staged,
            row_count=row_count,
            masks_per_block=plan.shared.masks_per_block,
            digit_masks=memory.digit_masks,
        )

    def _score(
        self, memory: SimpleNamespace, member_count: Value, first_row: Value, row_count: Value, divisor: Value
    ) -> Value:
        f = self._f
        args = f.arguments
        plan = self._plan
        width = result_width(f, plan)
        out = args.out + first_row * width
        adds = args.combination != _Combination.EACH
        with f.when(adds), f.range(0, row_count * width) as index:
            out[index] = 0
        status: Value = f.call(
            self._kernels["ensemble"],
            SCORE_MEMBERS,
            members=memory.members,
            member_count=member_count,
            column_numbers=plan.data.pointer_to(f, plan.column_numbers),
            most_columns=plan.most_columns,
            staged=memory.staged,
            is_sparse=0,
            digit_masks=memory.digit_masks.address(),
            masks_per_block=self._masks_per_block,
            row_count=row_count,
            width=width,
            out=out,
            member_stride=(~adds).select(args.count * width, 0),
            raw=(args.raw != 0).to(I64),
            adds=adds.to(I64),
        )
        with f.when(args.combination == _Combination.MEAN), f.range(0, row_count * width) as index:
            out[index] /= divisor
        return status


def _pairwise_sum(values: Pointer, count: int) -> Value:
    """Add in the order of `numpy.sum`, by which Python's mean is divided."""
    if count > _PAIRWISE_RUN:
        half = count // 2 // _PAIRWISE_LANES * _PAIRWISE_LANES
        return _pairwise_sum(values, half) + _pairwise_sum(values + half, count - half)
    if count < _PAIRWISE_LANES:
        return sum((values[index] for index in range(1, count)), values[0])
    vector_count = count // _PAIRWISE_LANES
    vectors = values.as_vectors(_PAIRWISE_LANES)
    lanes = sum((vectors[index] for index in range(1, vector_count)), vectors[0])
    sums = [lanes.lane(lane) for lane in range(_PAIRWISE_LANES)]
    while len(sums) > 1:
        sums = [left + right for left, right in zip(sums[::2], sums[1::2], strict=True)]
    return sum((values[index] for index in range(vector_count * _PAIRWISE_LANES, count)), sums[0])
