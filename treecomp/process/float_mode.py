"""Do arithmetic as IEEE 754 defines it, whatever the calling thread has been set to.

Loading a library that was built with -Ofast makes the CPU flush subnormal numbers to zero, and
`numpy.seterr` turns a harmless overflow into an exception. Neither may change a table or an answer.
Native code that is called without this module makes the same switch itself.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

# From bits, since parsing a literal is itself arithmetic.
(_LEAST_SUBNORMAL,) = struct.unpack("<d", (1).to_bytes(8, "little"))
_EPSILON = sys.float_info.epsilon
_ENVIRONMENT_BYTES = 64  # More than `fenv_t` has on any supported system.
_WINDOWS_DEFAULT_ENVIRONMENT = (0x3F00003F, 0)  # It stands in Microsoft's header, and not in the library.


def in_default_float_mode(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function to round to nearest, keep subnormals and ignore NumPy's floating-point errors."""

    def quiet(*arguments: P.args, **options: P.kwargs) -> T:
        with np.errstate(all="ignore"):  # As a decorator, NumPy 1 shares it between threads and nested calls.
            return function(*arguments, **options)

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if _mode_is_default():
            return quiet(*arguments, **options)
        c_library, default_environment = _c_library()
        callers_environment = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
        c_library.fegetenv(callers_environment)
        c_library.fesetenv(default_environment)
        try:
            return quiet(*arguments, **options)
        finally:
            c_library.fesetenv(callers_environment)

    return call


def _mode_is_default() -> bool:
    """Try some arithmetic, which is much quicker than asking the C library."""
    keeps_subnormals = _LEAST_SUBNORMAL + _LEAST_SUBNORMAL > 0.0
    rounds_to_nearest = 1.0 + 0.25 * _EPSILON == 1.0 and 1.0 + 0.75 * _EPSILON > 1.0
    return keeps_subnormals and rounds_to_nearest


@functools.cache
def _c_library() -> tuple[Any, Any]:
    """Return the C library that Python is linked with, and its `FE_DFL_ENV`."""
    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase"), ctypes.byref((ctypes.c_uint32 * 2)(*_WINDOWS_DEFAULT_ENVIRONMENT))
    library = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))
    return library, ctypes.c_void_p(-1)
