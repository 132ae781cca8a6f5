"""One declaration serves a function's definition, its calls and its C header."""

import numpy as np
import pytest
from llvmlite import ir

from treecomp import Target
from treecomp.compiler.llvm.backend import to_object
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.module import render
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, I32, I64, U64, PointerTo
from treecomp.compiler.objects import ObjectFile
from treecomp.runtime.linking import link

SUM_FROM = Signature(I64, values=PointerTo(I64), first=I64, end=I64)


def emit(module):
    inner = Function(module, "inner", SUM_FROM)
    total = inner.variable(0)
    with inner.range(inner.arguments.first, inner.arguments.end) as index:
        total.value += inner.arguments.values[index]
    inner.finish(total.value)

    outer = Function(module, "sum_from", SUM_FROM)
    args = outer.arguments
    outer.finish(outer.call("inner", SUM_FROM, end=args.end, values=args.values, first=args.first))


def test_arguments_go_by_name_in_any_order():
    content = to_object(render([emit], Target.host()), Target.host())
    sum_from = SUM_FROM.bind(link({"test": ObjectFile("sum_from", content)})["test"])
    values = np.array([1, 10, 100, 1000])
    assert sum_from(end=3, first=1, values=values.ctypes.data) == 110
    with pytest.raises(KeyError, match="end"):
        sum_from(first=1, values=values.ctypes.data)


@pytest.mark.parametrize(
    "fault", ["a missing argument", "a number for a pointer", "a number of another type"]
)
def test_a_call_that_does_not_fit_is_not_emitted(fault):
    f = Function(ir.Module(), "caller", SUM_FROM)
    arguments = {
        "a missing argument": {"values": f.null(), "first": 0},
        "a number for a pointer": {"values": 0, "first": 0, "end": 1},
        "a number of another type": {"values": f.null(), "first": f.constant(0, I32), "end": 1},
    }
    with pytest.raises(AssertionError):
        f.call("callee", SUM_FROM, **arguments[fault])


def test_the_c_declaration():
    signature = Signature(I32, rows=PointerTo(F32, const=True), count=U64)
    assert signature.c_declaration("score") == "int score(const float *rows, size_t count);"
    assert Signature().c_declaration("nothing") == "void nothing(void);"
