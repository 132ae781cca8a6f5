"""Vector registers as lookup tables: the one place that names a target's own instructions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import xor

from treecomp.codegen.values import F32, U8, Pointer, Type, Value, call

WORD_LANES = 16  # AVX-512
BYTE_LANES = 32  # AVX2, whose byte shuffles stay within each half of a register.


def load_words(entries: Pointer, size: int) -> list[Value]:
    """Load `size` 32-bit entries, but at least 32, into registers."""
    return [entries.cast(F32 * WORD_LANES)[number] for number in range(max(2, size // WORD_LANES))]


def look_up_words(table: Sequence[Value], index: Value) -> Value:
    """Return table[index] in each lane. Index bits past the table's size are ignored."""
    if len(table) == 2:
        return _instruction("avx512.vpermi2var.ps.512", table[0], index, table[1])
    half = len(table) // 2
    low, high = look_up_words(table[:half], index), look_up_words(table[half:], index)
    return ((index & half * WORD_LANES) != 0).select(high, low)


def look_up_floats(table: Pointer, size: int, index: Value) -> list[Value]:
    """Look up BYTE_LANES float32 values, a byte at a time, in a table from `plan.leaves`.

    Lane i of the four results together is for index lane FLOAT_ORDER[i].
    """
    runs = table.cast(U8 * 16)
    count = size // 16
    indices = [index - 16 * run for run in range(count)]  # A negative index gives zero.
    parts = [
        reduce(
            xor,
            [
                _instruction("avx2.pshuf.b", runs[byte * count + run].shuffle([*range(16)] * 2), own)
                for run, own in enumerate(indices)
            ],
        )
        for byte in range(4)
    ]
    low, high = _interleaved(parts[0], parts[1], 8), _interleaved(parts[2], parts[3], 8)
    return [four.view(F32 * 8) for pair in zip(low, high, strict=True) for four in _interleaved(*pair, 16)]


FLOAT_ORDER = [16 * half + 4 * part + lane for part in range(4) for half in range(2) for lane in range(4)]


def _interleaved(first: Value, second: Value, bits: int) -> tuple[Value, Value]:
    """Alternate the two's pieces: those from the low end of each half, and those from the high end."""
    lanes = 8 * BYTE_LANES // bits
    first, second, quarter = (
        first.view(Type("u", bits, lanes)),
        second.view(Type("u", bits, lanes)),
        lanes // 4,
    )
    picks = [
        2 * quarter * half + lane + side for half in (0, 1) for lane in range(quarter) for side in (0, lanes)
    ]
    return first.shuffle(picks, second), first.shuffle([pick + quarter for pick in picks], second)


def _instruction(name: str, first: Value, *others: Value) -> Value:
    arguments = [value.raw for value in (first, *others)]
    return Value(
        first.builder, call(first.builder, f"llvm.x86.{name}", first.type.llvm, arguments), first.type
    )
