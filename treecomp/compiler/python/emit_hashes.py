"""The code of a label for a model that knows its labels only by their hashes.

Such labels may never recur, so their codes are not remembered. `forest/city_hash.py` has the arithmetic.
"""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, POINTER, U8, U32, U64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.forest import city_hash

_LONGEST_NUMERAL = 20  # Of an int64, with its sign.


@subroutine(Signature(F64, text=POINTER, size=U64))
def hash_text(f: Function) -> None:
    """Return the low 32 bits of the text's hash."""
    size = f.arguments.size

    def load(offset: Index, width: int) -> Value:
        start = size + offset if isinstance(offset, int) and offset < 0 else offset
        word: Value = (f.arguments.text + start).cast(Type("u", 8 * width))[0]
        return word.to(U64)

    for longest, hash_short in city_hash.SHORT_HASHES.items():
        with f.when(size <= longest):
            f.finish(hash_short(size, load).to(U32).to(F64))
    variables = list(map(f.variable, city_hash.first_state(size, load)))

    def state() -> city_hash.State:
        return city_hash.State(*(variable.value for variable in variables))

    with f.range(0, size - city_hash.STRIDE_BYTES, city_hash.STRIDE_BYTES) as offset:
        for variable, word in zip(variables, city_hash.next_state(state(), offset, load), strict=True):
            variable.value = word
    f.finish(city_hash.final_hash(state()).to(U32).to(F64))


def decimal_text(f: Function, integer: Value) -> tuple[Pointer, Value]:
    """Write an I64 on the stack as `str` would. Return where it starts, and its size."""
    end = f.stack(U8, _LONGEST_NUMERAL) + _LONGEST_NUMERAL
    size = f.variable(0)
    rest = f.variable((integer < 0).select(-integer, integer).to(U64))
    with f.loop() as digits:
        size.value += 1
        tens = rest.value / 10
        end[-size.value] = (rest.value - tens * 10 + ord("0")).to(U8)
        rest.value = tens
        digits.break_unless(tens != 0)
    with f.when(integer < 0):
        size.value += 1
        end[-size.value] = ord("-")
    return end + -size.value, size.value
