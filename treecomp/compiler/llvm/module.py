"""Put emitted functions together as the text of one LLVM module."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from llvmlite import ir

from treecomp.compiler.llvm.backend import function_attributes
from treecomp.compiler.llvm.function import add_string_attribute
from treecomp.targets import Target

Emitter = Callable[[ir.Module], None]


def render(emitters: Iterable[Emitter], target: Target) -> str:
    module = ir.Module("treecomp", ir.Context())
    module.triple = target.triple
    for emit in emitters:
        emit(module)
    for function in defined_functions(module):
        for key, value in function_attributes(target).items():
            add_string_attribute(function, key, value)
    return str(module)


def defined_functions(module: ir.Module) -> list[ir.Function]:
    return [function for function in module.functions if not function.is_declaration]


def emit_writable_word(module: ir.Module) -> None:
    """Add a writable word for MCJIT, which on x86 Linux keeps the addresses of imports in writable memory.

    It reserves none for them, and ends the process unless the object itself has asked for a page of it.
    """
    word = ir.GlobalVariable(module, ir.IntType(64), "treecomp.writable")
    word.linkage = "internal"
    word.initializer = ir.Constant(ir.IntType(64), 1)
