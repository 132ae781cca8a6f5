"""Call one member's driver, from a function that has the parameter `raw`."""

from __future__ import annotations

from collections.abc import Iterator

from treecomp.compiler.interface import DRIVER, SPARSE_TYPE, ColumnType
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.types import ALIGNMENT, F32, F64, U8
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.tables import KEY_GROUP, RowBinTables
from treecomp.compiler.table_view import TableView
from treecomp.compiler.tables import SECTION_BYTES, Section

_STREAMS = 4  # Parts of the tree code that are fetched side by side.
_PREFETCHED_KEY_GROUPS = 5  # The CPU finds the later ones by itself.


def describe_column(column: Record, values: Pointer) -> None:
    """Describe consecutive float64 values."""
    column.store(address=values.address(), stride=F64.itemsize, type=ColumnType.FLOAT64, validity=0)


def describe_matrix(columns: Pointer, sparse_column: Record, first_row: Index) -> None:
    """Describe a sparse matrix from one of its rows on."""
    columns.at(0).store(address=sparse_column.address, stride=first_row, type=SPARSE_TYPE)


def run_member(
    f: Function, member: Record, columns: Pointer, row_count: Value, results: Pointer, mask_maker: Pointer
) -> Value:
    """Return the driver's status."""
    _fetch_ahead(f, member, row_count, unused=results)
    status: Value = f.call(
        member.driver,
        DRIVER,
        tables=Pointer.from_address(member.tables),
        tree_code=Pointer.from_address(member.tree_code),
        first_iteration=0,
        end_iteration=member.end_iteration,
        columns=columns,
        row_count=row_count,
        margins=f.null(),
        mask_maker=mask_maker,
        out=results,
        raw=f.arguments.raw,
    )
    return status


def prefetch_later_members(f: Function, members: Pointer, number: Value, member_count: Value) -> None:
    """For one row, a member waits for a chain of cache misses. Start its first links early.

    The sections say where the arrays are, so they are fetched one member sooner.
    """
    next_tables, later_tables = (
        Pointer.from_address(members.at((number + ahead).at_most(member_count - 1)).tables)
        for ahead in (1, 2)
    )
    for offset in range(0, (Section.ROW + 1) * SECTION_BYTES, ALIGNMENT):
        (later_tables + offset).prefetch()

    model = TableView(next_tables, ModelTables)
    model.base_margins.prefetch()
    model.first_trees.prefetch()
    (model.first_trees + model.iteration_count).prefetch()
    row_bins = TableView(next_tables, RowBinTables)
    groups = row_bins.groups
    group_bytes = row_bins.group_count.at_most(_PREFETCHED_KEY_GROUPS) * KEY_GROUP.itemsize
    with f.range(0, group_bytes, ALIGNMENT) as group_offset:
        groups.plus_bytes(group_offset).prefetch()


def each_result_type(f: Function, member: Record, results: Pointer) -> Iterator[Pointer]:
    """Use it in a `for`, whose body is emitted for each type and runs for the member's."""
    with f.if_else(member.is_float32 != 0) as (narrow, wide):
        with narrow:
            yield results.cast(F32)
        with wide:
            yield results.cast(F64)


def _fetch_ahead(f: Function, member: Record, row_count: Value, unused: Pointer) -> None:
    """From main memory, a CPU fetches data much faster than code. Both go through its second-level cache.

    A CPU drops prefetches that come this fast, so these are loads. Storing their union keeps LLVM from
    dropping them.
    """
    model = TableView(Pointer.from_address(member.tables), ModelTables)
    tree_code = Pointer.from_address(member.tree_code)
    stream_bytes = member.cold_code_bytes / _STREAMS
    with f.when(row_count >= model.row_kernel_below):
        loaded = f.variable(f.constant(0, U8))
        with f.range(0, stream_bytes, ALIGNMENT) as offset:
            for stream in range(_STREAMS):
                loaded.value |= tree_code[stream_bytes * stream + offset]
        unused.cast(U8)[0] = loaded.value
