"""The part of UBJSON (Universal Binary JSON) that XGBoost writes.

Each value starts with a one-byte marker of its type, and numbers are big-endian. A typed array is `[$`, the
marker of its elements, `#`, their count, and then the bare numbers. It comes back as a NumPy view of the
data, without a copy.
"""

from __future__ import annotations

import re
import struct
from typing import Any

import numpy as np

from treecomp.errors import ModelError, damaged, require

MAX_NESTING = 32  # XGBoost's files reach 9.

_STRUCT_CODES = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in _STRUCT_CODES.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def starts_as_object(head: bytes) -> bool:
    """Tell whether the length of a first key follows the brace, where JSON has a quote."""
    return re.match(rb"\{[LlIiU]", head) is not None


def read_object(data: bytes) -> dict[str, Any]:
    """Decode data that passes `starts_as_object`."""
    reader = _Reader(data)
    document: dict[str, Any] = reader.value(depth=0)
    require(not data[reader.offset :].strip(), "something follows the end of its UBJSON")
    return document


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def value(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise damaged(f"its UBJSON is nested more than {MAX_NESTING} deep")
        marker = self._take(1)
        if marker in _NUMBERS:
            return self._number(marker)
        if marker == b"[":
            return self._array(depth + 1)
        if marker == b"S":
            return self._string()
        if marker == b"{":
            return self._object(depth + 1)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise self._garbled()

    def _object(self, depth: int) -> dict[str, Any]:
        fields = {}
        while not self._accept(b"}"):
            key = self._string()
            fields[key] = self.value(depth)
        return fields

    def _array(self, depth: int) -> Any:
        if self._accept(b"$"):
            marker = self._take(1)
            if marker not in _NUMBERS or not self._accept(b"#"):
                raise self._garbled()
            element = _NUMBERS[marker]
            count = self._count()
            start = self._advance(count * element.size)
            return np.frombuffer(self.data, element.format, count, start)
        if self._accept(b"#"):
            return [self.value(depth) for _ in range(self._count())]
        values = []
        while not self._accept(b"]"):
            values.append(self.value(depth))
        return values

    def _string(self) -> str:
        return self._take(self._count()).decode(errors="replace")

    def _count(self) -> int:
        marker = self._take(1)
        count = self._number(marker) if marker in _NUMBERS else None
        if not isinstance(count, int) or count < 0:
            raise self._garbled()
        return count

    def _number(self, marker: bytes) -> Any:
        layout = _NUMBERS[marker]
        return layout.unpack_from(self.data, self._advance(layout.size))[0]

    def _accept(self, marker: bytes) -> bool:
        """Move past the marker if it comes next."""
        if not self.data.startswith(marker, self.offset):
            return False
        self.offset += 1
        return True

    def _take(self, size: int) -> bytes:
        start = self._advance(size)
        return self.data[start : self.offset]

    def _advance(self, size: int) -> int:
        """Move past `size` bytes, and return where they start."""
        start = self.offset
        self.offset += size
        if self.offset > len(self.data):
            raise damaged(f"its UBJSON is cut short, or a length near byte {start:,} is wrong")
        return start

    def _garbled(self) -> ModelError:
        return damaged(f"its UBJSON is garbled near byte {self.offset:,}")
