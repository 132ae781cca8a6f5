"""Rows that carry their columns' names and are no dicts: Series, named tuples, and a database's rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treecomp.errors import InputError, listed
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.objects import ObjectColumn, content_of_values
from treecomp.inputs.kinds.recognition import InputKind, kind_of

_NAME_ATTRIBUTES = ("_fields", "__fields__")  # Of named tuples and SQLAlchemy's rows, and of Spark's.


def names_of_row(row: Any) -> tuple[str, ...] | None:
    """Return the names of a row's values, or None if it has none."""
    if kind_of(row) is InputKind.PANDAS_SERIES:
        from treecomp.inputs.kinds.pandas import names_of

        return names_of(row.index)
    for attribute in _NAME_ATTRIBUTES:
        if isinstance(names := getattr(row, attribute, None), list | tuple):
            return tuple(map(str, names))
    return tuple(map(str, row.keys())) if hasattr(type(row), "keys") else None


def has_named_rows(rows: Sequence[Any]) -> bool:
    """Return whether any of them has names. One row of each class tells."""
    examples = dict(zip(map(type, rows), rows, strict=True))
    return any(names_of_row(row) is not None for row in examples.values())


def open_named_rows(rows: Sequence[Any]) -> FrameRows:
    """Take the rows for a frame. All must have the same names, in the same order."""
    names = names_of_row(rows[0])
    for index, row in enumerate(rows):
        if (row_names := names_of_row(row)) != names:
            raise InputError(
                f"Row 0 has {_described(names)}, but row {index} has {_described(row_names)}. "
                "Give all rows the same names in the same order, or pass dicts."
            )
    assert names is not None
    columns = list(zip(*map(_values_of, rows), strict=True))

    def open_columns(positions: list[int]) -> list[ObjectColumn]:
        return [ObjectColumn(names[each], columns[each]) for each in positions]

    return FrameRows(len(rows), names, tuple(map(content_of_values, columns)), open_columns)


def _values_of(row: Any) -> list[Any]:
    if kind_of(row) is InputKind.PANDAS_SERIES:
        from treecomp.inputs.kinds.pandas import series_values

        return series_values(row)
    return list(row) if isinstance(row, Sequence) else [row[key] for key in row.keys()]  # noqa: SIM118


def _described(names: Sequence[str] | None) -> str:
    return "no names" if names is None else f"the names {listed(names)}"
