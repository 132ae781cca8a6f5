"""What both ways of running an ensemble need: a member's record with addresses, and its own codes."""

from __future__ import annotations

import math

from llvmlite import ir

from treecomp.compiler.ensemble.tables import MEMBER
from treecomp.compiler.interface import DRIVER
from treecomp.compiler.kernels import model_kernels
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.library.plan_members import EnsemblePlan
from treecomp.exporting.library.tables import NO_ARRAY, READING

_CONVERT = "treecomp.convert"
_CONVERT_SIGNATURE = Signature(reading=PointerTo(READING), values=PointerTo(F64), count=I64)


def locate_member(f: Function, plan: EnsemblePlan, number: Value, member: Record) -> None:
    """Fill in a MEMBER from the stored one."""
    stored = plan.data.pointer_to(f, plan.members).at(number)
    data = plan.data.start(f).address()
    bases = {
        "tables": data,
        "channels": data,
        "digit_offsets": data,
        "tree_code": plan.code.start(f).address(),
    }
    assert MEMBER.names
    for name in MEMBER.names:
        member.store(**{name: stored.load(name) + bases[name] if name in bases else stored.load(name)})
    for index in f.switch(stored.driver, range(len(plan.configs))):
        member.store(driver=f.address_of(model_kernels(plan.configs[index])["driver"].name, DRIVER))


def result_width(f: Function, plan: EnsemblePlan) -> Value:
    width: Value = (f.arguments.raw != 0).select(f.constant(plan.raw_width), plan.width)
    return width


def convert(f: Function, reading: Record, values: Pointer, count: Value) -> None:
    """Turn values of the row into what a member reads, in place."""
    f.call(_CONVERT, _CONVERT_SIGNATURE, reading=reading.pointer, values=values, count=count)


def emit_convert(module: ir.Module, plan: EnsemblePlan) -> None:
    f = Function(module, _CONVERT, _CONVERT_SIGNATURE)
    f.make_internal()
    values = f.arguments.values
    count = f.arguments.count
    reading = f.arguments.reading.at(0)
    recodings = plan.data.pointer_to(f, plan.recodings)
    codes = recodings + reading.first_code
    keys = recodings + reading.first_key
    code_count = reading.code_count
    is_searched = reading.first_key != NO_ARRAY

    with f.when(is_searched), f.range(0, count) as row:
        values[row] = codes[_search(f, keys, code_count, values[row])]
    with f.when(~is_searched & (reading.first_code != NO_ARRAY)), f.range(0, count) as row:
        values[row] = codes[_as_index(values[row], code_count)]
    marker = reading.missing_value.to(F32)  # XGBoost compares with it in float32.
    with f.when(~marker.is_nan()), f.range(0, count) as row:
        values[row] = (values[row].to(F32) != marker).select(values[row], math.nan)
    f.finish()


def _as_index(value: Value, count: Value) -> Value:
    """`count` unless the value is a whole number below it."""
    index = value.at_most(count.to(F64)).at_least(0).to(I64)
    return (index.to(F64) == value).select(index, count)


def _search(f: Function, keys: Pointer, count: Value, value: Value) -> Value:
    """The value's index among the sorted keys, or `count`."""
    low = f.variable(0)
    length = f.variable(count)
    with f.loop() as loop:
        loop.break_unless(length.value > 1)
        half = length.value >> 1
        low.value += (keys[low.value + half] <= value).select(half, 0)
        length.value -= half
    return (keys[low.value] == value).select(low.value, count)
