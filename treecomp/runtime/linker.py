"""Put object code into this process. Models share their kernels, so each is linked once and kept."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any

from treecomp.compiler.llvm.backend import llvm
from treecomp.compiler.objects import ObjectFile, Objects
from treecomp.process.stack import on_large_stack

_CALLING_STAGES = {"sparse_masks", "driver", "ensemble"}  # They call earlier stages by name.
# The further functions of a stage, whose names are its main one's plus these.
_FURTHER_FUNCTIONS = {
    "driver": ["_matrix"],
    "ensemble": ["_stage", "_routed"],
    "readers": ["_lists", "_arrays", "_arrow"],
}
_library_numbers = itertools.count()
_libraries: list[Any] = []


def link(objects: Objects) -> Mapping[str, int]:
    """Return the functions' addresses by stage. The host must be able to run the code."""
    return _addresses(tuple(objects.items()))


@functools.cache
def _addresses(stages: tuple[tuple[str, ObjectFile], ...]) -> Mapping[str, int]:
    by_stage: dict[str, int] = {}
    by_symbol: dict[str, int] = {}
    for stage, (symbol, content) in stages:
        suffixes = ["", *_FURTHER_FUNCTIONS.get(stage, [])]
        imports = tuple(by_symbol.items()) if stage in _CALLING_STAGES else ()
        library = _library(content, tuple(symbol + suffix for suffix in suffixes), imports)
        for suffix in suffixes:
            by_stage[stage + suffix] = library[symbol + suffix]
        by_symbol[symbol] = library[symbol]
    return by_stage


@functools.cache
@on_large_stack
def _library(content: bytes, exports: tuple[str, ...], imports: tuple[tuple[str, int], ...]) -> Any:
    builder = llvm().JITLibraryBuilder().add_object_img(content)
    builder.add_current_process()  # For `exp` and `malloc`.
    for symbol, address in imports:
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    jit = _jit()
    library = builder.link(jit, f"treecomp{next(_library_numbers)}")
    _libraries.append((jit, library))  # Racing threads may each make one; neither may be collected.
    return library


@functools.cache
def _jit() -> Any:
    return llvm().create_lljit_compiler(use_jit_link=True, suppress_errors=True)
