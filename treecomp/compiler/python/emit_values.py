"""From one Python object to a number or a code, as its field says.

None, NaN   NaN             41      41.0
"Oslo"      3.0, its code   "old"   DECLINED, in a field of numbers
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.emit_hashes import HASH_TEXT, decimal_text
from treecomp.compiler.python.interpreter import Interpreter, record_at, type_of
from treecomp.compiler.python.tables import (
    DECLINED_BITS,
    FIELD,
    NUMBER_OBJECT,
    READER_CONTEXT,
    Search,
    Storage,
    ValueKind,
)

# `storage` is where the object came from, which matters if that was FLOAT32.
READ_VALUE = Signature(
    F64, context=PointerTo(READER_CONTEXT), field=PointerTo(FIELD), instance=I64, storage=I64
)


def declined(f: Function) -> Value:
    return f.constant(DECLINED_BITS).view(F64)


def is_declined(value: Value) -> Value:
    return value.view(I64) == DECLINED_BITS


def _accepts(field: Record, kind: ValueKind) -> Value:
    return (field.accepted_kinds & (1 << kind)) != 0


def takes_numbers(field: Record) -> Value:
    """Return whether the field takes any number as it is."""
    return (field.has_labels == 0) & _accepts(field, ValueKind.FLOAT)


class Number(NamedTuple):
    kind: ValueKind
    value: Value  # An F64, an F32 or an I64.


def each_number_type(f: Function, python: Interpreter, instance: Value) -> Iterator[Number]:
    """Yield the object's number for each type that it may have. A `for`'s body is emitted under its test."""
    types = python.addresses
    instance_type = type_of(instance)
    stored = record_at(instance, NUMBER_OBJECT).field("value")
    with f.when((instance_type == types.float_type) | (instance_type == types.float64_type)):
        yield Number(ValueKind.FLOAT, stored.cast(F64)[0])
    with f.when(instance_type == types.int_type):
        integer, fits = python.integer(instance)
        with f.when(fits):
            yield Number(ValueKind.INTEGER, integer)
    with f.when(instance_type == types.bool_type):
        yield Number(ValueKind.BOOLEAN, (instance == types.true).to(I64))
    with f.when(instance_type == types.int64_type):
        yield Number(ValueKind.INTEGER, stored[0])
    with f.when(instance_type == types.float32_type):
        yield Number(ValueKind.FLOAT32, stored.cast(F32)[0])


def emit_read_value(f: Function, hash_text: str) -> None:
    f.make_internal()
    args = f.arguments
    field = args.field.at(0)
    python = Interpreter(f, args.context.at(0))
    kind = f.variable(int(ValueKind.OTHER))

    def accept(accepted: ValueKind, unlabelled: Value) -> None:
        with f.when(~_accepts(field, accepted)):
            f.finish(declined(f))
        with f.when(field.has_labels == 0):
            f.finish(unlabelled)
        kind.value = accepted

    instance_type = type_of(args.instance)
    with f.when(
        (instance_type == python.addresses.str_type) | (instance_type == python.addresses.numpy_str_type)
    ):
        accept(ValueKind.TEXT, f.constant(0, F64))  # Without labels, it is a feature that no tree uses.
        with f.when(search_of(field, ValueKind.TEXT) == Search.HASHED):
            _return_hash(f, python, hash_text)
        _return_code(f, python, field, f.constant(ValueKind.TEXT))
    for number in each_number_type(f, python, args.instance):
        if number.value.type.kind == "f":
            with f.when(number.value.is_nan()):
                f.finish(field.missing_code)
            accept(number.kind, number.value.to(F64))
            with f.when(args.storage == Storage.FLOAT32):
                kind.value = ValueKind.FLOAT32
        else:
            accept(number.kind, _integer_as_float(f, field, number.value))
        if number.kind is ValueKind.INTEGER:
            with f.when(search_of(field, number.kind) == Search.HASHED):
                text, size = decimal_text(f, number.value)
                f.finish(f.call(hash_text, HASH_TEXT, text=text, size=size))
    with f.when(args.instance == python.addresses.none):
        f.finish(field.missing_code)
    _return_code(f, python, field, kind.value)


def _integer_as_float(f: Function, field: Record, integer: Value) -> Value:
    """Return the integer as the field takes it. Going to float32 by way of float64 would round twice."""
    number = (field.rounds_integers != 0).select(integer.to(F32).to(F64), integer.to(F64))
    return (abs(number) < field.integer_limit).select(number, declined(f))


def search_of(field: Record, kind: Index) -> Value:
    return field.field("searches").cast(I64)[kind]


def _return_hash(f: Function, python: Interpreter, hash_text: str) -> None:
    size = f.stack(I64, 1)
    text = python.call("PyUnicode_AsUTF8AndSize", f.arguments.instance, size)
    with f.when(text == 0):  # It is not valid Unicode.
        python.call("PyErr_Clear")
        f.finish(declined(f))
    f.finish(f.call(hash_text, HASH_TEXT, text=Pointer.from_address(text), size=size[0]))


def _return_code(f: Function, python: Interpreter, field: Record, kind: Value) -> None:
    instance = f.arguments.instance
    codes = field.field("codes").cast(I64)[kind]
    with f.when(kind != ValueKind.OTHER):
        known = python.call("PyDict_GetItem", codes, instance)
        with f.when(known != 0):
            f.finish(_code_in(f, python, known))
        with f.when(search_of(field, kind) == Search.EXACT):
            f.finish(field.unseen_code)
    with python.holding(instance):
        found = python.call("PyObject_CallOneArg", codes, instance)
    with f.when(found == 0):
        f.finish(declined(f))
    code = _code_in(f, python, found)
    python.call("Py_DecRef", found)
    f.finish(code)


def _code_in(f: Function, python: Interpreter, instance: Value) -> Value:
    """Return the value of a float or an int. Anything else declines."""
    code = f.variable(declined(f))
    with f.when(type_of(instance) == python.addresses.float_type):
        code.value = record_at(instance, NUMBER_OBJECT).value.view(F64)
    with f.when(type_of(instance) == python.addresses.int_type):
        code.value = python.integer(instance)[0].to(F64)
    return code.value


def fields_of(context: Record) -> Pointer:
    return Pointer.from_address(context.fields, FIELD)
