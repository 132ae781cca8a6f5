"""From a staged numeric column to one channel's bins, as bit planes.

Plane k is the mask of the rows whose bin has bit k. One more mask holds the rows whose value is missing:

    values  1 7 3 NaN      bins  0 2 1 -      plane 0  0 0 1 0      plane 1  0 1 0 0      missing  0 0 0 1
"""

from __future__ import annotations

from treecomp.compiler.binning.emit_gather import staged_column
from treecomp.compiler.binning.emit_grid import by_grid
from treecomp.compiler.binning.emit_permutes import by_permutes
from treecomp.compiler.binning.emit_prefetch import Ahead
from treecomp.compiler.binning.emit_search import BinSearch, by_counting
from treecomp.compiler.binning.emit_shuffles import by_shuffles
from treecomp.compiler.binning.tables import BIN_BITS, CHANNEL, NumericTables, Search
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, U8, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type, transpose
from treecomp.compiler.table_view import TableView
from treecomp.forest import ZERO_BAND

BINS = Signature(
    tables=POINTER,
    channel=PointerTo(CHANNEL),
    staged=PointerTo(F64),  # The group of columns that has the channel's.
    row_count=I64,
    ahead_address=I64,  # Like the next, of an `Ahead`.
    ahead_stride=I64,
    planes=PointerTo(U8, no_alias=True),  # The result: BIN_BITS planes, and the mask of missing values.
)


@defines(BINS)
def emit_bins(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    channel = args.channel.at(0)
    padded_rows = args.row_count.rounded_up(config.mask_bytes)
    planes = args.planes.cast(mask_type(config))  # It holds the bins as bytes first.
    values = _with_missing_as_nan(f, config, channel, padded_rows)
    numeric = TableView(args.tables, NumericTables)
    ahead = Ahead(args.ahead_address, args.ahead_stride)
    search = BinSearch(f, config, numeric, channel, values, padded_rows, args.planes, ahead)
    _search(search)

    missing = search.missing.value.view(mask_type(config))
    for bit, plane in enumerate(transpose([planes[index] for index in range(BIN_BITS)])):
        planes[bit] = plane & ~missing
    planes[BIN_BITS] = missing


def _search(search: BinSearch) -> None:
    f = search.f
    lookup = search.config.lookup
    method = search.channel.search
    needs_grid = f.variable(method == Search.GRID)
    if lookup is not Lookup.VPERMI2:
        with f.when(method == Search.COUNT):
            by_counting(search)
    if lookup is not Lookup.LOADS:
        with f.when(method == Search.PIVOTS):
            needs_grid.value = by_permutes(search) if lookup is Lookup.VPERMI2 else by_shuffles(search)
    with f.when(needs_grid.value):
        by_grid(search)


def _with_missing_as_nan(f: Function, config: KernelConfig, channel: Record, padded_rows: Value) -> Pointer:
    """Return the channel's staged column, or a copy with NaN for zero if zero is a missing value."""
    column = staged_column(config, f.arguments.staged, channel.column)
    copy = f.stack(F64, config.block_rows)
    zero_is_missing = channel.zero_is_missing != 0
    with f.when(zero_is_missing), f.range(0, padded_rows, 8) as row:
        values = column.load_vector(row, 8)
        copy.store_vector(row, (abs(values) > ZERO_BAND).select(values, float("nan")))
    return Pointer.from_address(zero_is_missing.select(copy.address(), column.address()), F64)
