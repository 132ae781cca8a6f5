"""Run an ensemble's members on the same rows, a tile at a time.

A tile's columns are staged once, as float64, and stay in the CPU's cache while every member reads them.
Members that read a column in the same way share it; those with labels of their own each get a copy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from treecomp.compiler.ensemble.tables import SCORE_MEMBERS, STAGE_COLUMNS
from treecomp.errors import InputError
from treecomp.forest import Array, starts
from treecomp.inputs import Matching, Request, Rows, Unseen
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.sparse import CsrRows
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.runtime.ensemble.label_tables import label_tables
from treecomp.runtime.ensemble.member_table import describe_members, limit_fetching
from treecomp.runtime.ensemble.ranks import FEWEST_ROWS, SharedBinning, TileRanker
from treecomp.runtime.ensemble.staging import Stager
from treecomp.runtime.linked_kernel import check_status, divide_rows, row_seconds
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.threads import run_spans

TILE_BYTES = 1 << 18  # Half of a small second-level cache.
COLD_TILE_BYTES = 1 << 21  # For members too many to stay in any cache, since each tile fetches them all.
HELD_RESULT_BYTES = 1 << 24  # The most that all members' results for a tile may take.
SPAN_SECONDS = 0.5  # A member's tables come from memory once a span, so spans are as long as Ctrl-C allows.

# From all members' results for some rows, as (members, rows, width), to (rows, statistics, width).
Summarize = Callable[[Array], Array]


class _Selection(NamedTuple):
    """The members that a call runs, and what they read."""

    member_table: Array
    stager: Stager
    column_numbers: Array
    row_seconds: float
    ranker: TileRanker | None = None


class TileScorer:
    """The members, with the columns that each reads from one kind of input."""

    def __init__(self, members: Members, rows: Rows, raw: bool, columns: Matching, unseen: Unseen) -> None:
        """`rows` stands for all input with its layout."""
        assert members.names is not None
        self._members = members
        self._names = members.names
        self._raw = raw
        self._kernels = [selector.kernel_for(rows, "scores") for selector in members.selectors]
        plans = [kernel.plan for kernel in self._kernels]
        self.width = common_width(self._names, [plan.width(raw=raw) for plan in plans])

        # Why a member cannot read these rows. That is no error if its weight is zero.
        self._misfits: dict[int, str] = {}
        member_requests: list[tuple[Request, ...]] = []
        for number, (schema, plan) in enumerate(zip(members.schemas, plans, strict=True)):
            try:
                member_requests.append(rows.select(schema, plan.features, columns, unseen))
            except InputError as error:
                member_requests.append(())
                self._misfits[number] = str(error)
        self._schemas = members.schemas
        self._columns: Matching = columns
        self._codes_conflict = False  # Between any members, though some may get the weight zero.
        try:
            fitting = [schema for number, schema in enumerate(self._schemas) if number not in self._misfits]
            check_shared_codes(rows, fitting, columns)
        except InputError:
            self._codes_conflict = True

        # Each distinct request is one staged column. `_column_numbers` lists those of each member in turn.
        staged: dict[Request, int] = {}
        numbers = [staged.setdefault(each, len(staged)) for requests in member_requests for each in requests]
        self._column_numbers = np.array(numbers, np.int64)
        self._column_counts = np.array([len(requests) for requests in member_requests])
        self._most_columns = int(self._column_counts.max())
        first_columns = starts(self._column_counts)

        self._member_table = describe_members(self._kernels)
        self._member_table["first_column"] = first_columns[:-1]
        limit_fetching(self._member_table)
        self._row_seconds = np.array([row_seconds(plan, rows) for plan in plans])
        self._total_row_seconds = float(self._row_seconds.sum())
        self._block_rows = max(plan.config.block_rows for plan in plans)
        self._binning = SharedBinning(self._kernels, first_columns, self._column_numbers)
        addresses = self._kernels[0].addresses
        self._stage_columns = STAGE_COLUMNS.bind(addresses["ensemble_stage"])
        tables = label_tables(tuple(staged)) if isinstance(rows, FrameRows) else []
        self._stager = Stager(self._stage_columns, tuple(staged), tables)
        self._score_members = SCORE_MEMBERS.bind(addresses["ensemble"])

    @property
    def fits_all_members(self) -> bool:
        return not (self._misfits or self._codes_conflict)

    def reading_matrix(self, column_of: Mapping[Request, int]) -> TileScorer:
        """The same scorer for a matrix in which those columns hold each request's numbers or codes."""
        scorer = copy.copy(self)
        requests = [Request(column_of[each], each.reading.of_codes()) for each in self._stager.requests]
        scorer._stager = Stager(self._stage_columns, tuple(requests))
        return scorer

    def each(self, rows: Rows, n_jobs: int | None) -> Array:
        """Return (members, rows, width)."""
        selection = self._select(rows)
        out = np.empty((len(self._names), rows.count, self.width))

        def score_tile(start: int, stop: int) -> None:
            self._score(selection, rows, start, stop, out[0, start:], member_stride=out[0].size)

        self._for_each_tile(score_tile, selection, rows, n_jobs)
        return out

    def weighted_sum(self, rows: Rows, weights: Array, n_jobs: int | None) -> Array:
        """Return (rows, width), summed in member order. A member whose weight is zero reads nothing."""
        self._members.check_classes(weights)
        selection = self._select(rows, weights)
        out = np.zeros((rows.count, self.width))

        def score_tile(start: int, stop: int) -> None:
            self._score(selection, rows, start, stop, out[start:], adds=True)

        if len(selection.member_table):
            self._for_each_tile(score_tile, selection, rows, n_jobs)
        return out

    def summarized(self, rows: Rows, summarize: Summarize, statistic_count: int, n_jobs: int | None) -> Array:
        """Return (rows, statistics, width)."""
        self._members.check_classes()
        selection = self._select(rows)
        out = np.empty((rows.count, statistic_count, self.width))

        def score_tile(start: int, stop: int) -> None:
            results = np.empty((len(self._names), stop - start, self.width))
            self._score(selection, rows, start, stop, results, member_stride=results[0].size)
            out[start:stop] = summarize(results)

        most_rows = HELD_RESULT_BYTES // (8 * len(self._names) * self.width)
        self._for_each_tile(score_tile, selection, rows, n_jobs, most_rows)
        return out

    def _select(self, rows: Rows, weights: Array | None = None) -> _Selection:
        """All members, or with weights those that count. Raises an InputError unless the rows fit them."""
        for number, fault in self._misfits.items():
            if weights is None or weights[number]:
                raise InputError(f"Member {self._names[number]!r}: {fault}")
        if self._codes_conflict:
            active = self._schemas if weights is None else compress(self._schemas, weights)
            check_shared_codes(rows, active, self._columns)
        if weights is None and rows.count < FEWEST_ROWS:
            return _Selection(self._member_table, self._stager, self._column_numbers, self._total_row_seconds)

        member_table = self._member_table.copy()
        numbers = np.arange(len(member_table))
        stager = self._stager
        staged_number = np.arange(len(stager.requests))
        column_numbers = self._column_numbers
        if weights is not None:
            member_table["weight"] = weights
        if weights is not None and not weights.all():
            numbers = np.flatnonzero(weights)
            member_table = member_table[numbers]
            needed = np.unique(column_numbers[np.repeat(weights != 0, self._column_counts)])
            stager = Stager(self._stage_columns, tuple(stager.requests[column] for column in needed.tolist()))
            staged_number[:] = -1
            staged_number[needed] = np.arange(len(needed))
            column_numbers = staged_number[column_numbers]
        ranker = None
        if not isinstance(rows, CsrRows):
            ranker = self._binning.share(member_table, numbers, staged_number, rows.count)
        return _Selection(member_table, stager, column_numbers, self._row_seconds[numbers].sum(), ranker)

    def _for_each_tile(
        self,
        work: Callable[[int, int], None],
        selection: _Selection,
        rows: Rows,
        n_jobs: int | None,
        most_rows: int | None = None,
    ) -> None:
        block_rows = self._block_rows
        threads, span_rows = divide_rows(rows.count, selection.row_seconds, block_rows, n_jobs, SPAN_SECONDS)
        tile_rows = rows_in_tile(selection.member_table, max(len(selection.stager.requests), self.width))
        if most_rows is not None:
            tile_rows = min(tile_rows, most_rows)
        tile_rows = block_rows * max(tile_rows // block_rows, 1)
        run_spans(work, rows.spans(selection.stager.columns_read(), min(span_rows, tile_rows)), threads)

    def _score(
        self,
        selection: _Selection,
        rows: Rows,
        start: int,
        stop: int,
        out: Array,
        *,
        member_stride: int = 0,
        adds: bool = False,
    ) -> None:
        is_sparse = isinstance(rows, CsrRows)
        if is_sparse:  # Such rows are not copied.
            piece = rows.piece(selection.stager.requests, start, stop)
            staged: Array = piece.table
        else:
            staged = selection.stager.stage(rows, start, stop)
        ranker = selection.ranker
        digit_masks = ranker.rank(staged) if ranker else None
        status = self._score_members(
            members=selection.member_table.ctypes.data,
            member_count=len(selection.member_table),
            column_numbers=selection.column_numbers.ctypes.data,
            most_columns=self._most_columns,
            staged=staged.ctypes.data,
            is_sparse=is_sparse,
            digit_masks=0 if digit_masks is None else digit_masks.ctypes.data,
            masks_per_block=ranker.shared.masks_per_block if ranker else 0,
            row_count=stop - start,
            width=self.width,
            out=out.ctypes.data,
            member_stride=member_stride,
            raw=self._raw,
            adds=adds,
        )
        check_status(status)


def rows_in_tile(member_table: Array, values_per_row: int) -> int:
    """How many fit in the cache, for those members."""
    tile_bytes = COLD_TILE_BYTES if member_table["cold_code_bytes"].any() else TILE_BYTES
    return tile_bytes // (8 * values_per_row)
