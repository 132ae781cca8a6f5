"""An ensemble's C functions for one target. They check their arguments, and call the ensemble's loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from treecomp.compiler import Plan
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.plan import EnsemblePlan, index_distinct, member_records, plan_ensemble
from treecomp.compiler.ensemble.tables import (
    LOADED_PLAN,
    ROUTED_TILE_ROWS,
    SCORE_ROUTED,
    SCORE_TILES,
    SORT_ROWS,
)
from treecomp.compiler.interface import COLUMN, DRIVER, ColumnType
from treecomp.compiler.kernels import all_kernels, model_kernels
from treecomp.compiler.llvm.attachments import Attachment
from treecomp.compiler.llvm.float_mode import ensure_default_float_mode
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.types import F64, I32, I64
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.interface import NOT_FOUND, row_types
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import INVALID_ARGUMENT
from treecomp.exporting.plans import plan_for_float32
from treecomp.exporting.standalone import TABLES, TREE_CODE
from treecomp.forest import Array, starts
from treecomp.targets import Target

_ENSEMBLE_STAGES = "shared_ranks", "shared_masks", "shared_keys", "ensemble"
_STACK_BYTES = 512
# NumPy's pairwise summation adds runs of at most this many numbers, in so many partial sums.
_PAIRWISE_RUN = 128
_PAIRWISE_LANES = 8


class _Attached(NamedTuple):
    """The members' plans for one type of row, once their tables and code are in the module."""

    plan: EnsemblePlan
    record: Array
    configs: list[KernelConfig]  # Of the members' drivers.
    features: Array  # The row's feature for each of the plan's inputs.


