"""Encode operations for SSE2, AVX2 and AVX-512, under the System V calling convention.

An instruction is a prefix, an opcode, a *ModRM* byte that names two operands, and a displacement. The three
sets differ in the prefix, which also holds the fourth bits of registers and any third operand:

    pand   64(%rdi), %xmm1           66 0f        db  4f  40
    vpand  64(%rdi), %ymm2, %ymm1    c5 ed        db  4f  40
    vpandq 64(%rdi), %zmm2, %zmm1    62 f1 ed 48  db  4f  01

The fields have the names of Intel's manual, volume 2, chapter 2.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from treecomp.compiler.machine.operations import REGISTER_COUNT, Instruction, Kind, Operands, Piece
from treecomp.forest import Array

_INPUT = "rdi"
_OUTPUT = "rsi"
_BASE_NUMBERS = {_INPUT: 7, _OUTPUT: 6}

_LOAD = 0x6F
_STORE = 0x7F
_AND = 0xDB
_OR = 0xEB
_XOR = 0xEF
_TERNARY_LOGIC = 0x25
_SELECT_TABLE = 0xE4  # The truth table of "the target where memory is set, and the other register elsewhere".
_RETURN = Instruction("retq", [], [Piece(0xC3, 1)])


class _Memory(NamedTuple):
    base: str
    offset: Array


_Operand = Array | _Memory  # An array holds numbers of registers.


class _X86(ABC):
    """What the three sets share."""

    vector_bytes: int
    comment_start = "#"
    _register_prefix: str
    _names: dict[int, str]
    _displacement_unit = 1  # Of a displacement that is a single byte.

    def encode(self, kind: Kind, operands: Operands) -> list[Instruction]:
        target, first, second, offset = operands
        source = _Memory(_INPUT, offset)
        destination = _Memory(_OUTPUT, offset)
        spare = np.full_like(target, REGISTER_COUNT)
        match kind:
            case Kind.LOAD:
                return [self._instruction(_LOAD, target, source)]
            case Kind.AND_INPUT:
                return self._logic(_AND, target, first, source)
            case Kind.OR_INPUT:
                return self._logic(_OR, target, first, source)
            case Kind.SELECT:
                return self._select(target, first, second, source)
            case Kind.MOVE:
                return self._move(target, first)
            case Kind.XOR:
                return self._logic(_XOR, target, target, first)
            case Kind.CLEAR:
                return self._logic(_XOR, target, target, target)
            case Kind.STORE:
                return [self._instruction(_STORE, first, destination)]
            case Kind.XOR_OUTPUT:
                store = self._instruction(_STORE, spare, destination)
                return [*self._logic(_XOR, spare, first, destination), store]
            case Kind.RETURN:
                return [_RETURN]

    def _move(self, target: Array, source: Array) -> list[Instruction]:
        return [self._instruction(_LOAD, target, source).only_where(target != source)]

    def _logic(self, opcode: int, target: Array, first: Array, second: _Operand) -> list[Instruction]:
        return [self._instruction(opcode, target, second, vvvv=first)]

    def _select(self, target: Array, first: Array, second: Array, source: _Memory) -> list[Instruction]:
        return [*self._logic(_AND, target, first, source), *self._logic(_OR, target, target, second)]

    @abstractmethod
    def _prefix(self, opcode: int, r: Array, b: Array | int, vvvv: Array | int) -> Piece:
        """Encode an instruction's prefix. `r` and `b` are the fourth bits of the registers in ModRM."""

    def _instruction(self, opcode: int, reg: Array, rm: _Operand, vvvv: Array | None = None) -> Instruction:
        if isinstance(rm, _Memory):
            mod, displacement = self._displacement(rm.offset)
            rm_number: Array | int = _BASE_NUMBERS[rm.base]
        else:
            mod, displacement = 0b11, Piece(0, 0)
            rm_number = rm
        modrm = mod << 6 | (reg & 7) << 3 | rm_number & 7
        prefix = self._prefix(opcode, reg >> 3, rm_number >> 3, 0 if vvvv is None else vvvv)

        # In AT&T's syntax the operand that is written comes last.
        operands: list[_Operand] = [rm, reg] if vvvv is None else [rm, vvvv, reg]
        if opcode == _STORE:
            operands.reverse()
        template = f"{self._names[opcode]}\t{', '.join(map(self._template, operands))}"
        numbers = [each.offset if isinstance(each, _Memory) else each for each in operands]
        return Instruction(template, numbers, [prefix, Piece(opcode | modrm << 8, 2), displacement])

    def _template(self, operand: _Operand) -> str:
        return f"{{}}(%{operand.base})" if isinstance(operand, _Memory) else f"%{self._register_prefix}{{}}"

    def _displacement(self, offset: Array) -> tuple[Array | int, Piece]:
        """Return ModRM's field and the displacement, which is the shortest that holds each offset."""
        units = offset // self._displacement_unit
        is_short = units < 128
        mod = np.where(is_short, offset > 0, 0b10)
        return mod, Piece(np.where(is_short, units, offset), np.where(is_short, mod, 4))


