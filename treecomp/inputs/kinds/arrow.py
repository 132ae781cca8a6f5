"""Columns in Arrow's memory format: those of pyarrow and polars, and pandas' Arrow-backed ones."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, chain, filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from treecomp.errors import InputError
from treecomp.forest.number_types import OBJECT, DType
from treecomp.inputs.columns import Column, advanced
from treecomp.inputs.content import Content, Kind, content_of
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.labels.distinct import MISSING_INDEX, Dictionary, Factorized, factorize_numbers, joined
from treecomp.inputs.labels.rule import NULL, is_missing
from treecomp.inputs.request import Reading, Values
from treecomp.inputs.rows import COLUMN_TYPES, Location
from treecomp.process.forks import cached_property

_NUMBER_TYPE_NAMES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
# By the id of the Arrow type.
_NUMPY_TYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, _NUMBER_TYPE_NAMES.split())}
_NUMBER_CONTENTS = {type_id: content_of(dtype) for type_id, dtype in _NUMPY_TYPES.items()}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())

# The buffers of an Arrow array of numbers or booleans.
_VALIDITY_BUFFER = 0  # A bit for each value, which is 0 for a null.
_DATA_BUFFER = 1

_polars_type_by_name: dict[str, type] = {}


def read_table(data: Any) -> pa.Table | None:
    """Read anything with Arrow's stream or array interface. None if it is a single array, and not a table."""
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    try:
        stream = as_chunked_array(data)
    except pa.ArrowException as error:
        raise InputError(f"The {type(data).__name__} cannot be read as Arrow data: {error}") from error
    if not pa.types.is_struct(stream.type):
        return None
    return pa.Table.from_arrays(stream.flatten(), [field.name for field in stream.type])


def as_chunked_array(data: Any) -> pa.ChunkedArray:
    return pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [pa.array(data)])


def open_arrow(data: Any) -> FrameRows | None:
    """Return the rows of what `read_table` reads."""
    table = read_table(data)
    if table is None:
        return None
    names = tuple(table.schema.names)
    contents = tuple(map(arrow_content, table.schema.types))

    def open_columns(positions: list[int]) -> list[Column]:
        return [arrow_column(names[position], table.column(position)) for position in positions]

    return FrameRows(table.num_rows, names, contents, open_columns)


def open_polars(frame: Any) -> FrameRows:
    """Open a frame, and export only the columns that are read. Arrow lacks some polars types."""
    names = tuple(frame.columns)
    contents = tuple(map(polars_content, polars_types(frame)))

    def open_columns(positions: list[int]) -> list[Column]:
        table = pa.table(frame[[names[position] for position in positions]])
        return list(map(arrow_column, table.column_names, table.columns))

    return FrameRows(frame.height, names, contents, open_columns)


def polars_types(frame: Any) -> tuple[type, ...]:
    """Return the class of each column's type. polars' public way copies all the categories of an Enum."""
    try:
        names = frame._df.dtype_strings()
    except AttributeError:
        return tuple(map(type, frame.dtypes))
    try:
        return tuple(map(_polars_type_by_name.__getitem__, names))
    except KeyError:
        _polars_type_by_name.update(zip(names, map(type, frame.dtypes), strict=True))
        return polars_types(frame)


@functools.cache
def polars_content(dtype: Any) -> Content:
    """Return what a column holds, given the class of its polars type."""
    name = dtype.__name__
    if name in ("Categorical", "Enum"):
        return Kind.CATEGORY
    if name in ("Int64", "UInt64"):
        return Kind.WIDE_NUMBER
    if name == "Boolean":
        return Kind.BOOLEAN
    if name == "Null":
        return Kind.MISSING
    if dtype.is_numeric() and not name.endswith("128"):
        return Kind.NUMBER
    return Kind.TEXT if name == "String" else str(name)


@functools.cache
def polars_dtype(dtype: Any) -> DType:
    """Return NumPy's type for the class of a polars type, or that of objects."""
    name = dtype.__name__.lower()
    if name == "boolean":
        return np.dtype(bool)
    return np.dtype(name) if name in _NUMBER_TYPE_NAMES.split() else OBJECT


def arrow_dtype(arrow_type: pa.DataType) -> DType:
    """Return NumPy's type for a type of Arrow, or that of objects."""
    return np.dtype(bool) if pa.types.is_boolean(arrow_type) else _NUMPY_TYPES.get(arrow_type.id, OBJECT)


