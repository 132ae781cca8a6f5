"""The reader of Arrow tables and batches, through Arrow's C stream interface or as a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from treecomp.compiler.python.tables import ABSENT, NUMBER_STORAGES, Storage
from treecomp.forest import Array
from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.arrow import arrow_content
from treecomp.process.bounded_cache import BoundedCache
from treecomp.runtime.small_calls.readers.fields import (
    MOST_LAYOUTS,
    Field,
    FieldTable,
    Read,
    cast_by_field,
    unless_in_order,
)

# By the id of the Arrow type.
_STORAGES = {
    **{pa.from_numpy_dtype(each.dtype).id: each for each in NUMBER_STORAGES},
    pa.bool_().id: Storage.ARROW_BOOL,
    pa.null().id: Storage.ARROW_NULL,
    pa.string().id: Storage.ARROW_STRING,
    pa.large_string().id: Storage.ARROW_LARGE_STRING,
    pa.string_view().id: Storage.ARROW_STRING_VIEW,
}
_MOST_TENSOR_ROWS = 256  # Arrow makes a tensor of so few in less time than it exports the columns.


class _Layout(NamedTuple):
    read: Read
    is_matrix: bool
    positions: list[int] | None


class ArrowReader:
    def __init__(self, table: FieldTable) -> None:
        self._table = table
        self._layouts = BoundedCache(MOST_LAYOUTS, self._layout_of)
        self._last: tuple[pa.Schema, _Layout | None] = pa.schema([]), None

    def read(self, data: Any) -> Array | None:
        row_count = data.num_rows
        schema, layout = self._last
        if not data.schema.equals(schema):  # Native code trusts this check.
            schema = data.schema
            layout = self._layouts[bytes(schema.remove_metadata().serialize())]
            self._last = schema, layout
        if layout is None or row_count > self._table.row_limit:
            return None
        if layout.is_matrix and 0 < row_count <= _MOST_TENSOR_ROWS:
            batches = [data] if isinstance(data, pa.RecordBatch) else data.to_batches()
            if len(batches) == 1:
                tensor = batches[0].to_tensor(null_to_nan=True, row_major=False)
                return cast_by_field(tensor.to_numpy(), layout.positions)
        return layout.read((row_count, data.__arrow_c_stream__()))

    def _layout_of(self, serialized: bytes) -> _Layout | None:
        """Return how to read tables with that schema, which is far quicker to hash as bytes."""
        schema = pa.ipc.read_schema(pa.py_buffer(serialized))
        fields = self._table.fields
        positions = self._table.positions_in(tuple(schema.names))
        if positions is None:
            return None
        all_types = schema.types
        types = [all_types[position] for position in positions]
        contents = list(map(arrow_content, types))
        if not all(map(Field.may_take, fields, contents)):
            return None
        read = stream_reader(self._table, positions, types)
        if read is None:
            return None
        storages = {_STORAGES.get(each.id, Storage.OBJECT) for each in types}
        is_matrix = (
            len(set(positions)) == len(all_types)
            and max(storages) < Storage.UINT64
            # Otherwise Arrow might choose a type for the tensor that rounds some of them.
            and (Storage.FLOAT64 in storages or storages == {Storage.FLOAT32})
            and all(map(Field.can_be_cast, fields, contents))
        )
        return _Layout(read, is_matrix, unless_in_order(positions))


def stream_reader(table: FieldTable, positions: Sequence[int], types: Sequence[pa.DataType]) -> Read | None:
    """Return a reader of streams in which the fields have those positions and types, or None."""
    storages = list(map(storages_of, table.fields, types))
    if None in storages:
        return None
    storage, dictionary_storage = zip(*storages, strict=True)
    are_numbers = [arrow_content(each) not in (Kind.CATEGORY, Kind.TEXT) for each in types]
    return table.reader(
        "readers_arrow",
        position=positions,
        storage=storage,
        dictionary_storage=dictionary_storage,
        null_code=table.null_codes(are_numbers),
    )


def storages_of(field: Field, arrow_type: pa.DataType) -> tuple[int, int] | None:
    """Return the storage of a column and that of its dictionary, or None if native code cannot read it."""
    if not field.is_read and field.takes_all(arrow_content(arrow_type)):
        return ABSENT, ABSENT
    if arrow_type.id in _STORAGES:
        return _STORAGES[arrow_type.id], ABSENT
    # Without the model's labels, the codes depend on the dictionaries of all the column's chunks.
    if field.has_labels and pa.types.is_dictionary(arrow_type) and arrow_type.value_type.id in _STORAGES:
        return _STORAGES[arrow_type.index_type.id], _STORAGES[arrow_type.value_type.id]
    return None
