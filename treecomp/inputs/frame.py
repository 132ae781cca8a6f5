"""Rows held as named columns, each of its own type."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler.interface import ColumnType
from treecomp.errors import InputError
from treecomp.forest import Labels, Schema
from treecomp.inputs.columns import Column, TakenColumn, locate
from treecomp.inputs.content import Content, Kind
from treecomp.inputs.labels.open_codebooks import checked_codes
from treecomp.inputs.labels.owners import encodings_by_feature
from treecomp.inputs.labels.rule import Encoding, Unseen, is_missing
from treecomp.inputs.names import match_columns
from treecomp.inputs.request import AS_STORED, Reading, Request, Values
from treecomp.inputs.rows import LOCATION_FIELDS, Matching, Piece, Rows, span_length

_SHORTEST_CHUNK_ROWS = 2048  # Shorter chunks are joined by copying, which costs less than a call for each.
_IN_PLACE_READINGS = AS_STORED, Reading(to_float32=True)


class FeatureColumn(NamedTuple):
    request: Request
    content: Kind  # For a column of only missing values, what the feature is likely to hold otherwise.
    labels: Labels  # The model's for this feature, even if the column holds codes.


class FrameRows(Rows):
    def __init__(
        self,
        count: int,
        names: tuple[str, ...],
        contents: tuple[Content, ...],
        open_columns: Callable[[list[int]], Iterable[Column]],
    ) -> None:
        """`open_columns` takes columns' positions. It is called only for those that are read."""
        self.count = count
        self.layout = ("frame", names, contents)
        self.names = names
        self.contents = contents
        self._open_columns = open_columns
        self._columns: dict[int, Column] = {}

    def to_matrix(self, schema: Schema) -> Values:
        """Copy all the model's columns, as its trainer takes an array: with codes, or with labels."""
        requests = self.select(schema, tuple(range(schema.feature_count)), "name")
        columns = self._opened(requests)
        values = [columns[position].read(0, self.count, reading) for position, reading in requests]
        if schema.takes_labels_in_arrays:
            for feature in schema.categorical_features:
                position, reading = requests[feature]
                if reading.encoding is not None:
                    values[feature] = self._labels_of(columns[position], reading.encoding)
        return np.column_stack(values)

    def _labels_of(self, column: Column, encoding: Encoding) -> Values:
        """Return them as Python objects, with NaN for a missing one."""
        indices, dictionary = column.labels(0, self.count).compacted()
        labels = [np.nan if is_missing(value) else encoding.label_of(value) for value in dictionary.values()]
        return np.array(labels, object)[indices]

    def column(self, position: int) -> Column:
        return self._opened([Request(position)])[position]

    def without(self, position: int) -> FrameRows:
        """Return the other columns."""
        kept = [each for each in range(len(self.names)) if each != position]
        return FrameRows(
            self.count,
            tuple(self.names[each] for each in kept),
            tuple(self.contents[each] for each in kept),
            lambda positions: self._open_columns([kept[each] for each in positions]),
        )

    def take(self, row_indices: Values) -> FrameRows:
        def open_columns(positions: list[int]) -> list[Column]:
            return [TakenColumn(self.column(position), self.count, row_indices) for position in positions]

        return FrameRows(len(row_indices), self.names, self.contents, open_columns)

    def match(self, schema: Schema, columns: Matching, unseen: Unseen) -> list[FeatureColumn]:
        """Return how each of the model's features is read. Raises an InputError if the rows do not fit it."""
        owners = schema.column_owners
        positions = list(map(self.positions(schema, columns).__getitem__, owners))
        names = [self.names[position] for position in positions]
        found = [self.contents[position] for position in positions]
        contents = [Kind.WIDE_NUMBER if content is Kind.MISSING else content for content in found]
        for position, content in zip(positions, contents, strict=True):
            if isinstance(content, str):
                self._check_present(position)
        encodings = encodings_by_feature(schema, names, contents, unseen)
        plain_reading = Reading.for_model(schema)
        wide_reading = Reading.for_model(schema, to_float32=schema.rounds_wide_integers_once)

        matched = []
        for feature, position, content in zip(owners, positions, contents, strict=True):
            encoding = encodings.get(feature)
            if isinstance(content, str) or (content is Kind.TEXT and encoding is None):
                raise InputError(self._misfit_message(position, "labels" if encoding else "numbers"))
            if found[feature] is Kind.MISSING and encoding and encoding.codebook.has_text:
                content = Kind.TEXT
            number_reading = wide_reading if content is Kind.WIDE_NUMBER else plain_reading
            matched.append(feature_column(schema, position, content, encoding, number_reading))
        return matched

    def select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen = None
    ) -> tuple[Request, ...]:
        return requests_of(self.match(schema, columns, unseen), features, unseen)

    def positions(self, schema: Schema, columns: Matching) -> Sequence[int]:
        """Return that of each feature's column."""
        return match_columns(self.names, schema, columns)

    def _check_present(self, position: int) -> None:
        """Raise an InputError if some rows lack the column, as only dicts can."""

    def _misfit_message(self, position: int, wanted: str) -> str:
        content = self.contents[position]
        held = content if isinstance(content, str) else content.value
        return (
            f"Column {self.names[position]!r} holds {held}, but the model takes {wanted} there. "
            "Convert it as you did for training."
        )

    def spans(self, requests: Sequence[Request], longest: int) -> Iterator[tuple[int, int]]:
        """End each span where a column's buffer ends, so that the column can be read in place.

        Where that would leave too few rows, the span crosses the boundary and the chunks are copied.
        """
        boundaries = self._chunk_boundaries(requests)
        always_copied_count = boundaries.count(None)
        chunked_count = len([rows for rows in boundaries if rows])
        in_place_length = span_length(longest, always_copied_count)
        joined_length = span_length(min(longest, _SHORTEST_CHUNK_ROWS), always_copied_count + chunked_count)
        chunk_ends = [*sorted({row for rows in boundaries for row in rows or ()}), self.count]
        start = 0
        while start < self.count:
            chunk_end = chunk_ends[bisect_right(chunk_ends, start)]
            if chunk_end - start >= joined_length:
                stop = min(chunk_end, start + in_place_length)
            else:
                stop = min(self.count, start + joined_length)
            yield start, stop
            start = stop

    def is_in_place(self, requests: Sequence[Request]) -> bool:
        return all(rows is not None and not rows for rows in self._chunk_boundaries(requests))

    def _chunk_boundaries(self, requests: Sequence[Request]) -> list[Sequence[int] | None]:
        """Return, for each request, the rows where its column's buffers meet, or None if it is copied."""
        columns = self._opened(requests)
        return [
            columns[position].chunk_boundaries if reading in _IN_PLACE_READINGS else None
            for position, reading in requests
        ]

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        flat_table: list[int] = []
        buffers: list[object] = []
        columns = self._opened(requests)
        for position, reading in requests:
            column = columns[position]
            if reading in _IN_PLACE_READINGS and (location := column.locate(start, stop)):
                buffers.append(column)
                if reading.to_float32:  # Of the types that are read in place, only int64 is asked for so.
                    address, stride, _, validity = location
                    location = address, stride, ColumnType.ROUNDED_INT64, validity
            else:
                values = column.read(start, stop, reading)
                buffers.append(values)
                location = locate(values)
            flat_table += location
        return Piece(np.array(flat_table, np.int64).reshape(-1, LOCATION_FIELDS), buffers)

    def _opened(self, requests: Sequence[Request]) -> dict[int, Column]:
        """Return the columns by position, with at least these. Two threads may both open one."""
        if unopened := sorted({position for position, _ in requests}.difference(self._columns)):
            self._columns.update(zip(unopened, self._open_columns(unopened), strict=True))
        return self._columns


