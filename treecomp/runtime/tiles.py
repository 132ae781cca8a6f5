"""Run an ensemble's members on the same rows, a tile at a time.

A tile's columns are staged once, as float64, and stay in the CPU's cache while every member reads them.
Members that read a column in the same way share it; those with labels of their own each get a copy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler.ensemble.tables import MEMBER, SCORE_MEMBERS, STAGE_COLUMNS
from treecomp.compiler.tables import records
from treecomp.errors import InputError, warn
from treecomp.forest import Array, starts
from treecomp.inputs import Matching, Piece, Request, Rows, Unseen
from treecomp.inputs.request import DEFERRED
from treecomp.inputs.rows import check_options
from treecomp.inputs.shared_codes import conflicting_codes
from treecomp.inputs.sparse import CsrRows
from treecomp.runtime.linked_kernel import LinkedKernel, check_status, divide_rows, row_seconds
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.threads import run_spans

TILE_BYTES = 1 << 18  # Half of a small second-level cache.
CACHED_ROUTE_BYTES = 1 << 22  # What a share of a last-level cache holds, beside the tables.
ROUTED_TILE_BYTES = 1 << 25  # Larger, so that each member gets whole blocks.
SPAN_SECONDS = 0.15  # A member's tables come from memory once a span, so spans are as long as Ctrl-C allows.


class _Tile(NamedTuple):
    staged: Array  # As SCORE_MEMBERS takes it.
    row_count: int
    sparse_piece: Piece | None = None  # Sparse rows are not copied, and `staged` points into this.


class TileScorer:
    """The members, with the columns that each reads from one kind of input."""

    def __init__(self, members: Members, rows: Rows, raw: bool, columns: Matching, unseen: Unseen) -> None:
        """`rows` stands for all input with its layout."""
        check_options(columns, unseen)
        assert members.names is not None
        self._names = members.names
        self._raw = raw
        # The member table below holds addresses in these.
        self._kernels = [selector.kernel_for(rows, "scores") for selector in members.selectors]
        plans = [kernel.plan for kernel in self._kernels]
        self._width = common_width(self._names, [plan.width(raw=raw) for plan in plans])

        # Why a member cannot read these rows. That is an error only once it is given one.
        self._misfits: dict[int, str] = {}
        member_requests: list[tuple[Request, ...]] = []
        for number, (schema, plan) in enumerate(zip(members.schemas, plans, strict=True)):
            try:
                member_requests.append(rows.select(schema, plan.features, columns, unseen))
            except InputError as error:
                member_requests.append(())
                self._misfits[number] = str(error)
        self._warning = None if self._misfits else conflicting_codes(rows, members.schemas, columns)

        # Each distinct request is one staged column. `_column_numbers` lists those of each member in turn.
        staged: dict[Request, int] = {}
        numbers = [staged.setdefault(each, len(staged)) for requests in member_requests for each in requests]
        column_counts = [len(requests) for requests in member_requests]
        self._requests = tuple(staged)
        self._column_numbers = np.array(numbers, np.int64)
        self._column_readers = np.repeat(np.arange(len(plans)), column_counts)
        self._most_columns = max(column_counts)
        self._label_columns = [number for request, number in staged.items() if request.reading.encoding]
        self._deferring_requests = tuple(map(_deferring, self._requests))

        self._member_table = records(
            MEMBER,
            len(plans),
            driver=[kernel.addresses["driver"] for kernel in self._kernels],
            tables=[kernel.tables_address for kernel in self._kernels],
            routes=[kernel.routes_address for kernel in self._kernels],
            cold_route_bytes=_cold_route_bytes(self._kernels),
            end_iteration=[plan.default_iteration_count for plan in plans],
            first_column=starts(column_counts)[:-1],
            column_count=[len(plan.features) for plan in plans],
            is_float32=[plan.result_dtype == "float32" for plan in plans],
            end_row=np.iinfo(np.int64).max,
            weight=1.0,
        )
        self._row_seconds = np.array([row_seconds(plan, rows) for plan in plans])
        self._block_rows = max(plan.config.block_rows for plan in plans)
        addresses = self._kernels[0].addresses
        self._stage_columns = STAGE_COLUMNS.bind(addresses["ensemble_stage"])
        self._score_members = SCORE_MEMBERS.bind(addresses["ensemble"])

    @property
    def fits_all_members(self) -> bool:
        return not self._misfits

    def reading_matrix(self, column_of: Mapping[Request, int]) -> TileScorer:
        """The same scorer for a matrix in which those columns hold each request's numbers or codes."""
        scorer = copy.copy(self)
        scorer._requests = scorer._deferring_requests = tuple(
            Request(column_of[request], request.reading.of_codes()) for request in self._requests
        )
        scorer._label_columns = []
        return scorer

    def each(self, rows: Rows, n_jobs: int | None) -> Array:
        """Return (members, rows, width)."""
        self._check_all_members()
        out = np.empty((len(self._names), rows.count, self._width))

        def score_tile(start: int, stop: int) -> None:
            tile = self._stage(rows, self._requests, start, stop)
            self._score(self._member_table, tile, out[0, start:], member_stride=out[0].size)

        self._for_each_tile(score_tile, rows, self._row_seconds.sum(), TILE_BYTES, n_jobs)
        return out

    def weighted_sum(self, rows: Rows, weights: Array, n_jobs: int | None) -> Array:
        """Return (rows, width), summed in member order."""
        self._check_all_members()
        out = np.zeros((rows.count, self._width))
        member_table = self._member_table.copy()
        member_table["weight"] = weights
        if not weights.all():  # Zero times an infinite score would be NaN.
            member_table = member_table[weights != 0]

        def score_tile(start: int, stop: int) -> None:
            self._score(member_table, self._stage(rows, self._requests, start, stop), out[start:], adds=True)

        self._for_each_tile(score_tile, rows, self._row_seconds.sum(), TILE_BYTES, n_jobs)
        return out

    def routed(self, rows: Rows, member_of_row: Array, n_jobs: int | None) -> Array:
        """Return (rows, width), each row from its own member."""
        if self._misfits:
            self._check_fit(np.unique(member_of_row).tolist())
        out = np.empty((rows.count, self._width))

        def score_tile(start: int, stop: int) -> None:
            # Sort the rows by member, and give each member its own run of them.
            order = np.argsort(member_of_row[start:stop], kind="stable")
            tile = self._stage_in_order(rows, start, order, member_of_row)
            numbers, row_counts = np.unique(member_of_row[start:stop], return_counts=True)
            member_table = self._member_table[numbers]
            member_table["end_row"] = np.cumsum(row_counts)
            member_table["first_row"] = member_table["end_row"] - row_counts
            sorted_results = np.empty((stop - start, self._width))
            self._score(member_table, tile, sorted_results)
            out[start + order] = sorted_results

        self._for_each_tile(score_tile, rows, self._row_seconds.max(), ROUTED_TILE_BYTES, n_jobs)
        return out

    def _check_all_members(self) -> None:
        self._check_fit(list(self._misfits))
        if self._warning:
            warn(self._warning)

    def _check_fit(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number in self._misfits:
                raise InputError(f"Member {self._names[number]!r}: {self._misfits[number]}")

    def _report_deferred(self, staged: Array, rows: Rows, start: int, member_of_row: Array) -> None:
        """Read again each row whose own member has a label to report, and make the rest missing values."""
        for column in self._label_columns:
            deferred = np.flatnonzero(staged[column] == DEFERRED)
            if not len(deferred):
                continue
            staged[column, deferred] = np.nan
            deferred += start
            readers = self._column_readers[self._column_numbers == column]
            for row in deferred[np.isin(member_of_row[deferred], readers)].tolist():
                try:
                    rows.piece([self._requests[column]], row, row + 1)
                except InputError as error:
                    raise InputError(f"Member {self._names[member_of_row[row]]!r}: {error}") from None

    def _for_each_tile(
        self,
        work: Callable[[int, int], None],
        rows: Rows,
        seconds_per_row: float,
        tile_bytes: int,
        n_jobs: int | None,
    ) -> None:
        threads, span_rows = divide_rows(rows.count, seconds_per_row, self._block_rows, n_jobs, SPAN_SECONDS)
        block_bytes = 8 * self._block_rows * max(len(self._requests), self._width)
        tile_rows = self._block_rows * max(tile_bytes // block_bytes, 1)
        run_spans(work, rows.spans(self._requests, min(span_rows, tile_rows)), threads)

    def _stage_in_order(self, rows: Rows, start: int, order: Array, member_of_row: Array) -> _Tile:
        """The rows from `start` on, in that order."""
        if isinstance(rows, CsrRows):
            return self._stage(rows.take(start + order), self._requests, 0, len(order))
        tile = self._stage(rows, self._deferring_requests, start, start + len(order))
        self._report_deferred(tile.staged, rows, start, member_of_row)
        return tile._replace(staged=tile.staged.take(order, axis=1))

    def _stage(self, rows: Rows, requests: Sequence[Request], start: int, stop: int) -> _Tile:
        piece = rows.piece(requests, start, stop)
        if isinstance(rows, CsrRows):
            return _Tile(piece.table, stop - start, sparse_piece=piece)
        staged = np.empty((len(requests), stop - start))
        status = self._stage_columns(
            columns=piece.table.ctypes.data,
            column_count=len(requests),
            row_count=stop - start,
            staged=staged.ctypes.data,
        )
        check_status(status)
        return _Tile(staged, stop - start)

    def _score(
        self, member_table: Array, tile: _Tile, out: Array, *, member_stride: int = 0, adds: bool = False
    ) -> None:
        status = self._score_members(
            members=member_table.ctypes.data,
            member_count=len(member_table),
            column_numbers=self._column_numbers.ctypes.data,
            most_columns=self._most_columns,
            staged=tile.staged.ctypes.data,
            is_sparse=tile.sparse_piece is not None,
            row_count=tile.row_count,
            width=self._width,
            out=out.ctypes.data,
            member_stride=member_stride,
            raw=self._raw,
            adds=adds,
        )
        check_status(status)


def _deferring(request: Request) -> Request:
    """In routing, a label is reported only if the member of its own row reads it."""
    if request.reading.encoding is None:
        return request
    return request._replace(reading=request.reading._replace(defers_reports=True))


def _cold_route_bytes(kernels: Sequence[LinkedKernel]) -> Array:
    """Fetching routes ahead only costs time where they all stay in a cache."""
    sizes = np.array([kernel.routes.size for kernel in kernels])
    return np.minimum(sizes, TILE_BYTES) if sizes.sum() > CACHED_ROUTE_BYTES else np.zeros_like(sizes)
