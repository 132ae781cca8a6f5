"""Vector registers as lookup tables. This is the one module that names a target's own vector instructions.

x86's `pshufb` picks from a *chunk* of 16 bytes, by the low four bits of an index, and gives 0 for a
negative index. To pick from a longer table, look in every chunk with the index less the chunk's start, and
XOR the results. Later chunks give 0. Each chunk is stored XORed with the one before, so earlier ones cancel:

    index 37:  A[5]  ^  (A ^ B)[5]  ^  (B ^ C)[5]  ^  0  =  C[5]

NEON's `tbl` picks from up to 64 bytes and gives 0 for any index outside them, so its chunks are stored plain.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import xor

from treecomp.compiler.config import Lookup
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F32, U8, U16, Type
from treecomp.compiler.llvm.values import Value, concatenate, constant

WORD_LANES = 16  # Of 32 bits, in an AVX-512 register.
DOUBLE_LANES = 8
SHORT_LANES = 32
BYTE_LANES = 32  # Two halves of 16, and no shuffle crosses between them.
_HALF_BYTES = 16
_SHORT_CHUNK = 2 * SHORT_LANES


def load_words(entries: Pointer, count: int) -> list[Value]:
    """Load a table of 32-bit entries into registers. Their count is a multiple of WORD_LANES."""
    return [entries.cast(F32 * WORD_LANES)[index] for index in range(count // WORD_LANES)]


def look_up_words(table: Sequence[Value], index: Value) -> Value:
    """Return table[index] in each lane. Index bits past the table's size are ignored."""
    if len(table) == 1:
        return table[0].instruction("x86.avx512.permvar.sf.512", index)
    if len(table) == 2:
        return table[0].instruction("x86.avx512.vpermi2var.ps.512", index, table[1])
    half = len(table) // 2
    from_low_half = look_up_words(table[:half], index)
    from_high_half = look_up_words(table[half:], index)
    is_in_high_half = (index & (half * WORD_LANES)) != 0
    return is_in_high_half.select(from_high_half, from_low_half)


