"""What the walk kernel reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array, Precision

# One way to turn a column into keys. A missing value gets the greatest key, or else the least.
READING = record(column="<u4", zero_is_missing="<u4", missing_goes_right="<u4")
LINK_BITS = 32
LANES = 8  # Walkers that go down together.
WALKED_TREE = record(root="<u4", node_count="<u4", lockstep_levels="<u4")


def key_dtype(precision: Precision) -> np.dtype[Any]:
    """Return the keys' dtype. It is unsigned, since x86 can add such a comparison's outcome as a carry."""
    return np.dtype(f"<u{np.dtype(precision).itemsize}")


def node_record(precision: Precision) -> np.dtype[Any]:
    """Return a node's dtype. A row goes right if its key exceeds `bound`; that child follows the left one.

    `link` has the reading in its high bits, and the distance to the left child in its low ones. A leaf has
    the link 0 and the greatest bound, so that it leads to itself.
    """
    return record(bound=key_dtype(precision), link="<u4")


class WalkTables(TableGroup, section=Section.WALK):
    tile_rows: int = number()
    reading_count: int = number()
    distance_bits: int = number()  # Of a link.
    leaf_width: int = number()
    first_readings: Array = array("<u4")  # By group of columns, and one more.
    readings: Array = array(READING)
    trees: Array = array(WALKED_TREE)
    nodes: Array = array("u1")  # Of `node_record`.
    leaves: Array = array("u1")  # [node][output of a leaf]: values, or the trainer's numbers.
