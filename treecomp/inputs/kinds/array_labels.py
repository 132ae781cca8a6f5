"""Arrays, dense or sparse, whose category columns must be looked at: they hold labels, or codes to check."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.forest import Schema
from treecomp.inputs.content import Kind
from treecomp.inputs.frame import FeatureColumn, reading_for
from treecomp.inputs.labels.open_codebooks import checked_codes
from treecomp.inputs.labels.owners import encodings_by_feature, known_labels
from treecomp.inputs.labels.rule import Unseen
from treecomp.inputs.request import Reading, Request


def column_name(position: int) -> str:
    """Return what messages call that column."""
    return str(position)


def reads_categories(schema: Schema, unseen: Unseen) -> bool:
    """Return whether an array needs `match_array`. Otherwise all its columns are just numbers."""
    return schema.takes_labels_in_arrays or (unseen == "error" and schema.has_labels)


def match_array(
    schema: Schema, contents: Sequence[Kind], number_reading: Reading, unseen: Unseen
) -> list[FeatureColumn]:
    """Return how each of the model's features is read from the column at its position."""
    if schema.takes_labels_in_arrays:
        names = [column_name(feature) for feature in range(schema.feature_count)]
        encodings = encodings_by_feature(schema, names, contents, unseen)
    else:
        encodings = {
            feature: checked_codes(labels, schema.missing_value, unseen)
            for feature, labels in (known_labels(schema) or {}).items()
        }
    matched = []
    for feature, content in enumerate(contents):
        encoding = encodings.get(feature)
        reading = reading_for(schema, content, encoding, number_reading)
        if reading.encoding is None and content is Kind.TEXT:  # An array's text is parsed, unlike a frame's.
            content = Kind.WIDE_NUMBER
        labels = encoding.codebook.labels if encoding else ()
        matched.append(FeatureColumn(Request(feature, reading), content, labels))
    return matched
