"""CityHash64 as it was first published, by which CatBoost knows its labels. Later revisions differ.

The arithmetic is written once: for Python's integers, for NumPy arrays of uint64, and for the values of
generated code. An array stands for many texts of one length, since the steps depend on nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.forest.arrays import Array, starts

Word = Any  # An int, an array of them, or an unsigned `Value`. Only its low 64 bits count.
# The little-endian number of so many bytes at an offset of the text. A negative offset counts from the end.
Load = Callable[[Word, int], Word]

STRIDE_BYTES = 64  # A longer text than `SHORT_HASHES` take is read so many at a time.

_MASK = (1 << 64) - 1
_K0 = 0xC3A5C85C97CB3127
_K1 = 0xB492B66FBE98F273
_K2 = 0x9AE16A3B2F90404F
_K3 = 0xC949D7C7509E6557
_MERGE_MULTIPLIER = 0x9DDFEA08EB382D69


def city_hash(text: bytes) -> int:
    """Return the hash of one text."""

    def load(offset: int, width: int) -> int:
        return int.from_bytes(text[offset : offset + width or None], "little")

    hashed: int = _hash(len(text), load)
    return hashed


def city_hashes(texts: Sequence[bytes]) -> Array:
    """Return the hashes of many texts, as uint64."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    joined = b"".join(texts) + bytes(8)
    word_at = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))  # One starts at every byte.
    first_bytes = starts(sizes)[:-1]
    hashes = np.empty(len(texts), np.uint64)
    for size in np.unique(sizes).tolist():
        has_size = sizes == size
        hashes[has_size] = _hash(size, _loader(word_at, first_bytes[has_size], size))
    return hashes


def _loader(word_at: Array, first_bytes: Array, size: int) -> Load:
    return lambda offset, width: word_at[first_bytes + offset % size] & (_MASK >> (64 - 8 * width))


def _hash(size: int, load: Load) -> Word:
    for longest, hash_short in SHORT_HASHES.items():
        if size <= longest:
            return hash_short(size, load)
    state = first_state(size, load)
    for offset in range(0, size - STRIDE_BYTES, STRIDE_BYTES):
        state = next_state(state, offset, load)
    return final_hash(state)


def _hash_up_to_3(size: Word, load: Load) -> Word:
    first_two = load(0, 1) + (load(size >> 1, 1) << 8)
    last = size + (load(-1, 1) << 2)
    return _shift_mix(first_two * _K2 ^ last * _K3) * _K2 & _MASK


def _hash_up_to_8(size: Word, load: Load) -> Word:
    return _merge(size + (load(0, 4) << 3), load(-4, 4))


def _hash_up_to_16(size: Word, load: Load) -> Word:
    return _merge(load(0, 8), _rotate(load(-8, 8) + size, size)) ^ load(-8, 8)


def _hash_up_to_32(size: Word, load: Load) -> Word:
    head = load(0, 8) * _K1
    tail = load(-8, 8) * _K2
    low = _rotate(head - load(8, 8), 43) + _rotate(tail, 30) + load(-16, 8) * _K0
    high = head + _rotate(load(8, 8) ^ _K3, 20) - tail + size
    return _merge(low, high)


def _hash_up_to_64(size: Word, load: Load) -> Word:
    def half(offset: int, seed: Word, closing: Word) -> tuple[Word, Word]:
        middle = seed + load(offset + 8, 8)
        end = middle + load(offset + 16, 8)
        mixed = _rotate(seed + closing, 52) + _rotate(end, 31) + _rotate(seed, 37) + _rotate(middle, 7)
        return end + closing, mixed

    front_sum, front_mixed = half(0, load(0, 8) + (size + load(-16, 8)) * _K0, load(24, 8))
    back_sum, back_mixed = half(-32, load(16, 8) + load(-32, 8), load(-8, 8))
    mixed = _shift_mix((front_sum + back_mixed) * _K2 + (back_sum + front_mixed) * _K0)
    return _shift_mix(mixed * _K0 + front_mixed) * _K2 & _MASK


# By the size of the longest text that each takes.
SHORT_HASHES: dict[int, Callable[[Word, Load], Word]] = {
    0: lambda size, load: size + _K2,
    3: _hash_up_to_3,
    8: _hash_up_to_8,
    16: _hash_up_to_16,
    32: _hash_up_to_32,
    64: _hash_up_to_64,
}


class State(NamedTuple):
    """What a long text's hash holds between two strides."""

    lead: Word
    trail: Word
    spare: Word
    front_sum: Word
    front_mixed: Word
    back_sum: Word
    back_mixed: Word


def first_state(size: Word, load: Load) -> State:
    """Take in the last 64 bytes of a long text."""
    seed = load(-16, 8) ^ _K1
    front = _stripe(-64, size, seed, load)
    back = _stripe(-32, size * _K1 & _MASK, _K0, load)
    spare = (load(-56, 8) ^ _K0) + _shift_mix(front[1]) * _K1
    return State(_rotate(spare + load(0, 8), 39) * _K1, _rotate(seed, 33) * _K1, spare, *front, *back)


def next_state(state: State, offset: Word, load: Load) -> State:
    """Take in the stride at that offset."""
    lead = _rotate(state.lead + state.trail + state.front_sum + load(offset + 16, 8), 37) * _K1
    lead ^= state.back_mixed
    trail = _rotate(state.trail + state.front_mixed + load(offset + 48, 8), 42) * _K1 ^ state.front_sum
    spare = _rotate(state.spare ^ state.back_sum, 33)
    front = _stripe(offset, state.front_mixed * _K1, lead + state.back_sum, load)
    back = _stripe(offset + 32, spare + state.back_mixed, trail, load)
    return State(spare, trail, lead, *front, *back)  # The first and the third trade places.


def final_hash(state: State) -> Word:
    low = _merge(state.front_sum, state.back_sum) + _shift_mix(state.trail) * _K1 + state.spare
    return _merge(low, _merge(state.front_mixed, state.back_mixed) + state.lead)


def _stripe(offset: Word, seed: Word, other_seed: Word, load: Load) -> tuple[Word, Word]:
    """Return a sum and a mix of the 32 bytes at that offset."""
    first = seed + load(offset, 8)
    third = first + load(offset + 8, 8) + load(offset + 16, 8)
    last = load(offset + 24, 8)
    mixed = _rotate(first + other_seed + last, 21) + _rotate(third, 44) + first
    return (third + last) & _MASK, mixed & _MASK


def _rotate(value: Word, bits: Word) -> Word:
    """Rotate to the right."""
    value = value & _MASK
    return (value >> bits | value << (-bits & 63)) & _MASK


def _shift_mix(value: Word) -> Word:
    value = value & _MASK
    return value ^ value >> 47


def _merge(low: Word, high: Word) -> Word:
    mixed = _shift_mix((low ^ high) * _MERGE_MULTIPLIER)
    return _shift_mix((high ^ mixed) * _MERGE_MULTIPLIER) * _MERGE_MULTIPLIER & _MASK
