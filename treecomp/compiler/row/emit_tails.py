"""Descend one row's tails, node by node, in the trees of a chunk where its top ended at a split."""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I64, U8, U32
from treecomp.compiler.llvm.values import Value, union
from treecomp.compiler.row.tables import SPARE_LEAF, RowBinTables, RowTables
from treecomp.compiler.table_view import TableView

CHUNK_TREES = 256
PADDED_CHUNK_TREES = CHUNK_TREES + 16  # Room for the spare tree, and for lists that overrun their ends.

_SPARE_TREE = CHUNK_TREES
_LOCKSTEP_TREES = 10  # More would not fit in x86's registers.
_LEVELS_AT_ONCE = 2  # Between two tests of whether all those trees are at a leaf.


def descend_tails(
    f: Function, row: Value, node_of_tree: Pointer, waiting: Pointer, waiting_count: Value, leaves: Pointer
) -> None:
    """Take the waiting trees to their leaves, several in lockstep. A spare tree pads the last few."""
    tables = f.arguments.tables
    keys = f.arguments.keys + row * TableView(tables, RowBinTables).key_stride
    nodes = TableView(tables, RowTables).nodes
    node_of_tree[_SPARE_TREE] = SPARE_LEAF
    waiting.fill(waiting_count, PADDED_CHUNK_TREES - CHUNK_TREES, _SPARE_TREE)

    with f.range(0, waiting_count, _LOCKSTEP_TREES) as first:
        trees = waiting + first
        node_indices = [f.variable(node_of_tree[trees[lane]].to(I64)) for lane in range(_LOCKSTEP_TREES)]
        with f.loop() as loop:
            for _ in range(_LEVELS_AT_ONCE):
                for index in node_indices:
                    node = nodes.at(index.value)
                    index.value = ((keys[node.load("key")].to(U32) + node.load("next")) >> 8).to(I64)
            low_bytes = [nodes.at(index.value).field("next").cast(U8)[0] for index in node_indices]
            loop.break_unless(union(low_bytes) != 0)
        for lane, index in enumerate(node_indices):
            node_of_tree[trees[lane]] = index.value.to(U32)
            (leaves + index.value).prefetch()
