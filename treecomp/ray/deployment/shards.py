"""Cut any input into shards: ranges of rows that a model reads as it would have read them in the whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Schema
from treecomp.inputs import Matching, Rows, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import DictRows, open_dicts
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.kinds.recognition import ARROW_COLUMNS, FRAMES, InputKind, kind_of
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.names import match_columns

SPARSE_ENTRY_BYTES = 12  # A float64 and its index.
_CELL_BYTES = 8  # Assumed for every column of a frame.

Cut = Callable[[int, int], Any]  # It gives the rows from start to stop, ready to be pickled.


class ShardableInput(NamedTuple):
    rows: Rows  # The whole input, as a model opens it.
    row_bytes: float  # Roughly.
    cut: Cut


def open_input(
    data: Any, schemas: Sequence[Schema], columns: Matching, *, key_column: str | None = None
) -> ShardableInput:
    """Open the data, which refuses what is wrong with it as a whole, and choose how to cut it."""
    data = rereadable(data)
    rows = open_rows(data, schemas if columns == "name" else [])
    kind = kind_of(data)
    # A Pipeline reads float32 and missing labels from pandas otherwise than from Arrow.
    keeps_pandas = any(schema.steps for schema in schemas)
    if isinstance(rows, DictRows):
        return _from_dicts(rows, keeps_pandas)
    if isinstance(rows, FrameRows) and kind in FRAMES:
        return _from_frame(
            rows, data, _needed_columns(rows.names, schemas, columns, key_column), keeps_pandas
        )
    if rows.count <= 1:  # A single row may have one axis, which must not be cut.
        return ShardableInput(rows, 0, lambda start, stop: data)
    if isinstance(rows, SparseRows):
        return ShardableInput(rows, SPARSE_ENTRY_BYTES * data.nnz / rows.count, rows.sliced)
    if isinstance(rows, MatrixRows) and kind is not InputKind.ARRAY:
        return ShardableInput(rows, rows.row_bytes, rows.sliced)
    if kind is InputKind.SEQUENCE:  # An array of these rows would lose their names.
        named_rows = list(data)
        return ShardableInput(rows, _CELL_BYTES * len(data[0]), lambda start, stop: named_rows[start:stop])
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.dtype.names:  # Each record is a row, whatever the array's shape.
        array = array.reshape(-1)
    return ShardableInput(rows, array.nbytes / rows.count, lambda start, stop: array[start:stop])


def open_unlike_dicts(data: Sequence[Any], schemas: Sequence[Schema]) -> ShardableInput:
    """Open rows that each have their own member's keys, and stay dicts. Keys that none reads stay behind."""
    rows = open_dicts(data, schemas)  # Refuses a row that is no dict.
    all_keys = dict.fromkeys(key for row in data for key in row)
    wanted = open_dicts([all_keys], schemas).columns

    def cut(start: int, stop: int) -> Any:
        return [{key: row[key] for key in row if key in wanted} for row in data[start:stop]]

    return ShardableInput(rows, _CELL_BYTES * len(data[0]), cut)


def _needed_columns(
    names: Sequence[str], schemas: Sequence[Schema], columns: Matching, key_column: str | None
) -> list[int]:
    """Return the positions of the columns that are worth sending. If some stay behind, in features' order."""
    every_column = list(range(len(names)))
    positions = [position for position, name in enumerate(names) if name == key_column]
    for schema in schemas:
        try:
            positions += match_columns(names, schema, columns)
        except InputError:  # A worker will raise the model's own error, which lists the other columns.
            return every_column
    needed = list(dict.fromkeys(positions))
    return needed if len(needed) < len(names) else every_column


def _from_dicts(rows: DictRows, keeps_pandas: bool) -> ShardableInput:
    """Send any form as a dict of columns. Extra keys stay behind, since they may not even pickle."""
    cutters = {key: _column_cutter(values, keeps_pandas) for key, values in rows.columns.items()}

    def cut(start: int, stop: int) -> Any:
        return {key: cut_column(start, stop) for key, cut_column in cutters.items()}

    return ShardableInput(rows, _CELL_BYTES * len(cutters), cut)


def _column_cutter(values: Any, keeps_pandas: bool) -> Cut:
    kind = kind_of(values)
    if kind is InputKind.PANDAS_SERIES or kind in ARROW_COLUMNS | FRAMES:
        from treecomp.ray.deployment.arrow_shards import array_cutter, pandas_column

        array = values
        if kind is InputKind.PANDAS_SERIES:
            array = None if keeps_pandas else pandas_column(values)
        return (lambda start, stop: values.iloc[start:stop]) if array is None else array_cutter(array)
    sliceable = values if hasattr(values, "dtype") else list(values)
    return lambda start, stop: sliceable[start:stop]


def _from_frame(rows: FrameRows, frame: Any, positions: list[int], keeps_pandas: bool) -> ShardableInput:
    """Send the columns at those positions as an Arrow table, or else in the pandas frame that they are in."""
    from treecomp.ray.deployment.arrow_shards import table_cutter, table_of

    def cut_pandas(start: int, stop: int) -> Any:
        # In two steps: in one, pandas would first copy the whole of each column.
        return frame.iloc[start:stop].iloc[:, positions]

    table = None
    if not (keeps_pandas and kind_of(frame) is InputKind.PANDAS_FRAME):
        table = table_of(frame, positions, [rows.names[position] for position in positions])
    return ShardableInput(
        rows, _CELL_BYTES * len(positions), cut_pandas if table is None else table_cutter(table)
    )
