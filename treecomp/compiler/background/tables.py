"""What the background kernel reads."""

from __future__ import annotations

from treecomp.compiler.shap.tables import EDGE_FIELDS
from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array

WORD_BITS = 16  # Of an index or a pattern, and so the lanes of a line. A deep leaf's have several words.
PATTERNS_AT_ONCE = 32  # Lists of patterns are followed by room for so many.
TABLE_LANES = 8
DEEP = 0  # The index of the deep leaves' DEPTH.

SPLIT = record(**EDGE_FIELDS)
TREE = record(first_split="<u4", split_count="<u4", first_group="<u4", end_group="<u4")
GROUP = record(
    lane_bits=("<u2", WORD_BITS),  # By lane: the bits of an index that are about its feature.
    first_word="<u4",  # In `edges` and `columns`.
    word_count="<u4",
    first_leaf="<u4",
    end_leaf="<u4",
    lane_count="<u4",
    is_deep="<u4",
)
LEAF = record(
    value="<f8",
    path_bits="<u2",  # The bits of an index that are on its path.
    reaching_index="<u2",  # What those are in a row that reaches it.
    lanes="<u2",  # A bit for each feature of its path.
    depth="<u2",  # How many those are.
)
# The constants for leaves of one depth. But for deep leaves, they make every sum a whole number below 2**53.
# No sum is rounded then, so either method gives the same bits, and each batch may choose the quicker.
DEPTH = record(
    quanta="<f8",  # In a weight of 1. Weights are rounded to whole quanta.
    denominator="<i8",  # Of all Shapley weights, which are stored multiplied by it.
    first_pair_weight="<u4",
    pair_stride="<u4",
    first_size_weight="<u4",
)

# The driver's options: the background's patterns for a range of groups. The addresses are of arrays.
PIECE = record(
    first_group="<i8",
    end_group="<i8",
    lists="<i8",  # A LIST for each of those groups' leaves.
    patterns="<i8",  # uint16
    weights="<i8",  # float64, by pattern, in quanta.
    deep_patterns="<i8",  # uint16[word][row], for each deep leaf.
    row_weights="<i8",  # float64. They add up to at most a half.
    total_weight="<f8",
    row_count="<i8",
    # Until this reaches `row_count`, the driver's rows are the background's next ones, and it has no results.
    reduced_rows="<i8",
)
# At first a list starts where there is room for all its patterns. The last rows close the gaps.
LIST = record(start="<i8", count="<i8")


class BackgroundTables(TableGroup, section=Section.BACKGROUND):
    tile_rows: int = number()  # The most that go through the groups together.
    most_splits: int = number()  # Of a tree.
    most_words: int = number()  # Of a group, like the next.
    most_index_bits: int = number()
    tree_count: int = number()
    group_count: int = number()
    trees: Array = array(TREE)
    splits: Array = array(SPLIT)
    groups: Array = array(GROUP)  # In the order of `trees`.
    leaves: Array = array(LEAF)
    edges: Array = array("<u4")  # [word][bit]. A bit of an index is 1 in the rows outside that edge's mask.
    columns: Array = array("<u4")  # [word][lane]. A spare lane has the column after the last.
    depths: Array = array(DEPTH)
    # [a + 1][b + 1] is a! b! / (a + b + 1)!: the chance that a feature comes after a others and before b.
    pair_weights: Array = array("<f8")
    size_weights: Array = array("<i8")  # [s][lane]: W(k - 1) + W(k), where k is s plus the lane's set bits.
