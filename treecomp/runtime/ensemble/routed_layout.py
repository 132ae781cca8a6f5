"""How members read input of one layout in routing. A member is looked at only once it gets a row."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from treecomp.compiler.ensemble.plan import StagedColumn, plan_ensemble
from treecomp.compiler.ensemble.tables import MEMBER, ROUTED_TILE_ROWS
from treecomp.errors import InputError
from treecomp.forest import Array, Schema, starts
from treecomp.inputs import Piece, Request, Rows
from treecomp.inputs.columns import locate
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.kinds.sparse import CsrRows
from treecomp.inputs.labels.coder import NO_ENCODING, ColumnCoder, RefusedRow
from treecomp.inputs.labels.rule import Encoding
from treecomp.inputs.rows import LOCATION_FIELDS, even_spans
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.batch import SPAN_SECONDS
from treecomp.runtime.ensemble.linked import LinkedEnsemble, describe_members
from treecomp.runtime.linked_kernel import LinkedKernel, divide_rows, row_seconds, useful_threads
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.threads import run_spans


class _LabelColumn:
    """A column in which each row gets its own member's code."""

    def __init__(self, position: int, member_count: int) -> None:
        self.position = position
        self.coder = ColumnCoder([None] * member_count)
        # Members with equal encodings share the first one's. The last is for the rows that have no member.
        self.encoding_of_member = np.full(member_count + 1, NO_ENCODING)
        self._first_members: dict[Encoding, int] = {}

    def add(self, member: int, encoding: Encoding) -> None:
        self.coder.encodings[member] = encoding
        self.encoding_of_member[member] = self._first_members.setdefault(encoding, member)


# A column of the input as the kernel gets it, and the number that is a missing value in it.
_Use = tuple[Request | _LabelColumn, float | None]


class _Member(NamedTuple):
    kernel: LinkedKernel
    use_ids: bytes  # int64. They are bytes because those of many members are joined for a call.
    row_seconds: float


class _Call(NamedTuple):
    """The plan for the members that some row of a call is routed to."""

    linked: LinkedEnsemble
    requests: dict[int, Request]  # By their index in the plan's input, like the next.
    label_columns: dict[int, _LabelColumn]
    row_seconds: float
    member_count: int


