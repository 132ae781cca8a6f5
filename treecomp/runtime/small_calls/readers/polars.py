"""The reader of polars frames. Of polars' three ways to hand over values, each is quickest somewhere."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from treecomp.compiler.python.tables import Storage
from treecomp.forest import Array
from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.arrow import polars_content, polars_types
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.forks import cached_property
from treecomp.runtime.small_calls.readers.arrow import stream_reader
from treecomp.runtime.small_calls.readers.fields import (
    MOST_LAYOUTS,
    Field,
    FieldTable,
    Read,
    cast_by_field,
    unless_in_order,
)

# Up to so many rows, Python's tuples are quicker than a matrix, and than an Arrow table.
_TUPLES_BEAT_MATRIX = 5
_TUPLES_BEAT_TABLE = 48
_MOST_EXPORTED_CATEGORIES = 2048  # polars copies all those of an Enum, so a longer one goes as text.
_WITH_NONE_FOR_NULL = Kind.CATEGORY, Kind.TEXT, Kind.MISSING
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


class PolarsReader:
    def __init__(self, table: FieldTable) -> None:
        self._table = table
        # Otherwise the model takes a column's own codes, which only the general path finds.
        self._has_all_labels = all(
            field.has_labels for field in table.fields if field.is_read and field.content is Kind.CATEGORY
        )
        self._layouts = BoundedCache(MOST_LAYOUTS, self._layout_of)
        self._last: tuple[list[str], tuple[type, ...], _PolarsLayout | None] = [], (), None

    def read(self, frame: pl.DataFrame) -> Array | None:
        row_count = frame.height
        if row_count > self._table.row_limit:
            return None
        names, types, layout = self._last
        if frame.columns != names or polars_types(frame) != types:
            names = frame.columns
            types = polars_types(frame)
            layout = self._layouts[tuple(names), types]
            self._last = names, types, layout
        if layout is None:
            return None
        if layout.needed_names is not None:
            frame = frame[layout.needed_names]
        if row_count <= _TUPLES_BEAT_MATRIX or (row_count <= _TUPLES_BEAT_TABLE and not layout.is_matrix):
            return layout.read_tuples(frame.rows())
        if layout.is_matrix:
            return cast_by_field(frame.to_numpy(), layout.matrix_positions)
        return layout.read_table(frame)

    def _layout_of(self, key: tuple[tuple[str, ...], tuple[type, ...]]) -> _PolarsLayout | None:
        names, all_types = key
        positions = self._table.positions_in(names)
        if positions is None or not self._has_all_labels:
            return None
        types = [all_types[position] for position in positions]
        if not all(map(Field.may_take, self._table.fields, map(polars_content, types))):
            return None
        return _PolarsLayout(self._table, names, positions, types)


class _PolarsLayout:
    """How to read frames with some names and types. `positions` and `types` are by field."""

    def __init__(
        self, table: FieldTable, names: Sequence[str], positions: Sequence[int], types: list[type]
    ) -> None:
        self._table = table
        self._types = types
        # Other columns may be costly to convert, or have no form in Arrow.
        self.needed_names = None
        self._positions = positions
        if len(needed := dict.fromkeys(positions)) < len(names):
            self.needed_names = [names[position] for position in needed]
            new_positions = {position: index for index, position in enumerate(needed)}
            self._positions = [new_positions[position] for position in positions]
        self.matrix_positions = unless_in_order(self._positions)
        self._long_enums: list[int] = []
        self._last: tuple[pa.Schema, Read | None] = pa.schema([]), None

    @cached_property
    def is_matrix(self) -> bool:
        contents = map(polars_content, self._types)
        return _MATRIX_TYPES.issuperset(self._types) and all(
            map(Field.can_be_cast, self._table.fields, contents)
        )

    @cached_property
    def read_tuples(self) -> Read:
        storages = [Storage.FLOAT32 if each is pl.Float32 else Storage.OBJECT for each in self._types]
        are_numbers = [polars_content(each) not in _WITH_NONE_FOR_NULL for each in self._types]
        none_codes = self._table.null_codes(are_numbers)  # A tuple has None for every null.
        return self._table.reader("readers", position=self._positions, storage=storages, none_code=none_codes)

    def read_table(self, frame: pl.DataFrame) -> Array | None:
        """Read it through Arrow, where one polars type can come in several, as an Enum does when it grows."""
        for position in self._long_enums:
            frame = frame.clone().replace_column(position, frame.to_series(position).cast(pl.String))
        data = pa.table(frame)
        schema, read = self._last
        if not data.schema.equals(schema):
            types = data.schema.types
            read = stream_reader(self._table, self._positions, [types[each] for each in self._positions])
            self._last = data.schema, read
            self._long_enums = sorted({*self._long_enums, *self._long_enums_in(data)})
        return None if read is None else read((data.num_rows, data.__arrow_c_stream__()))

    def _long_enums_in(self, data: pa.Table) -> list[int]:
        enums = {
            position for position, each in zip(self._positions, self._types, strict=True) if each is pl.Enum
        }
        return [
            position
            for position in enums
            for chunk in data.column(position).chunks[:1]
            if len(getattr(chunk, "dictionary", ())) > _MOST_EXPORTED_CATEGORIES
        ]
