"""Fetch the input ahead of the gather, a few cache lines at a time during the searches for bins.

Fetched all at once, the lines would fill the CPU's queue of cache misses, and it would wait for them.
"""

from __future__ import annotations

from typing import NamedTuple

from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP, NumericTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import ALIGNMENT, F64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import TableView

_NARROW_ROW_BYTES = 256
# A search fetches one line for this many rows, so the searches of a group fetch one for each row.
_ROWS_PER_LINE = COLUMNS_PER_GROUP


class Ahead(NamedTuple):
    """The lines that one channel's search fetches. With a stride of 0 it fetches none."""

    address: Value
    stride: Value

    def fetch(self, f: Function, first_row: Value, row_count: int) -> None:
        """Fetch the lines that go with these rows of the search."""
        with f.when(self.stride != 0):
            first = Pointer.from_address(self.address + first_row / _ROWS_PER_LINE * self.stride)
            for line in range(row_count // _ROWS_PER_LINE):
                first.plus_bytes(self.stride * line).prefetch()


def _chosen(condition: Value, then: Ahead, otherwise: Ahead) -> Ahead:
    return Ahead(*map(condition.select, then, otherwise))


class Prefetcher:
    """For narrow rows it fetches the next block in order, and for other input the next group of columns."""

    def __init__(self, f: Function, config: KernelConfig, first_row: Value, column_count: Value) -> None:
        """Emit into `f`, which has the driver's parameters."""
        self._args = f.arguments
        self._config = config
        self._first_row = first_row
        self._column_count = column_count
        self._first_channels = TableView(self._args.tables, NumericTables).first_channels
        group_count = column_count.rounded_up(COLUMNS_PER_GROUP) / COLUMNS_PER_GROUP
        self._channel_count = self._first_channels[group_count].to(first_row.type)

    def ahead_of(self, group: Value, channel: Value) -> Ahead:
        row_bytes = self._args.columns.at(0).stride
        is_narrow = row_bytes <= _NARROW_ROW_BYTES
        narrow = self._in_next_block(channel)
        wide = self._in_next_group(group, channel)
        by_rows = _chosen(is_narrow, narrow, wide)
        return _chosen(row_bytes > F64.itemsize, by_rows, self._in_later_column(group, channel))

    def _in_later_column(self, group: Value, channel: Value) -> Ahead:
        """Return a contiguous column of the next group. The next block's first group follows the last."""
        position = channel - self._first_channels[group].to(channel.type)
        is_last = (group + 1) * COLUMNS_PER_GROUP >= self._column_count
        index = (~is_last).select((group + 1) * COLUMNS_PER_GROUP, 0) + position
        row = is_last.select(self._first_row + self._config.block_rows, self._first_row)
        column = self._args.columns.at(index.at_most(self._column_count - 1))
        is_wanted = (position < COLUMNS_PER_GROUP) & (row < self._args.row_count)
        return Ahead(
            column.address + row * column.stride, is_wanted.select(column.stride * _ROWS_PER_LINE, 0)
        )

    def _in_next_block(self, channel: Value) -> Ahead:
        column = self._args.columns.at(0)
        next_row = self._first_row + self._config.block_rows
        even_stride = column.stride * _ROWS_PER_LINE / self._channel_count
        stride = even_stride.at_most(ALIGNMENT)
        offset = channel * stride * (self._config.block_rows // _ROWS_PER_LINE)
        address = column.address + next_row * column.stride + offset
        return Ahead(address, (next_row < self._args.row_count).select(stride, 0))

    def _in_next_group(self, group: Value, channel: Value) -> Ahead:
        end_column = ((group + 2) * COLUMNS_PER_GROUP).at_most(self._column_count)
        column = self._args.columns.at(end_column - 1)
        row_count = (self._args.row_count - self._first_row).at_most(self._config.block_rows)
        rows_per_channel = row_count.rounded_up(self._config.mask_bytes) / _ROWS_PER_LINE
        row = self._first_row + (channel - self._first_channels[group].to(channel.type)) * rows_per_channel
        return Ahead(
            column.address + row * column.stride, (row < self._args.row_count).select(column.stride, 0)
        )