def features_to_read(matched: Sequence[FeatureColumn], used: Sequence[int], unseen: Unseen) -> list[int]:
    """Return the used features, and then, for whoever asks for errors, all others with labels."""
    if unseen != "error":
        return list(used)
    labelled = {feature for feature, column in enumerate(matched) if column.request.reading.encoding}
    return [*used, *sorted(labelled.difference(used))]


def requests_of(matched: Sequence[FeatureColumn], used: Sequence[int], unseen: Unseen) -> tuple[Request, ...]:
    return tuple(matched[feature].request for feature in features_to_read(matched, used, unseen))


def feature_column(
    schema: Schema, position: int, content: Kind, encoding: Encoding | None, number_reading: Reading
) -> FeatureColumn:
    """Return how a column is read. It holds labels, unless it has numbers and the labels are words."""
    if encoding is None:
        return FeatureColumn(Request(position, number_reading), content, ())
    labels = encoding.codebook.labels
    may_hold_codes = schema.steps is None and not encoding.codebook.takes_numbers
    if may_hold_codes and content in (Kind.NUMBER, Kind.WIDE_NUMBER):
        if encoding.unseen is None:
            return FeatureColumn(Request(position, number_reading), content, labels)
        encoding = checked_codes(labels, schema.missing_value, encoding.unseen)
    reading = number_reading._replace(to_float32=number_reading.missing_value is not None, encoding=encoding)
    return FeatureColumn(Request(position, reading), content, labels)
