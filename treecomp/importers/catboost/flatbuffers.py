"""Read FlatBuffers, in which CatBoost stores its models, and check every offset and count.

A *table* starts with the distance to its *vtable*, which has the offset of each field in the table, or 0 for
one that is absent. Fields go by their position in the schema. A string, a vector or another table is stored
as the distance to it, and a vector starts with its length.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from treecomp.errors import require
from treecomp.forest import Array

_OUT_OF_RANGE = "an offset or a length in it is out of range"
_VTABLE_HEAD_BYTES = 4
# Many fields may point to one vector. A sound file does not, so this bounds the work that a file can cause.
_MOST_READS_OF_A_BYTE = 4


class _Buffer:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._unread_bytes = _MOST_READS_OF_A_BYTE * len(data)

    def number(self, code: str, position: int) -> Any:
        """Read one number, whose `code` is that of `struct`."""
        require(0 <= position <= len(self._data) - struct.calcsize(code), _OUT_OF_RANGE)
        return struct.unpack_from(f"<{code}", self._data, position)[0]

    def numbers(self, dtype: DTypeLike, positions: Array) -> Array:
        size = np.dtype(dtype).itemsize
        require(((positions >= 0) & (positions <= len(self._data) - size)).all(), _OUT_OF_RANGE)
        content = np.frombuffer(self._data, np.uint8)[positions[:, None] + np.arange(size)]
        return content.view(dtype).ravel()

    def target(self, pointer: int) -> int:
        return pointer + int(self.number("I", pointer))

    def vector(self, pointer: int, dtype: DTypeLike) -> tuple[int, Array]:
        """Return where its first item is, and the items."""
        length_position = self.target(pointer)
        length = self.number("I", length_position)
        start = length_position + 4
        byte_count = length * np.dtype(dtype).itemsize
        self._unread_bytes -= byte_count
        require(start + byte_count <= len(self._data) and self._unread_bytes >= 0, _OUT_OF_RANGE)
        return start, np.frombuffer(self._data, dtype, length, start)


class Table:
    def __init__(self, buffer: _Buffer, pointer: int) -> None:
        self._buffer = buffer
        self._start = buffer.target(pointer)
        self._vtable = self._start - buffer.number("i", self._start)
        self._field_count = (buffer.number("H", self._vtable) - _VTABLE_HEAD_BYTES) // 2

    @classmethod
    def root(cls, data: memoryview) -> Table:
        return cls(_Buffer(data), 0)

    def fields_from(self, first: int) -> list[int]:
        """List the fields that are present, from that one on."""
        return [field for field in range(first, self._field_count) if self._position(field)]

    def number(self, field: int, code: str, default: Any = 0) -> Any:
        position = self._position(field)
        return self._buffer.number(code, position) if position else default

    def array(self, field: int, dtype: DTypeLike) -> Array:
        """Read a vector. An absent one is empty, here and in the next four methods."""
        position = self._position(field)
        return self._buffer.vector(position, dtype)[1] if position else np.zeros(0, dtype)

    def text(self, field: int) -> str:
        return _decoded(self.array(field, np.uint8))

    def texts(self, field: int) -> list[str]:
        return [_decoded(self._buffer.vector(pointer, np.uint8)[1]) for pointer in self._pointers(field)]

    def tables(self, field: int) -> list[Table]:
        return [Table(self._buffer, pointer) for pointer in self._pointers(field)]

    def tables_in_bulk(self, field: int) -> Tables:
        return Tables(self._buffer, np.array(self._pointers(field), np.int64))

    def table(self, field: int) -> Table:
        position = self._position(field)
        require(position, "a part of it is missing")
        return Table(self._buffer, position)

    def _position(self, field: int) -> int:
        """Return the field's position, or 0 if it is absent."""
        if field >= self._field_count:
            return 0
        offset: int = self._buffer.number("H", self._vtable + _VTABLE_HEAD_BYTES + 2 * field)
        return self._start + offset if offset else 0

    def _pointers(self, field: int) -> range:
        position = self._position(field)
        if not position:
            return range(0)
        start, pointers = self._buffer.vector(position, "<u4")
        return range(start, start + pointers.nbytes, pointers.itemsize)


class Tables:
    """A vector of tables, of which one field is read at a time. A model may have a million features."""

    def __init__(self, buffer: _Buffer, pointers: Array) -> None:
        self._buffer = buffer
        self._starts = pointers + buffer.numbers("<u4", pointers)
        self._vtables = self._starts - buffer.numbers("<i4", self._starts)
        self._vtable_sizes = buffer.numbers("<u2", self._vtables)

    def numbers(self, field: int, dtype: DTypeLike, default: int = 0) -> Array:
        positions = self._positions(field)
        values = np.full(len(positions), default, np.int64)
        values[positions > 0] = self._buffer.numbers(dtype, positions[positions > 0])
        return values

    def arrays(self, field: int, dtype: DTypeLike) -> dict[int, Array]:
        """Return the vectors that are not empty, by their table's index."""
        positions = self._positions(field)
        tables = np.flatnonzero(positions)
        pointers = positions[tables]
        has_items = self._buffer.numbers("<u4", pointers + self._buffer.numbers("<u4", pointers)) > 0
        places = zip(tables[has_items].tolist(), pointers[has_items].tolist(), strict=True)
        return {table: self._buffer.vector(pointer, dtype)[1] for table, pointer in places}

    def texts(self, field: int) -> list[str]:
        texts = [""] * len(self._starts)
        for table, characters in self.arrays(field, np.uint8).items():
            texts[table] = _decoded(characters)
        return texts

    def _positions(self, field: int) -> Array:
        """Return the field's position in each table, or 0 where it is absent."""
        entry = _VTABLE_HEAD_BYTES + 2 * field
        is_listed = self._vtable_sizes >= entry + 2
        offsets = np.zeros(len(is_listed), np.int64)
        offsets[is_listed] = self._buffer.numbers("<u2", self._vtables[is_listed] + entry)
        return np.where(offsets > 0, self._starts + offsets, 0)


def _decoded(characters: Array) -> str:
    return characters.tobytes().decode(errors="replace")
