"""An ensemble's C functions for one target. They check their arguments, and call the ensemble's loops."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from llvmlite import ir

from treecomp.compiler.ensemble.plan import index_distinct, member_records, plan_ensemble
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
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import ENSEMBLE_PREDICTORS, INVALID_ARGUMENT, NOT_FOUND
from treecomp.exporting.standalone import TABLES, TREE_CODE
from treecomp.forest import starts
from treecomp.targets import Target

_ENSEMBLE_STAGES = "shared_ranks", "shared_masks", "shared_keys", "ensemble"
_STACK_BYTES = 512
# NumPy's pairwise summation adds runs of at most this many numbers, in so many partial sums.
_PAIRWISE_RUN = 128
_PAIRWISE_LANES = 8


class EnsembleEmitter:
    def __init__(self, library: Library, target: Target) -> None:
        self._prefix = library.prefix(target)
        self._row_bytes = F64.itemsize * len(library.row.columns)
        self.data = Attachment(TABLES)
        self.code = Attachment(TREE_CODE, is_code=True)
        plans = library.plans(target)
        self._configs, (drivers,) = index_distinct([[plan.config for plan in plans]])
        # However many members share a kernel, it is there once.
        stages = all_kernels(self._configs[0])
        kernels = chain.from_iterable(model_kernels(config).values() for config in self._configs)
        self.kernels = {each.name: each for each in (*kernels, *map(stages.__getitem__, _ENSEMBLE_STAGES))}
        self._loops = stages["ensemble"].name

        columns, indices = index_distinct(
            map(readings.__getitem__, plan.features)
            for plan, readings in zip(plans, library.row.readings, strict=True)
        )
        features = sorted({column.input for column in columns})
        input_of_feature = {feature: index for index, feature in enumerate(features)}
        self._features = np.array(features, np.int64)
        tree_code = [plan.tree_code() for plan in plans]
        members = member_records(
            plans,
            driver=drivers,
            tables=[self.data.add(plan.tables) for plan in plans],
            tree_code=list(map(self.code.add, tree_code)),
            cold_code_bytes=list(map(len, tree_code)),
            first_column=starts(list(map(len, indices)))[:-1],
        )
        staged = [column._replace(input=input_of_feature[column.input]) for column in columns]
        self._plan = plan_ensemble(members, staged, np.fromiter(chain(*indices), np.int64), plans)
        sharing = replace(
            self._plan, shared=self._plan.shared_ranks(plans), squads=self._plan.shared_keys(plans)
        )
        self._record = sharing.to_record(self.data.add)

    def emit(self, module: ir.Module) -> None:
        for suffix, (signature, _) in ENSEMBLE_PREDICTORS.items():
            f = Function(module, f"{self._prefix}_{suffix}", signature)
            ensure_default_float_mode(f)
            if suffix == "predict_routed":
                self._score_routed(f)
            else:
                self._score_tiles(f, suffix)

    def _score_tiles(self, f: Function, suffix: str) -> None:
        args = f.arguments
        combination: dict[str, Any] = {"member_stride": 0, "weights": f.null(), "divisor": f.constant(1, F64)}
        if suffix == "predict_each":
            width = (args.raw != 0).select(f.constant(self._plan.raw_width), self._plan.width)
            combination["member_stride"] = args.count.to(I64) * width
        else:
            combination["weights"] = args.weights
            total_weight = self._checked_total_weight(f)
        if suffix == "predict_mean":
            f.finish_if(total_weight == 0, INVALID_ARGUMENT)
            combination["divisor"] = total_weight
        arguments = self._loop_arguments(f) | combination
        f.finish(f.forward(self._loops, SCORE_TILES, **arguments, count=args.count.to(I64)).to(I32))

    def _checked_total_weight(self, f: Function) -> Value:
        weights = f.arguments.weights
        member_count = len(self._plan.members)
        total = f.variable(f.constant(member_count, F64))
        with f.when(weights.address() != 0):
            with f.range(0, member_count) as index:
                f.finish_if(~(abs(weights[index]) < math.inf), INVALID_ARGUMENT)
            total.value = _pairwise_sum(weights, member_count)
        return total.value

    def _score_routed(self, f: Function) -> None:
        members = f.arguments.members
        member_count = len(self._plan.members)
        count = f.arguments.count.to(I64)
        with f.range(0, count) as row:
            f.finish_if((members[row] < NOT_FOUND) | (members[row] >= member_count), INVALID_ARGUMENT)

        arguments = self._loop_arguments(f)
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

    def _loop_arguments(self, f: Function) -> dict[str, Any]:
        """Return the arguments that both loops take, but for `count` and `out`."""
        args = f.arguments
        drivers = f.stack(I64, len(self._configs))
        for index, config in enumerate(self._configs):
            drivers[index] = f.address_of(model_kernels(config)["driver"].name, DRIVER)
        loaded = f.stack(LOADED_PLAN, 1)
        loaded.at(0).store(
            plan=self.data.pointer_to(f, self._record).address(),
            data=self.data.start(f).address(),
            code=self.code.start(f).address(),
            drivers=drivers.address(),
        )
        matrix = f.stack(COLUMN, 1)
        matrix.at(0).store(
            address=args.rows.address(), stride=self._row_bytes, type=ColumnType.FLOAT64, validity=0
        )
        return {
            "ensemble": loaded,
            "columns": matrix,
            "features": self.data.pointer_to(f, self._features),
            "column_stride": F64.itemsize,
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
