"""Find bins by grid: a value's cell says where to start, and a step or two of binary search finishes."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.compiler.binning.emit_search import NARROW_LANES, BinSearch, scaled, search_step
from treecomp.compiler.llvm.pointers import Index, Record
from treecomp.compiler.llvm.types import I32, I64, U8
from treecomp.compiler.llvm.values import Value

GRID_FIELDS = "origin", "knee", "shift", "lowest", "highest"
_ROWS_AT_ONCE = 8  # Their searches overlap in the CPU.


def load_grid(record: Record) -> list[Value]:
    return [record.load(name) for name in GRID_FIELDS]


def grid_cell(narrow: Value, grid: Sequence[Value]) -> Value:
    """Map float32 values to cells, in order. NaN goes to one of the ends."""
    origin, knee, shift, lowest, highest = grid
    magnitude, offset_bits = scaled(narrow, origin, knee)
    position = magnitude ^ (offset_bits >> 31)
    return (position >> shift).at_least(lowest).at_most(highest)


def by_grid(search: BinSearch) -> None:
    f = search.f
    channel = search.channel
    grid = load_grid(channel)
    bounds_below_cell = search.numeric.cells + channel.cell_zero
    bounds = search.numeric.bounds + channel.first_bound
    cells = f.stack(I32, search.config.block_rows)
    with f.range(0, search.row_count, search.config.mask_bytes) as row:
        search.ahead.fetch(f, row, search.config.mask_bytes)
        for index, values in enumerate(search.load_narrow(row)):
            (cells + row).store_vector(NARROW_LANES * index, grid_cell(values, grid))

    def search_from_cells(powers: Sequence[Index]) -> None:
        with f.range(0, search.row_count, _ROWS_AT_ONCE) as row:
            for lane in range(_ROWS_AT_ONCE):
                found = bounds_below_cell[(cells + row)[lane]].to(I64)
                for power in powers:
                    found = search_step(bounds, found, (search.values + row)[lane], power)
                (search.bins + row)[lane] = found.to(U8)

    # One or two steps are the rule, and are unrolled. More take a pass over the rows each.
    steps = channel.search_steps
    with f.when(steps == 1):
        search_from_cells([0])
    with f.when(steps == 2):
        search_from_cells([1, 0])
    with f.when(steps > 2):
        search_from_cells([steps - 1])
        with f.range(2, steps + 1) as step, f.range(0, search.row_count, _ROWS_AT_ONCE) as row:
            bins = search.bins + row
            for lane in range(_ROWS_AT_ONCE):
                value = (search.values + row)[lane]
                bins[lane] = search_step(bounds, bins[lane].to(I64), value, steps - step).to(U8)
