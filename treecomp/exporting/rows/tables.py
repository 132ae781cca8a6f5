"""The tables by which a library finds labels and members' names."""

from __future__ import annotations

from enum import IntEnum

from treecomp.compiler.tables import record

# One hash table, with linear probing, holds every label and every member's name. It is keyed by a *list* and
# some bytes. Each *owner* has a list for each KeyKind. The owners are the features, and then the ensemble.
SLOT = record(list="<u4", code="<i4", key_start="<u4", key_length="<u4")  # An empty one has NOT_FOUND.
# A feature's codes are by the position of the label. Before them, at NOT_FOUND, is that of an unseen one.
FEATURE = record(null_code="<f8", first_code="<i8", has_labels="<u4", adds_hash="<u4")
FNV_OFFSET = 0x811C9DC5  # Of the hash function, FNV-1a.
FNV_PRIME = 0x01000193


class KeyKind(IntEnum):
    TEXT = 0  # In UTF-8.
    WHOLE_NUMBER = 1  # Its normal form, which is exact however long it is.
    FLOAT = 2  # The bytes of a float64.


# A numeral's *normal form* has a sign, its significant digits, and an exponent: 4200 is "+42e+00002".
EXPONENT_DIGITS = 5
