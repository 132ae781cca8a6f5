"""What the walk kernel reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array, Precision

# One way to turn a column into keys. NaN is missing, as is any value of at most `missing_band` in size.
# Those get `missing_key`. Reading 0 is for leaves: it gives every value the least.
# One with a `category_end` looks its keys up instead, by a value's category key. See `plan_sets.py`.
READING = record(missing_band="<f8", missing_key="<u8", column="<u4", category_end="<u4", first_key="<u4")
LINK_BITS = 32
LANES = 8  # The rows of a *group*, whose keys of one reading are neighbours.
MOST_BATCH_ROWS = 128
# Its values are those in `leaves` that no earlier tree has.
WALKED_TREE = record(
    root="<u4", node_count="<u4", first_value="<u4", value_count="<u4", lockstep_levels="<u4"
)


def key_dtype(precision: Precision) -> np.dtype[Any]:
    """Return the keys' dtype. It is unsigned, since x86 can add such a comparison's outcome as a carry."""
    return np.dtype(f"<u{np.dtype(precision).itemsize}")


def node_record(precision: Precision) -> np.dtype[Any]:
    """Return a node's dtype. A row goes right if its key exceeds `bound`; that child follows the left one.

    `link` has the reading in its high bits, and the distance to the left child in its low ones. A leaf has
    the link 0, so it leads to itself. Its `bound` is where its values start in `leaves`.
    """
    return record(bound=key_dtype(precision), link="<u4")


class WalkTables(TableGroup, section=Section.WALK):
    tile_rows: int = number()
    batch_rows: int = number()  # That go down together. Their keys stay in the first-level cache.
    reading_count: int = number()
    distance_bits: int = number()  # Of a link.
    leaf_width: int = number()
    first_readings: Array = array("<u4")  # By group of columns, and one more.
    readings: Array = array(READING)
    rounds_input: bool = number()  # As in `CategoricalTables`, like the next.
    least_category: float = number("<f8")
    category_keys: Array = array("<u4")  # [reading][category key]
    trees: Array = array(WALKED_TREE)
    nodes: Array = array("u1")  # Of `node_record`.
    leaves: Array = array("u1")  # [distinct leaf][output]: values, or the trainer's numbers.
