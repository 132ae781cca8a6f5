"""Functions and control flow. `with` emits a loop or a branch; Python's `for` and `if` run at compile time.

f = Function(module, "total", Signature(F64, values=PointerTo(F64), count=I64))
total = f.variable(f.constant(0, F64))
with f.range(0, f.arguments.count) as index:
    total.value += f.arguments.values[index]
f.finish(total.value)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TypeVar

from llvmlite import ir

from treecomp.compiler.llvm.builder import LLVM_POINTER, Block, Builder, typed
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import ALIGNMENT, I32, I64, U8, Element, PointerTo, Type
from treecomp.compiler.llvm.values import (
    Operand,
    Value,
    coerce,
    constant,
    emit_call,
    find_or_declare,
    llvm_type,
)

Argument = Value | Pointer | int
Callee = str | Value  # A function's name, or its address.
Case = TypeVar("Case", bound=int)
Choice = TypeVar("Choice")

UNIX_X86_CONVENTION = "x86_64_sysvcc"
_FULL_BARRIER = 15  # The operand of `isb sy`. On most cores `yield` takes no time.


class Function:
    """One function of a module, while it is emitted. `arguments` has an attribute for each parameter."""

    def __init__(self, module: ir.Module, name: str, signature: Signature) -> None:
        self.name = name
        self.signature = signature
        self.raw = ir.Function(module, _llvm_function_type(signature), name)
        self.raw.attributes.add("nounwind")
        self.builder = Builder(self.raw)

        self.arguments = SimpleNamespace()
        for raw, (parameter, type) in zip(self.raw.args, signature.parameters.items(), strict=True):
            raw.name = parameter
            if isinstance(type, Type):
                setattr(self.arguments, parameter, Value(self.builder, raw, type))
                continue
            setattr(self.arguments, parameter, Pointer(self.builder, raw, type.element))
            if type.no_alias:
                raw.add_attribute("noalias")

    @property
    def is_x86(self) -> bool:
        return bool(self.raw.module.triple.startswith("x86_64"))

    @property
    def is_linux(self) -> bool:
        return "-linux" in self.raw.module.triple

    def make_internal(self) -> None:
        """Hide the function from other modules."""
        self.raw.linkage = "internal"

    def never_inline(self) -> None:
        self.raw.attributes.add("noinline")

    def constant(self, number: float | Sequence[float], type: Type = I64) -> Value:
        return constant(self.builder, type, number)

    def null(self) -> Pointer:
        return Pointer.from_address(self.constant(0))

    def variable(self, first: Value | int) -> Variable:
        return Variable(self, self.constant(first) if isinstance(first, int) else first)

    def stack(self, element: Element, count: int) -> Pointer:
        """Allocate an array in the function's frame."""
        return Pointer(self.builder, self.builder.stack_slot(element.itemsize * count, ALIGNMENT), element)

    def call(self, callee: Callee, signature: Signature, /, **arguments: Argument) -> Any:
        """Call one of our own functions. The result is a Value, or None."""
        assert arguments.keys() == signature.parameters.keys(), f"{callee} takes {list(signature.parameters)}"
        assert not isinstance(signature.returns, PointerTo), "only C programs call those"
        in_order = []
        for name, type in signature.parameters.items():
            argument = arguments[name]
            if isinstance(type, PointerTo):
                assert isinstance(argument, Pointer), f"{name} must be a pointer"
            else:
                assert not isinstance(argument, Pointer), f"{name} must be a number"
                argument = coerce(self.builder, argument, type)
            in_order.append(argument)
        return self.call_external(callee, signature.returns, *in_order)

    def forward(self, callee: Callee, signature: Signature, /, **arguments: Argument) -> Any:
        """Call as `call` does. A parameter that is left out gets this function's argument of that name."""
        own = {name: value for name, value in vars(self.arguments).items() if name in signature.parameters}
        return self.call(callee, signature, **(own | arguments))

    def call_external(self, callee: Callee, returns: Type | None, *arguments: Argument) -> Any:
        """Call a function of the C library, CPython or LLVM. A Python int is passed as an I64."""
        raw_arguments = [(self.constant(each) if isinstance(each, int) else each).raw for each in arguments]
        if isinstance(callee, str):
            result = emit_call(self.builder, callee, _llvm_type(returns), raw_arguments)
        else:
            result = self.builder.call(Pointer.from_address(callee).raw, _llvm_type(returns), raw_arguments)
        return None if returns is None else Value(self.builder, result, returns)

    def address_of(self, name: str, signature: Signature) -> Value:
        """Return the address of one of our functions, which is declared if the module does not have it."""
        function = find_or_declare(self.raw.module, name, _llvm_function_type(signature))
        return Pointer(self.builder, function, U8).address()

    def call_as_on_unix(self, address: Value, *arguments: Value | Pointer) -> None:
        """Call machine code that follows Unix's calling convention, even where the system is Windows."""
        function = Pointer.from_address(address).raw
        convention = UNIX_X86_CONVENTION if self.is_x86 else "ccc"  # AArch64 has but one.
        self.builder.call(function, ir.VoidType(), [argument.raw for argument in arguments], convention)

    def zero(self, start: Pointer, count: Index) -> None:
        """Fill that many elements with zero bytes."""
        self.call_external("memset", I64, start, 0, count * start.element.itemsize)

    def copy(self, to: Pointer, source: Pointer, count: Value) -> None:
        """Copy that many elements. The two must not overlap."""
        self.call_external("memcpy", I64, to, source, count * source.element.itemsize)

    def pause(self) -> None:
        """Idle for some nanoseconds, in a loop that waits for another thread."""
        if self.is_x86:
            self.call_external("llvm.x86.sse2.pause", None)
        else:
            self.call_external("llvm.aarch64.isb", None, self.constant(_FULL_BARRIER, I32))

    def finish(self, result: Operand | Pointer | None = None) -> None:
        """Emit a return."""
        if self.signature.returns is None:
            self.builder.end_block("ret void")
        elif isinstance(result, Pointer):
            self.builder.end_block(f"ret {typed(result.raw)}")
        else:
            assert result is not None and isinstance(self.signature.returns, Type)
            self.builder.end_block(f"ret {typed(coerce(self.builder, result, self.signature.returns).raw)}")

    def finish_if(self, condition: Value, result: Operand | Pointer) -> None:
        """Return early if the condition holds. The result is worked out either way, so it must be no call."""
        with self.when(condition):
            self.finish(result)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, end = map(self.builder.new_block, ("if", "if.end"))
        self.builder.branch(condition.raw, then, end)
        with self.builder.filling(then, end):
            yield

    @contextmanager
    def if_else(self, condition: Value) -> Iterator[tuple[Any, Any]]:
        """Yield two context managers: for when the condition holds, and for when it does not."""
        then, otherwise, end = map(self.builder.new_block, ("if", "else", "if.end"))
        self.builder.branch(condition.raw, then, otherwise)
        yield self.builder.filling(then, end), self.builder.filling(otherwise, end)

    def either(self, condition: Value, then: Choice, otherwise: Choice) -> Iterator[Choice]:
        """Yield both to a `for`, whose body is emitted for each and runs for the one that is chosen."""
        with self.if_else(condition) as branches:
            for branch, choice in zip(branches, (then, otherwise), strict=True):
                with branch:
                    yield choice

    def switch(self, value: Value, cases: Iterable[Case]) -> Iterator[Case]:
        """Yield each case to a `for`, whose body is emitted for it and runs when `value` equals it."""
        start = self.builder.block
        end = self.builder.new_block("switch.end")
        blocks = []
        for case in cases:
            block = self.builder.new_block("case")
            blocks.append((value.like(case).raw, block))
            with self.builder.filling(block, end):
                yield case
        self.builder.block = start
        self.builder.switch(value.raw, blocks, end)
        self.builder.block = end

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        """Repeat until the body's `break_unless` ends it."""
        start, end = map(self.builder.new_block, ("loop", "loop.end"))
        self.builder.jump(start)
        with self.builder.filling(start, then=start):
            yield Loop(self.builder, end)
        self.builder.block = end

    @contextmanager
    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """Loop like Python's `for index in range(...)`, with a positive step. The index is an I64."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and start < stop <= start + step
        ):
            yield self.constant(start)  # The passes that tidy the code remove no loop.
            return
        counter = self.variable(start if isinstance(start, int) else start.to(I64))
        limit = stop if isinstance(stop, int) else stop.to(I64)
        with self.when(counter.value < limit), self.loop() as loop:
            index = counter.value
            yield index
            counter.value = index + step
            loop.break_unless(counter.value < limit)

    @contextmanager
    def pieces(self, count: Value, size: Index) -> Iterator[tuple[Value, Value]]:
        """Loop over `count` things in pieces of at most `size`. Yield where each starts, and its length."""
        with self.range(0, count, size) as start:
            yield start, (count - start).at_most(size)

    def unrolled(self, start: Value, stop: Value, times: int) -> Iterator[Value]:
        """Loop like `range`, in a `for`. `times` is a power of two, and `start` is at most `stop`."""
        start, stop = start.to(I64), stop.to(I64)
        rest = start + ((stop - start) & -times)
        with self.range(start, rest, times) as first:
            yield from (first + offset for offset in range(times))
        with self.range(rest, stop) as index:
            yield index

    @contextmanager
    def each(self, records: Pointer, start: Index, stop: Index) -> Iterator[Record]:
        """Loop like Python's `for record in records[start:stop]`."""
        with self.range(start, stop) as index:
            yield records.at(index)


