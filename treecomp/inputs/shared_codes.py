"""Refuse columns of codes that the members of an ensemble would read as different labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from treecomp.errors import InputError
from treecomp.forest import Labels, Schema
from treecomp.forest.label_lists import usual_labels
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.arrays import ArrayRows
from treecomp.inputs.labels.rule import codebook_of, same_coding
from treecomp.inputs.rows import Matching, Rows


def check_shared_codes(rows: Rows, schemas: Iterable[Schema], columns: Matching) -> None:
    """Raise an InputError if no one code in some column of these rows is right for all the models."""
    lists_by_column: dict[Hashable, dict[Labels, None]] = {}  # Each inner dict is an ordered set.
    label_columns: set[Hashable] = set()  # Of an array: those that some model reads as labels.
    for schema in dict.fromkeys(schemas):
        if not (schema.category_labels or schema.has_labels):
            continue
        labels_by_column: dict[Hashable, Labels] = {}
        if isinstance(rows, FrameRows):
            for request, _, labels in rows.match(schema, columns, None):
                if labels and request.reading.encoding is None:
                    labels_by_column[rows.names[request.column]] = labels
        elif isinstance(rows, ArrayRows):
            labels_by_column = _by_position(schema)
            for request, _, _ in rows.match(schema, None) if schema.takes_labels_in_arrays else ():
                if request.reading.encoding:
                    label_columns.add(request.column)
                    labels_by_column.pop(request.column, None)
        for column, labels in labels_by_column.items():
            lists_by_column.setdefault(column, {})[labels] = None
    for column, label_lists in lists_by_column.items():
        codes_are_labels = all(codebook_of(labels).labels_are_codes for labels in label_lists)
        if column in label_columns and not codes_are_labels:
            raise InputError(
                f"The members code column {column!r} differently: some read its numbers as codes, and "
                "others as labels. Pass the labels in a data frame."
            )
        if len(label_lists) > 1 and not same_coding(list(label_lists)):
            subject = "a category column" if isinstance(column, tuple) else f"column {column!r}"
            raise InputError(
                f"The members code {subject} differently, so one code means different labels to them. "
                "Pass the labels in a data frame, or use predict_routed with each member's own codes."
            )


def _by_position(schema: Schema) -> dict[Hashable, Labels]:
    """Return each list of labels by its feature's position, or if that is unknown by ("list", index)."""
    if usual := usual_labels(schema):
        return dict(usual.items())
    return {("list", index): labels or () for index, labels in enumerate(schema.category_labels or ())}
