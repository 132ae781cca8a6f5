"""What the row kernel reads. Its trees are indexed by *position*: in the order in which it adds them up."""

from __future__ import annotations

from treecomp.compiler.tables import Section, TableGroup, array, number, optional_array, record
from treecomp.forest import Array

KEYS_PER_GROUP = 8  # Made together, one in each lane.
KEYS_PER_LINE = 64  # A row's keys are padded to a multiple of this, since vectors load and store them.
ROWS_PER_BUNDLE = 4  # They share each load of a step, and their sums overlap.
STEPS_PER_GROUP = 8  # Their answers for category sets are the bits of one byte.
KEYS_PER_PAGE = 128  # An index in a byte shuffle has seven bits.

# For each of its keys, the fields of the key's CHANNEL. A key is the bin ORed with `floor`, or `missing`.
KEY_GROUP = record(
    column=("<u4", KEYS_PER_GROUP),
    zero_is_missing=("<u4", KEYS_PER_GROUP),
    first_bound=("<u4", KEYS_PER_GROUP),
    end_bound=("<u4", KEYS_PER_GROUP),
    origin=("<f4", KEYS_PER_GROUP),
    knee=("<f4", KEYS_PER_GROUP),
    shift=("<i4", KEYS_PER_GROUP),
    lowest=("<i4", KEYS_PER_GROUP),
    highest=("<i4", KEYS_PER_GROUP),
    cell_zero=("<i4", KEYS_PER_GROUP),
    missing=("<u4", KEYS_PER_GROUP),
    floor=("<u4", KEYS_PER_GROUP),
    search_steps="<u4",  # The most that any of them needs.
)


class RowBinTables(TableGroup, section=Section.ROW_BINS):
    """After the numeric keys, each set and each answer of a combination has one: 1 to go right, or 0."""

    key_stride: int = number()  # From one row's keys to the next row's.
    set_key_offset: int = number()  # Added to the index of a set's mask, it gives that of its key.
    numeric_count: int = number()  # Without the padding of the last group.
    group_count: int = number()
    groups: Array = array(KEY_GROUP)


# The planes of a step group. Each has a vector for every step.
SLOT_PLANE = 0  # The slot that the step takes the row from, plus 1.
RANK_PLANE = 1  # The rank XOR 0x80, since x86 compares only signed bytes.
FIRST_KEY_PLANE = 2  # Then one for each page of keys: the key's index in that page, or NOT_IN_PAGE.
NOT_IN_PAGE = 0xFF


class SimdTopTables(TableGroup, section=Section.SIMD_TOP):
    tree_group_count: int = number()
    step_group_count: int = number()  # Of each tree group.
    key_chunk_count: int = number()  # A chunk is what one lookup chooses from: see `lookups.py`.
    key_page_count: int = number()
    # [category channel][code][tree group][step group][tree]. A bit for each step, the first one highest:
    # whether its split is a set that sends this code right.
    set_answers: Array = array("u1")
    # Every row reads all of the rest, and then `RowTables.leaves`, so an ensemble fetches those as one piece.
    needed_chunks: Array = array("<u4")  # [tree group][step group]: its keys are in this many first chunks.
    # [tree group][slot // 8][tree]. Bit slot % 8 is 1 if a tail starts at that slot.
    open_slots: Array = array("u1")
    steps: Array = array("u1")  # [tree group][step group][plane][step][tree]


# The node that follows is (next + keys[key]) >> 8. The low byte of `next` is 255 - rank, so a higher key
# carries into the rest and picks the right child. A leaf is its own next node, with a low byte of 0.
ROW_NODE = record(next="<u4", key="<u4")
MAX_ROW_NODES = 1 << 24  # Three bytes of `next` hold a child.
SPARE_LEAF = 0  # What pads a group of trees that descend together.
FIRST_TOP_NODE = 8  # Each tree then has a node for each slot, and the tails' nodes follow.


class RowTables(TableGroup, section=Section.ROW):
    tree_count: int = number()
    slot_count: int = number(default=0)  # Of each tree.
    node_count: int = number()
    has_tails: bool = number(default=False)
    rows_per_pass: int = number()  # So many go through each chunk of trees while it is in the cache.
    leaves: Array = array("u1")  # By node: a value, or the index of a linear leaf. See `in_lanes`.
    nodes: Array = optional_array(ROW_NODE)  # Empty without tails.
    first_leaves: Array = optional_array("<u4")  # By symmetric tree, padded to a tree group: leaf 0's node.
    # [symmetric tree][bit of a leaf's number]: (key << 8) | rank. Empty where the SIMD top has these.
    bit_tests: Array = optional_array("<u4")
