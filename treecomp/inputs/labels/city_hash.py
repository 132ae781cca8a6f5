"""CityHash64 as it was first published, by which CatBoost knows its labels. Later revisions differ.

The arithmetic is written once, for Python's integers and for NumPy arrays of uint64 alike. An array stands
for many texts of one length, since the steps depend on nothing but the length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treecomp.forest import Array, starts

Word = Any  # An int, or an array of them. Only its low 64 bits count.
Load = Callable[[int, int], Word]  # The little-endian number at an offset of the text, of so many bytes.

_MASK = (1 << 64) - 1
_K0 = 0xC3A5C85C97CB3127
_K1 = 0xB492B66FBE98F273
_K2 = 0x9AE16A3B2F90404F
_K3 = 0xC949D7C7509E6557
_MERGE_MULTIPLIER = 0x9DDFEA08EB382D69


def city_hash(text: bytes) -> int:
    hashed: int = _hash(
        len(text), lambda offset, width: int.from_bytes(text[offset : offset + width], "little")
    )
    return hashed


def city_hashes(texts: Sequence[bytes]) -> Array:
    """The same for many, as uint64."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    joined = b"".join(texts) + bytes(8)
    word_at = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))  # One starts at every byte.
    first_bytes = starts(sizes)[:-1]
    hashes = np.empty(len(texts), np.uint64)
    for size in np.unique(sizes).tolist():
        has_size = sizes == size
        hashes[has_size] = _hash(size, _loader(word_at, first_bytes[has_size]))
    return hashes


def _loader(word_at: Array, first_bytes: Array) -> Load:
    return lambda offset, width: word_at[first_bytes + offset] & (_MASK >> (64 - 8 * width))


def _hash(size: int, load: Load) -> Word:
    def word(offset: int) -> Word:
        """A negative offset counts from the end."""
        return load(offset % size, 8)

    if size == 0:
        return _K2
    if size < 4:
        first_two = load(0, 1) + (load(size // 2, 1) << 8)
        last = size + (load(size - 1, 1) << 2)
        return _shift_mix(first_two * _K2 ^ last * _K3) * _K2 & _MASK
    if size <= 8:
        return _merge(size + (load(0, 4) << 3), load(size - 4, 4))
    if size <= 16:
        return _merge(word(0), _rotate(word(-8) + size, size)) ^ word(-8)
    if size <= 32:
        return _hash_up_to_32(size, word)
    return _hash_up_to_64(size, word) if size <= 64 else _hash_long(size, word)


def _hash_up_to_32(size: int, word: Callable[[int], Word]) -> Word:
    head = word(0) * _K1
    tail = word(-8) * _K2
    low = _rotate(head - word(8), 43) + _rotate(tail, 30) + word(-16) * _K0
    high = head + _rotate(word(8) ^ _K3, 20) - tail + size
    return _merge(low, high)


def _hash_up_to_64(size: int, word: Callable[[int], Word]) -> Word:
    def half(offset: int, seed: Word, closing: Word) -> tuple[Word, Word]:
        middle = seed + word(offset + 8)
        end = middle + word(offset + 16)
        mixed = _rotate(seed + closing, 52) + _rotate(end, 31) + _rotate(seed, 37) + _rotate(middle, 7)
        return end + closing, mixed

    front_sum, front_mixed = half(0, word(0) + (size + word(-16)) * _K0, word(24))
    back_sum, back_mixed = half(-32, word(16) + word(-32), word(-8))
    mixed = _shift_mix((front_sum + back_mixed) * _K2 + (back_sum + front_mixed) * _K0)
    return _shift_mix(mixed * _K0 + front_mixed) * _K2 & _MASK


def _hash_long(size: int, word: Callable[[int], Word]) -> Word:
    """It starts with the last 64 bytes, and then takes in 64 at a time from the first."""

    def stripe(offset: int, seed: Word, other_seed: Word) -> tuple[Word, Word]:
        """Of 32 bytes."""
        first = seed + word(offset)
        third = first + word(offset + 8) + word(offset + 16)
        mixed = _rotate(other_seed + first + word(offset + 24), 21) + _rotate(third, 44) + first
        return (third + word(offset + 24)) & _MASK, mixed & _MASK

    seed = word(-16) ^ _K1
    front = stripe(-64, size, seed)
    back = stripe(-32, size * _K1 & _MASK, _K0)
    spare = (word(-56) ^ _K0) + _shift_mix(front[1]) * _K1
    lead = _rotate(spare + word(0), 39) * _K1
    trail = _rotate(seed, 33) * _K1
    for offset in range(0, size - 64, 64):
        lead = _rotate(lead + trail + front[0] + word(offset + 16), 37) * _K1 ^ back[1]
        trail = _rotate(trail + front[1] + word(offset + 48), 42) * _K1 ^ front[0]
        spare = _rotate(spare ^ back[0], 33)
        front = stripe(offset, front[1] * _K1, lead + back[0])
        back = stripe(offset + 32, spare + back[1], trail)
        lead, spare = spare, lead
    low = _merge(front[0], back[0]) + _shift_mix(trail) * _K1 + spare
    return _merge(low, _merge(front[1], back[1]) + lead)


def _rotate(value: Word, bits: int) -> Word:
    """To the right."""
    value = value & _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _shift_mix(value: Word) -> Word:
    value = value & _MASK
    return value ^ value >> 47


def _merge(low: Word, high: Word) -> Word:
    mixed = _shift_mix((low ^ high) * _MERGE_MULTIPLIER)
    return _shift_mix((high ^ mixed) * _MERGE_MULTIPLIER) * _MERGE_MULTIPLIER & _MASK
