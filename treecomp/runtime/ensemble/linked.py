"""An ensemble's plan in this process's memory, with the native loops that run it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treecomp.compiler.ensemble.plan import EnsemblePlan, member_records
from treecomp.compiler.ensemble.tables import (
    LOADED_PLAN,
    SCORE_ROUTED,
    SCORE_TILES,
    SORT_ROWS,
)
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.plan import Plan
from treecomp.compiler.python.tables import ENTRY_CONTEXT
from treecomp.forest import Array
from treecomp.inputs import Piece
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.forks import cached_property
from treecomp.runtime.linked_kernel import LinkedKernel, check_status
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.python_entry import GIL_SECONDS
from treecomp.runtime.threads import native_threads

# Planning takes about as long as sharing ranks saves on this many rows, so it waits until so many have come.
ROWS_BEFORE_PLANNING = 2048
CALLS_BEFORE_PLANNING = 4  # The same for shared keys, which a job of a call or two is spared.
_COLD_FACTOR = 2  # On the time of a few rows, for tables that come from main memory.

# `compiler/python/emit_entry.py` says what it takes. None means that the rows need the general path.
EnsembleEntry = Callable[[Any, Array | None, float | None], Array | None]

_bound = functools.cache(Signature.bind)


def describe_members(kernels: Sequence[LinkedKernel], **other_fields: Any) -> Array:
    """Return a MEMBER for each. Its offsets are addresses in the kernels, so keep those."""
    return member_records(
        [kernel.plan for kernel in kernels],
        tables=[kernel.tables_address for kernel in kernels],
        tree_code=[kernel.tree_code_address for kernel in kernels],
        cold_code_bytes=[kernel.tree_code.size for kernel in kernels],
        **other_fields,
    )


class LinkedEnsemble:
    def __init__(self, plan: EnsemblePlan, kernels: Sequence[LinkedKernel], drivers: Array) -> None:
        """`kernels` are those of the members that will run. `drivers` has the addresses of the drivers."""
        self.plan = plan
        self._kernels = kernels
        self._addresses = kernels[0].addresses
        self._arrays: list[Array] = []  # All that native code may be reading.
        self._loaded = np.zeros(1, LOADED_PLAN)
        self._loaded["drivers"] = self._place(drivers)
        self._loaded_address = self._place(self._loaded)
        self._load(plan)
        self._rows_before_ranks = ROWS_BEFORE_PLANNING
        self._calls_before_keys = CALLS_BEFORE_PLANNING

    def _place(self, array: Array) -> int:
        self._arrays.append(array)
        return array.ctypes.data

    def _load(self, plan: EnsemblePlan) -> None:
        """Point later calls at the plan. One that is running has read the address already."""
        self._loaded["plan"] = self._place(plan.to_record(self._place))

    @cached_property
    def _seconds(self) -> tuple[float, float, float]:
        """The members' time for one row, for a block however short, and for each row of a batch."""
        plans = [kernel.plan for kernel in self._kernels]
        one_row = sum(plan.single_row_seconds for plan in plans)
        block = sum(plan.block_seconds for plan in plans)
        factor = _COLD_FACTOR if self.plan.are_cold else 1
        return factor * one_row, factor * block, sum(plan.row_seconds for plan in plans)

    def seconds(self, row_count: float) -> float:
        """Estimate how long one thread takes to run all the members on so many dense rows."""
        one_row, block, each_row = self._seconds
        return min(row_count * one_row, block + row_count * each_row)

    def rows_within(self, seconds: float) -> int:
        """Return the inverse of `seconds`."""
        one_row, block, each_row = self._seconds
        return int(max(seconds / one_row, (seconds - block) / each_row))

    def count_call(self, row_count: int) -> None:
        """Note a call on the same rows for all members, and plan what they share once that pays."""
        if row_count < self.plan.row_kernel_below:
            if self._calls_before_keys:
                self._calls_before_keys = max(self._calls_before_keys - 1, 0)
                if not self._calls_before_keys:
                    self._share("squads", self.plan.shared_keys)
        elif self._rows_before_ranks:
            self._rows_before_ranks = max(self._rows_before_ranks - row_count, 0)
            if not self._rows_before_ranks:
                self._share("shared", self.plan.shared_ranks)

    @in_default_float_mode
    def _share(self, field: str, make_tables: Callable[[Sequence[Plan]], Any]) -> None:
        tables = make_tables([kernel.plan for kernel in self._kernels])
        self.plan = replace(self.plan, **{field: tables})  # Another thread may have added the other field.
        self._load(self.plan)

    def score_tiles(self, piece: Piece, out: Array, weights: Array | None, **arguments: Any) -> None:
        """Call SCORE_TILES, with those of its arguments that are not given here."""
        weights_address = 0 if weights is None else weights.ctypes.data
        self._call(SCORE_TILES, "ensemble", piece, out, weights=weights_address, **arguments)

    def sorted_rows(self, member_of_row: Array) -> Array:
        """Return the rows' indices in the order of their members, which are given as int32."""
        order = np.empty(len(member_of_row), np.int64)
        status = _bound(SORT_ROWS, self._addresses["ensemble_sort"])(
            members=member_of_row.ctypes.data,
            member_count=len(self.plan.members),
            first_row=0,
            end_row=len(order),
            order=order.ctypes.data,
        )
        check_status(status)
        return order

    def score_routed(
        self, piece: Piece, out: Array, member_of_row: Array, order: Array, **arguments: Any
    ) -> None:
        """Call SCORE_ROUTED for the rows in `order`, with those of its arguments that are not given here."""
        rows = {"members": member_of_row.ctypes.data, "order": order.ctypes.data, "count": len(order)}
        self._call(SCORE_ROUTED, "ensemble_routed", piece, out, **rows, **arguments)

    def _call(
        self, signature: Signature, name: str, piece: Piece, out: Array, threads: int, **arguments: Any
    ) -> None:
        status = _bound(signature, self._addresses[name])(
            ensemble=self._loaded_address,
            columns=piece.table.ctypes.data,
            features=0,
            column_stride=0,
            first=0,
            threads=native_threads(threads),
            out=out.ctypes.data,
            **arguments,
        )
        check_status(status)

    def make_entry(
        self, features: Array, feature_count: int, *, raw: bool, most_seconds: float, threads: int = 0
    ) -> EnsembleEntry:
        """Return an entry for matrices, in which the plan's input has the positions `features`.

        It takes those that need up to about that long on one thread. `threads` is from `native_threads`.
        """
        width = self._kernels[0].plan.width(raw=raw)
        context = cpython.make_context(
            ENTRY_CONTEXT,
            (self, features),
            matrix_driver=self._addresses["ensemble"],
            tables=self._loaded_address,
            member_count=len(self._kernels),
            threads=threads,
            features=features.ctypes.data,
            feature_count=feature_count,
            raw=raw,
            most_rows=self.rows_within(most_seconds),
            most_rows_with_gil=self.rows_within(GIL_SECONDS),
            result_rank=2 if width > 1 else 1,
            result_width=width,
            result_type=np.dtype(np.float64).num,
        )
        return cpython.make_function(self._addresses["entry_ensemble"], cpython.METH_FASTCALL, context)
