"""The loop over tiles, for a model that is walked. In outline, for scores:

for each tile of rows:
    for each block, and each group of 8 columns:  gather them, and make their keys
    for each output:  walk its trees, and add the leaves to the sums
    apply the link function
"""

from __future__ import annotations

from treecomp.compiler.binning.emit_gather import staged_stride
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP
from treecomp.compiler.block.emit_sums import SUMS_AT_ONCE
from treecomp.compiler.driver.emit_call import DriverCall
from treecomp.compiler.driver.emit_results import (
    Results,
    finish_results,
    result_scratch,
    run_outputs,
    start_results,
)
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.types import F64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import TableView
from treecomp.compiler.walk.emit import WALK
from treecomp.compiler.walk.emit_keys import WALK_KEYS, key_type
from treecomp.compiler.walk.tables import WalkTables


def walk_tiles(call: DriverCall) -> None:
    f = call.f
    config = call.config
    walk = TableView(call.args.tables, WalkTables)
    tile_rows = call.args.row_count.rounded_up(config.block_rows).at_most(walk.tile_rows)
    arrays = {
        "staged": (F64, COLUMNS_PER_GROUP * staged_stride(config)),
        "keys": (key_type(config), walk.reading_count * tile_rows),
        **result_scratch(call, tile_rows, tile_rows),
    }
    with scratch(f, arrays) as memory, f.pieces(call.args.row_count, tile_rows) as (first_row, row_count):
        with f.pieces(row_count, config.block_rows) as (row, block_rows):
            keys = memory.keys + row * walk.reading_count
            _make_keys(call, first_row + row, block_rows, memory.staged, keys)

        def run(first_tree: Value, end_tree: Value, out: Pointer, stride: Index) -> None:
            trees = {"first_tree": first_tree, "end_tree": end_tree}
            call.run("walk", WALK, **trees, keys=memory.keys, row_count=row_count, out=out, out_stride=stride)

        results = Results(first_row, row_count, memory, row_count.rounded_up(SUMS_AT_ONCE))
        start_results(call, results)
        run_outputs(call, results, run)
        finish_results(call, results)


def _make_keys(call: DriverCall, first_row: Value, row_count: Value, staged: Pointer, keys: Pointer) -> None:
    with call.f.range(0, call.model.column_count, COLUMNS_PER_GROUP) as first_column:
        call.gather(first_column, first_row, row_count, staged)
        group = first_column / COLUMNS_PER_GROUP
        call.run("walk_keys", WALK_KEYS, column_group=group, staged=staged, row_count=row_count, keys=keys)
