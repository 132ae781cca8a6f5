"""What the binning kernels read.

Mask 0 is empty. The numeric conditions' masks follow, then the sets', and then the combinations'.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from treecomp.compiler.tables import Section, TableGroup, array, number, record, records
from treecomp.forest import Array

COLUMNS_PER_GROUP = 8  # Gathered together: one cache line of a float64 row.
FIRST_CONDITION_MASK = 1
SPARE_STEPS = 2  # The row kernel may search this many steps in any channel, so bounds are padded for them.

BIN_BITS = 8
MOST_PIVOT_LEVELS = BIN_BITS
FEWEST_PIVOTS = 32  # Of float32: the kernel loads a whole register from the start of each level.
PIVOT_CHUNK = 16  # The same for short keys, and a byte shuffle.
GREATEST_SHORT_KEY = 32766  # Of a value. Infinite bounds and padding have the next one.


class Search(IntEnum):
    """The ways to find a block's bins."""

    COUNT = 0  # Compare with every bound.
    GRID = 1
    PIVOTS = 2


# Up to 255 bounds of one column. A bound is the greatest float64 that goes left at some split.
CHANNEL = record(
    column="<u4",
    zero_is_missing="<u4",
    first_bound="<u4",
    bound_count="<u4",
    first_condition="<u4",
    end_condition="<u4",
    search="<u4",  # The block kernel's.
    # The grid: its scale, and the cells to which it clamps. Some steps of binary search then finish.
    origin="<f4",
    knee="<f4",
    shift="<i4",
    lowest="<i4",
    highest="<i4",
    cell_zero="<i4",  # Its index in `cells`.
    search_steps="<u4",
    # The pivots, and the scale of short keys.
    first_pivot="<u4",
    pivot_levels="<u4",
    key_origin="<f4",
    key_knee="<f4",
    key_shift="<i4",
)

# The kernel makes these masks for each channel, in this order:
#     "the bin's high nibble is at least k", for k from -1 to 16, without the missing values;
#     the same, with the missing values;
#     "its low nibble exceeds k", for k from 0 to 15.
# "At least -1" is there for splits that send every number right, whose rank is -1.
HIGH_NIBBLE_MASKS = 18
LOW_NIBBLE_MASKS = 16
# Byte offsets into those masks. The condition's mask is high[1] | (high[0] & low).
CONDITION = record(high="<u2", low="<u2")


def make_conditions(rank: Array, missing_goes_right: Array, mask_bytes: int) -> Array:
    high_nibble, low_nibble = np.divmod(rank, 16)
    high_mask = np.where(missing_goes_right, HIGH_NIBBLE_MASKS, 0) + 1 + high_nibble
    low_mask = 2 * HIGH_NIBBLE_MASKS + low_nibble
    return records(CONDITION, len(rank), high=high_mask * mask_bytes, low=low_mask * mask_bytes)


def read_conditions(conditions: Array, mask_bytes: int) -> tuple[Array, Array]:
    """Return what `make_conditions` was given."""
    high_mask = conditions["high"].astype(np.int32) // mask_bytes
    missing_goes_right = high_mask >= HIGH_NIBBLE_MASKS
    high_nibble = high_mask - np.where(missing_goes_right, HIGH_NIBBLE_MASKS, 0) - 1
    low_nibble = conditions["low"].astype(np.int32) // mask_bytes - 2 * HIGH_NIBBLE_MASKS
    return 16 * high_nibble + low_nibble, missing_goes_right


class NumericTables(TableGroup, section=Section.NUMERIC):
    rounds_input: bool = number()  # To float32. The bounds allow for it, so only ties need to know.
    first_channels: Array = array("<u4")  # By group of columns, and one more.
    channels: Array = array(CHANNEL)
    cells: Array = array("u1")  # By channel and grid cell: how many bounds lie in lower cells.
    bounds: Array = array("<f8")  # By channel, each padded with infinities.
    pivots: Array = array("u1")  # By channel. See `plan_pivots.py`.
    conditions: Array = array(CONDITION)


# A value's category key is its category plus FIRST_KEY, or one of the other two. Keys may be far apart, so
# those in some set are numbered without gaps: these are the codes. The first two keys are their own codes.
OTHER_KEY = 0
MISSING_KEY = 1
FIRST_KEY = 2
SETS_PER_WORD = 64
WORDS_AT_ONCE = 4  # The block kernel loads so many of a code's words, so the last code's are padded.

CATEGORY_CHANNEL = record(
    column="<u4",
    category_end="<u4",  # Its sets hold only categories below this.
    # With no steps, `codes` has the code of every key. Otherwise it has the known keys in order, and a code
    # is the position that a binary search of this many steps finds.
    search_steps="<u4",
    first_code="<u4",
    code_count="<u4",
    first_word="<u4",
    word_count="<u4",
    first_mask="<u4",
)


class CategoricalTables(TableGroup, section=Section.CATEGORICAL):
    rounds_input: bool = number()  # To float32.
    least_category: float = number("<f8")
    channel_count: int = number()
    first_channels: Array = array("<u4")  # By group of columns, and one more.
    channels: Array = array(CATEGORY_CHANNEL)
    codes: Array = array("<u4")
    # uint64[channel][code][word]. Bit b is 1 if set 64 * word + b sends that code right.
    set_words: Array = array("<u8")


class SplitConditions(NamedTuple):
    """For each split, how the kernels tell that a row goes right. The other planners read this."""

    column: Array
    mask: Array  # The index of the mask that holds those rows of a block.
    channel: Array  # Among the numeric or the categorical ones.
    rank: Array  # The bin that a number must exceed; -1 if every number does, and 0 for a set.
