"""The functions of CPython's C API."""

from __future__ import annotations

import ctypes
import functools
from typing import Any


@functools.cache
def c_api(name: str, returns: Any, *parameters: Any) -> Any:
    """Return a function of CPython. Other libraries may change the prototypes of `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def c_api_address(name: str) -> int | None:
    return ctypes.cast(c_api(name, None), ctypes.c_void_p).value
