"""The reader of pandas frames. It takes the arrays from a frame's blocks, with no Python loop over them.

A block of NumPy numbers or objects is one matrix, whose rows are the frame's columns. Every other block is
one column, in one of pandas' own classes of array, which holds NumPy or Arrow arrays in its turn. All of this
is private to pandas, so a frame that is built otherwise gets no reader.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter, is_
from typing import Any

import numpy as np
import pandas as pd

from treecomp.compiler.python.tables import OWN_CODES, Storage
from treecomp.forest import Array
from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.pandas import NULLABLE_ARRAYS, pandas_scalars
from treecomp.runtime.small_calls.readers.columns import ColumnFiller, most_rows, numpy_source
from treecomp.runtime.small_calls.readers.containers import tuple_reader
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Reader, Source

_BLOCK_VALUES = attrgetter("values")
_MOST_LISTED_ROWS = 4  # Listing so few texts of Arrow's takes less time than making a table of them.


class _UnreadableError(Exception):
    """Native code does not read one of the columns."""


def pandas_reader(addresses: Addresses, fields: Sequence[Field], example: pd.DataFrame) -> Reader | None:
    try:
        reader = _PandasReader(addresses, fields, example)
    except (_UnreadableError, AttributeError):
        return None
    return Reader(reader.layout, reader.read)


def series_reader(addresses: Addresses, fields: Sequence[Field], example: pd.Series) -> Reader:
    """A Series is one row, which is read as a tuple."""
    names = example.index.tolist()
    sources = {number: Source(field.position) for number, field in enumerate(fields)}
    read_tuples = tuple_reader(addresses, fields, sources)

    def read(row: pd.Series) -> Array | None:
        return read_tuples([tuple(pandas_scalars(row))]) if row.index.tolist() == names else None

    return Reader(tuple(names), read)


class _Part:
    """One attribute of some of the blocks' arrays, such as the mask of each nullable one."""

    def __init__(self, attribute: str, blocks: list[int], first_position: int = 0) -> None:
        self._get = attrgetter(attribute)
        self._blocks = blocks
        self.positions = {block: first_position + index for index, block in enumerate(blocks)}
        self.end_position = first_position + len(blocks)

    def of(self, block_values: list[Any]) -> list[Any]:
        return list(map(self._get, map(block_values.__getitem__, self._blocks)))


