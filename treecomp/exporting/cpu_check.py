"""Code that tells whether the CPU that it runs on has a target's features, for programs without Python."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.llvm.embedded import emit_x86_function, global_integer
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, U32, PointerTo
from treecomp.exporting.interface import SUPPORTED
from treecomp.targets import Architecture, ObjectFormat, Target

_EAX, _EBX, _ECX = range(3)
# Per CPUID leaf: the register that lists features, and their bits.
_FEATURE_BITS = {
    (1, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "popcnt": 23}
    | {"osxsave": 27, "avx": 28, "f16c": 29},
    (7, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8}
    | {"avx512f": 16, "avx512dq": 17, "avx512bw": 30, "avx512vl": 31},
}
# Bits of XCR0: the registers that the operating system saves.
_YMM_STATE = 0x06
_ZMM_STATE = 0xE0

_CPUID = Signature(leaf=I64, registers=PointerTo(U32))  # Stores EAX, EBX and ECX.
_XGETBV = Signature(registers=PointerTo(U32))  # Stores EAX.
# As bytes, because LLVM has no intrinsic for CPUID and llvmlite can assemble only for the host.
_CPUID_CODE = {
    "push rbx": "53",
    "mov eax, edi": "89 f8",
    "xor ecx, ecx": "31 c9",
    "cpuid": "0f a2",
    "mov [rsi], eax": "89 06",
    "mov [rsi + 4], ebx": "89 5e 04",
    "mov [rsi + 8], ecx": "89 4e 08",
    "pop rbx": "5b",
}
_XGETBV_CODE = {"xor ecx, ecx": "31 c9", "xgetbv": "0f 01 d0", "mov [rdi], eax": "89 07"}


def emit_cpu_check(module: ir.Module, name: str, target: Target) -> None:
    """Emit `int name(void)`. It asks once, since a hypervisor takes microseconds to answer CPUID."""
    f = Function(module, name, SUPPORTED)
    if target.architecture is Architecture.AARCH64 or not target.features:
        f.finish(1)  # The calling convention itself needs NEON, or SSE2.
        return
    _emit_probe(module, "treecomp.probe", target)
    answer = global_integer(f, "treecomp.supported", -1)  # Not asked yet.
    known = answer.atomic_load()
    f.finish_if(known >= 0, known)
    found = f.call("treecomp.probe", SUPPORTED)
    answer.atomic("xchg", found)
    f.finish(found)


def _emit_probe(module: ir.Module, name: str, target: Target) -> None:
    emit_x86_function(module, "treecomp.cpuid", _CPUID, _CPUID_CODE)
    f = Function(module, name, SUPPORTED)
    f.make_internal()
    registers = f.stack(U32, 3)
    # XGETBV is itself illegal without OSXSAVE.
    needed = target.features | ({"osxsave"} if "avx" in target.features else set())
    assert needed <= {feature for bits in _FEATURE_BITS.values() for feature in bits}

    cpuid = f.address_of("treecomp.cpuid", _CPUID)
    f.call_as_on_unix(cpuid, f.constant(0), registers)
    last_leaf = registers[_EAX]
    for (leaf, register), bits in _FEATURE_BITS.items():
        if mask := sum(1 << bit for feature, bit in bits.items() if feature in needed):
            f.finish_if(last_leaf < leaf, 0)
            f.call_as_on_unix(cpuid, f.constant(leaf), registers)
            f.finish_if((registers[register] & mask) != mask, 0)
    if "avx" in needed:
        # macOS starts to save the AVX-512 state at its first use.
        needs_zmm = "avx512f" in needed and target.object_format is not ObjectFormat.MACHO
        state = _YMM_STATE | _ZMM_STATE if needs_zmm else _YMM_STATE
        emit_x86_function(module, "treecomp.xgetbv", _XGETBV, _XGETBV_CODE)
        f.call_as_on_unix(f.address_of("treecomp.xgetbv", _XGETBV), registers)
        f.finish_if((registers[_EAX] & state) != state, 0)
    f.finish(1)
