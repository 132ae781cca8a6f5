"""From staged columns to keys: integers that are in the order of the floats.

Positive floats are in the order of their bits, and get the top bit. Negative ones have all theirs flipped:

    value   -inf       -1.0       0.0        1.0        inf
    key     007fffff   407fffff   80000000   bf800000   ff800000
"""

from __future__ import annotations

from treecomp.compiler.binning.emit_categorical import key_finder
from treecomp.compiler.binning.emit_gather import staged_column
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, PointerTo, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.table_view import TableView
from treecomp.compiler.walk.tables import LANES, WalkTables, key_dtype

# Makes one block's keys for one group of staged columns.
WALK_KEYS = Signature(tables=POINTER, column_group=I64, staged=PointerTo(F64), row_count=I64, keys=POINTER)


def key_type(config: KernelConfig) -> Type:
    assert config.walk
    return Type.of(key_dtype(config.walk))


@defines(WALK_KEYS)
def emit_walk_keys(f: Function, config: KernelConfig) -> None:
    assert config.walk
    args = f.arguments
    walk = TableView(args.tables, WalkTables)
    key = key_type(config)
    reading_count = walk.reading_count
    first_readings = walk.first_readings + args.column_group
    with f.range(first_readings[0], first_readings[1]) as index:
        reading = walk.readings.at(index)
        column = staged_column(config, args.staged, reading.column)
        keys = args.keys.cast(key) + index * LANES
        with f.if_else(reading.category_end == 0) as (of_numbers, of_categories):
            with of_numbers:
                _store_number_keys(f, config, reading, column, keys, reading_count)
            with of_categories:
                find_category_keys = key_finder(walk, reading)
                table = walk.category_keys + reading.first_key
                with f.range(0, args.row_count, LANES) as row:
                    category_keys = find_category_keys(column.load_vector(row, LANES))
                    for lane in range(LANES):
                        keys[row * reading_count + lane] = table[category_keys.lane(lane)].to(key)


def _store_number_keys(
    f: Function, config: KernelConfig, reading: Record, column: Pointer, keys: Pointer, reading_count: Value
) -> None:
    assert config.walk
    key = key_type(config)
    missing_key = reading.load("missing_key").to(key)
    missing_band = reading.missing_band
    with f.range(0, f.arguments.row_count, LANES) as row:
        values = column.load_vector(row, LANES)
        rounded = values.to(Type.of(config.walk)) + 0.0  # That makes -0.0 equal to 0.0.
        bits = rounded.view(key * LANES)
        in_order = (rounded < 0).select(~bits, bits ^ (1 << (key.bits - 1)))
        keys.store_vector(row * reading_count, (abs(values) > missing_band).select(in_order, missing_key))
