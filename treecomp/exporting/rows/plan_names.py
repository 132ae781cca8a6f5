"""Plan the tables by which a library gives names, and finds labels."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler.tables import records
from treecomp.exporting.interface import NOT_FOUND
from treecomp.exporting.rows.coding import Coding
from treecomp.exporting.rows.tables import EXPONENT_DIGITS, FEATURE, FNV_OFFSET, FNV_PRIME, SLOT, KeyKind
from treecomp.forest import Array, Labels, starts
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.inputs.labels.rule import Codebook

_SLOTS_PER_KEY = 2  # At least, so that an unseen label soon meets an empty slot.


class HashTable(NamedTuple):
    slots: Array  # Their count is a power of two.
    keys: Array


def plan_strings(texts: Sequence[object]) -> tuple[Array, Array]:
    """Return the characters of all the texts, which each end with NUL, and where each starts."""
    strings = [_utf8(str(text)) + b"\0" for text in texts]
    return np.frombuffer(b"".join(strings), np.int8), starts(list(map(len, strings)))


def plan_codes(codings: Sequence[Coding | None]) -> tuple[Array, Array]:
    """Return a FEATURE for each, and all their codes."""
    all_codings = [coding or Coding() for coding in codings]
    # NumPy makes NaN of None.
    codes = [np.array([coding.unseen, *coding.codes], np.float64) for coding in all_codings]
    features = records(
        FEATURE,
        len(codings),
        null_code=np.array([coding.null for coding in all_codings], np.float64),
        first_code=starts(list(map(len, codes)))[:-1] - NOT_FOUND,
        has_labels=[coding is not None for coding in codings],
        adds_hash=[coding.adds_hash for coding in all_codings],
    )
    return features, np.concatenate([np.zeros(0), *codes])


def plan_hash_table(labels_by_owner: Sequence[Labels]) -> HashTable:
    codes = {
        (owner * len(KeyKind) + kind, key): code
        for owner, labels in enumerate(labels_by_owner)
        for kind, key, code in _keys(labels)
    }
    slot_count = 1 << (_SLOTS_PER_KEY * len(codes)).bit_length()
    slots = records(SLOT, slot_count, code=NOT_FOUND)
    taken: set[int] = set()
    keys = bytearray()
    for (list_index, key), code in codes.items():
        index = _hash(list_index, key) % slot_count
        while index in taken:
            index = (index + 1) % slot_count
        taken.add(index)
        slots[index] = list_index, code, len(keys), len(key)
        keys += key
    return HashTable(slots, np.frombuffer(keys + b"\0", np.uint8))


def _keys(labels: Labels) -> Iterator[tuple[KeyKind, bytes, int]]:
    """Yield the keys by which a search for a text, and then for its number, equals `Codebook.find`."""
    codebook = Codebook(labels)
    for text in map(str, labels):  # A number's usual spelling too, which then needs no parsing.
        if (code := codebook.find(text)) is not None:
            yield KeyKind.TEXT, _utf8(text), code
    for number, code in codebook.code_by_number.items():
        if isinstance(number, int) or number.is_integer():
            yield KeyKind.WHOLE_NUMBER, normal_form(int(number)).encode(), code
        if isinstance(number, float) or abs(number) < EXACT_INTEGERS:
            yield KeyKind.FLOAT, struct.pack("<d", number), code


def normal_form(number: int) -> str:
    digits = str(abs(number))
    significant = digits.rstrip("0") or "0"
    sign = "-" if number < 0 else "+"
    return f"{sign}{significant}e+{len(digits) - len(significant):0{EXPONENT_DIGITS}}"


def _hash(list_index: int, key: bytes) -> int:
    state = FNV_OFFSET ^ list_index
    state = state * FNV_PRIME & 0xFFFFFFFF
    for byte in key:
        state = (state ^ byte) * FNV_PRIME & 0xFFFFFFFF
    return state ^ state >> 16


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
