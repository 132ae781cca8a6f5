"""Link an object through LLVM's MCJIT.

Each object gets an engine of its own, because the kernels of different targets have the same names.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from treecomp.compiler.llvm.backend import llvm

# All that our code calls on Windows, by library. A search of the process would find the old msvcrt first.
WINDOWS_FUNCTIONS = {
    "ucrtbase": (
        *("exp", "expf", "exp2", "exp2f", "log1p", "log1pf"),
        *("malloc", "free", "memcpy", "memmove", "memset"),
    ),
    "ntdll": ("__chkstk",),
}

_engines: list[Any] = []


def link_object(content: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> dict[str, int]:
    binding = llvm()
    addresses = {**_system_functions(), **imports}
    # An engine takes an address only for what its module declares. Other symbols it seeks in the process.
    declarations = binding.parse_assembly("\n".join(f'declare void @"{symbol}"()' for symbol in addresses))
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        codemodel="small"
    )
    # llvmlite's memory manager keeps an object's code and constants together, within each other's reach.
    engine = binding.create_mcjit_compiler(declarations, machine, use_lmm=True)
    _engines.append(engine)
    for symbol, address in addresses.items():
        engine.add_global_mapping(declarations.get_function(symbol), address)
    engine.add_object_file(binding.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return {symbol: engine.get_function_address(symbol) for symbol in exports}


@functools.cache
def _system_functions() -> dict[str, int]:
    libraries = WINDOWS_FUNCTIONS if sys.platform == "win32" else {}
    return {
        name: ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
        for library, names in libraries.items()
        for name in names
    }
