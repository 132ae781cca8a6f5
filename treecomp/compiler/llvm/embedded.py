"""Put bytes that were made without LLVM into a module, as data or as code."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.llvm.function import UNIX_X86_CONVENTION, Function
from treecomp.compiler.llvm.pointers import LLVM_POINTER
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import ALIGNMENT, U8
from treecomp.compiler.llvm.values import llvm_type


def embed_data(module: ir.Module, name: str, content: bytes) -> ir.Value:
    """Add read-only data, and return its address, which is aligned."""
    constant = _constant(content)
    variable = ir.GlobalVariable(module, constant.type, name)
    variable.linkage = "internal"
    variable.global_constant = True
    variable.align = ALIGNMENT
    variable.initializer = constant
    variable.type = LLVM_POINTER
    return variable


def embed_code(module: ir.Module, name: str, content: bytes) -> ir.Value:
    """Add machine code to the text section, and return its address."""
    return Definition(module, name, code_definition(name, byte_string(content)))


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


class Definition(ir.GlobalVariable):  # type: ignore[misc]
    """A global with the text of its IR, for those that llvmlite has no way to write."""

    def __init__(self, module: ir.Module, name: str, text: str) -> None:
        super().__init__(module, LLVM_POINTER, name)
        self.type = LLVM_POINTER
        self._text = text

    def __str__(self) -> str:
        return self._text


def code_definition(name: str, content: str, attributes: str = "") -> str:
    """Return the IR of a function that is just a constant: LLVM copies its *prologue data* to its start."""
    head = f'define internal void @"{name}"() naked nounwind{attributes}'
    return f"{head} prologue {content} {{\n  unreachable\n}}"


def byte_string(content: bytes) -> str:
    """Spell bytes as an IR constant, with its type."""
    constant = _constant(content)
    return f"{constant.type} {constant.get_reference()}"


def _constant(content: bytes) -> ir.Constant:
    escaped = "\\" + content.hex("\\") if content else ""
    return ir.FormattedConstant(ir.ArrayType(llvm_type(U8), len(content)), f'c"{escaped}"')
