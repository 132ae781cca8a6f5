"""Take a model's columns out of a frame or a matrix, for a stand-in to read them as its original does.

A *table* is a frame or a matrix that has just the model's columns, in the model's order.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Array, Schema
from treecomp.inputs.labels import LabelError, Labels, codebook_of, is_missing, is_number
from treecomp.inputs.names import match_columns
from treecomp.process.libraries import is_instance
from treecomp.trainer_options import Options

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))


def as_table(X: Any, schema: Schema, options: Options, *, converts_lists: bool = True) -> Any:
    """Return a table, or None for what only the model can read: named rows, or rows of the wrong shape.

    `options` are those of the call. Without `converts_lists`, rows that have no names come back as they are.
    """
    if not isinstance(X, np.ndarray | list | dict) and any(is_instance(X, *frame) for frame in _FRAMES):
        names = tuple(X.column_names if _is_arrow_table(X) else np.asarray(X.columns).tolist())
        if names == schema.feature_names:
            return X
        positions = list(match_columns(list(map(str, names)), schema, options.get("columns", "name")))
        return X if positions == list(range(len(names))) else take(X, positions)
    if isinstance(X, list | tuple):
        one_of_each_class = dict(zip(map(type, X), X, strict=True)).values()
        if not X or any(map(_has_names, one_of_each_class)):
            return None
    elif _has_names(X):
        return None
    if not converts_lists:
        return X
    try:
        matrix = np.asarray(X, None if isinstance(X, np.ndarray) else object)  # Each value keeps its type.
    except ValueError:
        return None
    return matrix if matrix.shape[1:] == (schema.feature_count,) else None


def take(table: Any, positions: int | list[int]) -> Any:
    """Return one column, or a frame or matrix of several."""
    if _is_arrow_table(table):
        return table.column(positions) if isinstance(positions, int) else table.select(positions)
    return getattr(table, "iloc", table)[:, positions]


def numeric_features(schema: Schema) -> list[int]:
    """Return the features that have no labels."""
    return sorted(set(range(schema.feature_count)).difference(schema.categorical_features))


def with_numbers(table: Any, schema: Schema, numbers: Iterable[Array]) -> dict[object, Array]:
    """Return a dict of the table's columns, with `numbers` in the place of the numeric features' own."""
    columns = {feature: np.asarray(take(table, feature)) for feature in schema.categorical_features}
    columns.update(zip(numeric_features(schema), numbers, strict=True))
    keys = schema.feature_names or range(schema.feature_count)
    return {key: columns[feature] for feature, key in enumerate(keys)}


def check_labels(table: Any, schema: Schema) -> None:
    """Refuse a value that the model would take for a label, and scikit-learn for one that it has not seen."""
    # From these, scikit-learn refuses a column of numbers for labels that are text. The model then answers.
    keeps_types = isinstance(table, np.ndarray) or hasattr(table, "iloc")
    for feature, labels in enumerate(schema.category_labels or ()):
        if not labels:
            continue
        column = take(table, feature)
        values = np.asarray(column.unique() if len(column) > 1 and hasattr(column, "unique") else column)
        if keeps_types and values.dtype.kind in "biuf" and isinstance(labels[0], str):
            continue
        for value in set(values.tolist()).difference(labels):
            if _passes_for_label(value, labels):
                name = schema.feature_names[feature] if schema.feature_names else feature
                raise InputError(
                    f"The column {name!r} holds {value!r:.60}, but its labels are such as {labels[0]!r:.60}. "
                    "scikit-learn would take it for an unseen label, since its type differs. "
                    "Give the column the type that it had in training."
                )


def _passes_for_label(value: object, labels: Labels) -> bool:
    if is_missing(value):
        return False
    codebook = codebook_of(labels)
    try:
        return codebook.find(value) is not None or (is_number(value) and not codebook.takes_numbers)
    except LabelError:
        return True


def _is_arrow_table(frame: Any) -> bool:
    return hasattr(type(frame), "column_names")


def _has_names(data: Any) -> bool:
    """Whether it is a dict, a Series, a named tuple, or a frame of some other library."""
    return hasattr(data, "keys") or hasattr(data, "_fields") or hasattr(data, "columns")
