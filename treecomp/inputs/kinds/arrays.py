"""What dense and sparse arrays have in common: a model takes their columns by position."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from treecomp.forest import Schema
from treecomp.forest.label_lists import known_labels
from treecomp.inputs.columns import Column
from treecomp.inputs.content import Kind
from treecomp.inputs.frame import FeatureColumn, feature_column, requests_of
from treecomp.inputs.labels.open_codebooks import checked_codes
from treecomp.inputs.labels.owners import encodings_by_feature
from treecomp.inputs.labels.rule import Unseen
from treecomp.inputs.request import Reading, Request, RequestGroup, Values, group_by_reading
from treecomp.inputs.rows import LOCATION_FIELDS, Matching, Piece, Rows, check_width, describe_columns

_ONE_ROW_REMEDY = "A 1-D input is one row; for one column, use reshape(-1, 1)."

# A matrix of (rows, columns), and the index in it of each column that a group requests.
Block = tuple[Values, Values]


class ArrayRows(Rows):
    """Messages call a column by its position."""

    _width: int
    _is_one_row = False
    _holds_codes = False

    def select(
        self, schema: Schema, features: tuple[int, ...], columns: Matching, unseen: Unseen = None
    ) -> tuple[Request, ...]:
        may_be_a_column = self._is_one_row and schema.feature_count == 1
        check_width(self._width, schema, _ONE_ROW_REMEDY if may_be_a_column else "")
        if reads_categories(schema, unseen) and not self._holds_codes:
            return requests_of(self.match(schema, unseen), features, unseen)
        return _requests(features, self._number_reading(schema))

    def match(self, schema: Schema, unseen: Unseen) -> list[FeatureColumn]:
        """Return how each feature is read, for a model of this width that `reads_categories`."""
        contents = self.contents
        if schema.takes_labels_in_arrays:
            encodings = encodings_by_feature(schema, list(map(str, range(self._width))), contents, unseen)
        else:
            encodings = {
                feature: checked_codes(labels, schema.missing_value, unseen)
                for feature, labels in (known_labels(schema) or {}).items()
            }
        number_reading = self._number_reading(schema)
        matched = []
        for feature, content in enumerate(contents):
            encoding = encodings.get(feature)
            if encoding is None and content is Kind.TEXT:  # An array's text is parsed, unlike a frame's.
                content = Kind.WIDE_NUMBER
            matched.append(feature_column(schema, feature, content, encoding, number_reading))
        return matched

    def _piece(self, requests: tuple[Request, ...], start: int, stop: int) -> Piece:
        table = np.empty((len(requests), LOCATION_FIELDS), np.int64)
        buffers = []
        for group in group_by_reading(requests):
            matrix, columns = self._block(group, start, stop)
            table[group.request_indices] = describe_columns(matrix, columns)
            buffers.append(matrix)
        return Piece(table, buffers)

    @property
    def contents(self) -> list[Kind]:
        return [Kind.NUMBER] * self._width

    @abstractmethod
    def _number_reading(self, schema: Schema) -> Reading:
        """Return how the model reads a column that has no labels."""

    @abstractmethod
    def _block(self, group: RequestGroup, start: int, stop: int) -> Block:
        """Return those rows of the group's columns, in a type that kernels read."""


def reads_categories(schema: Schema, unseen: Unseen) -> bool:
    """Return whether an array's category columns hold labels, or codes to check, and so need `match`."""
    return schema.takes_labels_in_arrays or (unseen == "error" and schema.has_labels)


def block_of_codes(columns: Iterable[Column], start: int, stop: int, reading: Reading) -> Block:
    codes = np.stack([column.read(start, stop, reading) for column in columns])
    return codes.T, np.arange(len(codes))


@functools.lru_cache(maxsize=256)  # Making them anew would be a quarter of a small call.
def _requests(features: tuple[int, ...], reading: Reading) -> tuple[Request, ...]:
    return tuple(Request(feature, reading) for feature in features)
