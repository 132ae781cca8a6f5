"""The columns that many models read from the same rows. A column of labels is coded once for all of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treecomp.inputs.columns import locate
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.labels.coder import ColumnCoder
from treecomp.inputs.labels.rule import Encoding
from treecomp.inputs.request import Request, Values
from treecomp.inputs.rows import LOCATION_FIELDS, Piece, Rows, describe_columns

_NO_VALUES = np.broadcast_to(np.nan, (1,))  # Its stride is 0, so it serves any number of rows.


class _LabelColumn(NamedTuple):
    request: Request  # Any of those for it.
    coder: ColumnCoder
    request_indices: Values
    wanted: Values | None = None  # The coder's encodings that those requests have. None for all.


class Selection(NamedTuple):
    """Some requests. Those that share a coder get their codes, and keep any that is their `missing_value`."""

    request_count: int
    plain_requests: tuple[Request, ...]
    plain_indices: Values
    label_columns: Sequence[_LabelColumn] = ()

    @classmethod
    def of(
        cls, rows: Rows, requests: Sequence[Request], coders: Mapping[tuple[Encoding, ...], ColumnCoder]
    ) -> Selection:
        """Group the requests by column. `rows` stands for all input with its layout."""
        encodings_by_column: dict[int, dict[int, Encoding]] = {}
        for index, request in enumerate(requests if isinstance(rows, FrameRows) else ()):
            if encoding := request.listing_encoding:
                encodings_by_column.setdefault(request.column, {})[index] = encoding
        label_columns = [
            _LabelColumn(requests[min(each)], coders[tuple(each.values())], np.array(list(each)))
            for each in encodings_by_column.values()
            if len(each) > 1
        ]
        coded = {index for column in label_columns for index in column.request_indices.tolist()}
        plain = [index for index in range(len(requests)) if index not in coded]
        plain_requests = tuple(requests[index] for index in plain)
        return cls(len(requests), plain_requests, np.array(plain, np.intp), label_columns)

    def only(self, is_needed: Values) -> Selection:
        """Return the selection in which the other requests read nothing, and so refuse nothing."""
        kept = np.flatnonzero(is_needed[self.plain_indices])
        label_columns = [
            column._replace(request_indices=column.request_indices[wanted], wanted=wanted)
            for column in self.label_columns
            if len(wanted := np.flatnonzero(is_needed[column.request_indices]))
        ]
        requests = tuple(map(self.plain_requests.__getitem__, kept.tolist()))
        return Selection(self.request_count, requests, self.plain_indices[kept], label_columns)

    @property
    def code_count(self) -> int:
        """How many codes the coders give for a row."""
        return sum(len(column.request_indices) for column in self.label_columns)

    def spans(self, rows: Rows, longest: int) -> Iterable[tuple[int, int]]:
        return rows.spans((*self.plain_requests, *(column.request for column in self.label_columns)), longest)

    def piece(self, rows: Rows, start: int, stop: int) -> Piece:
        piece = rows.piece(self.plain_requests, start, stop)
        if len(piece.table) == self.request_count:
            return piece
        table = np.empty((self.request_count, LOCATION_FIELDS), np.int64)
        table[:] = locate(_NO_VALUES)
        table[self.plain_indices] = piece.table
        buffers: list[object] = [piece]
        for request, coder, request_indices, wanted in self.label_columns:
            assert isinstance(rows, FrameRows)
            codes = rows.column(request.column).codes(start, stop, coder, wanted)
            table[request_indices] = describe_columns(codes, np.arange(len(request_indices)))
            buffers.append(codes)
        return Piece(table, buffers)
