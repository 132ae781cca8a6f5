"""Find the value that native code has refused, and say which it is."""

from __future__ import annotations

import numpy as np

from treecomp.artifact.stored_model import StoredModel
from treecomp.errors import InputError
from treecomp.forest.sample_rows import are_within
from treecomp.inputs import Matching, Unseen, open_rows
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.members import Members


@in_default_float_mode
def describe_refusal(members: Members, X: object, columns: Matching, unseen: Unseen) -> InputError | None:
    """Return the error for the first value that a folded Pipeline refuses, or None if there is none."""
    for index, stored in enumerate(members.stored):
        try:
            message = stored.schema.steps and _first_refusal(stored, X, columns, unseen)
        except InputError:  # It is not a member that got rows.
            continue
        if message:
            return InputError(
                message if members.names is None else f"Member {members.names[index]!r}: {message}"
            )
    return None


def _first_refusal(stored: StoredModel, X: object, columns: Matching, unseen: Unseen) -> str | None:
    schema = stored.schema
    rows = open_rows(X, [schema] if columns == "name" else [])
    assert isinstance(rows, FrameRows | MatrixRows)
    features, lows, highs = stored.forest.refusals
    requests = rows.select(schema, tuple(features.tolist()), columns, unseen)
    for (position, reading), low, high in zip(requests, lows, highs, strict=False):
        column = rows.column(position)
        values = column.read(0, rows.count, reading)
        is_refused = are_within(values, low, high)
        if is_refused.any():
            value = values[is_refused.argmax()]
            if np.isnan(value):
                shown, remedy = "a missing value", "Fill it in, or give the Pipeline an imputer."
            else:
                shown, remedy = "a label" if reading.encoding else f"{value}", "Correct it."
            return f"Column {column.name!r} holds {shown}, for which the Pipeline has no answer. {remedy}"
    return None
