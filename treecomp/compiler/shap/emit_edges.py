"""Edge masks: the rows that agree with every split on an edge's feature, down to that edge."""

from __future__ import annotations

from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.values import Value


def store_edge_masks(edge_masks: Pointer, index: Value, split: Record, goes_right: Value) -> None:
    """Store those of a split with EDGE_FIELDS, after those above it. Edge 0 must have all rows."""
    agreeing = edge_masks[split.earlier_edge]
    goes_second = goes_right ^ (-split.first_is_right).to(goes_right.type.scalar)
    edge_masks[index * 2 + 1] = agreeing & ~goes_second
    edge_masks[index * 2 + 2] = agreeing & goes_second
