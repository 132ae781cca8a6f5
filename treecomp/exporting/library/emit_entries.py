"""The exported functions that score: each checks its arguments, and calls that of the best target.

They call no other exported function. With two versions of a library in a process, such a call could reach
the other version.
"""

from __future__ import annotations

from collections.abc import Iterator

from llvmlite import ir

from treecomp.compiler.llvm.attachments import Attachment
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.llvm.values import union
from treecomp.exporting.interface import SUPPORTED, UNSUPPORTED_CPU
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.emit_description import finish_with_text
from treecomp.exporting.library.interface import ABOUT_ANY, INVALID_ARGUMENT, predictors
from treecomp.targets import Target

_OPTIONAL_POINTERS = {"weights"}


def emit_entries(module: ir.Module, library: Library, data: Attachment) -> None:
    f = Function(module, f"{library.name}_supported", SUPPORTED)
    for _ in _each_supported(f, library):
        f.finish(1)
    f.finish(0)

    f = Function(module, f"{library.name}_target", ABOUT_ANY["target"].signature)
    for target in _each_supported(f, library):
        finish_with_text(f, library.target_name(target), data)
    f.finish(f.null())

    for suffix, predictor in predictors(library.is_ensemble).items():
        signature = predictor.signature
        f = Function(module, f"{library.name}_{suffix}", signature)
        if suffix not in library.working_predictors:
            f.finish(INVALID_ARGUMENT)
            continue
        _check_arguments(f)
        for target in _each_supported(f, library):
            f.finish(f.forward(f"{library.prefix(target)}_{suffix}", signature))
        f.finish(UNSUPPORTED_CPU)


def _each_supported(f: Function, library: Library) -> Iterator[Target]:
    """Use it in a `for`, whose body is emitted for each target and runs if this CPU has it."""
    for target in library.targets:
        with f.when(f.call(f"{library.prefix(target)}_supported", SUPPORTED) != 0):
            yield target


def _check_arguments(f: Function) -> None:
    """With no rows any pointer may be null, as that of an empty slice is in Go."""
    is_null = [
        argument.address() == 0
        for name, argument in vars(f.arguments).items()
        if isinstance(argument, Pointer) and name not in _OPTIONAL_POINTERS
    ]
    count = f.arguments.count.to(I64)
    f.finish_if((count < 0) | ((count > 0) & union(is_null)), INVALID_ARGUMENT)
