"""Take the one value out of a column of one row, in much less time than opening the rows would take."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.process.libraries import is_instance

NOT_SINGLE = object()  # There is no such value, or only the general path can tell.

_PLAIN_TYPES = str, int, float, np.integer, np.floating, type(None)


def single_cell(data: Any, name: str) -> object:
    """The value in the column of that name, if the data is one row."""
    if type(data) is list and len(data) == 1:
        data = data[0]
    if type(data) is dict:
        value = data.get(name, NOT_SINGLE)
    elif is_instance(data, "pandas", "DataFrame"):
        value = _pandas_cell(data, name)
    elif is_instance(data, "polars", "DataFrame"):
        value = data.item(0, name) if data.height == 1 and name in data else NOT_SINGLE
    elif is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        position = data.schema.get_field_index(name) if data.num_rows == 1 else -1
        value = data.column(position)[0].as_py() if position >= 0 else NOT_SINGLE
    elif is_instance(data, "pandas", "Series"):
        value = data.get(name, NOT_SINGLE)
    else:
        return NOT_SINGLE
    return value if isinstance(value, _PLAIN_TYPES) else NOT_SINGLE


def single_item(column: Any) -> object:
    """The value of a sequence that has just one."""
    if type(column) in (list, tuple):
        value = column[0] if len(column) == 1 else NOT_SINGLE
    elif type(column) is np.ndarray or is_instance(column, "polars", "Series"):
        value = column[0] if column.shape == (1,) else NOT_SINGLE
    elif is_instance(column, "pandas", "Series"):
        value = column.array[0] if len(column) == 1 else NOT_SINGLE
    elif is_instance(column, "pyarrow", "ChunkedArray") or is_instance(column, "pyarrow", "Array"):
        value = column[0].as_py() if len(column) == 1 else NOT_SINGLE
    else:
        return NOT_SINGLE
    return value if isinstance(value, _PLAIN_TYPES) else NOT_SINGLE


def _pandas_cell(frame: Any, name: str) -> object:
    # The public way builds a Series, which takes as long as scoring the row.
    if len(frame) != 1 or not hasattr(type(frame), "_get_column_array"):
        return NOT_SINGLE
    position = frame.columns.get_loc(name) if name in frame.columns else None
    return frame._get_column_array(position)[0] if isinstance(position, int) else NOT_SINGLE
