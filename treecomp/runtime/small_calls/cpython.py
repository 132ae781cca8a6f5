"""Make native code into Python functions, as a C extension module would."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from treecomp.compiler.python.tables import (
    ABSENT,
    CPYTHON_FUNCTIONS,
    INTERPRETER,
    KNOWN_OBJECTS,
    NUMBER_OBJECT,
    NUMPY_ARRAY,
    NUMPY_DTYPE,
    NUMPY_TYPE_COUNT,
    Storage,
)
from treecomp.compiler.tables import records
from treecomp.forest import Array
from treecomp.process.c_api import c_api, c_api_address

# CPython's flags for how a function takes its arguments.
METH_O = 0x08  # Just one.
METH_FASTCALL = 0x80  # As an array.

_PYARRAY_NEW = 93  # Its index in NumPy's table of C functions.
_FUNCTION_NAME = ctypes.create_string_buffer(b"treecomp")
_ARROW_STREAM_NAME = ctypes.create_string_buffer(b"arrow_array_stream")
# By address, each function's PyMethodDef. Function objects point into these, so they are never dropped.
_method_definitions: dict[int, Array] = {}


class CsrArrays(tuple[Array, Array, Array]):
    """A CSR matrix's `data`, `indices` and `indptr`. The class tells them from three rows."""


class Context(np.ndarray[Any, Any]):
    """An array of the one record that a native function is given, which keeps alive what that points to."""

    referents: object


def make_context(layout: np.dtype[Any], referents: object, **fields: object) -> Context:
    """Return a record with those fields. Call it only where `is_supported`."""
    interpreter = _interpreter()  # Racing threads may each get one of their own.
    context = records(layout, 1, interpreter=interpreter.ctypes.data, **fields).view(Context)
    context.referents = referents, interpreter
    return context


def make_function(address: int, convention: int, context: Context) -> Callable[..., Any]:
    """Return the native function at an address as a Python one. It gets the context as its `self`."""
    definition = np.array([ctypes.addressof(_FUNCTION_NAME), address, convention, 0], "<i8")
    definition = _method_definitions.setdefault(address, definition)
    new_function = c_api(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    function: Callable[..., Any] = new_function(definition.ctypes.data, context, None)
    return function


@functools.cache
def is_supported() -> bool:
    """Return whether objects are laid out as the native code assumes."""
    if sys.implementation.name != "cpython":
        return False
    sample = np.zeros((3, 5), ">f4")
    array = _read(id(sample), NUMPY_ARRAY)
    dtype = _read(id(sample.dtype), NUMPY_DTYPE)
    numbers: list[Any] = [1.5, np.float64(1.5), np.float32(1.5), np.int64(15)]
    value_offset = NUMBER_OBJECT.itemsize - NUMBER_OBJECT["value"].itemsize
    return bool(
        array["type"] == id(np.ndarray)
        and array["data"] == sample.ctypes.data
        and array["rank"] == sample.ndim
        and array["dtype"] == id(sample.dtype)
        and dtype["number"] == sample.dtype.num
        and dtype["byte_order"] == ord(">")
        and all(_read(id(each) + value_offset, np.dtype(type(each))) == each for each in numbers)
    )


@functools.cache
def _interpreter() -> Array:
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    capsule = sys.modules[f"{core}._multiarray_umath"]._ARRAY_API
    open_capsule = c_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    numpy_functions = open_capsule(capsule, None)
    return records(
        INTERPRETER,
        1,
        **{name: c_api_address(name) for name in CPYTHON_FUNCTIONS},
        **{name: id(instance) for name, instance in KNOWN_OBJECTS.items()},
        PyArray_New=_read(numpy_functions + 8 * _PYARRAY_NEW, np.dtype("<i8")),
        capsule_type=id(type(capsule)),
        csr_type=id(CsrArrays),
        arrow_stream_name=ctypes.addressof(_ARROW_STREAM_NAME),
        storages=_storages_by_type_number(),
    )


def _storages_by_type_number() -> list[int]:
    storages = [ABSENT] * NUMPY_TYPE_COUNT
    for dtype in map(np.dtype, "?bBhHiIlLqQfdO"):
        storages[dtype.num] = Storage[dtype.name.upper()]
    return storages


def _read(address: int, dtype: np.dtype[Any]) -> Any:
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]
