"""Write a function's instructions as lines of LLVM's text. Types, constants and modules are llvmlite's.

llvmlite's own builder makes an object for each instruction, and takes nearly three times as long.
This one checks nothing: `values.py` knows the types, and LLVM verifies the result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from llvmlite import ir

LLVM_POINTER = ir.PointerType()


class Raw(Protocol):
    """An instruction's result, or one of llvmlite's constants, arguments and globals."""

    type: Any

    def get_reference(self) -> str: ...


class _Result:
    __slots__ = ("_name", "type")

    def __init__(self, type: ir.Type, name: str) -> None:
        self.type = type
        self._name = name

    def get_reference(self) -> str:
        return self._name


def typed(operand: Raw) -> str:
    """Spell an operand with its type, as in `i64 %.7`."""
    return f"{operand.type} {operand.get_reference()}"


class Block:
    """A basic block."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: list[str] = []
        self.has_ended = False

    def descr(self, text: list[str]) -> None:
        """Add the block to its function's text. llvmlite calls this."""
        text.append("\n  ".join([f"{self.name}:", *self.lines]) + "\n")


class Builder:
    """Adds instructions to the end of `block`."""

    def __init__(self, function: ir.Function) -> None:
        self.module = function.module
        self._function = function
        self._numbers = itertools.count()
        self._entry = self.block = self.new_block("entry")  # Holds the stack slots.
        body = self.new_block("body")
        self.jump(body)
        self.block = body

    def new_block(self, name: str) -> Block:
        block = Block(f"{name}.{next(self._numbers)}")
        self._function.blocks.append(block)
        return block

    def compute(self, type: ir.Type, instruction: str) -> Raw:
        """Add an instruction whose result has that type."""
        name = f"%.{next(self._numbers)}"
        self.block.lines.append(f"{name} = {instruction}")
        return _Result(type, name)

    def perform(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self.block.lines.append(instruction)

    def apply(self, type: ir.Type, opcode: str, *operands: Raw) -> Raw:
        """Add an instruction that lists its operands, each with its type."""
        return self.compute(type, f"{opcode} {', '.join(map(typed, operands))}")

    def binary(self, type: ir.Type, opcode: str, left: Raw, right: Raw) -> Raw:
        """Add arithmetic or a comparison, of two operands of one type."""
        return self.compute(type, f"{opcode} {typed(left)}, {right.get_reference()}")

    def cast(self, opcode: str, operand: Raw, type: ir.Type) -> Raw:
        return self.compute(type, f"{opcode} {typed(operand)} to {type}")

    def call(self, callee: Raw, returns: ir.Type, arguments: Sequence[Raw], convention: str = "ccc") -> Any:
        """Return the result of a call, or None if it has none."""
        call = f"call {convention} {returns} {callee.get_reference()}({', '.join(map(typed, arguments))})"
        if isinstance(returns, ir.VoidType):
            self.perform(call)
            return None
        return self.compute(returns, call)

    def stack_slot(self, size: int, alignment: int) -> Raw:
        """Allocate bytes in the function's frame."""
        name = f"%.{next(self._numbers)}"
        self._entry.lines.insert(0, f"{name} = alloca [{size} x i8], align {alignment}")
        return _Result(LLVM_POINTER, name)

    def end_block(self, instruction: str) -> None:
        assert not self.block.has_ended, "nothing may follow a return"
        self.perform(instruction)
        self.block.has_ended = True

    def jump(self, target: Block) -> None:
        self.end_block(f"br label %{target.name}")

    def branch(self, condition: Raw, then: Block, otherwise: Block) -> None:
        self.end_block(f"br {typed(condition)}, label %{then.name}, label %{otherwise.name}")

    def switch(self, value: Raw, cases: Sequence[tuple[Raw, Block]], otherwise: Block) -> None:
        listed = " ".join(f"{typed(case)}, label %{block.name}" for case, block in cases)
        self.end_block(f"switch {typed(value)}, label %{otherwise.name} [{listed}]")

    @contextmanager
    def filling(self, block: Block, then: Block) -> Iterator[None]:
        """Emit the body into a block. Unless it returns, it goes on to `then`, and so does the builder."""
        self.block = block
        yield
        if not self.block.has_ended:
            self.jump(then)
        self.block = then
