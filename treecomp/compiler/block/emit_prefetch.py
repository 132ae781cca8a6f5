"""Fetch the next chunk's tree code and leaves during this chunk's sums, if a model outgrows the cache.

A CPU fetches code from beyond its second-level cache much more slowly than it runs it, while the sums leave
memory idle. It drops prefetches that come too fast, so they are spread over all the blocks of a tile.
"""

from __future__ import annotations

from typing import NamedTuple

from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.types import ALIGNMENT, I64, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import TableView
from treecomp.compiler.tables import record

# What to fetch while some trees are summed. Both counts are 0 for a model that stays in the cache.
AHEAD = record(code_address="<i8", code_bytes="<i8", first_leaf="<i8", leaf_count="<i8")
_FEWEST_PACED_ROWS = 128  # Fetching any slower would take longer than a whole block does.


class PlaceInTile(NamedTuple):
    block: Value
    block_count: Value


def find_ahead(
    f: Function, config: KernelConfig, first_tree: Value, tree_count: Value, place: PlaceInTile
) -> Pointer:
    """Return an AHEAD with the share of the next chunk that falls to these trees and this block.

    `f` has the driver's parameters. Chunk 0 follows the last.
    """
    block = TableView(f.arguments.tables, BlockTables)
    ahead = f.stack(AHEAD, 1)
    ahead.at(0).store(code_bytes=0, leaf_count=0)
    with f.when(block.is_fetched_ahead != 0):
        next_tree = (first_tree | (config.chunk_trees - 1)) + 1
        next_chunk = block.chunks + (next_tree < block.tree_count).select(next_tree / config.chunk_trees, 0)
        first_share = place.block * config.chunk_trees + (first_tree & (config.chunk_trees - 1))

        def share_of(field: str) -> tuple[Value, Value]:
            start, end = (getattr(next_chunk.at(index), field) for index in (0, 1))
            share = _divided_up(end - start, place.block_count * config.chunk_trees)
            return start + first_share * share, tree_count * share

        code_offset, code_bytes = share_of("code_offset")
        first_leaf, leaf_count = share_of("first_leaf")
        code_address = f.arguments.tree_code.address() + code_offset
        ahead.at(0).store(
            code_address=code_address, code_bytes=code_bytes, first_leaf=first_leaf, leaf_count=leaf_count
        )
    return ahead


class Prefetcher:
    """Fetches an AHEAD in equal steps: `steps_per_rows` for each `rows_at_once` rows that are summed."""

    def __init__(
        self, f: Function, config: KernelConfig, leaves: Pointer, rows_at_once: int, steps_per_rows: Index = 1
    ) -> None:
        """Emit into a function with the parameters of `SUM`."""
        ahead = f.arguments.ahead.at(0)
        step_count = f.arguments.row_count.rounded_up(rows_at_once) / rows_at_once * steps_per_rows
        byte_counts = ahead.code_bytes, ahead.leaf_count * leaves.element.itemsize
        self._f = f
        # A short block's sums would outrun main memory, so it asks for each line several times.
        is_slow = TableView(f.arguments.tables, BlockTables).is_fetched_slowly != 0
        slow_stride = f.arguments.row_count.at_least(_FEWEST_PACED_ROWS) * ALIGNMENT / config.block_rows
        self._stride = is_slow.select(slow_stride, ALIGNMENT)
        self._is_needed = (ahead.code_bytes | ahead.leaf_count) != 0
        self._step_bytes = [_divided_up(count, step_count) for count in byte_counts]
        self._addresses = f.variable(ahead.code_address), f.variable((leaves + ahead.first_leaf).address())

    def step(self) -> None:
        with self._f.when(self._is_needed):
            for address, step_bytes in zip(self._addresses, self._step_bytes, strict=True):
                with self._f.range(0, step_bytes, self._stride) as offset:
                    Pointer.from_address(address.value + offset).prefetch()
                address.value += step_bytes


def _divided_up(count: Value, divisor: Value) -> Value:
    """Divide in 32 bits, which many CPUs do several times as fast as 64."""
    return ((count + divisor - 1).to(U32) / divisor.to(U32)).to(I64)