def look_up_wordwise(table: Pointer, indices: Sequence[Value], type: Type) -> list[Value]:
    """Do as `look_up_shortwise` does, for WORD_LANES values and 32 bits at a time, among 32 entries."""
    words = table.cast(F32)
    by_part = [
        load_words(words + part * 2 * WORD_LANES, 2 * WORD_LANES) for part in range(type.bits // F32.bits)
    ]
    found = [[look_up_words(entries, index) for entries in by_part] for index in indices]
    return [values for parts in found for values in _joined(parts, type)]


def look_up_doubles(table: Pointer, index: Value) -> Value:
    """Return table[index] in each of DOUBLE_LANES lanes, from a table of 16 float64 values."""
    registers = table.as_vectors(DOUBLE_LANES)
    return registers[0].instruction("x86.avx512.vpermi2var.pd.512", index, registers[1])


def look_up_shortwise(table: Pointer, entry_count: int, indices: Sequence[Value], type: Type) -> list[Value]:
    """Look up SHORT_LANES values of a type for each index, 16 of their bits at a time. See `joined_order`.

    The table has all the entries' first 16 bits, then their second, and so on. One permute picks from a chunk
    of 64. It replaces only the indices that lie in its chunk, so a longer table needs no blends.
    """
    chunk_count = entry_count // _SHORT_CHUNK
    registers = table.cast(U16 * SHORT_LANES)
    found = [[index] * (type.bits // U16.bits) for index in indices]  # [index][part]
    for chunk in range(chunk_count):
        is_in_chunk = [index & (entry_count - _SHORT_CHUNK) == chunk * _SHORT_CHUNK for index in indices]
        for part in range(type.bits // U16.bits):
            first = registers + 2 * (part * chunk_count + chunk)
            low = first[0]
            high = first[1]
            for parts, is_replaced in zip(found, is_in_chunk, strict=True):
                picked = low.instruction("x86.avx512.vpermi2var.hi.512", parts[part], high)
                parts[part] = is_replaced.select(picked, parts[part])
    return [values for parts in found for values in _joined(parts, type)]


def spread_chunk(lookup: Lookup, chunk: Value, lanes: int) -> Value:
    """Repeat a chunk as x86's wide shuffles need it. Do so before a loop that looks in it."""
    if lookup in (Lookup.PSHUFB256, Lookup.VPERMI2) and chunk.type.lanes < lanes:
        return chunk.shuffle([*range(_HALF_BYTES)] * (lanes // _HALF_BYTES))
    return chunk


def look_up_chunk(lookup: Lookup, chunk: Value, index: Value) -> Value:
    """Return chunk[index] in each lane, and 0 for a negative index. Only AVX-512 takes over BYTE_LANES."""
    if lookup in (Lookup.PSHUFB256, Lookup.VPERMI2):
        lanes = index.type.lanes
        repeated = spread_chunk(lookup, chunk, lanes)
        return repeated.instruction(
            "x86.avx2.pshuf.b" if lanes == BYTE_LANES else "x86.avx512.pshuf.b.512", index
        )
    first_register, *other_registers = _registers(chunk)
    name = "x86.ssse3.pshuf.b.128"
    if lookup is Lookup.NEON_TBL:
        name = f"aarch64.neon.tbl{1 + len(other_registers)}.v16i8"
    return concatenate(
        [first_register.instruction(name, *other_registers, half) for half in _registers(index)]
    )


def look_up_bytewise(
    lookup: Lookup, table: Pointer, entry_count: int, index: Value, type: Type
) -> list[Value]:
    """Look up BYTE_LANES values of a type, one of their bytes at a time. See `joined_order`.

    The table has all the entries' first bytes, then their second bytes, and so on.
    """
    chunk_count = entry_count // _HALF_BYTES if lookup.xors_chunks else 1
    chunks = table.cast(U8 * (entry_count // chunk_count))
    index_in_chunk = [index - _HALF_BYTES * chunk for chunk in range(chunk_count)]

    def look_up_byte(byte: int) -> Value:
        found = [
            look_up_chunk(lookup, chunks[byte * chunk_count + chunk], index_in_chunk[chunk])
            for chunk in range(chunk_count)
        ]
        return reduce(xor, found)

    return _joined([look_up_byte(byte) for byte in range(type.itemsize)], type)


def joined_order(type: Type, index_type: Type) -> list[list[int]]:
    """Return the lane of the index that each lane of each result is for, where values come part by part."""
    indices_per_half = _HALF_BYTES // index_type.scalar.itemsize
    values_per_half = _HALF_BYTES // type.itemsize
    halves = range(0, index_type.lanes, indices_per_half)
    return [
        [half + first + lane for half in halves for lane in range(values_per_half)]
        for first in range(0, indices_per_half, values_per_half)
    ]


def blend(pair: Pointer, index: Value, type: Type) -> list[Value]:
    """Pick one of two values for each of BYTE_LANES indices. The results are in `strided_order`."""
    lanes = BYTE_LANES // type.itemsize
    wide_index = index.view(Type("i", type.bits, lanes))
    zeros = constant(index.builder, type * lanes, 0)
    first = zeros.like(pair[0])
    second = zeros.like(pair[1])
    # A blend goes by each lane's sign, so shift one byte's lowest bit there at a time.
    shifts = [type.bits - 1 - 8 * byte for byte in range(type.itemsize)]
    return [((wide_index << shift) < 0).select(second, first) for shift in shifts]


def strided_order(row_count: int, vector_count: int) -> list[list[int]]:
    """Return the row in each lane of each vector, where the rows are dealt out to the vectors in turn."""
    return [list(range(first, row_count, vector_count)) for first in range(vector_count)]


def pack(lookup: Lookup, first: Value, second: Value) -> Value:
    """Narrow two vectors of signed integers to one, with saturation. A half has first's, then second's."""
    lanes = first.type.lanes
    narrow = Type("i", first.type.bits // 2, 2 * lanes)
    if lookup is Lookup.PSHUFB256:
        name = "x86.avx2.packssdw" if first.type.bits == 32 else "x86.avx2.packsswb"
        return first.instruction(name, second, returns=narrow)
    halves = [range(start, start + lanes // 2) for start in (0, lanes, lanes // 2, lanes + lanes // 2)]
    both = first.shuffle([lane for half in halves for lane in half], second)
    limit = 1 << (narrow.bits - 1)
    return both.at_least(-limit).at_most(limit - 1).to(narrow.scalar)


def times_sign(lookup: Lookup, words: Value, signed: Value) -> Value:
    """Multiply 16-bit integers by -1, 0 or 1: the signs of others."""
    if lookup is Lookup.PSHUFB256:
        return words.instruction("x86.avx2.psign.w", signed)
    return words * signed.at_least(-1).at_most(1)


def _joined(parts: Sequence[Value], type: Type) -> list[Value]:
    """Return vectors of whole values, given one vector for each part of them, from the lowest."""
    if len(parts) == 1:
        return [parts[0].view(type * (parts[0].type.itemsize // type.itemsize))]
    half = len(parts) // 2
    half_type = Type("u", type.bits // 2)
    pairs = zip(_joined(parts[:half], half_type), _joined(parts[half:], half_type), strict=True)
    return [each.view(type * (low.type.lanes // 2)) for low, high in pairs for each in _interleave(low, high)]


def _interleave(first: Value, second: Value) -> tuple[Value, Value]:
    """Alternate the two's lanes from the low end of each 128 bits (`punpckl`), and from its high end."""
    lanes = first.type.lanes
    end_lanes = _HALF_BYTES // first.type.scalar.itemsize // 2
    low_ends = [lane for lane in range(lanes) if not lane & end_lanes]
    low_picks = [pick for lane in low_ends for pick in (lane, lanes + lane)]
    high_picks = [pick + end_lanes for pick in low_picks]
    return first.shuffle(low_picks, second), first.shuffle(high_picks, second)


def _registers(bytes_: Value) -> list[Value]:
    """Cut a vector into pieces of 128 bits."""
    firsts = range(0, bytes_.type.lanes, _HALF_BYTES)
    return [bytes_.shuffle(range(first, first + _HALF_BYTES)) for first in firsts]
