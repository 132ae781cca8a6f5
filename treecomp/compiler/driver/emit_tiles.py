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
from treecomp.compiler.driver.emit_wide_leaves import store_means
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.types import F64, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import TableView, tree_range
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
    }
    if config.wide_leaves:
        arrays["leaf_starts"] = U32, call.model.iteration_count * tile_rows
    else:
        arrays["sums"] = call.sum_type, call.sum_count * tile_rows
    first_row = f.variable(0)
    with scratch(f, arrays) as memory, f.loop() as loop:
        loop.break_unless(first_row.value < call.args.row_count)
        row_count = (call.args.row_count - first_row.value).at_most(tile_rows)
        with f.range(0, row_count, config.block_rows) as row:
            block_rows = (row_count - row).at_most(config.block_rows)
            keys = memory.keys + row * walk.reading_count
            _make_keys(call, first_row.value + row, block_rows, memory.staged, keys)
        if config.task == "leaves":
            _store_leaves(call, row_count, memory.keys, call.args.out.cast(U32), first_row.value)
        elif config.wide_leaves:
            _store_leaves(call, row_count, memory.keys, memory.leaf_starts, first_row=0)
            store_means(call, memory.leaf_starts, first_row.value, row_count)
        else:
            _score(call, first_row.value, row_count, memory.keys, memory.sums)
        first_row.value += row_count


def _make_keys(call: DriverCall, first_row: Value, row_count: Value, staged: Pointer, keys: Pointer) -> None:
    with call.f.range(0, call.model.column_count, COLUMNS_PER_GROUP) as first_column:
        call.gather(first_column, first_row, row_count, staged)
        group = first_column / COLUMNS_PER_GROUP
        call.run("walk_keys", WALK_KEYS, column_group=group, staged=staged, row_count=row_count, keys=keys)


def _score(call: DriverCall, first_row: Value, row_count: Value, keys: Pointer, sums: Pointer) -> None:
    stride = row_count.rounded_up(SUMS_AT_ONCE)
    call.start_sums(sums, stride, first_row, row_count)
    with call.f.range(0, call.model.run_count) as output:
        trees = tree_range(call.args.tables, output, call.iterations)
        _walk(call, trees, keys, row_count, sums + output * stride, stride)
    call.store_results(sums, stride, first_row, row_count)


def _store_leaves(
    call: DriverCall, row_count: Value, keys: Pointer, table: Pointer, first_row: Index
) -> None:
    """Store the contents of the tile's leaves in a table of [row][tree], from that row on."""
    first_tree, end_tree = tree_range(call.args.tables, 0, call.iterations)
    width = end_tree - first_tree
    _walk(call, (first_tree, end_tree), keys, row_count, table + width * first_row, width)


def _walk(
    call: DriverCall, trees: tuple[Value, Value], keys: Pointer, row_count: Value, out: Pointer, stride: Value
) -> None:
    tree_span = {"first_tree": trees[0], "end_tree": trees[1]}
    call.run("walk", WALK, **tree_span, keys=keys, row_count=row_count, out=out, out_stride=stride)