class EnsembleEmitter:
    def __init__(self, library: Library, target: Target) -> None:
        self._library = library
        self._prefix = library.prefix(target)
        self.data = Attachment(TABLES)
        self.code = Attachment(TREE_CODE, is_code=True)
        self._tree_code: dict[int, bytes] = {}  # By the id of its plan, so that it is attached once.
        plans = library.plans(target)
        self._by_row_type = dict.fromkeys(row_types(library.row.has_hashes).values(), self._attach(plans))
        if ColumnType.FLOAT32 in self._by_row_type:
            variants = [plan_for_float32(model, target) for model in library.models]
            if any(variants):
                float32_plans = [variant or plan for variant, plan in zip(variants, plans, strict=True)]
                self._by_row_type[ColumnType.FLOAT32] = self._attach(float32_plans)

        # However many members share a kernel, it is there once.
        configs = dict.fromkeys(config for each in self._by_row_type.values() for config in each.configs)
        stages = all_kernels(plans[0].config)
        kernels = chain.from_iterable(model_kernels(config).values() for config in configs)
        self.kernels = {each.name: each for each in (*kernels, *map(stages.__getitem__, _ENSEMBLE_STAGES))}
        self._loops = stages["ensemble"].name

    def _attach(self, plans: Sequence[Plan]) -> _Attached:
        configs, (drivers,) = index_distinct([[plan.config for plan in plans]])
        columns, indices = index_distinct(
            map(readings.__getitem__, plan.features)
            for plan, readings in zip(plans, self._library.row.readings, strict=True)
        )
        features = sorted({column.input for column in columns})
        input_of_feature = {feature: index for index, feature in enumerate(features)}
        for plan in plans:
            if id(plan) not in self._tree_code:
                self._tree_code[id(plan)] = plan.tree_code()
        tree_code = [self._tree_code[id(plan)] for plan in plans]
        members = member_records(
            plans,
            driver=drivers,
            tables=[self.data.add(plan.tables) for plan in plans],
            tree_code=list(map(self.code.add, tree_code)),
            cold_code_bytes=list(map(len, tree_code)),
            first_column=starts(list(map(len, indices)))[:-1],
        )
        staged = [column._replace(input=input_of_feature[column.input]) for column in columns]
        ensemble = plan_ensemble(members, staged, np.fromiter(chain(*indices), np.int64), plans)
        sharing = replace(ensemble, shared=ensemble.shared_ranks(plans), squads=ensemble.shared_keys(plans))
        return _Attached(ensemble, sharing.to_record(self.data.add), configs, np.array(features, np.int64))

    def emit(self, module: ir.Module) -> None:
        for suffix, predictor in self._library.working_predictors.items():
            f = Function(module, f"{self._prefix}_{suffix}", predictor.signature)
            ensure_default_float_mode(f)
            if predictor.method == "predict_routed":
                self._score_routed(f, predictor.row_type)
            else:
                self._score_tiles(f, predictor.method, predictor.row_type)

    def _score_tiles(self, f: Function, method: str, row_type: ColumnType) -> None:
        args = f.arguments
        plan = self._by_row_type[row_type].plan
        combination: dict[str, Any] = {"member_stride": 0, "weights": f.null(), "divisor": f.constant(1, F64)}
        if method == "predict_each":
            width = (args.raw != 0).select(f.constant(plan.raw_width), plan.width)
            combination["member_stride"] = args.count.to(I64) * width
        else:
            combination["weights"] = args.weights
            total_weight = self._checked_total_weight(f)
        if method == "predict_mean":
            f.finish_if(total_weight == 0, INVALID_ARGUMENT)
            combination["divisor"] = total_weight
        arguments = self._loop_arguments(f, row_type) | combination
        f.finish(f.forward(self._loops, SCORE_TILES, **arguments, count=args.count.to(I64)).to(I32))

    def _checked_total_weight(self, f: Function) -> Value:
        weights = f.arguments.weights
        member_count = len(self._library.models)
        total = f.variable(f.constant(member_count, F64))
        with f.when(weights.address() != 0):
            with f.range(0, member_count) as index:
                f.finish_if(~(abs(weights[index]) < math.inf), INVALID_ARGUMENT)
            total.value = _pairwise_sum(weights, member_count)
        return total.value

    def _score_routed(self, f: Function, row_type: ColumnType) -> None:
        members = f.arguments.members
        member_count = len(self._library.models)
        count = f.arguments.count.to(I64)
        with f.range(0, count) as row:
            f.finish_if((members[row] < NOT_FOUND) | (members[row] >= member_count), INVALID_ARGUMENT)

        arguments = self._loop_arguments(f, row_type)
        status = f.variable(0)
        with (
            scratch(f, {"order": (I64, count.at_most(ROUTED_TILE_ROWS))}, stack_bytes=_STACK_BYTES) as memory,
            f.pieces(count, ROUTED_TILE_ROWS) as (first_row, row_count),
        ):
            tile = {"first_row": first_row, "end_row": first_row + row_count, "order": memory.order}
            status.value |= f.forward(f"{self._loops}_sort", SORT_ROWS, member_count=member_count, **tile)
            with f.when(status.value == 0):
                rows = {"order": memory.order, "count": row_count}
                status.value = f.forward(f"{self._loops}_routed", SCORE_ROUTED, **arguments, **rows)
        f.finish(status.value.to(I32))

    def _loop_arguments(self, f: Function, row_type: ColumnType) -> dict[str, Any]:
        """Return the arguments that both loops take, but for `count` and `out`."""
        args = f.arguments
        attached = self._by_row_type[row_type]
        item_bytes = row_type.dtype.itemsize
        drivers = f.stack(I64, len(attached.configs))
        for index, config in enumerate(attached.configs):
            drivers[index] = f.address_of(model_kernels(config)["driver"].name, DRIVER)
        loaded = f.stack(LOADED_PLAN, 1)
        loaded.at(0).store(
            plan=self.data.pointer_to(f, attached.record).address(),
            data=self.data.start(f).address(),
            code=self.code.start(f).address(),
            drivers=drivers.address(),
        )
        matrix = f.stack(COLUMN, 1)
        matrix.at(0).store(
            address=args.rows.address(),
            stride=item_bytes * len(self._library.row.columns),
            type=row_type,
            validity=0,
        )
        return {
            "ensemble": loaded,
            "columns": matrix,
            "features": self.data.pointer_to(f, attached.features),
            "column_stride": item_bytes,
            "is_sparse": 0,
            "first": 0,
            "threads": f.null(),
            "raw": (args.raw != 0).to(I64),
        }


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
