"""A cuckoo table gives the answers of its own keys, and of no other."""

import numpy as np
import pytest

from treecomp.compiler.combinations.plan_cuckoo import build_tables
from treecomp.compiler.combinations.tables import HALF_ROTATION
from treecomp.forest import starts

WORD = (1 << 64) - 1
RANDOM = np.random.default_rng(0)
KEYS = {
    "random": [RANDOM.integers(WORD, size=size, dtype=np.uint64) for size in (0, 1, 2, 57, 58, 115, 5000)],
    "consecutive": [np.arange(size, dtype=np.uint64) for size in (1, 230, 3000)],
    # Multiplying moves no bit down, so the second half sees no difference between these.
    "only high bits": [np.arange(size, dtype=np.uint64) << np.uint64(50) for size in (9, 900)],
}


def look_up(tables, number, key):
    bits = int(tables.index_bits[number])
    mixed = key * int(tables.multipliers[number]) & WORD
    rotated = (mixed << HALF_ROTATION | mixed >> (64 - HALF_ROTATION)) & WORD
    answers = 0
    for half, indexed in enumerate((mixed, rotated)):
        entry = int(tables.entries[tables.first_entries[number] + (half << bits) + (indexed >> (64 - bits))])
        if (difference := entry ^ (indexed << bits & WORD)) < 1 << bits:
            answers |= difference
    return answers


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("most_answers", [1, 255])
def test_lookups(kind, most_answers):
    key_lists = KEYS[kind]
    keys = np.concatenate(key_lists)
    answers = (np.arange(len(keys)) % most_answers + 1).astype(np.uint8)
    key_start = starts([len(each) for each in key_lists])
    tables = build_tables(keys, answers, key_start)
    assert len(tables.entries) <= 20 * len(keys) + 512 * len(key_lists)
    for number, own_keys in enumerate(key_lists):
        wanted = dict(zip(own_keys.tolist(), answers[key_start[number] :].tolist(), strict=False))
        neighbours = [key ^ 1 << bit for key in list(wanted)[:20] for bit in range(64)]
        for key in [0, WORD, *wanted, *neighbours]:
            assert look_up(tables, number, key) == wanted.get(key, 0)
