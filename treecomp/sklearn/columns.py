"""Take a model's columns out of a frame or a matrix, for a stand-in to read them as its original does.

A *table* is a frame or a matrix that has just the model's columns, in the model's order.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from treecomp.calls.trainer_options import Options
from treecomp.errors import InputError
from treecomp.forest import Array, Labels
from treecomp.inputs.kinds.named_rows import has_named_rows, names_of_row
from treecomp.inputs.labels.rule import LabelError, codebook_of, is_missing, is_number
from treecomp.inputs.names import match_columns
from treecomp.model import Model
from treecomp.process.libraries import is_instance
from treecomp.sklearn.stand_in import schema_of

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))


def as_table(X: Any, model: Model, options: Options) -> Any:
    """Return a table, or None for what only the model can read: named rows, or rows of the wrong shape."""
    if isinstance(X, list | tuple):
        if names_of_row(X) is not None or has_named_rows(X):
            return None
    elif isinstance(X, dict):
        return None
    elif _has_names(X):
        if not any(is_instance(X, *frame) for frame in _FRAMES):
            return None
        positions = find_columns(X, model, options)
        return X if positions is None else take(X, positions)
    try:
        matrix = np.asarray(X, None if isinstance(X, np.ndarray) else object)  # Each value keeps its type.
    except ValueError:
        return None
    return matrix if matrix.shape[1:] == (model.n_features,) else None


def find_columns(X: Any, model: Model, options: Options) -> list[int] | None:
    """Return the position of each feature in a frame, or None if its columns can stay as they are."""
    names = X.column_names if _is_arrow_table(X) else getattr(X, "columns", None)
    if names is None or (names := tuple(names)) == model.feature_names:
        return None
    positions = list(match_columns(list(map(str, names)), schema_of(model), options.get("columns", "name")))
    return None if positions == list(range(len(names))) else positions


def take(table: Any, positions: list[int]) -> Any:
    """Return a frame or a matrix of these columns."""
    return table.select(positions) if _is_arrow_table(table) else getattr(table, "iloc", table)[:, positions]


def column_of(table: Any, position: int) -> Any:
    """Return one column, by the quickest way of pandas, polars or Arrow."""
    for name in ("_get_column_array", "to_series", "column"):
        if hasattr(type(table), name):
            return getattr(table, name)(position)
    return getattr(table, "iloc", table)[:, position]


def numeric_features(model: Model) -> list[int]:
    """Return the features that have no labels."""
    return sorted(set(range(model.n_features)).difference(schema_of(model).categorical_features))


def with_numbers(table: Any, model: Model, numbers: Iterable[Array]) -> dict[object, Array]:
    """Return a dict of the table's columns, with `numbers` as those of the numeric features."""
    schema = schema_of(model)
    columns = {feature: np.asarray(column_of(table, feature)) for feature in schema.categorical_features}
    columns.update(zip(numeric_features(model), numbers, strict=True))
    keys = schema.feature_names or range(schema.feature_count)
    return {key: columns[feature] for feature, key in enumerate(keys)}


def check_labels(table: Any, model: Model) -> None:
    """Refuse a value that the model would take for a label, and scikit-learn for one that it has not seen."""
    schema = schema_of(model)
    # From these, scikit-learn refuses a column of numbers for labels that are text. The model then answers.
    keeps_types = isinstance(table, np.ndarray) or hasattr(table, "iloc")
    for feature, labels in enumerate(schema.category_labels or ()):
        if not labels:
            continue
        column = column_of(table, feature)
        values = np.asarray(column.unique() if len(column) > 1 and hasattr(column, "unique") else column)
        if keeps_types and values.dtype.kind in "biuf" and isinstance(labels[0], str):
            continue
        has_null_label = feature in schema.features_with_null_category
        for value in set(values.tolist()).difference(labels, [None]):
            if training_values := _mistaken_for(value, labels, has_null_label):
                name = schema.feature_names[feature] if schema.feature_names else feature
                raise InputError(
                    f"The column {name!r} holds {value!r:.60}, where training had {training_values}. "
                    "scikit-learn would take it for an unseen label, since its type differs. "
                    "Give the column the type that it had in training."
                )


def _mistaken_for(value: object, labels: Labels, has_null_label: bool) -> str:
    """Describe what the model takes a value for that equals no label. Return "" if it is unseen to it too."""
    if is_missing(value):
        return "None" if has_null_label else ""
    codebook = codebook_of(labels)
    with suppress(LabelError):
        is_code = is_number(value) and not codebook.takes_numbers
        if codebook.find(value) is None and not is_code:
            return ""
    return f"labels such as {labels[0]!r:.60}"


def _is_arrow_table(frame: Any) -> bool:
    return hasattr(type(frame), "column_names")


def _has_names(data: Any) -> bool:
    """Return whether the data is a dict, a Series, a named tuple, or a frame."""
    return hasattr(data, "keys") or hasattr(data, "_fields") or hasattr(data, "columns")
