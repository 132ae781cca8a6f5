"""The neutral model that every importer makes and every kernel's planner reads."""

from treecomp.forest.arrays import Array, positions, starts
from treecomp.forest.kinds import ZERO_BAND, Link, Precision, SplitKind, Summation
from treecomp.forest.schema import Classes, Label, Labels, Schema
from treecomp.forest.trees import Forest

__all__ = [
    "ZERO_BAND",
    "Array",
    "Classes",
    "Forest",
    "Label",
    "Labels",
    "Link",
    "Precision",
    "Schema",
    "SplitKind",
    "Summation",
    "positions",
    "starts",
]
