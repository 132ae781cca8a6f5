"""What the SHAP kernel reads. `plan_paths.py` has the words."""

from __future__ import annotations

from enum import IntEnum

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array

POINTS_AT_ONCE = 4  # Each quadrature rule is padded to a multiple of this.
VISIT_KIND_BITS = 3  # A visit is its split's index within the tree, and then this many bits of `Visit`.


class Visit(IntEnum):
    """What the depth-first pass does at a split, by how many of the split's children are leaves."""

    TWO_LEAVES = 0  # It enters and leaves at once.
    ENTER_ONE_LEAF = 1
    ENTER_NO_LEAF = 2
    LEAVE_ONE_LEAF = 3
    LEAVE_NO_LEAF = 4


# In a tree, edge 2 * s + 1 leads to the first child of split s, and the next edge to the second.
EDGE_FIELDS = {
    "mask": "<u4",
    "earlier_edge": "<u4",  # The edge out of the nearest split above on the same column, or 0.
    "first_is_right": "<u2",
}
SHAP_SPLIT = record(
    first_fraction="<f8",  # The first child's part of the cover.
    earlier_fraction="<f8",  # The product of the fractions taken at the splits above on the same column.
    # The expected value is the second child's, plus the children's gap * (offset + scale * pull * known).
    # Two leaves have the same gap at every point, so they are stored as 1 and 0, and these two have the rest.
    scale="<f8",
    offset="<f8",
    second_value="<f8",  # If that child is a leaf.
    player="<u4",
    edge_into="<u4",
    **EDGE_FIELDS,
    slot="<u2",  # Where its values are kept during the pass. Each depth has two, for a pair of siblings.
)
# What interaction values need besides, to follow the features above a split.
PATH_STEP = record(parent_position="<u2", position="<u2", features_above="<u2")
# Their driver takes uint32[1 + columns] as its options: how many features the result has, and then each
# column's *place* among those. A column that is left out has the place after the last.
PLACES = "<u4"
# A *player* is what a split tests: one column, or a combination of columns, which share its gains evenly.
SHARE = record(fraction="<f8", player="<u4", column="<u4")
SHAP_TREE = record(
    first_split="<u4",
    split_count="<u4",
    first_visit="<u4",
    end_visit="<u4",
    first_point="<u4",
    point_count="<u4",
    mean="<f8",
)


class ShapTables(TableGroup, section=Section.SHAP):
    most_splits: int = number()  # Of one tree, like the next two.
    most_points: int = number()
    most_slots: int = number()
    player_count: int = number()
    share_count: int = number()
    shares: Array = array(SHARE)
    trees: Array = array(SHAP_TREE)
    splits: Array = array(SHAP_SPLIT)
    visits: Array = array("<u4")
    leaving_order: Array = array("<u4")  # Each tree's splits, as the visits leave them.
    path_steps: Array = array(PATH_STEP)  # By split, for interaction values.
    points: Array = array("<f8")
    weights: Array = array("<f8")  # By point.
