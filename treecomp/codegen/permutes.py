"""Vector registers as lookup tables: the one place that names a target's own instructions (AVX-512)."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.codegen.values import F32, Pointer, Value, call

LANES = 16


def load_table(entries: Pointer, size: int) -> list[Value]:
    """Load `size` 32-bit entries, but at least 32, into registers."""
    return [entries.cast(F32 * LANES)[number] for number in range(max(2, size // LANES))]


def look_up(table: Sequence[Value], index: Value) -> Value:
    """Return table[index] in each lane. Index bits past the table's size are ignored."""
    if len(table) == 2:
        return permute(table[0], table[1], index)
    half = len(table) // 2
    return ((index & half * LANES) != 0).select(look_up(table[half:], index), look_up(table[:half], index))


def permute(low: Value, high: Value, index: Value) -> Value:
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    return Value(
        low.builder, call(low.builder, name, low.type.llvm, [low.raw, index.raw, high.raw]), low.type
    )
