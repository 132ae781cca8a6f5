"""A native function's parameters, declared once for its emitter, its callers and any C header.

ADD = Signature(I64, values=PointerTo(F64), count=I64)

f = Function(module, "add", ADD)                 # Defines it; `f.arguments.count` is an I64.
f.call("add", ADD, values=pointer, count=3)      # Calls it from generated code.
ADD.bind(address)(values=array.ctypes.data, count=3)  # Calls it from Python.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from treecomp.compiler.llvm.types import F32, F64, I8, I32, I64, U64, Element, PointerTo, Type

_CTYPES: dict[Type | PointerTo | None, Any] = {
    None: None,
    I32: ctypes.c_int32,
    I64: ctypes.c_int64,
    F64: ctypes.c_double,
}
_C_NAMES: dict[Element | None, str] = {
    None: "void",
    I8: "char",
    I32: "int",
    U64: "size_t",
    F32: "float",
    F64: "double",
}


class Signature:
    def __init__(self, returns: Type | PointerTo | None = None, /, **parameters: Type | PointerTo) -> None:
        self.returns = returns
        self.parameters = parameters

    def __repr__(self) -> str:
        return f"Signature({self.returns!r}, {self.parameters!r})"

    def bind(self, address: int) -> Callable[..., int]:
        """Return the function at an address. It takes keywords, and runs without the GIL."""
        parameter_types = [
            ctypes.c_void_p if isinstance(type, PointerTo) else _CTYPES[type]
            for type in self.parameters.values()
        ]
        function = ctypes.CFUNCTYPE(_CTYPES[self.returns], *parameter_types)(address)
        if len(self.parameters) == 1:  # `itemgetter` would give no tuple.
            return lambda **arguments: function(*arguments.values())
        in_order = itemgetter(*self.parameters)
        return lambda **arguments: function(*in_order(arguments))

    def c_declaration(self, name: str) -> str:
        parameters = [_c_declarator(parameter, type) for parameter, type in self.parameters.items()]
        return f"{_c_declarator(name, self.returns)}({', '.join(parameters) or 'void'});"


def _c_declarator(name: str, type: Type | PointerTo | None) -> str:
    if not isinstance(type, PointerTo):
        return f"{_C_NAMES[type]} {name}"
    qualifier = "const " if type.const else ""
    return f"{qualifier}{_C_NAMES[type.element]} *{name}"