def defines(signature: Signature) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turn `emit(f, ...)`, which emits all but a function's return, into `emit(module, name, ...)`."""

    def decorate(emit_body: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(emit_body)
        def emit(module: ir.Module, name: str, **options: object) -> None:
            f = Function(module, name, signature)
            emit_body(f, **options)
            f.finish()

        return emit

    return decorate


def subroutine(signature: Signature) -> Callable[[Callable[[Function], None]], Callable[..., Value]]:
    """Turn `emit(f)`, which emits a whole function, into `call(caller, ...)`, which works as `forward` does.

    A module gets the function, as an internal one, with its first call.
    """

    def decorate(emit: Callable[[Function], None]) -> Callable[..., Value]:
        name = "treecomp_" + emit.__name__.removeprefix("_")

        def call(caller: Function, /, **arguments: Argument) -> Any:
            if name not in caller.raw.module.globals:
                f = Function(caller.raw.module, name, signature)
                f.make_internal()
                emit(f)
            return caller.forward(name, signature, **arguments)

        return call

    return decorate


class Variable:
    """A value that changes. It lives in a register once LLVM has promoted its stack slot."""

    def __init__(self, function: Function, first: Value) -> None:
        self._slot = function.stack(first.type, 1)
        self.value = first

    @property
    def value(self) -> Value:
        return self._slot[0]

    @value.setter
    def value(self, new: Operand) -> None:
        self._slot[0] = new


class Loop:
    def __init__(self, builder: Builder, end: Block) -> None:
        self._builder = builder
        self._end = end

    def break_unless(self, condition: Value) -> None:
        rest = self._builder.new_block("loop.rest")
        self._builder.branch(condition.raw, rest, self._end)
        self._builder.block = rest


def add_string_attribute(function: ir.Function, key: str, value: str) -> None:
    set.add(function.attributes, f'"{key}"="{value}"')  # llvmlite's own `add` knows no such form.


def _llvm_function_type(signature: Signature) -> ir.FunctionType:
    return ir.FunctionType(_llvm_type(signature.returns), map(_llvm_type, signature.parameters.values()))


def _llvm_type(type: Type | PointerTo | None) -> ir.Type:
    if type is None:
        return ir.VoidType()
    return LLVM_POINTER if isinstance(type, PointerTo) else llvm_type(type)