def arrow_content(arrow_type: pa.DataType) -> Content:
    if content := _NUMBER_CONTENTS.get(arrow_type.id):
        return content
    if pa.types.is_boolean(arrow_type):
        return Kind.BOOLEAN
    if pa.types.is_null(arrow_type):
        return Kind.MISSING
    if pa.types.is_decimal(arrow_type):
        return Kind.NUMBER
    if pa.types.is_dictionary(arrow_type) and not pa.types.is_nested(arrow_type.value_type):
        return Kind.CATEGORY
    return Kind.TEXT if arrow_type in _TEXT_TYPES else str(arrow_type)


def arrow_column(name: str, array: pa.ChunkedArray, null: Any = None) -> Column:
    """Open a column. `null` is what a missing label is, unless the column holds numbers."""
    has_labels = arrow_content(array.type) in (Kind.CATEGORY, Kind.TEXT)
    return (_LabelColumn if has_labels else _NumberColumn)(name, array, null)


def arrow_scalars(array: pa.Array) -> list[Any]:
    """Return the values as Python's own, except that a float32 keeps the type that shows its precision."""
    values: list[Any] = array.to_pylist()
    if array.type == pa.float32():
        return [None if value is None else np.float32(value) for value in values]
    return values


def _stored_numbers(array: pa.Array) -> Values:
    """Return a view of an array of numbers, with junk at its nulls."""
    dtype = _NUMPY_TYPES[array.type.id]
    return np.frombuffer(array.buffers()[_DATA_BUFFER], dtype, len(array), array.offset * dtype.itemsize)


def _bits(array: pa.Array, buffer: int) -> Values:
    """Return one of the array's bitmaps, as a boolean for each value."""
    skipped_bytes, skipped_bits = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped_bytes)
    return np.unpackbits(packed, count=skipped_bits + len(array), bitorder="little")[skipped_bits:].view(bool)


def _dictionary_indices(array: pa.DictionaryArray) -> Values:
    """Return them with MISSING_INDEX for a null, which `to_numpy` can turn into a real category."""
    stored = array.indices
    indices = _stored_numbers(stored).astype(np.intp)
    if not stored.null_count:
        return indices
    return np.where(_bits(stored, _VALIDITY_BUFFER), indices, MISSING_INDEX)


class _ChunkedColumn(Column):
    """A column in several arrays, or chunks. A part is the slice of one chunk that a range of rows covers."""

    def __init__(self, name: str, array: pa.ChunkedArray, null: Any) -> None:
        self.name = name
        self._null = null
        self._chunks = [chunk for chunk in array.chunks if len(chunk)]
        self._chunk_starts = list(accumulate(map(len, self._chunks), initial=0))

    def _parts(self, start: int, stop: int) -> Iterator[tuple[int, pa.Array]]:
        chunk_index = bisect_right(self._chunk_starts, start) - 1
        while start < stop:
            part = self._chunks[chunk_index].slice(start - self._chunk_starts[chunk_index], stop - start)
            yield chunk_index, part
            start += len(part)
            chunk_index += 1

    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        parts = [self._numbers_of(index, part, reading) for index, part in self._parts(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)])

    def labels(self, start: int, stop: int) -> Factorized:
        return joined([self._labels_of(chunk_index, part) for chunk_index, part in self._parts(start, stop)])

    @abstractmethod
    def _numbers_of(self, chunk_index: int, part: pa.Array, reading: Reading) -> Values: ...

    @abstractmethod
    def _labels_of(self, chunk_index: int, part: pa.Array) -> Factorized: ...


