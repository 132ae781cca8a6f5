"""Encode operations for NEON. Each instruction is one word: a constant, with its operands in fixed fields.

The input's address is in x0 and the output's in x1. Registers are taken from v16 up, since a callee must keep
v8 to v15.
"""

from __future__ import annotations

import numpy as np

from treecomp.compiler.machine.operations import Instruction, Kind, Operands, Piece
from treecomp.forest import Array

_INPUT = 0
_OUTPUT = 1
_INDEX = 9  # Holds an offset that is too large for its instruction.
_FIRST_REGISTER = 16
_VECTOR_BYTES = 16
_MOST_IMMEDIATE = 0xFFF  # In vectors.

_LOGIC = {"and": 0x4E201C00, "orr": 0x4EA01C00, "eor": 0x6E201C00, "bif": 0x6EE01C00}
_ACCESS_AT_IMMEDIATE = {"ldr": 0x3DC00000, "str": 0x3D800000}
_ACCESS_AT_INDEX = {"ldr": 0x3CE07800, "str": 0x3CA07800}
_MOVZ = 0xD2800000
_MOVK_HIGH = 0xF2A00000
_RETURN = 0xD65F03C0


class Neon:
    vector_bytes = _VECTOR_BYTES
    comment_start = "//"

    def encode(self, kind: Kind, operands: Operands) -> list[Instruction]:
        target, first, second = (register + _FIRST_REGISTER for register in operands[:3])
        offset = operands.offset
        spare = np.zeros_like(target)
        match kind:
            case Kind.LOAD:
                return _access("ldr", target, _INPUT, offset)
            case Kind.AND_INPUT:
                return [*_access("ldr", spare, _INPUT, offset), _logic("and", target, first, spare)]
            case Kind.OR_INPUT:
                return [*_access("ldr", spare, _INPUT, offset), _logic("orr", target, first, spare)]
            case Kind.SELECT:
                insert_where_clear = _logic("bif", target, second, spare)
                return [*_access("ldr", spare, _INPUT, offset), _move(target, first), insert_where_clear]
            case Kind.MOVE:
                return [_move(target, first)]
            case Kind.XOR:
                return [_logic("eor", target, target, first)]
            case Kind.CLEAR:
                return [_logic("eor", target, target, target)]
            case Kind.STORE:
                return _access("str", first, _OUTPUT, offset)
            case Kind.XOR_OUTPUT:
                load = _access("ldr", spare, _OUTPUT, offset)
                return [*load, _logic("eor", spare, spare, first), *_access("str", spare, _OUTPUT, offset)]
            case Kind.RETURN:
                return [_word(_RETURN, "ret")]


def _word(word: Array | int, template: str, *numbers: Array) -> Instruction:
    return Instruction(template, list(numbers), [Piece(word, 4)])


def _logic(name: str, target: Array, first: Array, second: Array) -> Instruction:
    word = _LOGIC[name] | second << 16 | first << 5 | target
    return _word(word, f"{name}\tv{{}}.16b, v{{}}.16b, v{{}}.16b", target, first, second)


def _move(target: Array, source: Array) -> Instruction:
    return _logic("orr", target, source, source).only_where(target != source)


def _access(name: str, register: Array, base: int, offset: Array) -> list[Instruction]:
    """Encode a load or a store. A far one first puts its index in a register, 16 bits at a time."""
    index = offset // _VECTOR_BYTES
    is_near = index <= _MOST_IMMEDIATE
    high, low = np.divmod(index, 1 << 16)
    operands = base << 5 | register
    near = _ACCESS_AT_IMMEDIATE[name] | (index & _MOST_IMMEDIATE) << 10 | operands
    far = _ACCESS_AT_INDEX[name] | _INDEX << 16 | operands
    return [
        _word(near, f"{name}\tq{{}}, [x{base}, #{{}}]", register, offset).only_where(is_near),
        _word(_MOVZ | low << 5 | _INDEX, f"movz\tx{_INDEX}, #{{}}", low).only_where(~is_near),
        _word(_MOVK_HIGH | high << 5 | _INDEX, f"movk\tx{_INDEX}, #{{}}, lsl #16", high).only_where(high > 0),
        _word(far, f"{name}\tq{{}}, [x{base}, x{_INDEX}, lsl #4]", register).only_where(~is_near),
    ]
