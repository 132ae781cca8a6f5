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
from treecomp.inputs.kinds.matrix import MatrixRows, may_have_rounded_integers
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.names import match_columns
from treecomp.process.libraries import is_arrow, is_instance

SPARSE_ENTRY_BYTES = 12  # A float64 and its index.
_CELL_BYTES = 8  # Assumed for every column of a frame.


class ShardableInput(NamedTuple):
    rows: Rows  # The whole input, as a model opens it.
    row_bytes: float  # Roughly.
    cut: Callable[[int, int], Any]  # Gives the rows from start to stop, ready to be pickled.


def open_input(
    data: Any, schemas: Sequence[Schema], columns: Matching, *, key_column: str | None = None
) -> ShardableInput:
    """`open_rows` refuses what is wrong with the data as a whole, so only its slicing is chosen here."""
    data = rereadable(data)
    if is_instance(data, "pyarrow", "RecordBatch"):
        import pyarrow as pa

        data = pa.Table.from_batches([data])
    rows = open_rows(data, schemas if columns == "name" else [])

    if isinstance(rows, DictRows):
        return _from_dicts(rows)
    if isinstance(rows, FrameRows):
        positions = _needed_columns(rows.names, schemas, columns, key_column)
        if is_instance(data, "pandas", "DataFrame"):
            return _from_pandas(rows, data, positions)
        if is_instance(data, "polars", "DataFrame"):
            return _from_polars(rows, data[:, positions])
        if is_instance(data, "pyarrow", "Table"):
            return _from_arrow(rows, data.select(positions))
        if isinstance(data, Sequence) and rows.count > 1:  # An array of these rows would lose their names.
            named_rows = list(data)
            return ShardableInput(
                rows, _CELL_BYTES * len(rows.names), lambda start, stop: named_rows[start:stop]
            )
    if rows.count <= 1:  # A single row may have one axis, which must not be cut.
        return ShardableInput(rows, 0, lambda start, stop: data)
    if isinstance(rows, SparseRows):
        return _from_sparse(rows, data)
    return _from_array(rows, data)


def open_unlike_dicts(data: Sequence[Any], schemas: Sequence[Schema]) -> ShardableInput:
    """Rows that each have the keys of their own member stay dicts. Keys that no member reads stay behind."""
    rows = open_dicts(data, schemas)  # Refuses a row that is no dict.
    all_keys = dict.fromkeys(key for row in data for key in row)
    wanted = open_dicts([all_keys], schemas).columns

    def cut(start: int, stop: int) -> Any:
        return [{key: value for key, value in row.items() if key in wanted} for row in data[start:stop]]

    return ShardableInput(rows, _CELL_BYTES * len(data[0]), cut)


def _needed_columns(
    names: Sequence[str], schemas: Sequence[Schema], columns: Matching, key_column: str | None
) -> list[int]:
    """Return the positions of the columns that are worth sending. If some stay behind, in features' order."""
    every_column = list(range(len(names)))
    # The members of an ensemble mostly have the same features, which are then matched once.
    distinct_schemas = {(each.library, each.feature_names, each.feature_count): each for each in schemas}
    positions = [position for position, name in enumerate(names) if name == key_column]
    if key_column is not None and not positions:
        return every_column  # For the worker's error to list.
    for schema in distinct_schemas.values():
        try:
            positions += match_columns(names, schema, columns)
        except InputError:  # A worker will raise the model's own error, which lists the other columns.
            return every_column
    needed = list(dict.fromkeys(positions))
    return needed if len(needed) < len(names) else every_column


def _from_dicts(rows: DictRows) -> ShardableInput:
    """Every form travels as a dict of columns. Extra keys stay behind, since they may not even pickle."""
    cutters = {key: _column_cutter(values) for key, values in rows.columns.items()}

    def cut(start: int, stop: int) -> Any:
        return {key: cut_column(start, stop) for key, cut_column in cutters.items()}

    return ShardableInput(rows, _CELL_BYTES * len(cutters), cut)


def _column_cutter(values: Any) -> Callable[[int, int], Any]:
    if is_instance(values, "pandas", "Series"):
        from treecomp.ray.deployment.arrow_shards import pandas_column

        if (converted := pandas_column(values)) is not None:
            return _column_cutter(converted)
        return lambda start, stop: values.iloc[start:stop]
    if is_arrow(values):
        from treecomp.ray.deployment.arrow_shards import array_cutter

        return array_cutter(values)
    sliceable = values if hasattr(values, "dtype") else list(values)
    return lambda start, stop: sliceable[start:stop]


def _from_pandas(rows: FrameRows, frame: Any, positions: list[int]) -> ShardableInput:
    from treecomp.ray.deployment.arrow_shards import pandas_table

    if (table := pandas_table(frame, positions, rows.names)) is not None:
        return _from_arrow(rows, table)

    def cut(start: int, stop: int) -> Any:
        # In two steps: in one, pandas would first copy the whole of each column.
        return frame.iloc[start:stop].iloc[:, positions]

    return ShardableInput(rows, _CELL_BYTES * len(positions), cut)


def _from_polars(rows: Rows, frame: Any) -> ShardableInput:
    from treecomp.ray.deployment.arrow_shards import polars_table

    return _from_arrow(rows, polars_table(frame))


def _from_arrow(rows: Rows, table: Any) -> ShardableInput:
    from treecomp.ray.deployment.arrow_shards import TableShard, with_unified_dictionaries

    unified = with_unified_dictionaries(table)

    def cut(start: int, stop: int) -> Any:
        return TableShard(unified.slice(start, stop - start))

    return ShardableInput(rows, _CELL_BYTES * table.num_columns, cut)


def _from_sparse(rows: Rows, matrix: Any) -> ShardableInput:
    # LightGBM flushes tiny values in a csc_matrix alone, so that class is kept.
    shard_format = "csc" if is_instance(matrix, "scipy.sparse", "csc_matrix") else "csr"
    by_row = matrix.tocsr()
    row_bytes = SPARSE_ENTRY_BYTES * by_row.nnz / rows.count
    return ShardableInput(rows, row_bytes, lambda start, stop: by_row[start:stop].asformat(shard_format))


def _from_array(rows: Rows, data: Any) -> ShardableInput:
    # Converted whole: a list's dtype, and so its rounding, depends on all of its rows.
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):  # Its numbers must stay numbers.
        array = np.asarray(data, object)
    if isinstance(data, Sequence) and may_have_rounded_integers(array):
        cells = np.array(data, object)
        return ShardableInput(
            rows,
            array.nbytes / rows.count,
            lambda start, stop: MatrixRows(array[start:stop], labels=cells[start:stop]),
        )
    if array.dtype.names:  # Each record is a row, whatever the array's shape.
        array = array.reshape(-1)
    return ShardableInput(rows, array.nbytes / rows.count, lambda start, stop: array[start:stop])
