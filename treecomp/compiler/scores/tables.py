"""Linear leaves: in place of one value, a constant plus a multiple of each of some columns."""

from __future__ import annotations

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array

# `fallback` is the leaf's value where any of its terms' columns is missing.
LINEAR_LEAF = record(constant="<f8", fallback="<f8", first_term="<u4", end_term="<u4")
TERM = record(coefficient="<f8", column="<u4")


class LinearTables(TableGroup, section=Section.LINEAR):
    zero_band: float = number("<f8")  # Terms read a value of at most this size as zero. Negative for none.
    leaves: Array = array(LINEAR_LEAF)
    terms: Array = array(TERM)
