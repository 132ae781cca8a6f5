"""Fetch members' tables and tree code before they are needed, since a large ensemble fits in no cache."""

from __future__ import annotations

from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import ALIGNMENT, U8
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.tables import KEY_GROUP, RowBinTables, RowTables, SimdTopTables
from treecomp.compiler.table_view import TableView
from treecomp.compiler.tables import SECTION_BYTES, Section

_STREAMS = 4  # Parts of an array that are fetched side by side.
_PREFETCHED_KEY_GROUPS = 5  # The CPU finds the later ones by itself.


def prefetch_tables(f: Function, next_tables: Pointer, later_tables: Pointer, makes_keys: Value) -> None:
    """Start the first links of the chain of cache misses that a member waits for on one row.

    The sections say where the arrays are, so they are fetched one member sooner.
    """
    for offset in range(0, (Section.ROW + 1) * SECTION_BYTES, ALIGNMENT):
        (later_tables + offset).prefetch()

    model = TableView(next_tables, ModelTables)
    model.base_margins.prefetch()
    model.first_trees.prefetch()
    (model.first_trees + model.iteration_count).prefetch()
    row_bins = TableView(next_tables, RowBinTables)
    groups = row_bins.groups
    group_bytes = row_bins.group_count.at_most(_PREFETCHED_KEY_GROUPS) * KEY_GROUP.itemsize
    with f.range(0, makes_keys.select(group_bytes, 0), ALIGNMENT) as group_offset:
        groups.plus_bytes(group_offset).prefetch()


def row_tables(tables: Pointer, row_count: Value) -> tuple[Value, Value]:
    """Return the addresses to fetch for the row kernel: the steps, and for several rows the leaves."""
    top = TableView(tables, SimdTopTables)
    row = TableView(tables, RowTables)
    return top.needed_chunks.address(), (row_count > 1).select(row.nodes.address(), row.leaves.address())


def fetch_for_blocks(
    f: Function, member: Record, tables: Pointer, tree_code: Pointer, unused: Pointer
) -> None:
    """Read a member's tree code and leaves in a few streams, which come much faster than on demand.

    A CPU drops prefetches that come this fast, so these are loads. Storing their union keeps LLVM from
    dropping them.
    """
    leaves = TableView(tables, BlockTables).leaves  # Little comes after them in the tables.
    leaf_bytes = (tables.address() + member.table_bytes - leaves.address()).at_most(member.cold_code_bytes)
    loaded = f.variable(f.constant(0, U8))
    for start, byte_count in (leaves, leaf_bytes), (tree_code, member.cold_code_bytes):
        stream_bytes = byte_count / _STREAMS
        with f.range(0, stream_bytes, ALIGNMENT) as offset:
            for stream in range(_STREAMS):
                loaded.value |= start[stream_bytes * stream + offset]
    unused.cast(U8)[0] = loaded.value
