"""Arrays, dense or sparse, for the models whose trainers read labels from them and not codes."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.forest import Schema
from treecomp.inputs.columns import Kind
from treecomp.inputs.frame import FeatureColumn, holds_labels
from treecomp.inputs.label_owners import encodings_by_feature
from treecomp.inputs.labels import Unseen
from treecomp.inputs.request import Reading, Request


def column_name(position: int) -> str:
    """For messages."""
    return str(position)


def match_array(
    schema: Schema, contents: Sequence[Kind], number_reading: Reading, unseen: Unseen
) -> list[FeatureColumn]:
    """How each of the model's features is read from the column at its position."""
    names = [column_name(feature) for feature in range(schema.feature_count)]
    encodings = encodings_by_feature(schema, names, contents, unseen)
    matched = []
    for feature, content in enumerate(contents):
        encoding = encodings.get(feature)
        reading = number_reading
        if encoding and holds_labels(content, encoding):
            reading = Reading(encoding=encoding)
        elif content is Kind.TEXT:  # An array's text is parsed, where a frame's would be refused.
            content = Kind.WIDE_NUMBER
        matched.append(
            FeatureColumn(Request(feature, reading), content, encoding.codebook.labels if encoding else ())
        )
    return matched
