"""From one Python object to a number or a code, as its field says.

None, NaN   NaN             41      41.0
"Oslo"      3.0, its code   "old"   DECLINED, in a field of numbers
"""

from __future__ import annotations

from collections.abc import Iterator

from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.emit_hashes import decimal_text, hash_text
from treecomp.compiler.python.interpreter import (
    Interpreter,
    interpreter_of,
    record_at,
    type_of,
    value_of_float,
)
from treecomp.compiler.python.tables import (
    DECLINED_BITS,
    FIELD,
    NUMBER_OBJECT,
    READER_CONTEXT,
    Search,
    Storage,
    ValueKind,
)

# The parameters of each subroutine that reads for one field. They are passed on without being named.
OF_FIELD = {"context": PointerTo(READER_CONTEXT), "field": PointerTo(FIELD)}


def declined(f: Function) -> Value:
    return f.constant(DECLINED_BITS).view(F64)


def is_declined(value: Value) -> Value:
    return value.view(I64) == DECLINED_BITS


def _accepts(field: Record, kind: ValueKind) -> Value:
    return (field.accepted_kinds & (1 << kind)) != 0


def takes_numbers(field: Record) -> Value:
    """Return whether the field takes any number as it is."""
    return (field.has_labels == 0) & _accepts(field, ValueKind.FLOAT)


def each_number_type(f: Function, python: Interpreter, instance: Value) -> Iterator[tuple[ValueKind, Value]]:
    """Yield a kind and a number for each type of object. A `for`'s body is emitted under its test."""
    types = python.addresses
    instance_type = type_of(instance)
    stored = record_at(instance, NUMBER_OBJECT).field("value")
    with f.when((instance_type == types.float_type) | (instance_type == types.float64_type)):
        yield ValueKind.FLOAT, stored.cast(F64)[0]
    with f.when(instance_type == types.int_type):
        integer, fits = python.integer(instance)
        with f.when(fits):
            yield ValueKind.INTEGER, integer
    with f.when(instance_type == types.bool_type):
        yield ValueKind.BOOLEAN, (instance == types.true).to(I64)
    with f.when(instance_type == types.int64_type):
        yield ValueKind.INTEGER, stored[0]
    with f.when(instance_type == types.float32_type):
        yield ValueKind.FLOAT32, stored.cast(F32)[0]


@subroutine(Signature(F64, **OF_FIELD, instance=I64, storage=I64))
def read_value(f: Function) -> None:
    """Return an object's number or code. `storage` is where it came from, which matters for FLOAT32."""
    args = f.arguments
    field = args.field.at(0)
    python = interpreter_of(f)
    label_kind = f.variable(int(ValueKind.OTHER))

    def accept(kind: ValueKind, unlabelled: Value) -> None:
        f.finish_if(~_accepts(field, kind), declined(f))
        f.finish_if(field.has_labels == 0, unlabelled)
        label_kind.value = kind

    instance_type = type_of(args.instance)
    with f.when(
        (instance_type == python.addresses.str_type) | (instance_type == python.addresses.numpy_str_type)
    ):
        accept(ValueKind.TEXT, f.constant(0, F64))  # Without labels, it is a feature that no tree uses.
        with f.when(is_hashed(field, ValueKind.TEXT)):
            _return_hash(f, python)
        _return_code(f, python, field, f.constant(ValueKind.TEXT))
    for kind, number in each_number_type(f, python, args.instance):
        if number.type.kind == "f":
            f.finish_if(number.is_nan(), field.nan_code)
            accept(kind, number.to(F64))
            with f.when(args.storage == Storage.FLOAT32):
                label_kind.value = ValueKind.FLOAT32
        else:
            accept(kind, _integer_as_float(f, field, number))
        if kind is ValueKind.INTEGER:
            with f.when(is_hashed(field, kind)):
                text, size = decimal_text(f, number)
                f.finish(hash_text(f, text=text, size=size))
    f.finish_if(args.instance == python.addresses.none, field.none_code)
    _return_code(f, python, field, label_kind.value)


def _integer_as_float(f: Function, field: Record, integer: Value) -> Value:
    """Return the integer as the field takes it. Going to float32 by way of float64 would round twice."""
    number = (field.rounds_integers != 0).select(integer.to(F32).to(F64), integer.to(F64))
    return (abs(number) < field.integer_limit).select(number, declined(f))


def _search_of(field: Record, kind: Index) -> Value:
    return field.field("searches").cast(I64)[kind]


def is_hashed(field: Record, kind: ValueKind) -> Value:
    return _search_of(field, kind) == Search.HASHED


def _return_hash(f: Function, python: Interpreter) -> None:
    size = f.stack(I64, 1)
    text = python.call("PyUnicode_AsUTF8AndSize", f.arguments.instance, size)
    with f.when(text == 0):  # It is not valid Unicode.
        python.call("PyErr_Clear")
        f.finish(declined(f))
    f.finish(hash_text(f, text=Pointer.from_address(text), size=size[0]))


def _return_code(f: Function, python: Interpreter, field: Record, kind: Value) -> None:
    instance = f.arguments.instance
    codes = field.field("codes").cast(I64)[kind]
    with f.when(kind != ValueKind.OTHER):
        known = python.call("PyDict_GetItem", codes, instance)
        with f.when(known != 0):
            f.finish(_code_in(f, python, known))
        f.finish_if(_search_of(field, kind) == Search.EXACT, field.unseen_code)
    with python.holding(instance):
        found = python.call("PyObject_CallOneArg", codes, instance)
    f.finish_if(found == 0, declined(f))
    code = _code_in(f, python, found)
    python.call("Py_DecRef", found)
    f.finish(code)


def _code_in(f: Function, python: Interpreter, instance: Value) -> Value:
    """Return the value of a float or an int. Anything else declines."""
    code = f.variable(declined(f))
    with f.when(type_of(instance) == python.addresses.float_type):
        code.value = value_of_float(instance)
    with f.when(type_of(instance) == python.addresses.int_type):
        code.value = python.integer(instance)[0].to(F64)
    return code.value
