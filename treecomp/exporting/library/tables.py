"""The records in a library's tables, and the functions that its objects have among themselves."""

from __future__ import annotations

from enum import IntEnum

from treecomp.compiler.tables import record

# One hash table, with linear probing, holds every label and every member's name. It is keyed by a *list* and
# some bytes. Each *owner* has a list for each KeyKind. The owners are the features, and then the ensemble.
SLOT = record(list="<u4", code="<i4", key_start="<u4", key_length="<u4")  # An empty one has NOT_FOUND.
FNV_OFFSET = 0x811C9DC5  # Of the hash function, FNV-1a.
FNV_PRIME = 0x01000193


class KeyKind(IntEnum):
    TEXT = 0  # In UTF-8.
    WHOLE_NUMBER = 1  # Its normal form, which is exact however long it is.
    FLOAT = 2  # The bytes of a float64.


# A numeral's *normal form* has a sign, its significant digits, and an exponent: 4200 is "+42e+00002".
EXPONENT_DIGITS = 5

NO_ARRAY = -1
# How a member reads a feature of the row. The offsets are into one array of float64, and what is at each has
# `code_count` values and then a NaN.
READING = record(
    feature="<i8",
    source="<i8",  # The staged column that has this feature unchanged.
    first_key="<i8",  # Of sorted values to search for the row's. With NO_ARRAY, that is itself the index.
    first_code="<i8",  # Of the member's own codes, by that index. With NO_ARRAY the value stays as it is.
    code_count="<i8",
    missing_value="<f8",  # What becomes NaN after that; NaN if nothing does.
)
