"""Build the cuckoo hash tables of all combinations at once. `tables.py` describes them.

In each round, every key without a place takes its place in one half, and the keys that it displaces try the
other half in the next. A table that has not settled is built again, with its keys mixed in another way.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from treecomp.compiler.combinations.tables import HALF_ROTATION
from treecomp.compiler.tables import require_room
from treecomp.forest import Array, positions, starts

_MOST_KEYS_PER_ENTRY = 0.45  # Past a half, a table never settles.
_MOST_ROUNDS = 200
_ATTEMPTS_PER_SIZE = 3
_MIXER = 0x9E3779B97F4A7C15  # 2 ** 64 over the golden ratio. Each attempt takes its next power.
_NOBODY = -1


class CuckooTables(NamedTuple):
    multipliers: Array  # Per table, like the next two: what mixes its keys.
    index_bits: Array
    first_entries: Array
    entries: Array


def build_tables(keys: Array, answers: Array, key_start: Array) -> CuckooTables:
    """Build every combination's table. Table t has the distinct keys from `key_start[t]` on."""
    key_counts = np.diff(key_start)
    # An index must be long enough for the keys, and for an entry to hold their answers.
    greatest_indices = np.maximum(key_counts / _MOST_KEYS_PER_ENTRY / 2, 1)
    np.maximum.at(greatest_indices, np.repeat(np.arange(len(key_counts)), key_counts), answers)
    index_bits = np.frexp(greatest_indices)[1].astype(np.int64)
    multipliers = np.zeros(len(key_counts), np.uint64)
    contents: dict[int, Array] = {}
    pending = np.arange(len(key_counts))
    for attempt in itertools.count(1):
        require_room(8 * int((2 << index_bits).sum()))
        multiplier = multipliers[pending] = np.uint64(pow(_MIXER, attempt, 1 << 64))
        counts = key_counts[pending]
        tried = np.repeat(key_start[pending], counts) + positions(counts)
        built, unsettled = _try_tables(keys[tried] * multiplier, answers[tried], counts, index_bits[pending])
        contents.update(zip(pending.tolist(), built, strict=True))
        pending = pending[unsettled]
        if not len(pending):
            break
        if attempt % _ATTEMPTS_PER_SIZE == 0:
            index_bits[pending] += 1
    entries = np.concatenate(list(contents.values()))
    return CuckooTables(multipliers, index_bits, starts(2 << index_bits)[:-1], entries)


def _try_tables(
    mixed: Array, answers: Array, key_counts: Array, index_bits: Array
) -> tuple[list[Array], Array]:
    """Return each table's entries, and the indices of the tables in which some key found no place."""
    table = np.repeat(np.arange(len(key_counts)), key_counts)
    first_entries = starts(2 << index_bits)
    rotated = mixed << np.uint64(HALF_ROTATION) | mixed >> np.uint64(64 - HALF_ROTATION)
    bits = index_bits[table].astype(np.uint64)
    shift = 64 - bits
    first_places = first_entries[table] + (mixed >> shift).astype(np.int64)
    second_places = first_entries[table] + (1 << index_bits[table]) + (rotated >> shift).astype(np.int64)

    holder = np.full(first_entries[-1], _NOBODY, np.int32)
    homeless = np.arange(len(mixed), dtype=np.int32)
    for places in itertools.islice(itertools.cycle([first_places, second_places]), _MOST_ROUNDS):
        if not len(homeless):
            break
        wanted = places[homeless]
        displaced = holder[wanted]
        holder[wanted] = _NOBODY
        np.maximum.at(holder, wanted, homeless)  # Unlike an assignment, it says who wins a tie.
        has_won = holder[wanted] == homeless
        homeless = np.concatenate([homeless[~has_won], displaced[has_won & (displaced != _NOBODY)]])

    entries = np.zeros(len(holder), np.uint64)
    for places, keys in ((first_places, mixed), (second_places, rotated)):
        is_there = holder[places] == np.arange(len(mixed))
        entries[places[is_there]] = keys[is_there] << bits[is_there] | answers[is_there]
    return np.split(entries, first_entries[1:-1]), np.unique(table[homeless])
