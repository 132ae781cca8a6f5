"""What the kernels for combinations read."""

from __future__ import annotations

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array

# A table has two halves, each of 2 ** index_bits entries. The first is indexed by the high bits of a
# *mixed* key, which is the key times an odd number. The second takes that rotated by HALF_ROTATION bits.
# An entry is the number that indexed it, shifted left by `index_bits`, with the answers in their place.
# The bits that it loses are those of the index, so no other key can match. An empty entry is 0.
HALF_ROTATION = 32
COMBINATION = record(
    start="<u8",  # The mixed key before any part is added.
    first_entry="<u4",
    index_bits="<u4",
    first_hash="<u4",
    end_hash="<u4",
    first_test="<u4",
    end_test="<u4",
    unknown_answers="<u4",  # Entries hold their answers XORed with these.
)
# A hash adds `weight` times itself plus 2 ** 31, modulo 2 ** 32. A test adds `weight` if the value
# exceeds `bound`, once it is XORed with `sign`. NaN never does, so a part that NaN passes is stored negated.
PART = record(zero="<u8", weight="<u8", sign="<u8", bound="<f8", column="<u4", combination="<u4")


class CombinationTables(TableGroup, section=Section.COMBINATIONS):
    count: int = number()
    first_mask: int = number()  # Each combination has one for each bit of its answers.
    combinations: Array = array(COMBINATION)
    hashes: Array = array(PART)
    tests: Array = array(PART)
    entries: Array = array("<u8")
