"""The functions by which a library describes itself, and finds the code of a label."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from treecomp.compiler.llvm.attachments import Attachment
from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, I64, POINTER, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.library.columns import RowColumn
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.emit_numerals import Numeral
from treecomp.exporting.library.interface import INTERFACE_VERSION, NOT_FOUND, TEXT, descriptors
from treecomp.exporting.library.plan_names import HashTable, plan_hash_table, plan_strings
from treecomp.exporting.library.tables import FNV_OFFSET, FNV_PRIME, KeyKind

_LOOK_UP = "treecomp.look_up"
_LOOK_UP_SIGNATURE = Signature(I64, list=I64, key=POINTER, length=I64)  # Returns a code, or NOT_FOUND.


def emit_description(module: ir.Module, library: Library, data: Attachment) -> None:
    def define(suffix: str) -> Function:
        signature = descriptors(library.is_ensemble)[suffix].signature
        return Function(module, f"{library.name}_{suffix}", signature)

    columns = library.row.columns
    member_names = library.member_names or ()
    table = plan_hash_table([*(column.labels or () for column in columns), member_names])
    _emit_look_up(Function(module, _LOOK_UP, _LOOK_UP_SIGNATURE), table, data)

    define("interface_version").finish(INTERFACE_VERSION)
    define("feature_count").finish(len(columns))
    define("output_count").finish(library.width(raw=False))
    define("raw_output_count").finish(library.width(raw=True))
    f = define("feature_name")
    finish_with_string(f, [column.name for column in columns], f.arguments.feature, data)
    _emit_code(define("code"), columns, data)
    if library.is_ensemble:
        define("member_count").finish(len(member_names))
        f = define("member_name")
        finish_with_string(f, member_names, f.arguments.member, data)
        f = define("member_index")
        f.finish_if(f.arguments.name.address() == 0, NOT_FOUND)
        f.finish(_find(f, owner=len(columns), text=f.arguments.name).to(I32))


def finish_with_string(f: Function, texts: Sequence[object], index: Value, data: Attachment) -> None:
    """Return that one of the texts, or NULL. `index` is unsigned."""
    characters, starts = plan_strings(texts)
    f.finish_if(index >= len(texts), f.null())
    f.finish(data.pointer_to(f, characters) + data.pointer_to(f, starts)[index])


def _emit_code(f: Function, columns: Sequence[RowColumn], data: Attachment) -> None:
    args = f.arguments
    has_labels = np.array([column.labels is not None for column in columns], np.uint8)
    unseen_codes = np.array([column.unseen_code for column in columns], np.float64)  # None becomes NaN.
    f.finish_if((args.feature >= len(has_labels)) | (args.label.address() == 0), math.nan)
    with f.when(data.pointer_to(f, has_labels)[args.feature] != 0):
        code = _find(f, owner=args.feature, text=args.label)
        f.finish((code != NOT_FOUND).select(code.to(F64), data.pointer_to(f, unseen_codes)[args.feature]))
    numeral = Numeral(f, args.label)
    with f.when(numeral.exists()):
        f.finish(numeral.to_float())
    f.finish(math.nan)


@subroutine(Signature(I64, owner=I64, text=TEXT))
def _find(f: Function) -> None:
    """Return a text's code, or NOT_FOUND. An exact match comes first, and then the number that it spells."""
    args = f.arguments

    def look_up(kind: KeyKind, key: Pointer, length: Index) -> Value:
        list_index = args.owner * len(KeyKind) + kind
        code: Value = f.call(_LOOK_UP, _LOOK_UP_SIGNATURE, list=list_index, key=key, length=length)
        return code

    exact = look_up(KeyKind.TEXT, args.text, f.call_external("strlen", I64, args.text))
    f.finish_if(exact != NOT_FOUND, exact)
    numeral = Numeral(f, args.text)
    f.finish_if(~numeral.exists(), NOT_FOUND)
    with f.when(numeral.is_whole()):
        f.finish(look_up(KeyKind.WHOLE_NUMBER, numeral.characters, numeral.length))
    number = f.stack(F64, 1)
    number[0] = numeral.to_float()
    f.finish(look_up(KeyKind.FLOAT, number, F64.itemsize))


def _emit_look_up(f: Function, table: HashTable, data: Attachment) -> None:
    f.make_internal()
    args = f.arguments
    state = f.variable((args.list.to(U32) ^ FNV_OFFSET) * FNV_PRIME)
    with f.range(0, args.length) as index:
        state.value = (state.value ^ args.key.cast(U8)[index].to(U32)) * FNV_PRIME
    slot_index = f.variable((state.value ^ (state.value >> 16)).to(I64))
    with f.loop() as loop:
        slot = data.pointer_to(f, table.slots).at(slot_index.value & (len(table.slots) - 1))
        loop.break_unless(slot.code != NOT_FOUND)
        with f.when((slot.list == args.list) & (slot.key_length == args.length)):
            key = data.pointer_to(f, table.keys) + slot.key_start
            f.finish_if(f.call_external("memcmp", I32, key, args.key, args.length) == 0, slot.code)
        slot_index.value += 1
    f.finish(NOT_FOUND)
