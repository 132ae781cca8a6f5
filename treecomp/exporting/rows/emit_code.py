"""NAME_code, which turns a text into what a row holds for it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from llvmlite import ir

from treecomp.compiler.llvm.attachments import Attachment
from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, I64, POINTER, U8, U32, U64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.emit_hashes import hash_text
from treecomp.exporting.interface import CODE, NOT_FOUND, TEXT
from treecomp.exporting.rows.emit_numerals import Numeral
from treecomp.exporting.rows.layout import RowColumn
from treecomp.exporting.rows.plan_names import plan_codes, plan_hash_table
from treecomp.exporting.rows.tables import FNV_OFFSET, FNV_PRIME, KeyKind
from treecomp.forest import Labels

_LOOK_UP = "treecomp.look_up"
_LOOK_UP_SIGNATURE = Signature(I64, list=I64, key=POINTER, length=I64)  # Returns a position, or NOT_FOUND.


def emit_code(module: ir.Module, name: str, columns: Sequence[RowColumn], data: Attachment) -> None:
    """Emit `name`_code, after `emit_look_up`."""
    f = Function(module, f"{name}_code", CODE)
    args = f.arguments
    features, codes = plan_codes([column.coding for column in columns])
    f.finish_if(args.feature >= len(columns), math.nan)
    feature = data.pointer_to(f, features).at(args.feature)
    f.finish_if(args.label.address() == 0, feature.null_code)
    with f.when(feature.has_labels != 0):
        position = find_text(f, owner=args.feature, text=args.label)
        code = data.pointer_to(f, codes)[feature.first_code + position]
        if features["adds_hash"].any():
            with f.when(feature.adds_hash != 0):
                size = f.call_external("strlen", I64, args.label)
                f.finish(code + hash_text(f, text=args.label, size=size.to(U64)))
        f.finish(code)
    numeral = Numeral(f, args.label)
    with f.when(numeral.exists()):
        f.finish(numeral.to_float())
    f.finish(math.nan)


@subroutine(Signature(I64, owner=I64, text=TEXT))
def find_text(f: Function) -> None:
    """Return a text's position, or NOT_FOUND. An exact match comes first, and then the number it spells."""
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


def emit_look_up(module: ir.Module, columns: Sequence[RowColumn], names: Labels, data: Attachment) -> None:
    """Emit what `find_text` calls. Its owners are the columns, and then the members' `names`."""
    table = plan_hash_table([*(column.coding.labels if column.coding else () for column in columns), names])
    f = Function(module, _LOOK_UP, _LOOK_UP_SIGNATURE)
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
