"""From a list of operations to an instruction set's bytes, or to its assembly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from treecomp.compiler.machine.aarch64 import Neon
from treecomp.compiler.machine.operations import OPERATION, Instruction, Kind, Operands
from treecomp.compiler.machine.x86 import Avx2, Avx512, Sse2
from treecomp.forest import Array, starts

_PIECE_BYTES = 4
# By a piece's size: a flag for each of its bytes, as one word.
_USED_BYTES = np.tri(_PIECE_BYTES + 1, _PIECE_BYTES, -1, bool).view("<u4").ravel()
_OPERATIONS_AT_ONCE = 1 << 16  # It bounds the working memory.


class InstructionSet(StrEnum):
    SSE2 = "sse2"
    AVX2 = "avx2"
    AVX512 = "avx512"
    NEON = "neon"

    @property
    def vector_bytes(self) -> int:
        return _ENCODERS[self].vector_bytes


_ENCODERS: dict[InstructionSet, Sse2 | Avx2 | Avx512 | Neon] = {
    InstructionSet.SSE2: Sse2(),
    InstructionSet.AVX2: Avx2(),
    InstructionSet.AVX512: Avx512(),
    InstructionSet.NEON: Neon(),
}


class MachineCode(NamedTuple):
    content: Array  # Bytes. They hold no address, so they run wherever they are put.
    starts: Array  # Per operation, and one more: its first byte.


def assemble(operations: Array, instruction_set: InstructionSet) -> MachineCode:
    contents = [np.zeros(0, np.uint8)]
    sizes = np.zeros(len(operations), np.int64)
    for first in range(0, len(operations), _OPERATIONS_AT_ONCE):
        part = slice(first, first + _OPERATIONS_AT_ONCE)
        values, piece_sizes = _pieces(operations[part], instruction_set)
        is_used = _USED_BYTES.take(piece_sizes).view(bool)
        contents.append(values.view(np.uint8).compress(is_used.ravel()))
        sizes[part] = sum(piece_sizes.T)  # Much quicker than `sum(axis=1)` over so few columns.
    return MachineCode(np.concatenate(contents), starts(sizes))


def listing(operations: Array, instruction_set: InstructionSet, comments: Mapping[int, list[str]]) -> str:
    """Return assembly that gives the same bytes. `comments` has the lines to put before some operations."""
    comment_start = _ENCODERS[instruction_set].comment_start
    texts = [""] * len(operations)
    for index, lines in comments.items():
        texts[index] = "".join(f"\t{comment_start} {line}\n" for line in lines)
    for indices, instructions in _by_kind(operations, instruction_set):
        for instruction in instructions:
            is_needed = np.broadcast_to(instruction.is_needed, indices.shape)
            for index, *numbers in np.column_stack([indices, *instruction.numbers])[is_needed].tolist():
                texts[index] += f"\t{instruction.template.format(*numbers)}\n"
    return "".join(texts)


def _by_kind(operations: Array, instruction_set: InstructionSet) -> Iterator[tuple[Array, list[Instruction]]]:
    """Yield the indices of the operations of each kind, and their instructions."""
    order = np.argsort(operations["kind"], kind="stable")
    in_order = operations.view(np.uint64).take(order).view(OPERATION)  # NumPy copies records slowly.
    fields = [in_order[name].astype(np.int64) for name in Operands._fields]
    first_of_kind = starts(np.bincount(in_order["kind"], minlength=len(Kind))).tolist()
    for kind, (first, end) in zip(Kind, pairwise(first_of_kind), strict=True):
        if first < end:
            operands = Operands(*(field[first:end] for field in fields))
            yield order[first:end], _ENCODERS[instruction_set].encode(kind, operands)


def _pieces(operations: Array, instruction_set: InstructionSet) -> tuple[Array, Array]:
    """Return the values and the sizes, as [operation][piece]. A piece that is not needed has no size."""
    pieces_by_kind = [
        (indices, [(piece, each.is_needed) for each in instructions for piece in each.pieces])
        for indices, instructions in _by_kind(operations, instruction_set)
    ]
    shape = len(operations), max(len(pieces) for _, pieces in pieces_by_kind)
    values = np.zeros(shape, "<u4")
    sizes = np.zeros(shape, np.uint8)
    for indices, pieces in pieces_by_kind:
        for column, (piece, is_needed) in enumerate(pieces):
            values[:, column][indices] = piece.value  # Two steps are twice as quick as one.
            sizes[:, column][indices] = piece.size * is_needed
    return values, sizes