class _NumberColumn(_ChunkedColumn):
    def __init__(self, name: str, array: pa.ChunkedArray, null: Any) -> None:
        super().__init__(name, array, null)
        dtype = _NUMPY_TYPES.get(array.type.id)
        self._chunk_locations: list[Location] = []  # Empty if kernels cannot read this type.
        if dtype is not None and dtype in COLUMN_TYPES:
            self.chunk_boundaries = self._chunk_starts[1:-1]
            for chunk in self._chunks:
                bitmap, data = chunk.buffers()
                validity = 8 * bitmap.address if chunk.null_count else 0
                location = data.address, dtype.itemsize, COLUMN_TYPES[dtype], validity
                self._chunk_locations.append(advanced(location, chunk.offset))

    def locate(self, start: int, stop: int) -> Location | None:
        chunk_index = bisect_right(self._chunk_starts, start) - 1
        if chunk_index >= len(self._chunk_locations) or stop > self._chunk_starts[chunk_index + 1]:
            return None
        return advanced(self._chunk_locations[chunk_index], start - self._chunk_starts[chunk_index])

    def _numbers_of(self, chunk_index: int, part: pa.Array, reading: Reading) -> Values:
        stored, is_present = _stored_values(part)
        values = reading.convert(stored)
        return values if is_present is None else np.where(is_present, values, np.nan)

    def _labels_of(self, chunk_index: int, part: pa.Array) -> Factorized:
        is_nan = self._null is not NULL and not pa.types.is_null(part.type)  # As NumPy would convert it.
        null = math.nan if is_nan else self._null
        if pa.types.is_decimal(part.type):  # Long identifiers stay exact.
            return factorize_arrow(part, null)
        return factorize_numbers(*_stored_values(part), null)


def _stored_values(array: pa.Array) -> tuple[Values, Values | None]:
    """Return numbers or booleans, with junk at the nulls, and whether each is present if some are not."""
    if pa.types.is_null(array.type):
        array = array.cast(pa.float32())
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # Arrow's own cast is not correctly rounded.
    stored = _bits(array, _DATA_BUFFER) if pa.types.is_boolean(array.type) else _stored_numbers(array)
    return stored, _bits(array, _VALIDITY_BUFFER) if array.null_count else None


class _LabelColumn(_ChunkedColumn):
    """Text, or values in dictionaries."""

    def __init__(self, name: str, array: pa.ChunkedArray, null: Any) -> None:
        super().__init__(name, array, null)
        self._dictionaries: list[Dictionary] = []
        for chunk_index, chunk in enumerate(self._chunks if pa.types.is_dictionary(array.type) else ()):
            # Chunks with equal dictionaries share one, so that its labels are looked up once.
            if chunk_index > 0 and chunk.dictionary.equals(self._chunks[chunk_index - 1].dictionary):
                self._dictionaries[-1].row_count += len(chunk)
                self._dictionaries.append(self._dictionaries[-1])
            else:
                self._dictionaries.append(_dictionary(chunk, null))

    def plain_labels(self, start: int, stop: int) -> pa.ChunkedArray | None:
        if self._dictionaries or start == stop:
            return None
        return pa.chunked_array([part for _, part in self._parts(start, stop)])

    @cached_property
    def _own_codes(self) -> dict[Dictionary, Values]:
        """The code of each dictionary's entries. Values are counted in the order in which they first come."""
        values = {dictionary: dictionary.values() for dictionary in dict.fromkeys(self._dictionaries)}
        labels = dict.fromkeys(filterfalse(is_missing, chain(*values.values())))
        code_of = {label: code for code, label in enumerate(labels)}.get
        return {dictionary: np.array(list(map(code_of, each)), float) for dictionary, each in values.items()}

    def _numbers_of(self, chunk_index: int, part: pa.Array, reading: Reading) -> Values:
        """Return the column's own codes, for a model that stores no labels."""
        codes = self._own_codes[self._dictionaries[chunk_index]]
        return reading.convert(codes.take(_dictionary_indices(part)))

    def _labels_of(self, chunk_index: int, part: pa.Array) -> Factorized:
        if not self._dictionaries:
            return factorize_arrow(part, self._null)
        return Factorized(_dictionary_indices(part), self._dictionaries[chunk_index])


def factorize_arrow(array: pa.Array, null: Any = None) -> Factorized:
    """Split an array of any type that can be labels, whether or not it has a dictionary."""
    if pa.types.is_dictionary(array.type):
        return Factorized(_dictionary_indices(array), _dictionary(array, null))
    encoded = (array.cast(pa.string()) if pa.types.is_null(array.type) else array).dictionary_encode()
    return Factorized(
        _dictionary_indices(encoded), Dictionary.of(arrow_scalars(encoded.dictionary), null=null)
    )


def _dictionary(array: pa.DictionaryArray, null: Any) -> Dictionary:
    values = array.dictionary

    def values_at(indices: Values) -> list[Any]:
        if len(indices) == len(values):
            return arrow_scalars(values)
        if values.type == pa.string_view():  # Arrow has no `take` for them.
            return [values[index].as_py() for index in indices.tolist()]
        return arrow_scalars(values.take(indices))

    return Dictionary(len(values), values_at, len(array), null=null)
