"""SHAP values as a `shap.Explanation`, with all that shap's plots show beside them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treecomp.errors import MissingDependencyError
from treecomp.forest import Array, Schema
from treecomp.forest.schema import stored_name
from treecomp.inputs import Matching, Rows, Unseen, open_rows, rereadable
from treecomp.inputs.content import Kind
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.labels.rule import is_missing
from treecomp.inputs.names import is_numbered
from treecomp.inputs.request import AS_STORED


def make_explanation(
    explain: Callable[..., Any], schema: Schema, X: Any, columns: Matching, unseen: Unseen
) -> Any:
    """`explain` is the model's method, with its other options bound."""
    try:
        import shap
    except ImportError as error:
        raise MissingDependencyError(
            f"explanation needs the shap package ({error}). Install it, or call explain for an array."
        ) from error

    X = rereadable(X)
    values = explain(X, columns=columns, unseen=unseen)
    if not isinstance(values, np.ndarray):
        values = np.hstack([each.toarray() for each in (values if isinstance(values, list) else [values])])
    width = schema.feature_count + 1
    output_count = int(np.prod(values.shape[1:])) // width
    values = values.reshape(len(values), output_count, width).transpose(0, 2, 1)  # shap has the outputs last.
    if output_count == 1:
        values = values[..., 0]

    rows = open_rows(X, [schema] if columns == "name" else [])
    positions = _positions(rows, schema, columns)
    return shap.Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=_data(rows, schema, positions),
        feature_names=_feature_names(rows, schema, positions),
        output_names=_output_names(schema, output_count),
    )


def _positions(rows: Rows, schema: Schema, columns: Matching) -> list[int | None]:
    """Return where each feature's column is. The input may lack one that a Pipeline drops."""
    if not isinstance(rows, FrameRows):
        return list(range(schema.feature_count))
    positions: list[int | None] = list(rows.positions(schema, columns))
    for feature in schema.dropped_features:
        if schema.feature_names and positions[feature] == positions[schema.column_owners[feature]]:
            name = schema.feature_names[feature]
            positions[feature] = rows.names.index(name) if name in rows.names else None
    return positions


def _feature_names(rows: Rows, schema: Schema, positions: list[int | None]) -> list[str]:
    """Return the model's names as the input spells them, or else the input's, or else shap's usual ones."""
    given = rows.names if isinstance(rows, FrameRows) else ()
    if schema.feature_names:
        spellings = {stored_name(name, schema): name for name in given}
        return [spellings.get(name, name) for name in schema.feature_names]
    if is_numbered(given):
        return [f"Feature {feature}" for feature in range(schema.feature_count)]
    return [given[position] for position in positions if position is not None]


def _output_names(schema: Schema, output_count: int) -> list[str] | None:
    if output_count == 1:
        return None
    classes = schema.classes or ()
    if len(classes) == output_count and not isinstance(classes[0], tuple):
        return list(map(str, classes))
    return [f"Output {output}" for output in range(output_count)]


def _data(rows: Rows, schema: Schema, positions: list[int | None]) -> Array:
    """Return the input in the model's order: as numbers, or as Python objects if it has labels."""
    if isinstance(rows, SparseRows):
        return rows.to_dense(schema)
    if not isinstance(rows, FrameRows | MatrixRows):
        return np.empty((0, schema.feature_count))
    return np.column_stack([_cells(rows, position) for position in positions])


def _cells(rows: FrameRows | MatrixRows, position: int | None) -> Array:
    if position is None or isinstance(rows.contents[position], str):
        return np.full(rows.count, np.nan)
    column = rows.column(position)
    if rows.contents[position] not in (Kind.CATEGORY, Kind.TEXT):
        return column.numbers(0, rows.count, AS_STORED)
    indices, dictionary = column.labels(0, rows.count).compacted()
    labels = dictionary.values()
    # shap sorts a column's cells, and cannot compare NaN with text. It shows both alike.
    missing = "nan" if any(isinstance(label, str) for label in labels) else np.nan
    return np.array([missing if is_missing(label) else label for label in labels], object)[indices]
