"""Score each row with its own member. A member is looked at only once a row is routed to it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.compiler.ensemble.tables import MEMBER, SCORE_ROUTED
from treecomp.errors import InputError
from treecomp.forest import Array, Schema, positions, starts
from treecomp.inputs import Matching, Piece, Request, Rows, Unseen
from treecomp.inputs.columns import locate
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.sparse import CsrRows
from treecomp.inputs.rows import LOCATION_FIELDS
from treecomp.runtime.ensemble.member_table import describe_members, limit_fetching
from treecomp.runtime.ensemble.routed_labels import UNREAD, RoutedLabels
from treecomp.runtime.linked_kernel import LinkedKernel, check_status, divide_rows, row_seconds
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.threads import run_spans

TILE_ROWS = 1 << 18  # Many, so that each member gets whole blocks.
_STAGED_BYTES = 1 << 18  # A member stages this much of its rows at a time.

# A column of the input as the kernel gets it: read in one way for all rows, or with each row's own codes.
_Source = Request | RoutedLabels


class _Member(NamedTuple):
    """Its arrays are bytes, since those of many members are joined on every call."""

    kernel: LinkedKernel
    record: bytes  # A MEMBER.
    source_numbers: bytes  # int64, like the next: one for each column that it reads.
    reading_numbers: bytes  # For a column of labels, the member's own. Otherwise UNREAD.
    row_seconds: float


class _Call(NamedTuple):
    """The members that some row of a call is routed to."""

    numbers: Array
    member_table: Array
    column_numbers: Array
    requests: dict[int, Request]  # By the column's number, like the next.
    labels: dict[int, tuple[RoutedLabels, Array]]  # With each member's reading, by its number.
    kernel: LinkedKernel  # Of any of them.
    row_seconds: float


class RoutedScorer:
    """For one layout of input. Threads share it without a lock: at worst, two prepare the same member."""

    def __init__(
        self, members: Members, raw: bool, columns: Matching, unseen: Unseen, key_position: int | None
    ) -> None:
        """`key_position` is that of the frame's column that holds the keys, if one does."""
        assert members.names is not None
        self._members = members
        self._names = members.names
        self._raw = raw
        self._columns: Matching = columns
        self._unseen: Unseen = unseen
        self._key_position = key_position
        self._prepared: dict[int, _Member] = {}
        self._labels: dict[int, RoutedLabels] = {}  # By the column's position.
        self._sources: dict[int, _Source] = {}
        self._source_numbers: dict[_Source, int] = {}
        self._unused_numbers = itertools.count()

    def score(self, rows: Rows, member_of_row: Array, numbers: Array, out: Array, n_jobs: int | None) -> None:
        """Fill `out`, of (rows, width), but for the rows whose member is none of `numbers`."""
        call = self._plan_call(rows, numbers, out.shape[1])
        requests = list(call.requests.values())
        for start, stop in rows.spans(requests, TILE_ROWS):
            # The smallest type, for which NumPy has a radix sort.
            tile_members = member_of_row[start:stop].astype(np.min_scalar_type(len(self._names)))
            order = np.argsort(tile_members, kind="stable")
            if isinstance(rows, CsrRows):
                piece = rows.take(start + order).piece(requests, 0, stop - start)
            else:
                piece = self._read(call, rows, start, member_of_row[start:stop])
            row_counts = np.bincount(member_of_row[start:stop], minlength=len(self._names))[numbers]
            self._score_tile(call, piece, isinstance(rows, CsrRows), order, row_counts, out[start:], n_jobs)

    def _plan_call(self, rows: Rows, numbers: Array, width: int) -> _Call:
        members = [self._prepared.get(each) or self._prepare(each, rows, width) for each in numbers.tolist()]
        kernels, records, source_numbers, reading_numbers, seconds = zip(*members, strict=True)
        column_counts = np.fromiter(map(len, source_numbers), np.int64, len(members)) // 8
        member_table = _joined(records, MEMBER).copy()
        member_table["first_column"] = starts(column_counts)[:-1]
        limit_fetching(member_table)

        needed, column_numbers = np.unique(_joined(source_numbers, np.int64), return_inverse=True)
        readers = np.repeat(numbers, column_counts)
        readings = _joined(reading_numbers, np.int64)
        requests = {}
        labels = {}
        for column, source in enumerate(map(self._sources.__getitem__, needed.tolist())):
            if isinstance(source, Request):
                requests[column] = source
                continue
            reading_of_member = np.full(len(self._names) + 1, UNREAD)
            is_of_column = column_numbers == column
            reading_of_member[readers[is_of_column]] = readings[is_of_column]
            labels[column] = source, reading_of_member
        mean_seconds = sum(seconds) / len(seconds)
        return _Call(numbers, member_table, column_numbers, requests, labels, kernels[0], mean_seconds)

    def _prepare(self, number: int, rows: Rows, width: int) -> _Member:
        selector = self._members.selectors[number]
        kernel = selector.kernel_for(rows, "scores")
        common_width([self._names[0], self._names[number]], [width, kernel.plan.width(raw=self._raw)])
        try:
            requests = self._select(rows, selector.stored.schema, kernel.plan.features)
        except InputError as error:
            raise InputError(f"Member {self._names[number]!r}: {error}") from None

        source_numbers = []
        reading_numbers = []
        for request in requests:
            encoding = request.reading.encoding
            if encoding is None or not (encoding.codebook.labels and isinstance(rows, FrameRows)):
                source_numbers.append(self._number_of(request))
                reading_numbers.append(UNREAD)
                continue
            position = request.column
            labels = self._labels.get(position) or RoutedLabels(position, len(self._names))
            labels = self._labels.setdefault(position, labels)
            source_numbers.append(self._number_of(labels))
            reading_numbers.append(labels.add_reading(request.reading, number))
        member = _Member(
            kernel,
            describe_members([kernel]).tobytes(),
            np.array(source_numbers, np.int64).tobytes(),
            np.array(reading_numbers, np.int64).tobytes(),
            row_seconds(kernel.plan, rows),
        )
        return self._prepared.setdefault(number, member)

    def _select(self, rows: Rows, schema: Schema, features: tuple[int, ...]) -> Sequence[Request]:
        """A member that takes the columns by position does not count that of the keys."""
        key_position = self._key_position
        if key_position is None or (self._columns == "name" and schema.feature_names is not None):
            return rows.select(schema, features, self._columns, self._unseen)
        assert isinstance(rows, FrameRows)
        if len(rows.names) == schema.feature_count:
            raise InputError(
                f"It takes {schema.feature_count} columns by position, and the data has "
                f"{len(rows.names) - 1} besides the keys in {rows.names[key_position]!r}. "
                "If that column is a feature too, pass its values as the keys."
            )
        requests = rows.without(key_position).select(schema, features, self._columns, self._unseen)
        return [Request(column + 1 if column >= key_position else column, how) for column, how in requests]

    def _number_of(self, source: _Source) -> int:
        if source not in self._source_numbers:
            number = next(self._unused_numbers)
            self._sources[number] = source
            self._source_numbers[source] = number
        return self._source_numbers[source]

    def _read(self, call: _Call, rows: Rows, start: int, tile_members: Array) -> Piece:
        def report(row: int, request: Request) -> None:
            try:
                rows.piece([request], row, row + 1)
            except InputError as error:
                raise InputError(f"Member {self._names[tile_members[row - start]]!r}: {error}") from None

        table = np.empty((len(call.requests) + len(call.labels), LOCATION_FIELDS), np.int64)
        piece = rows.piece(list(call.requests.values()), start, start + len(tile_members))
        table[list(call.requests)] = piece.table
        buffers: list[object] = [piece]
        for column, (labels, reading_of_member) in call.labels.items():
            codes = labels.codes(rows, start, reading_of_member.take(tile_members), report)
            table[column] = locate(codes)
            buffers.append(codes)
        return Piece(table, buffers)

    def _score_tile(
        self,
        call: _Call,
        piece: Piece,
        is_sparse: bool,
        order: Array,
        row_counts: Array,
        out: Array,
        n_jobs: int | None,
    ) -> None:
        """Threads take different members, so that each still gets its rows in whole blocks."""
        most_columns = 1 if is_sparse else max(int(call.member_table["column_count"].max()), 1)
        part_rows = rows_in_part(most_columns)
        parts = _in_parts(call.member_table, row_counts, part_rows)
        most_rows = min(part_rows, int(row_counts.max()))
        score_routed = SCORE_ROUTED.bind(call.kernel.addresses["ensemble_routed"])

        def score_parts(first: int, end: int) -> None:
            status = score_routed(
                members=parts[first:].ctypes.data,
                member_count=end - first,
                column_numbers=call.column_numbers.ctypes.data,
                most_columns=most_columns,
                columns=piece.table.ctypes.data,
                is_sparse=is_sparse,
                order=order.ctypes.data,
                most_rows=most_rows,
                width=out.shape[1],
                out=out.ctypes.data,
                raw=self._raw,
            )
            check_status(status)

        threads, span_rows = divide_rows(len(order), call.row_seconds, 1, n_jobs)
        first_parts = np.flatnonzero(np.diff(parts["first_row"] // span_rows, prepend=-1)).tolist()
        run_spans(score_parts, itertools.pairwise([*first_parts, len(parts)]), threads)


def rows_in_part(column_count: int) -> int:
    """How many of its rows a member stages at a time."""
    return WIDEST_BLOCK_ROWS * max(_STAGED_BYTES // (8 * column_count * WIDEST_BLOCK_ROWS), 1)


def _joined(parts: Sequence[bytes], dtype: np.dtype[np.void] | type) -> Array:
    return np.frombuffer(b"".join(parts), dtype)


def _in_parts(member_table: Array, row_counts: Array, part_rows: int) -> Array:
    """List each member once for each `part_rows` of its rows, which follow those of the member before."""
    part_counts = -(-row_counts // part_rows)
    first_rows = starts(row_counts)
    parts: Array = np.repeat(member_table, part_counts)
    parts["first_row"] = np.repeat(first_rows[:-1], part_counts) + part_rows * positions(part_counts)
    parts["end_row"] = np.minimum(parts["first_row"] + part_rows, np.repeat(first_rows[1:], part_counts))
    return parts
