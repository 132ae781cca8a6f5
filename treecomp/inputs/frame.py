"""Rows held as named columns, each of its own type."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from treecomp.inputs.categories import labels_by_feature
from treecomp.inputs.columns import Column, Content, Kind, locate
from treecomp.inputs.names import match_columns
from treecomp.inputs.request import AS_STORED, Reading, Request, encoding_of
from treecomp.inputs.rows import Matching, Piece, Rows, span_length
from treecomp.schema import Schema

_SHORTEST_CUT = 2048  # Shorter chunks are joined by copying, which costs less than a call for each.


class FrameRows(Rows):
    def __init__(
        self,
        count: int,
        names: tuple[str, ...],
        contents: tuple[Content, ...],
        open_column: Callable[[int], Column],
    ) -> None:
        self.count = count
        self.layout = ("frame", names, contents)
        self._names = names
        self._contents = contents
        self._open_column = open_column
        self._columns: dict[int, Column] = {}

    def _select(self, schema: Schema, features: tuple[int, ...], columns: Matching) -> tuple[Request, ...]:
        places = match_columns(self._names, schema, columns)
        contents = [self._contents[place] for place in places]
        labels = labels_by_feature(schema, [self._names[place] for place in places], contents)
        is_xgboost = schema.library == "xgboost"
        plain = Reading.for_model(schema)
        wide = Reading.for_model(schema, to_float32=is_xgboost)

        def reading(feature: int) -> Reading:
            if feature in labels:
                return Reading.for_model(schema, encoding=encoding_of(labels[feature], is_xgboost))
            return wide if contents[feature] is Kind.WIDE_NUMBER else plain

        return tuple(Request(places[feature], reading(feature)) for feature in features)

    def spans(self, requests: Sequence[Request], longest: int) -> Iterator[tuple[int, int]]:
        cuts = [self._column(at).cuts if reading == AS_STORED else None for at, reading in requests]
        in_place = span_length(longest, sum(own is None for own in cuts))
        joined = span_length(min(longest, _SHORTEST_CUT), sum(own is None or len(own) > 0 for own in cuts))
        ends = [*sorted({cut for own in cuts for cut in own or ()}), self.count]
        start = 0
        while start < self.count:
            end = ends[bisect_right(ends, start)]
            stop = min(end, start + in_place) if end - start >= joined else min(self.count, start + joined)
            yield start, stop
            start = stop

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        cells: list[int] = []
        buffers: list[object] = []
        for at, reading in requests:
            column = self._column(at)
            if reading == AS_STORED and (location := column.locate(start, stop)):
                buffers.append(column)
            else:
                buffers.append(values := column.read(start, stop, reading))
                location = locate(values)
            cells += location
        return Piece(np.array(cells, np.int64).reshape(-1, 3), buffers)

    def _column(self, at: int) -> Column:
        # Two threads may both open a column, which does no harm.
        return self._columns.get(at) or self._columns.setdefault(at, self._open_column(at))
