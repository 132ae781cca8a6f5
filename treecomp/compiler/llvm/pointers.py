"""Typed pointers. Indexing one emits a load or a store, at any alignment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from llvmlite import ir

from treecomp.compiler.llvm.builder import LLVM_POINTER, Builder, Raw, typed
from treecomp.compiler.llvm.types import BOOL, I32, I64, U8, Element, Type
from treecomp.compiler.llvm.values import Operand, Value, coerce, emit_call, integer, llvm_type

Index = Value | int


@dataclass(frozen=True, slots=True)
class Pointer:
    builder: Builder
    raw: Raw
    element: Element

    @classmethod
    def from_address(cls, address: Value, element: Element = U8) -> Pointer:
        return cls(address.builder, address.builder.cast("inttoptr", address.raw, LLVM_POINTER), element)

    def address(self) -> Value:
        return Value(self.builder, self.builder.cast("ptrtoint", self.raw, llvm_type(I64)), I64)

    def cast(self, element: Element) -> Pointer:
        return Pointer(self.builder, self.raw, element)

    def as_vectors(self, lanes: int) -> Pointer:
        """Return the same address, with each `lanes` elements taken as one vector."""
        assert isinstance(self.element, Type)
        return self.cast(self.element * lanes)

    def __add__(self, count: Index) -> Pointer:
        return self._advanced(count, self.element.itemsize)

    def plus_bytes(self, count: Index) -> Pointer:
        return self._advanced(count, 1)

    def _advanced(self, count: Index, stride: int) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        index = count.to(I64).raw if isinstance(count, Value) else integer(I64, count)
        raw = self.builder.apply(LLVM_POINTER, f"getelementptr [{stride} x i8],", self.raw, index)
        return Pointer(self.builder, raw, self.element)

    def __getitem__(self, index: Index) -> Value:
        assert isinstance(self.element, Type)
        type = llvm_type(self.element)
        raw = self.builder.compute(type, f"load {type}, {typed((self + index).raw)}, align 1")
        return Value(self.builder, raw, self.element)

    def __setitem__(self, index: Index, value: Operand) -> None:
        assert isinstance(self.element, Type)
        stored = coerce(self.builder, value, self.element).raw
        self.builder.perform(f"store {typed(stored)}, {typed((self + index).raw)}, align 1")

    def load_vector(self, index: Index, lanes: int) -> Value:
        """Load `lanes` elements from `index` on."""
        return (self + index).as_vectors(lanes)[0]

    def store_vector(self, index: Index, vector: Value) -> None:
        (self + index).as_vectors(vector.type.lanes)[0] = vector

    def fill(self, index: Index, count: int, scalar: Operand) -> None:
        """Store a scalar in `count` elements from `index` on, as one vector."""
        (self + index).as_vectors(count)[0] = scalar

    def at(self, index: Index) -> Record:
        """Return one of an array of records."""
        return Record(self + index)

    def atomic_load(self) -> Value:
        """Load an aligned integer that other threads write. Every atomic is sequentially consistent."""
        assert isinstance(self.element, Type)
        type = llvm_type(self.element)
        instruction = f"load atomic {type}, {typed(self.raw)} seq_cst, align {self.element.itemsize}"
        return Value(self.builder, self.builder.compute(type, instruction), self.element)

    def atomic(self, operation: Literal["add", "sub", "or", "xchg"], operand: Operand) -> Value:
        """Update an aligned integer in one step, and return what it was."""
        assert isinstance(self.element, Type)
        value = coerce(self.builder, operand, self.element).raw
        instruction = f"atomicrmw {operation} {typed(self.raw)}, {typed(value)} seq_cst"
        return Value(self.builder, self.builder.compute(value.type, instruction), self.element)

    def atomic_replace(self, expected: Operand, new: Operand) -> Value:
        """Compare and swap: store `new` if the integer is as expected, and return whether it was."""
        assert isinstance(self.element, Type)
        values = [coerce(self.builder, each, self.element).raw for each in (expected, new)]
        operands = ", ".join(map(typed, [self.raw, *values]))
        outcome_type = ir.LiteralStructType([llvm_type(self.element), llvm_type(BOOL)])
        outcome = self.builder.compute(outcome_type, f"cmpxchg {operands} seq_cst seq_cst")
        was_expected = self.builder.compute(llvm_type(BOOL), f"extractvalue {typed(outcome)}, 1")
        return Value(self.builder, was_expected, BOOL)

    def prefetch(self) -> None:
        """Start loading this address into the second-level cache. Any address is safe."""
        for_reading, second_level, data_cache = (llvm_type(I32)(flag) for flag in (0, 2, 1))
        arguments = [self.raw, for_reading, second_level, data_cache]
        emit_call(self.builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


@dataclass(frozen=True, slots=True)
class Record:
    """A structure that a NumPy dtype describes. Reading an attribute loads that field, an integer as I64."""

    pointer: Pointer

    def __getattr__(self, name: str) -> Value:
        value = self.load(name)
        is_integer = value.type.kind != "f" and not value.type.lanes
        return value.to(I64) if is_integer else value

    def field(self, name: str) -> Pointer:
        layout = self.pointer.element
        assert isinstance(layout, np.dtype) and layout.fields
        dtype, offset = layout.fields[name][:2]
        return self.pointer.plus_bytes(offset).cast(Type.of(dtype))

    def load(self, name: str) -> Value:
        """Load the field in its own type."""
        return self.field(name)[0]

    def store(self, **fields: Operand) -> None:
        for name, value in fields.items():
            self.field(name)[0] = value
