"""Copy input of any type and stride to consecutive float64 values. Such a copy of a column is *staged*.

A block is staged eight columns at a time, so that a row-major matrix is read one cache line a row:

    input   a0 b0 c0        staged  a0 a1 a2 ...
            a1 b1 c1                b0 b1 b2 ...
            a2 b2 c2                c0 c1 c2 ...
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.interface import COLUMN, FLOAT_TYPES, ColumnType
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import ALIGNMENT, BOOL, F32, F64, I64, U8, PointerTo, Type
from treecomp.compiler.llvm.values import Value, concatenate, union, vector

GATHER = Signature(
    columns=PointerTo(COLUMN),
    column_count=I64,  # At most COLUMNS_PER_GROUP.
    first_row=I64,
    row_count=I64,  # At most a block.
    staged=PointerTo(F64),
)

_SQUARE = 4  # Rows and columns that are copied at once from a row-major matrix.
_VALUES_AT_ONCE = 16  # From a contiguous column.


def staged_stride(config: KernelConfig) -> int:
    """Values from one staged column to the next. A spare cache line spreads them over the cache's sets."""
    return config.block_rows + ALIGNMENT // F64.itemsize


def staged_column(config: KernelConfig, staged_group: Pointer, column: Value) -> Pointer:
    return staged_group + (column & (COLUMNS_PER_GROUP - 1)) * staged_stride(config)


@defines(GATHER)
def emit_gather(f: Function, config: KernelConfig) -> None:
    """Stage some columns' rows. The last is repeated up to a multiple of `mask_bytes` rows."""
    args = f.arguments
    padded_rows = args.row_count.rounded_up(config.mask_bytes)

    # A short group repeats its last column.
    group = [args.columns.at((args.column_count - 1).at_most(index)) for index in range(COLUMNS_PER_GROUP)]
    stride = group[0].stride
    is_row_major = (stride > 8) | (stride < -8)  # So it is not Arrow's, and has no validity bitmap.
    for column in group[1:]:
        is_row_major &= (column.stride == stride) & (column.type == group[0].type)
    with f.when(is_row_major):
        group_type = group[0].type
        for case in FLOAT_TYPES:
            with f.when(group_type == case):
                addresses = (column.address + args.first_row * stride for column in group)
                sources = [Pointer.from_address(address, Type.of(case.dtype)) for address in addresses]
                _copy_row_by_row(f, config, sources, stride, padded_rows)
                f.finish()

    with f.range(0, args.column_count) as index:
        column = args.columns.at(index)
        out = args.staged + index * staged_stride(config)
        _copy_column(f, config, column, out, padded_rows)
        with f.when(column.validity != 0):
            _mark_missing(f, column.validity + args.first_row, out)


def read_row(f: Function, columns: Pointer, column_count: Value, row: Value, values: Pointer) -> None:
    """Copy one row to float64 `values`."""
    with f.range(0, column_count) as index:
        column = columns.at(index)
        address = column.address + row * column.stride
        for case in f.switch(column.type, ColumnType):
            values[index] = _widened(Pointer.from_address(address, Type.of(case.dtype))[0], case)
        with f.when(column.validity != 0):
            values[index] = _is_set(column.validity + row).select(values[index], math.nan)


def read_listed_rows(f: Function, column: Record, rows: Pointer, row_count: Value, values: Pointer) -> None:
    """Copy those rows of one column to float64 `values`."""
    address = column.address
    stride = column.stride
    for case in f.switch(column.type, ColumnType):
        cells = Pointer.from_address(address, Type.of(case.dtype))
        with f.range(0, row_count) as index:
            values[index] = _widened(cells.plus_bytes(rows[index] * stride)[0], case)
    with f.when(column.validity != 0), f.range(0, row_count) as index:
        values[index] = _is_set(column.validity + rows[index]).select(values[index], math.nan)


def _widened(value: Value, column_type: ColumnType) -> Value:
    return (value.to(F32) if column_type is ColumnType.ROUNDED_INT64 else value).to(F64)


def _byte_with(bit_address: Value) -> Value:
    return Pointer.from_address(bit_address >> 3, U8)[0].to(I64)


