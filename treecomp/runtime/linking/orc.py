"""Link an object through LLVM's ORC, with JITLink."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from treecomp.compiler.llvm.backend import llvm

_library_numbers = itertools.count()
_libraries: list[Any] = []


def is_available() -> bool:
    # Windows has ORC only without JITLink. That may put constants beyond the 2 GB that our code can reach.
    return sys.platform != "win32" and hasattr(llvm(), "create_lljit_compiler")


def link_object(content: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> dict[str, int]:
    builder = llvm().JITLibraryBuilder().add_object_img(content)
    builder.add_current_process()  # For `exp` and `malloc`.
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    jit = _jit()
    library = builder.link(jit, f"treecomp{next(_library_numbers)}")
    _libraries.append((jit, library))  # Racing threads may each make a JIT; neither may be collected.
    return {symbol: library[symbol] for symbol in exports}


@functools.cache
def _jit() -> Any:
    return llvm().create_lljit_compiler(use_jit_link=True, suppress_errors=True)
