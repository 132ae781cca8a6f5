"""Call the kernels that make the masks of one group of staged columns."""

from __future__ import annotations

from collections.abc import Mapping

from treecomp.compiler.binning.emit_bins import BINS
from treecomp.compiler.binning.emit_categorical import CATEGORICAL
from treecomp.compiler.binning.emit_masks import MASKS
from treecomp.compiler.binning.emit_prefetch import Prefetcher
from treecomp.compiler.binning.tables import BIN_BITS, NumericTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type
from treecomp.compiler.table_view import TableView


def make_group_masks(
    f: Function,
    config: KernelConfig,
    callees: Mapping[str, str],
    *,
    column_group: Value,
    staged: Pointer,
    row_count: Value,
    masks: Pointer,
    prefetcher: Prefetcher | None = None,
) -> None:
    """Make one group's masks. `f` has the parameter `tables`, and `callees` the kernels' names by stage."""
    tables = f.arguments.tables
    numeric = TableView(tables, NumericTables)
    planes = f.stack(mask_type(config), BIN_BITS + 1)
    first_channels = numeric.first_channels + column_group
    source = {"tables": tables, "staged": staged, "row_count": row_count}
    with f.range(first_channels[0], first_channels[1]) as index:
        channel = numeric.channels + index
        address, stride = prefetcher.ahead_of(column_group, index) if prefetcher else (0, 0)
        ahead = {"ahead_address": address, "ahead_stride": stride}
        f.call(callees["bins"], BINS, **source, **ahead, channel=channel, planes=planes)
        f.call(callees["masks"], MASKS, tables=tables, channel=channel, planes=planes, masks=masks)
    if config.categorical:
        f.call(callees["categorical"], CATEGORICAL, **source, column_group=column_group, masks=masks)
