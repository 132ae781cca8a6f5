"""What the block kernel reads."""

from __future__ import annotations

from treecomp.compiler.tables import Section, TableGroup, array, number, optional_array, record
from treecomp.forest import Array

TREE = record(
    first_leaf="<u4",  # The index of its leaf number 0, in `leaves` and in `tail_roots`.
    # The tree code's plane of open leaves is 0 for leaf 0. This is -1 if that leaf is open, and otherwise 0.
    open_inversion="<i4",
)
# Where a chunk of trees starts: its function in the tree code, and its leaves.
CHUNK = record(code_offset="<u4", first_leaf="<u4")
# A split of a tail. A child is an index in `tail_nodes`, or ~(a leaf number).
TAIL_NODE = record(mask="<u4", left="<i4", right="<i4")


class BlockTables(TableGroup, section=Section.BLOCK):
    tree_count: int = number()
    leaf_count: int = number()  # With any padding.
    is_fetched_ahead: bool = number()  # See `emit_prefetch.py`, for the next too.
    is_fetched_slowly: bool = number()
    most_tile_blocks: int = number()  # See `plan_tiles.py`.
    trees: Array = array(TREE)
    chunks: Array = array(CHUNK)  # And one more.
    bit_masks: Array = optional_array("<u4")  # [symmetric tree][bit of a leaf's number]: its mask's offset.
    tail_roots: Array = optional_array("<i4")  # By leaf: for an open one, the first node of its tail.
    tail_nodes: Array = optional_array(TAIL_NODE)
    leaves: Array = array("u1")  # Values, leaf numbers or indices of linear leaves. See `plan_leaves.py`.