class _PandasReader:
    """Native code gets one list: every block's array, then the parts of pandas' own, then the categories."""

    def __init__(self, addresses: Addresses, fields: Sequence[Field], example: pd.DataFrame) -> None:
        manager = example._mgr
        values = list(map(_BLOCK_VALUES, manager.blocks))
        self._block_layout = _block_layout(manager, values)
        self._names = example.columns.tolist()
        self._arrow_names = _in_arrow(example.columns)
        self._row_limit = most_rows(fields)
        self._width = len(fields)

        block_of = {number: int(manager.blknos[field.position]) for number, field in enumerate(fields)}

        def blocks_of(*classes: type) -> list[int]:
            return sorted({block for block in block_of.values() if isinstance(values[block], classes)})

        self._backing = _Part("_ndarray", blocks_of(pd.Categorical, pd.arrays.StringArray), len(values))
        self._data = _Part("_data", blocks_of(*NULLABLE_ARRAYS), self._backing.end_position)
        self._masks = _Part("_mask", blocks_of(*NULLABLE_ARRAYS), self._data.end_position)
        self._categories = _Part("_dtype._categories", blocks_of(pd.Categorical), self._masks.end_position)
        self._arrow = _Part("_pa_array", blocks_of(pd.arrays.ArrowExtensionArray))
        # The last frame's categories, and each of them as an array of objects.
        self._known_categories: tuple[list[Any], list[Array]] = [], []

        arrays = self._arrays(values)
        sources = {
            number: self._source(fields[number], block, int(manager.blklocs[fields[number].position]), arrays)
            for number, block in block_of.items()
            if block not in self._arrow.positions
        }
        self._filler = ColumnFiller(addresses, "readers_arrays", fields, sources)
        self._table_filler = None
        self._text_filler = None
        arrow_types: tuple[Hashable, ...] = ()
        if self._arrow.positions:
            from treecomp.inputs.kinds.arrow import arrow_content
            from treecomp.runtime.small_calls.readers.arrow import TableFiller

            positions = {
                number: self._arrow.positions[block]
                for number, block in block_of.items()
                if number not in sources
            }
            schema = self._table(values).schema
            arrow_types = tuple(schema.types)
            self._table_filler = TableFiller.of(addresses, fields, positions, schema)
            if self._table_filler is None:
                raise _UnreadableError
            if all(arrow_content(each) is Kind.TEXT for each in arrow_types):
                texts = numpy_source(np.empty(0, object), position=0)
                assert texts is not None
                by_row = {number: texts._replace(block_row=row) for number, row in positions.items()}
                self._text_filler = ColumnFiller(addresses, "readers_arrays", fields, by_row)
        self._arrow_types = list(arrow_types)
        self.layout = self._block_layout, tuple(self._names), tuple(sources.values()), arrow_types

    def read(self, frame: pd.DataFrame) -> Array | None:
        manager = frame._mgr
        names, row_labels = manager.axes
        row_count = len(row_labels)
        values = list(map(_BLOCK_VALUES, manager.blocks))
        if row_count > self._row_limit or _block_layout(manager, values) != self._block_layout:
            return None
        if not self._has_names(names):
            return None
        columns = np.zeros((self._width, row_count))
        if not self._filler.fill(self._arrays(values), columns):
            return None
        if self._table_filler and not self._fill_from_arrow(values, columns):
            return None
        return columns.T

    def _has_names(self, names: pd.Index) -> bool:
        """From pandas 3 they are in Arrow, and listing them would take as long as the rest of a row."""
        if self._arrow_names is not None and (arrow_names := _in_arrow(names)) is not None:
            return bool(arrow_names.equals(self._arrow_names))
        return bool(names.tolist() == self._names)

    def _fill_from_arrow(self, values: list[Any], columns: Array) -> bool:
        assert self._table_filler is not None
        if self._text_filler is None or columns.shape[1] > _MOST_LISTED_ROWS:
            return self._table_filler.fill(self._table(values), columns)
        chunked_arrays = self._arrow.of(values)
        if [each.type for each in chunked_arrays] != self._arrow_types:
            return False
        texts = np.array([each.to_pylist() for each in chunked_arrays], object)
        return self._text_filler.fill([texts], columns)

    def _arrays(self, values: list[Any]) -> list[Any]:
        arrays = values.copy()
        if self._categories.end_position > len(values):
            arrays += self._backing.of(values) + self._data.of(values) + self._masks.of(values)
            arrays += self._as_objects(self._categories.of(values))
        return arrays

    def _as_objects(self, categories: list[Any]) -> list[Array]:
        """An Index never changes, so the same one has the same labels."""
        known, objects = self._known_categories
        if not (known and all(map(is_, categories, known))):
            objects_by_id = dict(zip(map(id, known), objects, strict=True))
            objects = [
                objects_by_id[id(index)]
                if id(index) in objects_by_id
                else np.fromiter(pandas_scalars(index), object)
                for index in categories
            ]
            self._known_categories = categories, objects
        return objects

    def _table(self, values: list[Any]) -> Any:
        import pyarrow as pa

        chunked_arrays = self._arrow.of(values)
        return pa.Table.from_arrays(chunked_arrays, [""] * len(chunked_arrays))

    def _source(self, field: Field, block: int, block_row: int, arrays: list[Any]) -> Source:
        position = self._backing.positions.get(block, self._data.positions.get(block, block))
        source = numpy_source(arrays[position], position)
        if source is None:
            raise _UnreadableError
        if block in self._masks.positions:
            return source._replace(mask_position=self._masks.positions[block])
        if block in self._categories.positions and not field.has_labels:
            return source._replace(dictionary_storage=OWN_CODES)
        if block in self._categories.positions:
            return source._replace(
                dictionary_storage=Storage.OBJECT, dictionary_position=self._categories.positions[block]
            )
        return source._replace(block_row=block_row) if position == block else source


def _block_layout(manager: Any, values: list[Any]) -> Hashable:
    """Which block each column is in, and where. Native code checks the arrays' dtypes."""
    return manager.blknos.tobytes(), manager.blklocs.tobytes(), tuple(map(type, values))


def _in_arrow(index: pd.Index) -> Any:
    """The Arrow array that holds it, or None."""
    return getattr(getattr(index, "_data", None), "_pa_array", None)