class Sse2(_X86):
    vector_bytes = 16
    _register_prefix = "xmm"
    _names = {_LOAD: "movdqa", _STORE: "movdqa", _AND: "pand", _OR: "por", _XOR: "pxor"}  # noqa: RUF012

    def _logic(self, opcode: int, target: Array, first: Array, second: _Operand) -> list[Instruction]:
        """Encode a move and then the operation, since there is no third operand."""
        return [*self._move(target, first), self._instruction(opcode, target, second)]

    def _prefix(self, opcode: int, r: Array, b: Array | int, vvvv: Array | int) -> Piece:
        rex = 0x40 | r << 2 | b
        has_rex = rex != 0x40
        return Piece(np.where(has_rex, 0x0F_00_66 | rex << 8, 0x0F_66), 2 + has_rex)


class Avx2(_X86):
    """Its short prefix has no `b` bit. So a register from 8 up goes in another field, where it can."""

    vector_bytes = 32
    _register_prefix = "ymm"
    _names = {opcode: f"v{name}" for opcode, name in Sse2._names.items()}  # noqa: RUF012

    def _move(self, target: Array, source: Array) -> list[Instruction]:
        is_shorter_as_store = (source >= 8) & (target < 8)
        return [
            self._instruction(_LOAD, target, source).only_where(~is_shorter_as_store & (target != source)),
            self._instruction(_STORE, source, target).only_where(is_shorter_as_store),
        ]

    def _logic(self, opcode: int, target: Array, first: Array, second: _Operand) -> list[Instruction]:
        if not isinstance(second, _Memory):
            first, second = np.maximum(first, second), np.minimum(first, second)
        return super()._logic(opcode, target, first, second)

    def _prefix(self, opcode: int, r: Array, b: Array | int, vvvv: Array | int) -> Piece:
        last_byte = (vvvv ^ 15) << 3 | 0b1_01  # L for 256 bits, and pp for integers.
        short = 0xC5 | ((r ^ 1) << 7 | last_byte) << 8
        long = 0xC4 | ((r ^ 1) << 7 | 0b10_00001) << 8 | last_byte << 16
        return Piece(np.where(b, long, short), 2 + b)


class Avx512(_X86):
    vector_bytes = 64
    _register_prefix = "zmm"
    _displacement_unit = vector_bytes
    _names = {  # noqa: RUF012
        _LOAD: "vmovdqa64",
        _STORE: "vmovdqa64",
        _AND: "vpandq",
        _OR: "vporq",
        _XOR: "vpxorq",
        _TERNARY_LOGIC: f"vpternlogq\t${_SELECT_TABLE},",
    }

    def _select(self, target: Array, first: Array, second: Array, source: _Memory) -> list[Instruction]:
        select = self._instruction(_TERNARY_LOGIC, target, source, vvvv=second)
        return [*self._move(target, first), select._replace(pieces=[*select.pieces, Piece(_SELECT_TABLE, 1)])]

    def _prefix(self, opcode: int, r: Array, b: Array | int, vvvv: Array | int) -> Piece:
        opcode_map = 3 if opcode == _TERNARY_LOGIC else 1
        p0 = (r ^ 1) << 7 | (b ^ 1) << 5 | 0b0101_0000 | opcode_map
        p1 = (vvvv ^ 15) << 3 | 0b1000_0101  # W for 64-bit lanes, and pp for integers.
        p2 = 0b0100_1000  # 512 bits, and no write mask.
        return Piece(0x62 | p0 << 8 | p1 << 16 | p2 << 24, 4)
