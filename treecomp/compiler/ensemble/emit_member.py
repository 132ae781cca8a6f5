"""What both of an ensemble's loops do: read the plan, find a column of the input, and run one member."""

from __future__ import annotations

from collections.abc import Iterator

from treecomp.compiler.ensemble.emit_prefetch import fetch_for_blocks
from treecomp.compiler.ensemble.tables import MEMBER, PLAN, STAGED_COLUMN
from treecomp.compiler.interface import DRIVER, SPARSE_TYPE, ColumnType
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.types import F32, F64, I64, U8, Element
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.table_view import TableView

_LANES = 8


class MemberLoop:
    """The base of the emitters that read a LOADED_PLAN."""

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
        takes_blocks = (few_rows.address() == 0) & (
            row_count >= TableView(tables, ModelTables).row_kernel_below
        )
        with f.when(takes_blocks & (member.cold_code_bytes != 0)):
            fetch_for_blocks(f, member, tables, tree_code, unused=results)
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


def weight_of(f: Function, index: Value) -> Value:
    """Return a member's weight, in a function with the parameter `weights`."""
    weight = f.variable(f.constant(1, F64))
    with f.when(f.arguments.weights.address() != 0):
        weight.value = f.arguments.weights[index]
    value: Value = weight.value
    return value


def each_vector(f: Function, count: Value) -> Iterator[tuple[Value, int]]:
    """Yield to a `for` an index and how many values to take there: _LANES, and then one."""
    vector_count = count & -_LANES
    with f.range(0, vector_count, _LANES) as index:
        yield index, _LANES
    with f.range(vector_count, count) as index:
        yield index, 1
