"""Turn values of the input into what a member reads: its own codes, and NaN for its missing value."""

from __future__ import annotations

import math

from treecomp.compiler.ensemble.tables import NO_ARRAY, STAGED_COLUMN, CodePart
from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.forest.combinations import HASH_BITS
from treecomp.forest.rounding import EXACT_INTEGERS


@subroutine(
    Signature(column=PointerTo(STAGED_COLUMN), recodings=PointerTo(F64), values=PointerTo(F64), count=I64)
)
def convert_in_place(f: Function) -> None:
    f.never_inline()
    values = f.arguments.values
    count = f.arguments.count
    column = f.arguments.column.at(0)
    codes = f.arguments.recodings + column.first_code
    keys = f.arguments.recodings + column.first_key
    code_count = column.code_count
    is_searched = column.first_key != NO_ARRAY

    def recode(row: Value, index: Value) -> None:
        values[row] = values[row].is_nan().select(values[row], codes[index])

    with f.when(column.code_part != CodePart.WHOLE), f.range(0, count) as row:
        values[row] = _part_of(values[row], column.code_part)
    with f.when(is_searched), f.range(0, count) as row:
        recode(row, _search(f, keys, code_count, values[row]))
    with f.when(~is_searched & (column.first_code != NO_ARRAY)), f.range(0, count) as row:
        recode(row, _as_index(values[row], code_count))
    marker = column.missing_value.to(F32)  # XGBoost compares with it in float32.
    with f.when(~marker.is_nan()), f.range(0, count) as row:
        values[row] = (values[row].to(F32) != marker).select(values[row], math.nan)
    f.finish()


def _part_of(code: Value, part: Value) -> Value:
    """Return that `CodePart`. A number that has no such parts, such as NaN, stays as it is."""
    has_parts = (code >= 0) & (code < EXACT_INTEGERS)
    bits = has_parts.select(code, 0).to(I64)
    taken = (part == CodePart.HASH).select(bits & ((1 << HASH_BITS) - 1), bits >> HASH_BITS)
    return has_parts.select(taken.to(F64), code)


def _as_index(value: Value, count: Value) -> Value:
    """Return the value if it is a whole number below `count`, and otherwise `count`."""
    index = value.at_most(count.to(F64)).at_least(0).to(I64)
    return (index.to(F64) == value).select(index, count)


def _search(f: Function, keys: Pointer, count: Value, value: Value) -> Value:
    """Return the value's index among the sorted keys, or `count`."""
    low = f.variable(0)
    length = f.variable(count)
    with f.loop() as loop:
        loop.break_unless(length.value > 1)
        half = length.value >> 1
        low.value += (keys[low.value + half] <= value).select(half, 0)
        length.value -= half
    return (keys[low.value] == value).select(low.value, count)
