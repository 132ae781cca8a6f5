"""What both of an ensemble's loops do: read the plan, find a column of the input, and run one member."""

from __future__ import annotations

from collections.abc import Iterator

from treecomp.compiler.ensemble.tables import MEMBER, PLAN, STAGED_COLUMN
from treecomp.compiler.interface import DRIVER, SPARSE_TYPE, ColumnType
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.types import ALIGNMENT, F32, F64, I64, U8, Element
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.row.tables import KEY_GROUP, RowBinTables, RowTables, SimdTopTables
from treecomp.compiler.table_view import TableView
from treecomp.compiler.tables import SECTION_BYTES, Section

_STREAMS = 4  # Parts of the tree code that are fetched side by side.
_PREFETCHED_KEY_GROUPS = 5  # The CPU finds the later ones by itself.


class MemberLoop:
    """The base of the emitters of SCORE_TILES and SCORE_ROUTED."""

    def __init__(self, f: Function) -> None:
        self.f = f
        self.args = f.arguments
        loaded = self.args.ensemble.at(0)
        self._data = loaded.data
        self._code = loaded.code
        self._drivers = Pointer.from_address(loaded.drivers, I64)
        self.plan = Pointer.from_address(loaded.plan, PLAN).at(0)
        self.members = self.data(self.plan.members, MEMBER)
        self.column_indices = self.data(self.plan.column_indices, I64)
        self.staged_columns = self.data(self.plan.staged_columns, STAGED_COLUMN)
        self.recodings = self.data(self.plan.recodings, F64)
        self.width = (self.args.raw != 0).select(self.plan.raw_width, self.plan.width)
        self.is_sparse = self.args.is_sparse != 0
        self.status = f.variable(0)

    def data(self, offset: Value, element: Element = U8) -> Pointer:
        return Pointer.from_address(self._data + offset, element)

    def describe_input(self, column: Record, index: Value) -> None:
        """Fill in a COLUMN for the input's at that index."""
        args = self.args
        is_matrix = args.features.address() != 0
        given = args.columns.at((~is_matrix).select(index, 0))
        column.store(address=given.address, stride=given.stride, type=given.type, validity=given.validity)
        with self.f.when(is_matrix):
            column.store(address=given.address + args.features[index] * args.column_stride)

    def describe_sparse(self, columns: Pointer, member: Record, first_row: Index) -> None:
        """Describe the sparse matrix that the member reads, from one of its rows on."""
        staged = self.staged_columns.at(self.column_indices[member.first_column])
        address = self.args.columns.at(staged.input).address
        columns.at(0).store(address=address, stride=first_row, type=SPARSE_TYPE)

    def run(
        self,
        member: Record,
        columns: Pointer,
        row_count: Value,
        results: Pointer,
        mask_maker: Pointer,
        few_rows: Pointer,
    ) -> Iterator[Pointer]:
        """Call the member's driver. Use it in a `for`, whose body gets `results` in their own type."""
        f = self.f
        tables = self.data(member.tables)
        tree_code = Pointer.from_address(self._code + member.tree_code)
        with f.when(row_count >= member.row_kernel_below):
            _fetch_ahead(f, tree_code, member.cold_code_bytes, unused=results)
        status = f.call(
            self._drivers[member.driver],
            DRIVER,
            tables=tables,
            tree_code=tree_code,
            first_iteration=0,
            end_iteration=member.end_iteration,
            columns=columns,
            row_count=row_count,
            margins=f.null(),
            mask_maker=mask_maker,
            few_rows=few_rows,
            out=results,
            raw=self.args.raw,
        )
        self.status.value |= status
        for result_type in f.either(member.is_float32 != 0, F32, F64):
            yield results.cast(result_type)


def describe_column(column: Record, values: Pointer) -> None:
    """Describe consecutive float64 values."""
    column.store(address=values.address(), stride=F64.itemsize, type=ColumnType.FLOAT64, validity=0)


def prefetch_tables(f: Function, next_tables: Pointer, later_tables: Pointer, makes_keys: Value) -> None:
    """Start the first links of the chain of cache misses that a member waits for on one row.

    The sections say where the arrays are, so they are fetched one member sooner.
    """
    for offset in range(0, (Section.ROW + 1) * SECTION_BYTES, ALIGNMENT):
        (later_tables + offset).prefetch()

    model = TableView(next_tables, ModelTables)
    model.base_margins.prefetch()
    model.first_trees.prefetch()
    (model.first_trees + model.iteration_count).prefetch()
    row_bins = TableView(next_tables, RowBinTables)
    groups = row_bins.groups
    group_bytes = row_bins.group_count.at_most(_PREFETCHED_KEY_GROUPS) * KEY_GROUP.itemsize
    with f.range(0, makes_keys.select(group_bytes, 0), ALIGNMENT) as group_offset:
        groups.plus_bytes(group_offset).prefetch()


def row_tables(tables: Pointer, row_count: Value) -> tuple[Value, Value]:
    """Return the addresses of what the row kernel reads most of: the steps, and for several rows the leaves."""
    top = TableView(tables, SimdTopTables)
    row = TableView(tables, RowTables)
    return top.needed_chunks.address(), (row_count > 1).select(row.nodes.address(), row.leaves.address())


def _fetch_ahead(f: Function, tree_code: Pointer, byte_count: Value, unused: Pointer) -> None:
    """Read the tree code as data, which a CPU fetches from main memory much faster than code.

    A CPU drops prefetches that come this fast, so these are loads. Storing their union keeps LLVM from
    dropping them.
    """
    stream_bytes = byte_count / _STREAMS
    loaded = f.variable(f.constant(0, U8))
    with f.range(0, stream_bytes, ALIGNMENT) as offset:
        for stream in range(_STREAMS):
            loaded.value |= tree_code[stream_bytes * stream + offset]
    unused.cast(U8)[0] = loaded.value
