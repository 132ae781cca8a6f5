"""Take the one value out of a column of one row, in much less time than opening the rows would take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treecomp.inputs.kinds.recognition import InputKind, kind_of

NOT_SINGLE = object()  # There is no such value, or only the general path can tell.

_PLAIN_TYPES = str, int, float, np.integer, np.floating, type(None)


def single_cell(data: Any, name: str) -> object:
    """Return the value in the column of that name, if the data is one row, or else NOT_SINGLE."""
    if type(data) is list and len(data) == 1:
        data = data[0]
    if type(data) is dict:
        value = data.get(name, NOT_SINGLE)
    else:
        take_cell = _CELLS.get(kind_of(data))
        value = take_cell(data, name) if take_cell else NOT_SINGLE
    return value if isinstance(value, _PLAIN_TYPES) else NOT_SINGLE


def single_item(column: Any) -> object:
    """Return the value of a sequence that has just one, or else NOT_SINGLE."""
    if type(column) in (list, tuple):
        value = column[0] if len(column) == 1 else NOT_SINGLE
    elif type(column) is np.ndarray:
        value = column[0] if column.shape == (1,) else NOT_SINGLE
    else:
        take_item = _ITEMS.get(kind_of(column))
        value = take_item(column) if take_item and len(column) == 1 else NOT_SINGLE
    return value if isinstance(value, _PLAIN_TYPES) else NOT_SINGLE


def _pandas_cell(frame: Any, name: str) -> object:
    # The public way builds a Series, which takes as long as scoring the row.
    if len(frame) != 1 or not hasattr(type(frame), "_get_column_array"):
        return NOT_SINGLE
    position = frame.columns.get_loc(name) if name in frame.columns else None
    return frame._get_column_array(position)[0] if isinstance(position, int) else NOT_SINGLE


def _polars_cell(frame: Any, name: str) -> object:
    return frame.item(0, name) if frame.height == 1 and name in frame else NOT_SINGLE


def _arrow_cell(table: Any, name: str) -> object:
    position = table.schema.get_field_index(name) if table.num_rows == 1 else -1
    return table.column(position)[0].as_py() if position >= 0 else NOT_SINGLE


_CELLS: dict[InputKind, Callable[[Any, str], object]] = {
    InputKind.PANDAS_FRAME: _pandas_cell,
    InputKind.PANDAS_SERIES: lambda row, name: row.get(name, NOT_SINGLE),
    InputKind.POLARS_FRAME: _polars_cell,
    InputKind.ARROW_TABLE: _arrow_cell,
}
_ITEMS: dict[InputKind, Callable[[Any], object]] = {
    InputKind.PANDAS_SERIES: lambda column: column.array[0],
    InputKind.POLARS_SERIES: lambda column: column[0],
    InputKind.ARROW_ARRAY: lambda column: column[0].as_py(),
}