def _is_set(bit_address: Value) -> Value:
    return ((_byte_with(bit_address) >> (bit_address & 7)) & 1) != 0


def _mark_missing(f: Function, first_bit: Value, out: Pointer) -> None:
    """Store NaN in the staged rows whose validity bit is 0. Eight rows' bits may lie in two bytes."""
    row_count = f.arguments.row_count
    last_bit = first_bit + row_count - 1
    with f.range(0, row_count, 8) as row:
        bit = first_bit + row
        two_bytes = _byte_with(bit) | (_byte_with((bit + 7).at_most(last_bit)) << 8)
        is_valid = (two_bytes >> (bit & 7)).to(U8).view(BOOL * 8)
        out.store_vector(row, is_valid.select(out.load_vector(row, 8), math.nan))


def _copy_row_by_row(
    f: Function, config: KernelConfig, sources: list[Pointer], stride: Value, padded_rows: Value
) -> None:
    """Transpose _SQUARE rows at a time. Where the columns are neighbours, one load takes two of them."""
    args = f.arguments
    square_rows = args.row_count & -_SQUARE

    def copy(load_columns: Callable[[list[Value]], list[Value]]) -> None:
        with f.range(0, square_rows, _SQUARE) as row:
            offsets = [row * stride + stride * lane for lane in range(_SQUARE)]
            for index, values in enumerate(load_columns(offsets)):
                (args.staged + row).store_vector(index * staged_stride(config), values)

    def one_by_one(columns: list[Pointer], offsets: list[Value]) -> list[Value]:
        return [vector([column.plus_bytes(offset)[0] for offset in offsets]).to(F64) for column in columns]

    gaps = [source.address() - (sources[0] + index).address() for index, source in enumerate(sources)]
    are_neighbours = union(gaps) == 0
    with f.when(are_neighbours):
        copy(lambda offsets: _load_pairs([sources[0].plus_bytes(offset) for offset in offsets]))
    with f.when(~are_neighbours):
        for used_sources in f.either(args.column_count <= _SQUARE, sources[:_SQUARE], sources):
            copy(partial(one_by_one, used_sources))

    last_row = args.row_count - 1
    with f.when(square_rows < padded_rows), f.range(0, args.column_count) as index:
        first_address = args.columns.at(index).address + args.first_row * stride
        source = Pointer.from_address(first_address, sources[0].element)
        out = args.staged + index * staged_stride(config)
        with f.range(square_rows, last_row) as row:
            out[row] = source.plus_bytes(row * stride)[0].to(F64)
        last_value = source.plus_bytes(last_row * stride)[0].to(F64)
        with f.range(last_row, padded_rows, _SQUARE) as row:
            out.fill(row, _SQUARE, last_value)


def _load_pairs(rows: list[Pointer]) -> list[Value]:
    """Return the columns. Rows two apart go to the halves of a register, which no shuffle then crosses."""
    columns = []
    for first in range(0, COLUMNS_PER_GROUP, 2):
        even, odd = (
            concatenate([rows[index].load_vector(first, 2), rows[index + 2].load_vector(first, 2)]).to(F64)
            for index in (0, 1)
        )
        columns += [even.shuffle([0, 4, 2, 6], odd), even.shuffle([1, 5, 3, 7], odd)]
    return columns


def _copy_column(f: Function, config: KernelConfig, column: Record, out: Pointer, padded_rows: Value) -> None:
    row_count = f.arguments.row_count
    stride = column.stride
    for case in f.switch(column.type, ColumnType):
        type = Type.of(case.dtype)
        source = Pointer.from_address(column.address + f.arguments.first_row * stride, type)
        is_contiguous = stride == type.itemsize
        vector_rows = is_contiguous.select(row_count & -_VALUES_AT_ONCE, 0)
        with f.range(0, vector_rows, _VALUES_AT_ONCE) as row:
            out.store_vector(row, _widened(source.load_vector(row, _VALUES_AT_ONCE), case))
        with f.range(vector_rows, padded_rows) as row:
            out[row] = _widened(source.plus_bytes(row.at_most(row_count - 1) * stride)[0], case)
