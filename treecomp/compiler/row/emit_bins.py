"""From one row's values to its keys, which `plan_bins.py` describes.

It is the block kernel's search by grid, turned on its side: a lane holds another column, not another row.

    values  7.0  NaN  3.0      bounds  2.5 6.5 | 10 | 1 2 4      keys  2  (missing)  2
"""

from __future__ import annotations

import math
from contextlib import nullcontext

from treecomp.compiler.binning.emit_categorical import code_finders, key_finder
from treecomp.compiler.binning.emit_grid import grid_cell, load_grid
from treecomp.compiler.binning.emit_search import search_step
from treecomp.compiler.binning.tables import SETS_PER_WORD, SPARE_STEPS, CategoricalTables, NumericTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F32, F64, I64, POINTER, U8, U32, PointerTo
from treecomp.compiler.llvm.values import Value, vector
from treecomp.compiler.row.tables import KEYS_PER_GROUP, RowBinTables, RowTables
from treecomp.compiler.table_view import TableView
from treecomp.forest import ZERO_BAND

ROW_KEYS = Signature(
    tables=POINTER,
    values=PointerTo(F64),  # The row, by column.
    has_numeric_keys=I64,  # Whether those are made already. Only category columns then need a value.
    keys=PointerTo(U8),
    codes=PointerTo(U32),  # One for each category channel.
)

_LANES = range(KEYS_PER_GROUP)
_GROUPS_AT_ONCE = 16


@defines(ROW_KEYS)
def emit_row_keys(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    with f.when(args.has_numeric_keys == 0):
        _store_numeric_keys(f, args.tables, args.values, args.keys)
    if config.categorical:
        _store_category_codes(f, args.tables, args.values, args.codes)
        # The SIMD top answers for sets from the codes alone.
        with nullcontext() if config.symmetric else f.when(TableView(args.tables, RowTables).has_tails != 0):
            _store_set_keys(f, args.tables, args.codes, args.keys)


def _store_numeric_keys(f: Function, tables: Pointer, values: Pointer, keys: Pointer) -> None:
    """Take some groups through each stage in turn, since one group's stages would wait for one another."""
    row_bins = TableView(tables, RowBinTables)
    numeric = TableView(tables, NumericTables)
    key_values = f.stack(F64 * KEYS_PER_GROUP, _GROUPS_AT_ONCE)
    key_cells = f.stack(U32 * KEYS_PER_GROUP, _GROUPS_AT_ONCE)
    floors = f.stack(U32 * KEYS_PER_GROUP, _GROUPS_AT_ONCE)
    with f.pieces(row_bins.group_count, _GROUPS_AT_ONCE) as (first_group, group_count):
        groups = row_bins.groups + first_group
        with f.range(0, group_count) as index:
            group = groups.at(index)
            wide, floors[index] = _read_values(f, group, values)
            key_values[index] = wide
            key_cells[index] = grid_cell(wide.to(F32), load_grid(group)) + group.cell_zero
        cells = numeric.cells
        bounds = numeric.bounds
        with f.range(0, group_count) as index:
            bins = _search(
                f,
                groups.at(index),
                cells,
                bounds,
                (key_values + index).cast(F64),
                (key_cells + index).cast(U32),
            )
            keys.as_vectors(KEYS_PER_GROUP)[first_group + index] = (bins | floors[index]).to(U8)


def _read_values(f: Function, group: Record, values: Pointer) -> tuple[Value, Value]:
    """Return the group's values and what to OR their bins with. A missing one becomes -inf, for bin 0."""
    columns = group.field("column").cast(U32)
    wide = f.variable(vector([values[columns[lane]] for lane in _LANES]))
    with f.when((group.zero_is_missing != 0).view(U8) != 0):
        is_missing_zero = (abs(wide.value) <= ZERO_BAND) & (group.zero_is_missing != 0)
        wide.value = is_missing_zero.select(wide.value.like(math.nan), wide.value)
    return wide.value.at_least(-math.inf), wide.value.to(F32).is_nan().select(group.missing, group.floor)


def _store_category_codes(f: Function, tables: Pointer, values: Pointer, codes: Pointer) -> None:
    categorical = TableView(tables, CategoricalTables)
    with f.range(0, categorical.channel_count) as index:
        channel = categorical.channels.at(index)
        category_key = key_finder(categorical, channel)(values[channel.column])
        for find_codes in code_finders(f, categorical, channel):
            (codes[index],) = find_codes([category_key])


def _store_set_keys(f: Function, tables: Pointer, codes: Pointer, keys: Pointer) -> None:
    """Spread the bits that answer for each column's category to one byte for each set."""
    categorical = TableView(tables, CategoricalTables)
    row_bins = TableView(tables, RowBinTables)
    with f.range(0, categorical.channel_count) as index:
        channel = categorical.channels.at(index)
        words = categorical.set_words + channel.first_word + channel.word_count * codes[index].to(I64)
        set_keys = (keys + (row_bins.set_key_offset + channel.first_mask)).as_vectors(SETS_PER_WORD)
        with f.range(0, channel.word_count) as word:
            set_keys[word] = words[word].view(BOOL * SETS_PER_WORD).to(U8)


def _search(
    f: Function, group: Record, cells: Pointer, bounds: Pointer, values: Pointer, key_cells: Pointer
) -> Value:
    """Return the vector of the values' bins. Each takes the most steps that any needs."""
    first_bounds = group.field("first_bound").cast(U32)
    end_bounds = group.field("end_bound").cast(U32)
    found = [f.variable((cells[key_cells[lane]].to(U32) + first_bounds[lane]).to(I64)) for lane in _LANES]

    with f.when(group.search_steps > 1):
        # The padding of a channel's bounds allows for only the last steps, so the others are clamped.
        with f.range(1, group.search_steps - (SPARE_STEPS - 1)) as step:
            power = group.search_steps - step
            for lane, position in enumerate(found):
                probe = (position.value + (power.like(1) << power) - 1).at_most(end_bounds[lane].to(I64))
                position.value += (values[lane] > bounds[probe]).to(I64) << power
        for lane, position in enumerate(found):
            position.value = search_step(bounds, position.value, values[lane], 1)
    positions = [search_step(bounds, position.value, values[lane], 0) for lane, position in enumerate(found)]
    return vector([position.to(U32) for position in positions]) - group.first_bound
