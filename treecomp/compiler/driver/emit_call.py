"""What the loops over blocks and over single rows share: a call's arguments, and the two ends of a sum."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from treecomp.compiler.binning.emit_gather import GATHER, staged_column
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP
from treecomp.compiler.block.emit_sums import SUMS_AT_ONCE
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.interface import REFUSED_VALUE, SPARSE_TYPE
from treecomp.compiler.llvm.function import Argument, Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, U8, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.scores.emit_link_functions import LINK
from treecomp.compiler.sparse.emit_entries import SparseInput
from treecomp.compiler.sparse.tables import SparseTables
from treecomp.compiler.table_view import Iterations, TableView, base_margin
from treecomp.forest import Link, Summation

_CHECKED_AT_ONCE = 8
_SAME_THROUGHOUT = {"tables", "tree_code", "first_iteration", "end_iteration", "margins", "raw"}


class DriverCall:
    """Emits into a function that has the parameters of `DRIVER`, or of `MATRIX_DRIVER`."""

    def __init__(self, f: Function, config: KernelConfig, callees: Mapping[str, str]) -> None:
        """Start a call, in which `callees` has the kernels' names by stage."""
        self.f = f
        self.config = config
        self.args = f.arguments
        self.model = TableView(self.args.tables, ModelTables)
        self.iterations = Iterations(self.args.first_iteration, self.args.end_iteration)
        self.sum_type = Type.of(config.precision)
        self.output_count: Value = self.model.output_count
        self.sum_count = self.output_count.rounded_up(config.leaf_lanes)  # Vector leaves are padded.
        self.callees = callees
        self.status = f.variable(0)

    @property
    def has_sparse_rows(self) -> Value:
        """Tell whether the rows are CSR. Ask only in a DRIVER with `config.sparse`, which has a column."""
        columns: Pointer = self.args.columns
        return columns.at(0).type == SPARSE_TYPE

    @property
    def sparse(self) -> TableView:
        return TableView(self.args.tables, SparseTables)

    def run(self, stage: str, signature: Signature, **arguments: Argument) -> Any:
        """Call a kernel. One that takes any of _SAME_THROUGHOUT gets the driver's without being told."""
        for name in _SAME_THROUGHOUT.intersection(signature.parameters):
            arguments.setdefault(name, getattr(self.args, name))
        return self.f.call(self.callees[stage], signature, **arguments)

    def gather(self, first_column: Value, first_row: Value, row_count: Value, staged: Pointer) -> None:
        """Stage one block of one group of columns."""
        column_count = (self.model.column_count - first_column).at_most(COLUMNS_PER_GROUP)
        self.run(
            "gather",
            GATHER,
            columns=self.args.columns + first_column,
            column_count=column_count,
            first_row=first_row,
            row_count=row_count,
            staged=staged,
        )
        if self.config.refuses_values:
            with self._each_refusal(first_column, first_column + column_count) as refusal:
                values = staged_column(self.config, staged, refusal.column)
                self._check_column(refusal, values, row_count)

    def check_row(self, values: Pointer) -> None:
        """Set REFUSED_VALUE in `status` if the model refuses one of a row's values."""
        if self.config.refuses_values:
            with self._each_refusal(0, self.model.column_count) as refusal:
                self._note_refusal(_is_refused(refusal, values[refusal.column]))

    def _check_column(self, refusal: Record, values: Pointer, row_count: Value) -> None:
        f = self.f
        found = f.variable(f.constant(0, BOOL * _CHECKED_AT_ONCE))
        with f.range(0, row_count, _CHECKED_AT_ONCE) as row:  # The padding repeats the last row.
            found.value |= _is_refused(refusal, values.load_vector(row, _CHECKED_AT_ONCE))
        self._note_refusal(found.value.view(U8) != 0)

    def _each_refusal(self, first_column: Index, end_column: Value) -> AbstractContextManager[Record]:
        first_refusals = self.model.first_refusals
        return self.f.each(self.model.refusals, first_refusals[first_column], first_refusals[end_column])

    def _note_refusal(self, is_refused: Value) -> None:
        self.status.value |= is_refused.select(self.f.constant(REFUSED_VALUE), 0)

    def check_sparse_rows(self) -> None:
        """Return REFUSED_VALUE if the rows are sparse, and store NaN for a feature that is used."""
        f = self.f
        with f.when(self.has_sparse_rows):
            matrix = SparseInput(f, self.args.columns, self.sparse)
            with f.range(0, self.args.row_count) as row, matrix.used_entries(row) as entry:
                f.finish_if(entry.value.is_nan(), REFUSED_VALUE)

    def start_sums(self, sums: Pointer, output_stride: Index, first_row: Value, row_count: Index) -> None:
        """Set each output's sums to its base margin, or to the margins that the caller gave.

        They start at zero if the margin comes last. `output_stride` is 1, or a multiple of SUMS_AT_ONCE.
        """
        f = self.f
        is_single_row = isinstance(output_stride, int) and output_stride == 1
        lanes = 1 if is_single_row else SUMS_AT_ONCE
        starts_at_zero = self.config.summation.adds_margin_last
        base_margins = self.model.base_margins
        with f.range(0, self.sum_count) as output:
            start = 0 if starts_at_zero else base_margins[output].to(self.sum_type)
            with f.range(0, output_stride, lanes) as row:
                sums.fill(output * output_stride + row, lanes, start)
        if "margins" in f.signature.parameters and not starts_at_zero:
            with (
                f.when(self.args.margins.address() != 0),
                f.range(0, self.output_count) as output,
                f.range(0, row_count) as row,
            ):
                sums[output * output_stride + row] = self._given_margin(first_row + row, output)[0]

    def _given_margin(self, row: Value, output: Value) -> Pointer:
        margin: Pointer = self.args.margins.cast(self.sum_type) + (row * self.output_count + output)
        return margin

    def _finish_sums(self, sums: Pointer, output_stride: Index, first_row: Value, row_count: Index) -> None:
        """Turn the sums into raw scores."""
        f = self.f
        summation = self.config.summation
        scale = self.model.sum_scale.to(self.sum_type)
        iteration_count = (self.iterations.end - self.iterations.first).to(self.sum_type)
        with f.range(0, self.output_count) as output:
            model_margin = base_margin(self.args.tables, summation, self.iterations, output).to(self.sum_type)
            with f.range(0, row_count) as row:
                total = sums + (output * output_stride + row)
                if summation is Summation.MEAN:
                    total[0] /= iteration_count
                else:
                    margin = f.variable(model_margin)
                    if "margins" in f.signature.parameters:
                        with f.when(self.args.margins.address() != 0):
                            margin.value = self._given_margin(first_row + row, output)[0]
                    total[0] = total[0] * scale + margin.value

    def store_results(self, sums: Pointer, output_stride: Index, first_row: Value, row_count: Index) -> None:
        if self.config.summation is not Summation.MARGIN_FIRST:
            self._finish_sums(sums, output_stride, first_row, row_count)
        width = self.output_count
        if self.config.link is Link.ARGMAX:
            width = (self.args.raw != 0).select(width, 1)
        self.run(
            "link",
            LINK,
            sums=sums,
            output_stride=output_stride,
            row_count=row_count,
            out=self.args.out.cast(self.sum_type) + first_row * width,
            iteration_count=self.iterations.end - self.iterations.first,
        )


def _is_refused(refusal: Record, values: Value) -> Value:
    low = values.like(refusal.low)
    is_refused: Value = ((values >= low) & (values <= refusal.high)) | (values.is_nan() & low.is_nan())
    return is_refused
