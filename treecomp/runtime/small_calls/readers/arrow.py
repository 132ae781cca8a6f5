"""The reader of Arrow tables and batches, through Arrow's C stream interface or as a tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from treecomp.compiler.python.tables import ABSENT, Storage
from treecomp.forest import Array
from treecomp.runtime.small_calls.readers.columns import ColumnFiller, MatrixLayout, fits_a_matrix, most_rows
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Reader, Source

_STORAGES = {
    **{pa.from_numpy_dtype(each.name.lower()): each for each in Storage if each < Storage.BOOL},
    pa.bool_(): Storage.ARROW_BOOL,
    pa.null(): Storage.ARROW_NULL,
    pa.string(): Storage.ARROW_STRING,
    pa.large_string(): Storage.ARROW_LARGE_STRING,
    pa.string_view(): Storage.ARROW_STRING_VIEW,
}
_MOST_TENSOR_ROWS = 256  # Arrow makes a tensor of so few in less time than it exports the columns.


class TableFiller:
    """Fills the columns of some fields from tables with one schema."""

    def __init__(self, schema: pa.Schema, filler: ColumnFiller) -> None:
        self.schema = schema
        self._filler = filler

    @classmethod
    def of(
        cls, addresses: Addresses, fields: Sequence[Field], positions: Mapping[int, int], schema: pa.Schema
    ) -> TableFiller | None:
        """`positions` has a column of the table for some fields' numbers. None if one cannot be read."""
        types = schema.types
        sources = {}
        for number, position in positions.items():
            if fields[number].is_read:
                source = _source(fields[number], position, types[position])
                if source is None:
                    return None
                sources[number] = source
        return cls(schema, ColumnFiller(addresses, "readers_arrow", fields, sources))

    def fill(self, table: Any, columns: Array) -> bool:
        # Native code trusts this check.
        return table.schema.equals(self.schema) and self._filler.fill(table.__arrow_c_stream__(), columns)

    def read(self, table: Any) -> Array | None:
        if not table.schema.equals(self.schema):
            return None
        return self._filler.read(table.__arrow_c_stream__(), table.num_rows)


def arrow_reader(addresses: Addresses, fields: Sequence[Field], example: Any) -> Reader | None:
    positions = {number: field.position for number, field in enumerate(fields)}
    filler = TableFiller.of(addresses, fields, positions, example.schema)
    if filler is None:
        return None
    row_limit = most_rows(fields)
    matrix_layout = MatrixLayout(list(positions.values())) if _is_matrix(fields, example.schema) else None

    def read(table: Any) -> Array | None:
        row_count = table.num_rows
        if matrix_layout and 0 < row_count <= _MOST_TENSOR_ROWS and table.schema.equals(filler.schema):
            batches = [table] if isinstance(table, pa.RecordBatch) else table.to_batches()
            if len(batches) == 1:
                tensor = batches[0].to_tensor(null_to_nan=True, row_major=False)
                return matrix_layout.by_field(tensor.to_numpy())
        return filler.read(table) if row_count <= row_limit else None

    return Reader(example.schema.remove_metadata().serialize().to_pybytes(), read)


def _is_matrix(fields: Sequence[Field], schema: pa.Schema) -> bool:
    """Whether the fields are all the columns, and Arrow would make a tensor of them with nothing rounded."""
    types = schema.types
    storages = {_STORAGES.get(each, Storage.OBJECT) for each in types}
    is_exact = Storage.FLOAT64 in storages or storages == {Storage.FLOAT32}
    return (
        is_exact
        and max(storages) < Storage.UINT64
        and {field.position for field in fields} == set(range(len(types)))
        and all(fits_a_matrix(field, is_int64=types[field.position] == pa.int64()) for field in fields)
    )


def _source(field: Field, position: int, arrow_type: pa.DataType) -> Source | None:
    if not pa.types.is_dictionary(arrow_type):
        return Source(position, storage=_STORAGES[arrow_type]) if arrow_type in _STORAGES else None
    # Without the model's labels, the codes depend on the dictionaries of all the column's chunks.
    label_storage = _STORAGES.get(arrow_type.value_type, ABSENT) if field.has_labels else ABSENT
    if label_storage == ABSENT:
        return None
    return Source(position, storage=_STORAGES[arrow_type.index_type], dictionary_storage=label_storage)
