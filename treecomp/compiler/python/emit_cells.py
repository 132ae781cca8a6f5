"""From a typed column, of NumPy or of Arrow, to consecutive numbers or codes.

A label becomes a Python object first, so that `emit_values.py` looks it up like any other. Only Arrow's
text is hashed where it lies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I32, I64, U8, PointerTo, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.emit_hashes import hash_text
from treecomp.compiler.python.emit_values import (
    OF_FIELD,
    declined,
    is_declined,
    is_hashed,
    read_value,
    takes_numbers,
)
from treecomp.compiler.python.interpreter import interpreter_of
from treecomp.compiler.python.tables import ABSENT, NUMBER_STORAGES, Storage, ValueKind
from treecomp.compiler.tables import record

# Where a column's cells are. An address of 0 means that it has no such thing.
CELLS = record(
    storage="<i8",
    count="<i8",
    offset="<i8",  # Added to each index, as in Arrow.
    data="<i8",
    stride="<i8",  # In bytes.
    mask="<i8",  # Of NumPy: a byte for each cell, which is 1 for a missing one.
    mask_stride="<i8",
    validity="<i8",  # Of Arrow: a bit for each cell, which is 0 for a missing one.
    buffers="<i8",  # Of Arrow.
)

_FLOATS = Storage.FLOAT64, Storage.FLOAT32
_INTEGERS = tuple(storage for storage in NUMBER_STORAGES if storage not in _FLOATS)
_NAN_BITS = 0x7FF8 << 48
_ARROW_TEXT_BUFFER = 2  # The first of several, for string views.
_LONGEST_INLINE_TEXT = 12
# A string view has a size, and then either its text or these.
_STRING_VIEW = record(size="<i4", prefix="<i4", buffer="<i4", offset="<i4")
_MOST_HASHED_WITH_GIL = 1024
_REMEMBERED_LABELS = 128  # Of a dictionary, each in the slot that the low bits of its index give.


@subroutine(Signature(F64, **OF_FIELD, cells=PointerTo(CELLS), index=I64))
def _read_cell(f: Function) -> None:
    args = f.arguments
    cells = args.cells.at(0)
    python = interpreter_of(f)
    index = cells.offset + args.index
    f.finish_if(cells.storage == Storage.ARROW_NULL, args.field.at(0).none_code)
    f.finish_if(_is_missing(f, cells, index), args.field.at(0).null_code)

    def value_of(instance: Value) -> Value:
        f.finish_if(instance == 0, declined(f))  # A new array of objects holds 0.
        return read_value(f, instance=instance, storage=cells.storage)

    cell = Pointer.from_address(cells.data + index * cells.stride)
    with f.when(cells.storage == Storage.OBJECT):
        f.finish(value_of(cell.cast(I64)[0]))
    new_object = f.variable(0)
    for storage in f.switch(cells.storage, _FLOATS):
        new_object.value = python.call("PyFloat_FromDouble", cell.cast(Type.of(storage.dtype))[0].to(F64))
    with f.when((cells.storage >= _INTEGERS[0]) & (cells.storage <= _INTEGERS[-1])):
        integer = _load_integer(f, cells, index)
        with f.when((cells.storage != Storage.UINT64) | (integer >= 0)):
            new_object.value = python.call("PyLong_FromLongLong", integer)
    for storage in f.switch(cells.storage, [Storage.BOOL, Storage.ARROW_BOOL]):
        is_true = cell[0] != 0 if storage is Storage.BOOL else _bit(cells.data, index)
        new_object.value = is_true.select(python.addresses.true, python.addresses.false)
        python.call("Py_IncRef", new_object.value)
    for text, size in _each_text_storage(f, cells, index):
        with f.when(is_hashed(args.field.at(0), ValueKind.TEXT)):
            f.finish(hash_text(f, text=Pointer.from_address(text), size=size))
        new_object.value = python.call("PyUnicode_FromStringAndSize", text, size)

    value = value_of(new_object.value)
    python.call("Py_DecRef", new_object.value)
    f.finish(value)


@subroutine(
    Signature(I64, **OF_FIELD, cells=PointerTo(CELLS), dictionary=PointerTo(CELLS), out=PointerTo(F64))
)
def read_column(f: Function) -> None:
    """Return 1, or 0 to decline. `dictionary` has the storage ABSENT unless the cells are indices in it."""
    args = f.arguments
    field = args.field.at(0)
    cells = args.cells.at(0)
    row_count = cells.count
    has_dictionary = args.dictionary.at(0).storage != ABSENT

    def checked(value: Value) -> Value:
        f.finish_if(is_declined(value), 0)
        return value

    with f.when(has_dictionary & (field.has_labels == 0)):  # The model takes the column's own codes.
        with f.range(0, row_count) as row:
            index = _load_integer(f, cells, row)
            args.out[row] = (index >= 0).select(index.to(F64), math.nan)
        f.finish(1)

    with f.when(has_dictionary):
        indices = f.stack(I64, _REMEMBERED_LABELS)
        codes = f.stack(F64, _REMEMBERED_LABELS)
        indices.fill(0, _REMEMBERED_LABELS, ABSENT)
        with f.range(0, row_count) as row:
            code = f.variable(field.null_code)
            with f.when(~_is_missing(f, cells, cells.offset + row)):
                index = _load_integer(f, cells, cells.offset + row)
                f.finish_if(index >= args.dictionary.at(0).count, 0)
                with f.when(index >= 0):  # pandas has -1 for a missing value.
                    slot = index & (_REMEMBERED_LABELS - 1)
                    with f.when(indices[slot] != index):
                        codes[slot] = _read_cell(f, cells=args.dictionary, index=index)
                        indices[slot] = index
                    code.value = codes[slot]
            args.out[row] = checked(code.value)
        f.finish(1)

    with f.when(takes_numbers(field) & (cells.storage <= _INTEGERS[-1])):
        _copy_numbers(f, field, cells)
        is_wide = (cells.storage == Storage.INT64) | (cells.storage == Storage.UINT64)
        limit = field.integer_limit
        with f.when(is_wide & (limit < math.inf)), f.range(0, row_count) as row:
            f.finish_if(abs(args.out[row]) >= limit, 0)
        f.finish(1)

    # Hashing Arrow's text touches no Python object, so the threads of a batch may do it side by side.
    is_hashed_text = (cells.storage >= Storage.ARROW_STRING) & is_hashed(field, ValueKind.TEXT)
    with f.when(is_hashed_text & (row_count > _MOST_HASHED_WITH_GIL)):
        python = interpreter_of(f)
        thread_state = python.call("PyEval_SaveThread")
        with f.range(0, row_count) as row:
            args.out[row] = _read_cell(f, index=row)
        python.call("PyEval_RestoreThread", thread_state)
        with f.range(0, row_count) as row:
            checked(args.out[row])
        f.finish(1)

    with f.range(0, row_count) as row:
        args.out[row] = checked(_read_cell(f, index=row))
    f.finish(1)


def _copy_numbers(f: Function, field: Record, cells: Record) -> None:
    """Copy the usual column, without a call for each cell."""
    out = f.arguments.out
    row_count = cells.count
    offset = cells.offset
    stride = cells.stride
    start = Pointer.from_address(cells.data + offset * stride)
    rounds_integers = field.rounds_integers != 0
    for storage in f.switch(cells.storage, NUMBER_STORAGES):
        with f.range(0, row_count) as row:
            number = start.plus_bytes(row * stride).cast(Type.of(storage.dtype))[0]
            if storage in (Storage.INT64, Storage.UINT64):
                out[row] = rounds_integers.select(number.to(F32).to(F64), number.to(F64))
            else:
                out[row] = number.to(F64)

    validity = cells.validity
    with f.when(validity != 0), f.range(0, row_count) as row:
        _keep_if(_bit(validity, offset + row), out + row)
    mask = Pointer.from_address(cells.mask, U8)
    mask_stride = cells.mask_stride
    with f.when(cells.mask != 0), f.range(0, row_count) as row:
        _keep_if(mask[row * mask_stride] == 0, out + row)


def _keep_if(is_present: Value, number: Pointer) -> None:
    """Make the number NaN unless it is present. It selects integers, since floats would take a branch."""
    bits = number.cast(I64)
    bits[0] = is_present.select(bits[0], _NAN_BITS)


def _bit(bitmap: Value, index: Value) -> Value:
    return ((Pointer.from_address(bitmap, U8)[index >> 3].to(I64) >> (index & 7)) & 1) != 0


def _is_missing(f: Function, cells: Record, index: Value) -> Value:
    is_missing = f.variable(cells.storage == Storage.ARROW_NULL)
    with f.when(cells.validity != 0):
        is_missing.value = ~_bit(cells.validity, index)
    with f.when(cells.mask != 0):
        is_missing.value = Pointer.from_address(cells.mask, U8)[index * cells.mask_stride] != 0
    return is_missing.value


def _load_integer(f: Function, cells: Record, index: Value) -> Value:
    cell = Pointer.from_address(cells.data + index * cells.stride)
    integer = f.variable(0)
    for storage in f.switch(cells.storage, _INTEGERS):
        integer.value = cell.cast(Type.of(storage.dtype))[0].to(I64)
    return integer.value


def _each_text_storage(f: Function, cells: Record, index: Value) -> Iterator[tuple[Value, Value]]:
    """Yield a text's address and size for each way to store it. A `for`'s body is emitted under its test."""
    text_buffers = Pointer.from_address(cells.buffers, I64) + _ARROW_TEXT_BUFFER
    for storage, offset_type in ((Storage.ARROW_STRING, I32), (Storage.ARROW_LARGE_STRING, I64)):
        with f.when(cells.storage == storage):
            offsets = Pointer.from_address(cells.data, offset_type) + index
            yield text_buffers[0] + offsets[0].to(I64), (offsets[1] - offsets[0]).to(I64)
    with f.when(cells.storage == Storage.ARROW_STRING_VIEW):
        view = Pointer.from_address(cells.data, _STRING_VIEW).at(index)
        text = f.variable(view.field("prefix").address())
        with f.when(view.size > _LONGEST_INLINE_TEXT):
            text.value = text_buffers[view.buffer] + view.offset
        yield text.value, view.size
