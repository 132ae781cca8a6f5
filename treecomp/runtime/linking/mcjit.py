"""Link an object through LLVM's MCJIT.

Each object gets an engine of its own, because the kernels of different targets have the same names.
"""

from __future__ import annotations

import ctypes
import functools
import struct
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

_REL32 = 4  # A type of relocation in COFF. The next five are REL32_1 to REL32_5.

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
    content = without_negative_addends(content) if sys.platform == "win32" else content
    engine.add_object_file(binding.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return {symbol: engine.get_function_address(symbol) for symbol in exports}


def without_negative_addends(coff: bytes) -> bytes:
    """Restate each REL32 relocation whose addend is -n as a REL32_n. MCJIT aborts on a negative addend.

    An instruction has one where n bytes of an immediate follow a constant's address.
    """
    patched = bytearray(coff)
    (section_count,) = struct.unpack_from("<H", coff, 2)
    for section in range(section_count):
        data, relocations, _, count = struct.unpack_from("<IIIH", coff, 40 + 40 * section)
        for entry in range(relocations, relocations + 10 * count, 10):
            offset, symbol, kind = struct.unpack_from("<IIH", coff, entry)
            (addend,) = struct.unpack_from("<i", coff, data + offset)
            if kind == _REL32 and addend < 0:
                struct.pack_into("<IIH", patched, entry, offset, symbol, _REL32 - addend)
                struct.pack_into("<i", patched, data + offset, 0)
    return bytes(patched)


@functools.cache
def _system_functions() -> dict[str, int]:
    libraries = WINDOWS_FUNCTIONS if sys.platform == "win32" else {}
    return {
        name: ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
        for library, names in libraries.items()
        for name in names
    }
