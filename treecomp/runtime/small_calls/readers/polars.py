"""The reader of polars frames. Of polars' three ways to hand over values, each is quickest somewhere."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from treecomp.compiler.python.tables import Storage
from treecomp.forest import Array
from treecomp.inputs.content import Kind
from treecomp.runtime.small_calls.readers.arrow import TableFiller
from treecomp.runtime.small_calls.readers.columns import MatrixLayout, fits_a_matrix, most_rows
from treecomp.runtime.small_calls.readers.containers import tuple_reader
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Reader, Source

# Up to so many rows, Python's tuples are quicker than a matrix, and than an Arrow table.
_TUPLES_BEAT_MATRIX = 5
_TUPLES_BEAT_TABLE = 48
# Any of these together make a matrix of a type that holds them as a float64 would.
_MATRIX_TYPES = {
    pl.Float64,
    pl.Float32,
    pl.Int8,
    pl.Int16,
    pl.Int32,
    pl.Int64,
    pl.UInt8,
    pl.UInt16,
    pl.UInt32,
}


def polars_reader(addresses: Addresses, fields: Sequence[Field], example: pl.DataFrame) -> Reader | None:
    if any(field.is_read and field.content is Kind.CATEGORY and not field.has_labels for field in fields):
        return None  # The model takes the column's own codes, which only the general path finds.
    reader = _PolarsReader(addresses, fields, example)
    return Reader((tuple(reader.names), tuple(reader.types)), reader.read)


class _PolarsReader:
    def __init__(self, addresses: Addresses, fields: Sequence[Field], example: pl.DataFrame) -> None:
        self.names = example.columns
        self.types = _types(example)
        self._addresses = addresses
        self._fields = fields
        self._row_limit = most_rows(fields)

        # Other columns may be costly to convert, or have no form in Arrow.
        needed = sorted({field.position for field in fields})
        self._needed_names = None if len(needed) == len(self.names) else [self.names[each] for each in needed]
        self._positions = np.searchsorted(needed, [field.position for field in fields]).tolist()

        sources = {
            number: Source(
                position,
                storage=Storage.FLOAT32 if self.types[field.position] is pl.Float32 else Storage.OBJECT,
            )
            for number, (field, position) in enumerate(zip(fields, self._positions, strict=True))
        }
        self._read_tuples = tuple_reader(addresses, fields, sources)
        is_matrix = all(_fits_a_matrix(field, self.types[field.position]) for field in fields)
        self._matrix_layout = MatrixLayout(self._positions) if is_matrix else None
        self._most_tuples = _TUPLES_BEAT_MATRIX if is_matrix else _TUPLES_BEAT_TABLE
        self._table_filler: TableFiller | None = None

    def read(self, frame: pl.DataFrame) -> Array | None:
        row_count = frame.height
        if row_count > self._row_limit or frame.columns != self.names or _types(frame) != self.types:
            return None
        if self._needed_names is not None:
            frame = frame[self._needed_names]
        if row_count <= self._most_tuples:
            return self._read_tuples(frame.rows())
        if self._matrix_layout is not None:
            return self._matrix_layout.by_field(frame.to_numpy())
        return self._read_table(pa.table(frame))

    def _read_table(self, table: pa.Table) -> Array | None:
        """One polars type can come in several Arrow types, as an Enum does when it gains categories."""
        filler = self._table_filler
        if filler is None or not table.schema.equals(filler.schema):
            positions = dict(enumerate(self._positions))
            filler = self._table_filler = TableFiller.of(
                self._addresses, self._fields, positions, table.schema
            )
        return None if filler is None else filler.read(table)


def _types(frame: pl.DataFrame) -> list[type]:
    return list(map(type, frame.dtypes))


def _fits_a_matrix(field: Field, polars_type: type) -> bool:
    return polars_type in _MATRIX_TYPES and fits_a_matrix(field, is_int64=polars_type is pl.Int64)
