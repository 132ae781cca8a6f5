"""Rows for timing an ensemble, in the form that it takes and in those that its members' trainers take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from treecomp.cli.benching.model import MOST_BATCH_CELLS, read_rows
from treecomp.cli.trainers import with_text_labels
from treecomp.errors import InputError
from treecomp.forest import Array, Schema
from treecomp.inputs import open_rows
from treecomp.inputs.frame import FrameRows
from treecomp.runtime.members import Members
from treecomp.runtime.sample_input import sample_input


def ensemble_rows(members: Members, data: str | None, row_limit: int) -> Any:
    """An array, or an Arrow table where the members differ in their columns or labels."""
    schemas = members.schemas
    row_limit = min(row_limit, max(1, MOST_BATCH_CELLS // max(schema.feature_count for schema in schemas)))
    if not data:
        return sample_input(members, row_limit)
    forests = [stored.forest for stored in members.stored]
    readings = {
        (_columns(each.schema), each.schema.category_labels, each.input_precision) for each in forests
    }
    if len(readings) == 1 and not any(schema.takes_labels_in_arrays for schema in schemas):
        return read_rows(data, forests[0], row_limit)
    return _read_table(data, members, row_limit)


def trainers_rows(rows: Any, schemas: Sequence[Schema]) -> list[Array]:
    """For each member, an array of its own columns and codes."""
    opened = open_rows(rows)
    if isinstance(opened, FrameRows):
        return [with_text_labels(opened.to_matrix(schema), schema) for schema in schemas]
    return [with_text_labels(rows, schema) for schema in schemas]


def _columns(schema: Schema) -> object:
    return schema.feature_names, schema.feature_count


def _read_table(data: str, members: Members, row_limit: int) -> Any:
    """Only the first batch, since the files of a data set can differ in their types."""
    from treecomp.datafiles import read_batches

    rows = next(read_batches(data, members.schemas, forests=members.hashing_forests()))[:row_limit]
    if not len(rows):
        raise InputError(f"{data} has no rows to time. Give other data.")
    return np.array(rows) if isinstance(rows, np.ndarray) else rows  # Not mapped from its file.
