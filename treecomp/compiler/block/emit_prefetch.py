"""Fetch the next chunk's tree code during this chunk's sums, where the code outgrows the second-level cache.

A CPU fetches code from beyond that cache much more slowly than it runs it, while the sums leave memory idle.
Symmetric trees have no tree code. Their leaves are fetched in the same way, since the rows would meet most.
"""

from __future__ import annotations

from typing import NamedTuple

from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import ALIGNMENT, I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import TableView

_MOST_CACHED_CODE_BYTES = 1 << 20
_MOST_FETCHED_TREE_BYTES = 8 << 10  # Of leaves. A block would meet only some of a larger tree's.
_LINES_PER_STEP = 2


class CodeAhead(NamedTuple):
    address: Value
    bytes_per_tree: Value  # For each tree that is summed. It is 0 if the tree code stays in the cache.


def tree_code_ahead(
    config: KernelConfig, tables: Pointer, tree_code: Pointer, first_tree: Value
) -> CodeAhead:
    """Return what to fetch while a chunk's trees are summed, from that one on. Chunk 0 follows the last."""
    if config.symmetric:
        return CodeAhead(tree_code.address(), first_tree.like(0))
    block = TableView(tables, BlockTables)
    last_chunk = (block.tree_count - 1) / config.chunk_trees
    chunk = first_tree / config.chunk_trees
    next_start = block.chunk_offsets[(chunk < last_chunk).select(chunk + 1, 0)].to(I64)

    # The tables do not say where the last chunk ends, but neighbours are much alike.
    measured_end = (chunk + 1).at_most(last_chunk)
    measured_start = (measured_end - 1).at_least(0)
    chunk_bytes = (block.chunk_offsets[measured_end] - block.chunk_offsets[measured_start]).to(I64)
    stays_in_cache = block.chunk_offsets[last_chunk].to(I64) <= _MOST_CACHED_CODE_BYTES
    bytes_per_tree = (~stays_in_cache).select(chunk_bytes / config.chunk_trees, 0)
    offset = (first_tree - chunk * config.chunk_trees) * bytes_per_tree
    return CodeAhead(tree_code.address() + next_start + offset, bytes_per_tree)


def leaves_ahead(config: KernelConfig, tables: Pointer, chunk_leaves: Pointer) -> CodeAhead:
    """Return what to fetch for symmetric trees, whose leaves start there. None exceeds `symmetric_depth`."""
    leaf_bytes = chunk_leaves.element.itemsize
    tree_bytes = leaf_bytes << config.symmetric_depth
    leaf_count = TableView(tables, BlockTables).leaf_count
    pays = (leaf_count * leaf_bytes > _MOST_CACHED_CODE_BYTES) & (tree_bytes <= _MOST_FETCHED_TREE_BYTES)
    address = chunk_leaves.address() + config.chunk_trees * tree_bytes
    return CodeAhead(address, pays.select(address.like(tree_bytes), 0))


class CodePrefetcher:
    """It takes a step each time that one tree's leaves are added to `rows_at_once` rows."""

    def __init__(self, f: Function, config: KernelConfig, ahead: CodeAhead, rows_at_once: int) -> None:
        steps_per_tree = config.block_rows // rows_at_once
        self._f = f
        self._step_bytes = (ahead.bytes_per_tree / steps_per_tree).at_most(_LINES_PER_STEP * ALIGNMENT)
        self._address = f.variable(ahead.address)

    def step(self) -> None:
        with self._f.when(self._step_bytes != 0):
            for line in range(_LINES_PER_STEP):
                Pointer.from_address(self._address.value + line * ALIGNMENT).prefetch()
            self._address.value += self._step_bytes


def finish_fetching(
    f: Function, config: KernelConfig, ahead: CodeAhead, tree_count: Value, row_count: Value
) -> None:
    """Fetch the share of the rows that a short block lacks: it takes fewer steps, but runs all the code."""
    byte_count = tree_count * ahead.bytes_per_tree
    fetched_bytes = byte_count * row_count / config.block_rows
    with f.range(fetched_bytes, byte_count, ALIGNMENT) as offset:
        Pointer.from_address(ahead.address + offset).prefetch()
