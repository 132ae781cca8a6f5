"""The entry for small calls: `entry(rows, first_iteration, end_iteration)` returns a new array of scores.

Given only `rows`, it scores the model's default iterations.

`rows` is an array of floats, or the tuple of a CSR matrix's `data`, `indices` and `indptr`, of the class
that INTERPRETER names. The caller has checked the iterations, and the width of a CSR matrix.

An ensemble's is `entry(rows, weights, divisor)`, for the weighted sum over a float. `weights` is None or a
contiguous array of float64, which the caller has checked. With None for the divisor, the result has each
member's scores in a row.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.tables import SCORE_TILES
from treecomp.compiler.interface import (
    COLUMN,
    CSR_MATRIX,
    DRIVER,
    FLOAT_TYPES,
    MATRIX_DRIVER,
    SPARSE_TYPE,
    ColumnType,
)
from treecomp.compiler.llvm.float_mode import ensure_default_float_mode
from treecomp.compiler.llvm.function import Function, Variable, subroutine
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I64, PointerTo, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.interpreter import Interpreter, NumpyArray, record_at, type_of, value_of_float
from treecomp.compiler.python.tables import ENTRY_CONTEXT, NUMPY_ARRAY
from treecomp.forest import ZERO_BAND

# CPython's METH_FASTCALL. `context` is an array of one ENTRY_CONTEXT. It returns an object, or 0 on an error.
PYTHON_ENTRY = Signature(I64, context=PointerTo(NUMPY_ARRAY), arguments=PointerTo(I64), argument_count=I64)

_INTEGERS = ColumnType.INT64, ColumnType.INT32
_MOST_COPIED_CELLS = 1 << 20
_MOST_SPARSE_ENTRIES = 1 << 15  # More are worth a second thread.
_STACK_BYTES = 1024


def emit_python_entry(module: ir.Module, name: str, config: KernelConfig) -> None:
    _EntryEmitter(Function(module, name, PYTHON_ENTRY)).score_model()


def emit_ensemble_entry(module: ir.Module, name: str, config: KernelConfig) -> None:
    _EntryEmitter(Function(module, name, PYTHON_ENTRY)).score_ensemble()


class _EntryEmitter:
    def __init__(self, f: Function) -> None:
        ensure_default_float_mode(f)
        self.f = f
        self._context = record_at(f.arguments.context.at(0).data, ENTRY_CONTEXT)
        self.python = Interpreter(f, self._context.interpreter)

    def score_model(self) -> None:
        f = self.f
        context = self._context
        rows = f.arguments.arguments[0]
        with f.when(type_of(rows) == self.python.addresses.csr_type):
            self._score_sparse(rows)
        row_count, matrix = self._matrix(rows)
        has_missing_value = ~context.missing_value.is_nan()
        self.python.decline_if(has_missing_value & (row_count * context.feature_count > _MOST_COPIED_CELLS))
        with self._scoring(row_count) as (status, call), f.if_else(has_missing_value) as (copying, in_place):
            with copying:
                status.value = _score_with_missing_value(f, context=context.pointer, **call, **matrix)
            with in_place:
                status.value = f.call(context.matrix_driver, MATRIX_DRIVER, **call, **matrix)

    def score_ensemble(self) -> None:
        f = self.f
        context = self._context
        python = self.python
        rows, weights, divisor = (f.arguments.arguments[index] for index in range(3))
        row_count, matrix = self._matrix(rows)
        columns = f.stack(COLUMN, 1)
        columns.at(0).store(
            address=matrix["address"], stride=matrix["row_stride"], type=matrix["column_type"], validity=0
        )
        weights_address = f.variable(0)
        with f.when(weights != python.addresses.none):
            weights_address.value = NumpyArray(weights).data
        sums = divisor != python.addresses.none
        divisor_value = f.variable(f.constant(1, F64))
        with f.when(sums):
            divisor_value.value = value_of_float(divisor)
        member_stride = row_count * context.result_width
        result = python.new_array(
            sums.select(context.result_rank, 2),
            sums.select(row_count, context.member_count),
            sums.select(context.result_width, member_stride),
            context.result_type,
        )
        with self._returning(result, row_count) as status:
            status.value = f.call(
                context.matrix_driver,
                SCORE_TILES,
                ensemble=Pointer.from_address(context.tables),
                columns=columns,
                features=Pointer.from_address(context.features),
                column_stride=matrix["column_stride"],
                is_sparse=0,
                first=0,
                count=row_count,
                threads=Pointer.from_address(context.threads),
                raw=context.raw,
                out=Pointer.from_address(NumpyArray(result).data),
                member_stride=(~sums).select(member_stride, 0),
                weights=Pointer.from_address(weights_address.value),
                divisor=divisor_value.value,
            )

    def _matrix(self, rows: Value) -> tuple[Value, dict[str, Value]]:
        """Return an array's count of rows, and where they are. Decline anything else."""
        python = self.python
        python.decline_if(type_of(rows) != python.addresses.array_type)
        array = NumpyArray(rows)
        column_type = self._column_type(array, FLOAT_TYPES)
        last_axis = array.rank - 1
        python.decline_if((last_axis < 0) | (last_axis > 1))
        row_count = (last_axis == 1).select(array.shape[0], 1)
        python.decline_if(array.shape[last_axis] != self._context.feature_count)
        python.decline_if(row_count > self._context.most_rows)
        # Read while this thread has the GIL, since another may reshape the array.
        return row_count, {
            "address": array.data,
            "row_stride": array.strides[0],
            "column_stride": array.strides[last_axis],
            "column_type": column_type,
        }

    def _score_sparse(self, arrays: Value) -> None:
        f = self.f
        context = self._context
        self.python.decline_if(context.sparse_driver == 0)
        values, value_type = self._vector(arrays, 0, FLOAT_TYPES)
        features, index_type = self._vector(arrays, 1, _INTEGERS)
        row_starts, row_start_type = self._vector(arrays, 2, _INTEGERS)
        entry_count = values.shape[0].at_most(features.shape[0])
        row_count = row_starts.shape[0] - 1
        self.python.decline_if((index_type != row_start_type) | (row_count < 0))
        self.python.decline_if((row_count > context.most_sparse_rows) | (entry_count > _MOST_SPARSE_ENTRIES))
        with f.when(context.declines_tiny_values != 0):
            self.python.decline_if(self._has_tiny_value(values, value_type))

        matrix = f.stack(CSR_MATRIX, 1)
        matrix.at(0).store(
            values=values.data,
            value_type=value_type,
            features=features.data,
            row_starts=row_starts.data,
            index_type=index_type,
            entry_count=entry_count,
        )
        columns = f.stack(COLUMN, 1)
        columns.at(0).store(address=matrix.address(), stride=0, type=SPARSE_TYPE)
        with self._scoring(row_count) as (status, call):
            status.value = f.call(
                context.sparse_driver,
                DRIVER,
                **call,
                columns=columns,
                margins=f.null(),
                mask_maker=f.null(),
                few_rows=f.null(),
            )

    @contextmanager
    def _scoring(self, row_count: Value) -> Iterator[tuple[Variable, dict[str, Value | Pointer]]]:
        """Yield the status for the body to set, and the arguments of both drivers. Then return the result."""
        f = self.f
        context = self._context
        python = self.python
        result = python.new_array(context.result_rank, row_count, context.result_width, context.result_type)
        first_iteration = f.variable(0)
        end_iteration = f.variable(context.default_iteration_count)
        with f.when(f.arguments.argument_count > 1):
            first_iteration.value, _ = python.integer(f.arguments.arguments[1])
            end_iteration.value, _ = python.integer(f.arguments.arguments[2])
        call: dict[str, Value | Pointer] = {
            "tables": Pointer.from_address(context.tables),
            "tree_code": Pointer.from_address(context.tree_code),
            "first_iteration": first_iteration.value,
            "end_iteration": end_iteration.value,
            "row_count": row_count,
            "out": Pointer.from_address(NumpyArray(result).data),
            "raw": context.raw,
        }
        with self._returning(result, row_count) as status:
            yield status, call

    @contextmanager
    def _returning(self, result: Value, row_count: Value) -> Iterator[Variable]:
        """Yield the status for the body to set, which may run without the GIL. Then return the result."""
        f = self.f
        python = self.python
        # Giving up the GIL for a microsecond can mean waiting milliseconds to get it back.
        releases_gil = row_count > self._context.most_rows_with_gil
        thread_state = f.variable(0)
        with f.when(releases_gil):
            thread_state.value = python.call("PyEval_SaveThread")
        status = f.variable(0)
        yield status
        with f.when(releases_gil):
            python.call("PyEval_RestoreThread", thread_state.value)
        python.decline_if(status.value != 0, result)
        f.finish(result)

    def _column_type(self, array: NumpyArray, types: tuple[ColumnType, ColumnType]) -> Value:
        """Decline unless the array has one of the two types."""
        wide, narrow = types
        is_wide = array.type_number == wide.dtype.num
        self.python.decline_if(~is_wide & (array.type_number != narrow.dtype.num))
        return is_wide.select(self.f.constant(wide), narrow)

    def _vector(
        self, arrays: Value, index: int, types: tuple[ColumnType, ColumnType]
    ) -> tuple[NumpyArray, Value]:
        """Return a contiguous array of the tuple, and its type."""
        instance = self.python.call("PyTuple_GetItem", arrays, index)
        self.python.decline_if(type_of(instance) != self.python.addresses.array_type)
        array = NumpyArray(instance)
        self.python.decline_if(array.rank != 1)
        column_type = self._column_type(array, types)
        item_bytes = (column_type == types[0]).select(self.f.constant(8), 4)
        self.python.decline_if((array.strides[0] != item_bytes) & (array.shape[0] > 1))
        return array, column_type

    def _has_tiny_value(self, values: NumpyArray, value_type: Value) -> Value:
        f = self.f
        tiny_count = f.variable(0)
        for case in f.switch(value_type, FLOAT_TYPES):
            cells = Pointer.from_address(values.data, Type.of(case.dtype))
            with f.range(0, values.shape[0]) as index:
                magnitude = abs(cells[index])
                tiny_count.value += ((magnitude > 0) & (magnitude <= ZERO_BAND)).to(I64)
        return tiny_count.value > 0


@subroutine(Signature(I64, context=PointerTo(ENTRY_CONTEXT), **MATRIX_DRIVER.parameters))
def _score_with_missing_value(f: Function) -> None:
    """Score a copy of the rows that has NaN for the missing value, with which XGBoost compares in float32."""
    args = f.arguments
    context = args.context.at(0)
    width = context.feature_count
    with scratch(f, {"copy": (F32, args.row_count * width)}, stack_bytes=_STACK_BYTES) as memory:
        for case in f.switch(args.column_type, FLOAT_TYPES):
            with f.range(0, args.row_count) as row, f.range(0, width) as feature:
                address = args.address + row * args.row_stride + feature * args.column_stride
                value = Pointer.from_address(address, Type.of(case.dtype))[0].to(F32)
                is_present = value != context.missing_value
                memory.copy[row * width + feature] = is_present.select(value, float("nan"))
        status = f.forward(
            context.matrix_driver,
            MATRIX_DRIVER,
            address=memory.copy.address(),
            row_stride=width * F32.itemsize,
            column_stride=F32.itemsize,
            column_type=ColumnType.FLOAT32,
        )
    f.finish(status)
