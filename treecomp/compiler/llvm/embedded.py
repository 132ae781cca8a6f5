"""Spell a few bytes that were made without LLVM in a module's text. `attachments.py` is for many."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numpy.typing import NDArray

from treecomp.compiler.llvm.builder import LLVM_POINTER
from treecomp.compiler.llvm.function import UNIX_X86_CONVENTION, Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import ALIGNMENT, I32, U8, Type
from treecomp.compiler.llvm.values import llvm_type


def emit_x86_function(
    module: ir.Module, name: str, signature: Signature, instructions: dict[str, str]
) -> None:
    """Emit a function of just these instructions, which no optimiser looks into."""
    code = bytes.fromhex(" ".join(instructions.values()))
    f = Function(module, name, signature)
    f.finish()
    f.make_internal()
    f.raw.calling_convention = UNIX_X86_CONVENTION
    # llvmlite sorts attributes, which puts the prologue last, where LLVM wants it.
    prologue = f"prologue {byte_string(code)}"
    set.update(f.raw.attributes, ("naked", "noinline", "optnone", prologue))


def constant_array(f: Function, name: str, array: NDArray[Any]) -> Pointer:
    """Put an array among the module's constants, under a name that is new in this function."""
    content = array.tobytes()
    array_type = ir.ArrayType(llvm_type(U8), len(content))
    variable = ir.GlobalVariable(f.raw.module, array_type, f"{f.name}.{name}")
    variable.linkage = "internal"
    variable.global_constant = True
    variable.align = ALIGNMENT
    variable.initializer = ir.FormattedConstant(array_type, byte_string(content).partition("] ")[2])
    variable.type = LLVM_POINTER
    return Pointer(f.builder, variable, Type.of(array.dtype))


def global_integer(f: Function, name: str, first: int) -> Pointer:
    """Add an I32 to the module's variables. Threads share it, so use it atomically."""
    variable = ir.GlobalVariable(f.raw.module, llvm_type(I32), name)
    variable.linkage = "internal"
    variable.initializer = f.constant(first, I32).raw
    variable.type = LLVM_POINTER
    return Pointer(f.builder, variable, I32)


def byte_string(content: bytes | bytearray) -> str:
    """Spell bytes as an IR constant, with its type."""
    escaped = "\\" + content.hex("\\") if content else ""
    return f'[{len(content)} x i8] c"{escaped}"'
