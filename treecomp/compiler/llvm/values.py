"""Typed values over `llvmlite.ir`: Python's operators emit instructions, for scalars and vectors alike.

Arithmetic is strict IEEE, never fused. Comparisons are false for NaN, but `!=` is true.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NoReturn

from llvmlite import ir

from treecomp.compiler.llvm.builder import Builder, Raw
from treecomp.compiler.llvm.types import BOOL, I32, Type

_FLOAT_TYPES = {32: ir.FloatType(), 64: ir.DoubleType()}


@cache  # An LLVM type remembers its text, which is a good part of rendering a module.
def llvm_type(type: Type) -> ir.Type:
    scalar = _FLOAT_TYPES[type.bits] if type.kind == "f" else ir.IntType(type.bits)
    return ir.VectorType(scalar, type.lanes) if type.lanes else scalar


def find_or_declare(module: ir.Module, name: str, function_type: ir.FunctionType) -> ir.Function:
    function = module.globals.get(name)
    return ir.Function(module, function_type, name) if function is None else function


def emit_call(builder: Builder, name: str, returns: ir.Type, arguments: Sequence[Raw]) -> Raw:
    """Call a function, declaring it by its arguments' types if the module does not have it."""
    function_type = ir.FunctionType(returns, [argument.type for argument in arguments])
    result: Raw = builder.call(find_or_declare(builder.module, name, function_type), returns, arguments)
    return result


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    builder: Builder
    raw: Raw
    type: Type

    def like(self, other: Operand) -> Value:
        """Give `other` this value's type: a number becomes a constant, and a scalar fills a vector."""
        return coerce(self.builder, other, self.type)

    def _binary(self, other: Operand, signed: str, unsigned: str = "", floating: str = "") -> Value:
        instruction = {"i": signed, "u": unsigned or signed, "f": floating}[self.type.kind]
        raw = self.builder.binary(self.raw.type, instruction, self.raw, self.like(other).raw)
        return Value(self.builder, raw, self.type)

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "add", floating="fadd")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "sub", floating="fsub")

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "mul", floating="fmul")

    def __truediv__(self, other: Operand) -> Value:
        """Divide. For integers it truncates, as in C."""
        return self._binary(other, "sdiv", "udiv", "fdiv")

    def __and__(self, other: Operand) -> Value:
        return self._binary(other, "and")

    def __or__(self, other: Operand) -> Value:
        return self._binary(other, "or")

    def __xor__(self, other: Operand) -> Value:
        return self._binary(other, "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(other, "ashr", "lshr")

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        if self.type.kind == "f":
            return Value(self.builder, self.builder.apply(self.raw.type, "fneg", self.raw), self.type)
        return self.like(0) - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def _compare(self, other: Operand, signed: str, unsigned: str, floating: str) -> Value:
        kind = self.type.kind
        instruction = f"fcmp {floating}" if kind == "f" else f"icmp {signed if kind == 'i' else unsigned}"
        type = BOOL * self.type.lanes
        raw = self.builder.binary(llvm_type(type), instruction, self.raw, self.like(other).raw)
        return Value(self.builder, raw, type)

    def __lt__(self, other: Operand) -> Value:
        return self._compare(other, "slt", "ult", "olt")

    def __le__(self, other: Operand) -> Value:
        return self._compare(other, "sle", "ule", "ole")

    def __gt__(self, other: Operand) -> Value:
        return self._compare(other, "sgt", "ugt", "ogt")

    def __ge__(self, other: Operand) -> Value:
        return self._compare(other, "sge", "uge", "oge")

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare(other, "eq", "eq", "oeq")

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare(other, "ne", "ne", "une")

    def __bool__(self) -> NoReturn:
        raise TypeError("an IR value is unknown until run time; use select() or when(), not `if`")

    def is_nan(self) -> Value:
        return self != self

    def select(self, then: Value, otherwise: Operand) -> Value:
        """Return `then if self else otherwise`, lane by lane and without a branch."""
        raw = self.builder.apply(then.raw.type, "select", self.raw, then.raw, then.like(otherwise).raw)
        return Value(self.builder, raw, then.type)

    def at_most(self, bound: Operand) -> Value:
        """Return the lesser of the two; `bound` for NaN."""
        return (self < bound).select(self, bound)

    def at_least(self, bound: Operand) -> Value:
        """Return the greater of the two; `bound` for NaN."""
        return (self > bound).select(self, bound)

    def rounded_up(self, power_of_two: int) -> Value:
        return (self + (power_of_two - 1)) & -power_of_two

    def intrinsic(self, name: str, *others: Value) -> Value:
        """Call one of LLVM's overloaded intrinsics, whose result has this value's type."""
        vector_prefix = f"v{self.type.lanes}" if self.type.lanes else ""
        letter = "f" if self.type.kind == "f" else "i"
        return self.instruction(f"{name}.{vector_prefix}{letter}{self.type.bits}", *others)

    def instruction(self, name: str, *others: Value, returns: Type | None = None) -> Value:
        """Call an intrinsic that is not overloaded, such as a target's own instruction."""
        type = returns or self.type
        arguments = [value.raw for value in (self, *others)]
        return Value(self.builder, emit_call(self.builder, f"llvm.{name}", llvm_type(type), arguments), type)

    def to(self, scalar: Type) -> Value:
        """Convert each lane's number. A float must be within the range of an integer that it becomes."""
        old = self.type
        new = scalar * old.lanes
        if (old.kind == "f") != (new.kind == "f"):
            instruction = {"i": "sitofp", "u": "uitofp", "f": "fptosi"}[old.kind]
        elif old.bits == new.bits:
            return Value(self.builder, self.raw, new)
        elif old.bits > new.bits:
            instruction = "fptrunc" if old.kind == "f" else "trunc"
        else:
            instruction = {"i": "sext", "u": "zext", "f": "fpext"}[old.kind]
        return Value(self.builder, self.builder.cast(instruction, self.raw, llvm_type(new)), new)

    def view(self, type: Type) -> Value:
        """Return the same bits as another type."""
        return Value(self.builder, self.builder.cast("bitcast", self.raw, llvm_type(type)), type)

    def lane(self, number: int) -> Value:
        type = self.type.scalar
        raw = self.builder.apply(llvm_type(type), "extractelement", self.raw, integer(I32, number))
        return Value(self.builder, raw, type)

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from this vector followed by `other`."""
        picks = _shuffle_mask(tuple(lanes))
        second = self if other is None else other
        type = self.type * len(lanes)
        raw = self.builder.apply(llvm_type(type), "shufflevector", self.raw, second.raw, picks)
        return Value(self.builder, raw, type)


Operand = Value | float


@lru_cache(maxsize=256)  # A constant remembers its text too, and kernels repeat a few shuffles many times.
def _shuffle_mask(lanes: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(llvm_type(I32 * len(lanes)), list(lanes))


@lru_cache(maxsize=1024)
def integer(type: Type, number: int) -> ir.Constant:
    """Return a constant integer, or a vector that it fills."""
    return _filled(type, number)


def _filled(type: Type, number: float) -> ir.Constant:
    scalar = ir.Constant(llvm_type(type.scalar), number)
    return ir.Constant(llvm_type(type), [scalar] * type.lanes) if type.lanes else scalar


def constant(builder: Builder, type: Type, number: float | Sequence[float]) -> Value:
    """Make a constant. For a vector, one number fills every lane."""
    convert = float if type.kind == "f" else int
    if isinstance(number, Sequence):
        return Value(builder, ir.Constant(llvm_type(type), [convert(lane) for lane in number]), type)
    raw = _filled(type, float(number)) if type.kind == "f" else integer(type, int(number))
    return Value(builder, raw, type)


def coerce(builder: Builder, operand: Operand, type: Type) -> Value:
    """Make a constant of a number, or a vector of a scalar. Converting a value takes an explicit `to`."""
    if not isinstance(operand, Value):
        return constant(builder, type, operand)
    if type.lanes and not operand.type.lanes:
        operand = vector([operand]).shuffle([0] * type.lanes)
    assert llvm_type(operand.type) == llvm_type(type), f"{operand.type} where {type} is needed"
    return operand


def vector(scalars: Sequence[Value]) -> Value:
    builder = scalars[0].builder
    type = scalars[0].type * len(scalars)
    raw = ir.Constant(llvm_type(type), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        raw = builder.apply(llvm_type(type), "insertelement", raw, scalar.raw, integer(I32, lane))
    return Value(builder, raw, type)


def concatenate(vectors: Sequence[Value]) -> Value:
    """Join vectors of one type, whose count is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low = concatenate(vectors[:half])
    high = concatenate(vectors[half:])
    return low.shuffle(range(2 * low.type.lanes), high)


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Make lane i of vector j lane j of vector i. Both sides are powers of two."""
    side = vectors[0].type.lanes
    if side != len(vectors):
        matrix = concatenate(vectors)
        return [matrix.shuffle(range(lane, matrix.type.lanes, side)) for lane in range(side)]
    result = list(vectors)
    for distance in (1 << power for power in range(side.bit_length() - 1)):  # Swap ever larger corners.
        into_low = [side + lane - distance if lane & distance else lane for lane in range(side)]
        for low in (index for index in range(side) if not index & distance):
            pair = result[low], result[low + distance]
            result[low] = pair[0].shuffle(into_low, pair[1])
            result[low + distance] = pair[0].shuffle([lane + distance for lane in into_low], pair[1])
    return result


def union(values: Sequence[Value]) -> Value:
    """Return the bitwise OR of them all."""
    return reduce(or_, values)