class RoutedLayout:
    """Threads share it without a lock: at worst, two prepare the same member."""

    def __init__(self, members: Members, options: CallOptions, key_position: int | None) -> None:
        """`key_position` is that of the frame's column that holds the keys, if one does."""
        assert members.names is not None
        self._members = members
        self._names = members.names
        self._options = options
        self._key_position = key_position
        self._prepared: dict[int, _Member] = {}
        self._records = np.zeros(len(self._names), MEMBER)  # Of those, like the next.
        self._drivers = np.zeros(len(self._names), np.int64)
        self._label_column_at = cache(partial(_LabelColumn, member_count=len(self._names)))
        self._uses: dict[int, _Use] = {}
        self._use_ids: dict[_Use, int] = {}
        self._unused_ids = itertools.count()
        self._last_call: tuple[bytes, _Call] | None = None

    def score(self, rows: Rows, member_of_row: Array, active: Array, out: Array, n_jobs: int | None) -> None:
        """Fill `out`, of (rows, width). `active` has the indices of the members that have rows."""
        last = self._last_call
        if last is None or last[0] != active.tobytes():
            last = self._last_call = active.tobytes(), self._plan_call(rows, active, out.shape[1])
        _, call = last
        tile_rows = min(ROUTED_TILE_ROWS, int(SPAN_SECONDS / call.row_seconds) + 1)
        for start, stop in rows.spans(list(call.requests.values()), tile_rows):
            self._score_tile(call, rows, start, member_of_row[start:stop], out[start:], n_jobs)

    def _score_tile(
        self, call: _Call, rows: Rows, start: int, member_of_row: Array, out: Array, n_jobs: int | None
    ) -> None:
        """Threads share out the sorted rows, so each member still gets its own in whole blocks."""
        order = call.linked.sorted_rows(member_of_row)
        score = partial(call.linked.score_routed, out=out, member_of_row=member_of_row, raw=self._options.raw)
        seconds = call.linked.seconds(len(order) / call.member_count)
        if not isinstance(rows, CsrRows):
            piece = self._read(call, rows, start, member_of_row)
            score(piece, order=order, is_sparse=False, threads=useful_threads(seconds, n_jobs))
            return

        def score_span(first: int, end: int) -> None:
            span = order[first:end]  # A sparse matrix is read by consecutive rows, so those are copied.
            piece = rows.take(start + span).piece(list(call.requests.values()), 0, len(span))
            score(piece, order=span, is_sparse=True, threads=1)

        threads, span_rows = divide_rows(len(order), call.row_seconds, 1, n_jobs)
        run_spans(score_span, even_spans(len(order), span_rows), threads)

    def _read(self, call: _Call, rows: Rows, start: int, member_of_row: Array) -> Piece:
        stop = start + len(member_of_row)
        table = np.empty((len(call.requests) + len(call.label_columns), LOCATION_FIELDS), np.int64)
        piece = rows.piece(list(call.requests.values()), start, stop)
        table[list(call.requests)] = piece.table
        buffers: list[object] = [piece]
        for index, labels in call.label_columns.items():
            assert isinstance(rows, FrameRows | MatrixRows)
            column = rows.column(labels.position)
            encoding_of_row = labels.encoding_of_member.take(member_of_row)
            try:
                codes = labels.coder.routed_codes(column.labels(start, stop), encoding_of_row)
            except RefusedRow as refusal:
                with self._members.naming(member_of_row[refusal.row]):
                    raise InputError(column.describe(start + refusal.row, refusal)) from None
            table[index] = locate(codes)
            buffers.append(codes)
        return Piece(table, buffers)

    def _plan_call(self, rows: Rows, active: Array, width: int) -> _Call:
        members = [self._prepared.get(each) or self._prepare(each, rows, width) for each in active.tolist()]
        kernels, use_ids, seconds = zip(*members, strict=True)
        records = np.zeros_like(self._records)
        records[active] = self._records[active]
        records["first_column"][active] = starts(list(map(len, use_ids)))[:-1] // np.int64().itemsize
        needed, column_indices = np.unique(np.frombuffer(b"".join(use_ids), np.int64), return_inverse=True)
        inputs: dict[Request | _LabelColumn, int] = {}
        staged = [
            StagedColumn(inputs.setdefault(source, len(inputs)), None, missing_value)
            for source, missing_value in map(self._uses.__getitem__, needed.tolist())
        ]
        plan = plan_ensemble(records, staged, column_indices, [kernels[0].plan])
        return _Call(
            LinkedEnsemble(plan, kernels, self._drivers),
            {index: source for source, index in inputs.items() if isinstance(source, Request)},
            {index: source for source, index in inputs.items() if isinstance(source, _LabelColumn)},
            sum(seconds) / len(seconds),
            len(members),
        )

    def _prepare(self, index: int, rows: Rows, width: int) -> _Member:
        selector = self._members.selectors[index]
        kernel = selector.kernel_for(rows, "scores")
        common_width([self._names[0], self._names[index]], [width, kernel.plan.width(raw=self._options.raw)])
        with self._members.naming(index):
            requests = select_beside_keys(
                rows, selector.stored.schema, kernel.plan.features, self._key_position, self._options
            )

        use_ids = []
        for request in requests:
            use: _Use = request, None
            if isinstance(rows, FrameRows | MatrixRows) and (encoding := request.listing_encoding):
                labels = self._label_column_at(request.column)
                labels.add(index, encoding)
                use = labels, request.reading.missing_value
            use_id = self._use_ids.setdefault(use, next(self._unused_ids))
            self._uses.setdefault(use_id, use)
            use_ids.append(use_id)
        self._records[index] = describe_members([kernel], driver=index)[0]
        self._drivers[index] = kernel.addresses["driver"]
        member = _Member(kernel, np.array(use_ids, np.int64).tobytes(), row_seconds(kernel.plan, rows))
        return self._prepared.setdefault(index, member)


def select_beside_keys(
    rows: Rows, schema: Schema, features: tuple[int, ...], key_position: int | None, options: CallOptions
) -> Sequence[Request]:
    """Return a member's requests. By position, the column of the keys is not counted."""
    _, columns, unseen, _ = options
    if key_position is None or (columns == "name" and schema.feature_names is not None):
        return rows.select(schema, features, columns, unseen)
    assert isinstance(rows, FrameRows)
    if len(rows.names) == schema.feature_count:
        raise InputError(
            f"It takes {schema.feature_count} columns by position, and the data has "
            f"{len(rows.names) - 1} besides the keys in {rows.names[key_position]!r}. "
            "If that column is a feature too, pass its values as the keys."
        )
    requests = rows.without(key_position).select(schema, features, columns, unseen)
    return [Request(column + 1 if column >= key_position else column, how) for column, how in requests]
