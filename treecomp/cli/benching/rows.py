"""The rows that `treecomp bench` times: the user's, or else some that are drawn."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.cli.trainers import file_batches, with_text_labels
from treecomp.errors import InputError
from treecomp.forest import Array, Forest
from treecomp.runtime.members import Members
from treecomp.runtime.sample_input import sample_input

_MOST_BATCH_CELLS = 1 << 25


def batch_for(members: Members, data: str | None, row_limit: int) -> Any:
    """Return an array, or a table where the members differ in their columns or labels.

    A single model gets the array that its trainer takes, so that neither is timed on converting.
    """
    width = max(schema.feature_count for schema in members.schemas)
    row_limit = min(row_limit, max(1, _MOST_BATCH_CELLS // width))
    if not data:
        rows = sample_input(members, row_limit)
    elif members.names is None or _share_an_array(members):
        rows = _read_array(data, members.stored[0].forest, row_limit)
    else:
        rows = _read_table(data, members, row_limit)
    if not len(rows):
        raise InputError(f"{data} has no rows to time. Give other data, or none to have rows drawn.")
    return with_text_labels(rows, members.schemas[0]) if members.names is None else rows


def _share_an_array(members: Members) -> bool:
    readings = {
        (schema.feature_names, schema.feature_count, schema.category_labels, stored.forest.input_precision)
        for schema, stored in zip(members.schemas, members.stored, strict=True)
    }
    return len(readings) == 1 and not any(schema.takes_labels_in_arrays for schema in members.schemas)


def _read_array(data: str, forest: Forest, row_limit: int) -> Array:
    parts: list[Array] = []
    for _, codes in file_batches(data, forest):
        parts.append(codes)
        if sum(map(len, parts)) >= row_limit:
            break
    rows = np.concatenate(parts)[:row_limit] if parts else np.empty(0)
    return rows if rows.dtype == object else np.ascontiguousarray(rows, forest.input_precision)


def _read_table(data: str, members: Members, row_limit: int) -> Any:
    """Read only the first batch, since the files of a data set can differ in their types."""
    from treecomp.datafiles import read_batches

    rows = next(read_batches(data, members.schemas, forests=members.hashing_forests()))[:row_limit]
    return np.array(rows) if isinstance(rows, np.ndarray) else rows  # Not mapped from its file.
