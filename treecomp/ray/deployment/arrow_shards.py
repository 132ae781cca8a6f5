"""Make slices of an Arrow table that travel alone, and mean what they meant in the whole table.

Frames travel as such tables too, so that a node needs neither pandas nor polars.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.arrow import arrow_content, as_chunked_array
from treecomp.inputs.kinds.recognition import InputKind, kind_of


class TableShard:
    """Unpickles as its Arrow table. pickle would send a slice's whole buffers, and Ray lacks some types."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __reduce__(self) -> tuple[Any, ...]:
        columns = [_without_string_views(column) for column in self._table.columns]
        table = pa.Table.from_arrays(columns, self._table.column_names)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return _table_from_ipc, (sink.getvalue(),)


def _table_from_ipc(buffer: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(buffer).read_all()


def array_cutter(values: Any) -> Callable[[int, int], pa.Array]:
    """Return a function that gives the values from start to stop. All its results have one dictionary."""
    array = _without_string_views(as_chunked_array(values)).combine_chunks()
    return lambda start, stop: pa.concat_arrays([array[start:stop]])  # A slice pickles with all its buffers.


def pandas_column(series: Any) -> pa.Array | pa.ChunkedArray | None:
    """Return a pandas Series as an Arrow array, or None if a model might read that differently."""
    try:
        array = pa.array(series)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None
    is_category = series.dtype.name == "category"
    dtype = series.dtype.categories.dtype if is_category else series.dtype
    content = arrow_content(array.type.value_type if is_category else array.type)
    # Arrow gives all the Python numbers of a column one type, which can change their rounding.
    is_alike = content is Kind.TEXT if dtype == "object" else isinstance(content, Kind)
    return array if is_alike else None


def table_of(frame: Any, positions: list[int], names: list[str]) -> pa.Table | None:
    """Return those columns of any frame as a table, or None if one of pandas' has no Arrow array."""
    match kind_of(frame):
        case InputKind.PANDAS_FRAME:
            arrays = [pandas_column(frame.iloc[:, position]) for position in positions]
        case InputKind.POLARS_FRAME:
            arrays = [_polars_column(frame.to_series(position)) for position in positions]
        case _:
            arrays = [frame.column(position) for position in positions]
    return None if any(array is None for array in arrays) else pa.table(arrays, names)


def _polars_column(series: Any) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(series)
    except pa.ArrowInvalid:  # Arrow has no 128-bit integers. Models read neither those nor bytes.
        return pa.chunked_array([pa.nulls(len(series), pa.binary())])


def table_cutter(table: pa.Table) -> Callable[[int, int], TableShard]:
    """Return a function that gives the rows from start to stop.

    A model that stores no labels gives them codes over all chunks, so every shard has them all.
    """
    for position, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type) and column.num_chunks > 1:
            table = table.set_column(position, table.column_names[position], _with_one_dictionary(column))
    return lambda start, stop: TableShard(table.slice(start, stop - start))


def _with_one_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Unify its dictionaries. Arrow's way fails on a null label, and where they outgrow the index type."""
    chunks = [chunk for chunk in column.chunks if len(chunk) > 0]
    if all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks):
        return column
    dictionaries = [_without_string_views(chunk.dictionary) for chunk in chunks]
    all_labels = pa.concat_arrays(dictionaries).unique().drop_null()
    recoded = []
    for chunk, dictionary in zip(chunks, dictionaries, strict=True):
        new_code_of_label = pc.index_in(dictionary, all_labels)
        recoded.append(pa.DictionaryArray.from_arrays(new_code_of_label.take(chunk.indices), all_labels))
    return pa.chunked_array(recoded)


def _without_string_views(array: Any) -> Any:
    """Cast string views to plain text. A slice of them holds all the text, and few functions take them."""
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array
