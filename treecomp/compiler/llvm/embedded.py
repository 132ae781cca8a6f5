"""Spell a few bytes that were made without LLVM in a module's text. `attachments.py` is for many."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.llvm.function import UNIX_X86_CONVENTION, Function
from treecomp.compiler.llvm.signature import Signature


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


def byte_string(content: bytes | bytearray) -> str:
    """Spell bytes as an IR constant, with its type."""
    escaped = "\\" + content.hex("\\") if content else ""
    return f'[{len(content)} x i8] c"{escaped}"'
