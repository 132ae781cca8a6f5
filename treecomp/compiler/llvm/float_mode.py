"""Run native code in the CPU's default floating-point mode, whatever its caller has set.

With flush-to-zero on, a comparison takes a subnormal threshold or value for zero.
"""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.types import I64, U32
from treecomp.compiler.llvm.values import Value

_MXCSR_DEFAULT = 0x1F80  # Round to nearest, keep subnormals, and trap on nothing.
_MXCSR_CONTROL_BITS = 0xFFC0  # The other bits record exceptions that have happened.
_FPCR_DEFAULT = 0


def ensure_default_float_mode(f: Function) -> None:
    """Make the function, in any mode but the default, call itself in that one and return the result.

    Emit it before any arithmetic. LLVM may move arithmetic across a change of mode, but not out of a call.
    """
    f.never_inline()
    callers_mode = _read_mode(f)
    if f.is_x86:
        default_mode = callers_mode.like(_MXCSR_DEFAULT)
        differs = (callers_mode & _MXCSR_CONTROL_BITS) != default_mode
    else:
        default_mode = callers_mode.like(_FPCR_DEFAULT)
        differs = callers_mode != default_mode
    with f.when(differs):
        _write_mode(f, default_mode)
        result = f.forward(f.name, f.signature)
        _write_mode(f, callers_mode)
        f.finish(result)


def _read_mode(f: Function) -> Value:
    if not f.is_x86:
        mode: Value = f.call_external("llvm.aarch64.get.fpcr", I64)
        return mode
    register = f.stack(U32, 1)
    f.call_external("llvm.x86.sse.stmxcsr", None, register)
    return register[0]


def _write_mode(f: Function, mode: Value) -> None:
    if not f.is_x86:
        f.call_external("llvm.aarch64.set.fpcr", None, mode)
        return
    register = f.stack(U32, 1)
    register[0] = mode
    f.call_external("llvm.x86.sse.ldmxcsr", None, register)
