"""The types of values in generated code. They are plain data, so using them loads no part of LLVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64  # Of every array, in bytes: a cache line, and the widest vector.

Kind = Literal["i", "u", "f"]  # As in NumPy: signed, unsigned, floating point.


@dataclass(frozen=True, slots=True)
class Type:
    """A number, or a SIMD vector of them: `F32 * 8` has eight float32 lanes."""

    kind: Kind
    bits: int  # Of one lane.
    lanes: int = 0  # Zero for a scalar.

    @classmethod
    def of(cls, dtype: Any) -> Type:
        """Return the type of a NumPy dtype. One with a shape, such as ("<f4", 8), becomes a vector."""
        dtype = np.dtype(dtype)
        return cls(cast(Kind, dtype.base.kind), 8 * dtype.base.itemsize, *dtype.shape)

    def __mul__(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return Type(self.kind, self.bits)

    @property
    def itemsize(self) -> int:
        total_bits = self.bits * max(self.lanes, 1)
        return (total_bits + 7) // 8


BOOL = Type("u", 1)
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
F32, F64 = (Type("f", bits) for bits in (32, 64))

Element = Type | np.dtype[Any]  # What a pointer points to: a value, or a record with named fields.


@dataclass(frozen=True, slots=True)
class PointerTo:
    """The type of a parameter that is a pointer."""

    element: Element
    const: bool = False  # For C headers.
    no_alias: bool = False  # C's `restrict`: the function reaches this memory by no other pointer.


POINTER = PointerTo(U8)  # Where the element depends on the model, and the function casts it.


def as_bytes(buffer: bytes | bytearray | memoryview | NDArray[Any]) -> NDArray[np.uint8]:
    """Return the buffer's bytes. Records' padding is 0, so that equal records have equal bytes."""
    if not isinstance(buffer, np.ndarray):
        return np.frombuffer(buffer, np.uint8)
    if buffer.dtype.names:  # NumPy's own copies leave there whatever the memory held.
        records = np.zeros(buffer.shape, buffer.dtype)
        for name in buffer.dtype.names:
            records[name] = buffer[name]
        buffer = records
    return np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)
