"""Emit calls of CPython and NumPy. An object is its address, as an I64."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from treecomp.compiler.llvm.function import Argument, Function, subroutine
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, I64, Element
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.tables import INTERPRETER, NUMBER_OBJECT, NUMPY_ARRAY, NUMPY_DTYPE, OBJECT

_RETURN_NOTHING = {"Py_IncRef", "Py_DecRef", "PyErr_Clear", "PyEval_RestoreThread"}
_FORTRAN_ORDER = 2  # NumPy's NPY_ARRAY_F_CONTIGUOUS.


def record_at(address: Value, layout: Element) -> Record:
    return Pointer.from_address(address, layout).at(0)


def type_of(instance: Value) -> Value:
    return record_at(instance, OBJECT).type


def value_of_float(instance: Value) -> Value:
    return record_at(instance, NUMBER_OBJECT).value.view(F64)


@subroutine(Signature(I64, interpreter=I64))
def _none_unless_raised(f: Function) -> None:
    python = Interpreter(f, f.arguments.interpreter)
    f.finish_if(python.call("PyErr_Occurred") != 0, 0)
    python.call("Py_IncRef", python.addresses.none)
    f.finish(python.addresses.none)


class Interpreter:
    """Emits calls of the interpreter's functions. `addresses` has the fields of INTERPRETER."""

    def __init__(self, f: Function, interpreter: Value) -> None:
        self._f = f
        self.addresses = record_at(interpreter, INTERPRETER)

    def call(self, function: str, *arguments: Argument) -> Any:
        returns = None if function in _RETURN_NOTHING else I64
        return self._f.call_external(getattr(self.addresses, function), returns, *arguments)

    def decline_if(self, condition: Value, *held: Value) -> None:
        """If the condition holds, drop those references, and return None or pass on a raised exception."""
        with self._f.when(condition):
            for instance in held:
                self.call("Py_DecRef", instance)
            self._f.finish(_none_unless_raised(self._f, interpreter=self.addresses.pointer.address()))

    @contextmanager
    def holding(self, instance: Value) -> Iterator[None]:
        """Keep a borrowed object alive. Whenever Python code runs, another thread may drop it."""
        self.call("Py_IncRef", instance)
        yield
        self.call("Py_DecRef", instance)

    def is_sequence(self, instance: Value) -> Value:
        """Return whether the object is exactly a list or a tuple."""
        instance_type = type_of(instance)
        return (instance_type == self.addresses.list_type) | (instance_type == self.addresses.tuple_type)

    def size(self, sequence: Value) -> Any:
        return self.call("PyObject_Size", sequence)

    def item(self, sequence: Value, index: Value | int) -> Value:
        """Borrow an item of a list or tuple; 0 if there is none."""
        is_list = type_of(sequence) == self.addresses.list_type
        get_item = is_list.select(self.addresses.PyList_GetItem, self.addresses.PyTuple_GetItem)
        item: Value = self._f.call_external(get_item, I64, sequence, index)
        return item

    def integer(self, instance: Value) -> tuple[Value, Value]:
        """Return the value of an int, and whether it fits in 64 bits."""
        overflow = self._f.stack(I32, 1)
        value = self.call("PyLong_AsLongLongAndOverflow", instance, overflow)
        return value, overflow[0] == 0

    def new_array(
        self,
        rank: Value | int,
        rows: Value,
        width: Value,
        type_number: Value | int,
        *,
        by_column: bool = False,
    ) -> Value:
        """Return a new array, whose memory NumPy allocates. If that fails, so does the function."""
        shape = self._f.stack(I64, 2)
        shape[0] = rows
        shape[1] = width
        form = self.addresses.array_type, rank, shape, type_number
        flags = _FORTRAN_ORDER if by_column else 0
        array: Value = self.call("PyArray_New", *form, 0, 0, 0, flags, 0)
        self._f.finish_if(array == 0, 0)
        return array


def interpreter_of(f: Function) -> Interpreter:
    """Return the interpreter of a function whose `context` is a READER_CONTEXT."""
    return Interpreter(f, f.arguments.context.at(0).interpreter)


class NumpyArray:
    """The fields of an object that is known to be an array."""

    def __init__(self, instance: Value) -> None:
        array = record_at(instance, NUMPY_ARRAY)
        dtype = record_at(array.dtype, NUMPY_DTYPE)
        self.data = array.data
        self.rank = array.rank
        self.shape = Pointer.from_address(array.shape, I64)
        self.strides = Pointer.from_address(array.strides, I64)
        # NumPy's number for the dtype, or -1 if its bytes are swapped.
        self.type_number = (dtype.byte_order != ord(">")).select(dtype.number, -1)
