"""The readers of Python's containers. Each takes one, and returns a new matrix or None.

read_lists      [1.5, 2]  or  [[1.5, 2], [3, None]]
read_records    {"a": 1.5, "b": "x"}  or  [{"a": 1.5, "b": "x"}]  or  {"a": [1.5], "b": ["x"]}
                or  [(1.5, "x")], for fields without keys
"""

from __future__ import annotations

import math

from treecomp.compiler.interface import ColumnType
from treecomp.compiler.llvm.float_mode import ensure_default_float_mode
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F32, F64, I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.python.emit_values import each_number_type, is_declined, read_value, takes_numbers
from treecomp.compiler.python.interpreter import Interpreter, NumpyArray, record_at, type_of, value_of_float
from treecomp.compiler.python.tables import FIELD, NUMPY_ARRAY, READER_CONTEXT
from treecomp.forest.rounding import EXACT_INTEGERS

# CPython's METH_O. `context` is an array of one READER_CONTEXT. It returns an object, or 0 on an error.
READ_OBJECTS = Signature(I64, context=PointerTo(NUMPY_ARRAY), data=I64)


class MatrixReader:
    """Emits into a READ_OBJECTS, which makes a matrix and then fills it or gives it up."""

    def __init__(self, f: Function) -> None:
        ensure_default_float_mode(f)
        self.f = f
        self.data: Value = f.arguments.data
        self.context = record_at(f.arguments.context.at(0).data, READER_CONTEXT)
        self.python = Interpreter(f, self.context.interpreter)
        self.width = self.context.field_count
        self.fields = Pointer.from_address(self.context.fields, FIELD)

    def make_matrix(self, row_count: Value, *, by_column: bool = False) -> None:
        self.matrix = self.python.new_array(
            2, row_count, self.width, ColumnType.FLOAT64.dtype.num, by_column=by_column
        )
        self.out = Pointer.from_address(NumpyArray(self.matrix).data, F64)

    def give_up_if(self, condition: Value, *held: Value) -> None:
        """Decline once there is a matrix. `held` are objects whose references must be dropped too."""
        self.python.decline_if(condition, *held, self.matrix)


def emit_read_lists(f: Function) -> None:
    """Emit the reader of lists. It rounds as the general path does: by the types of all the values."""
    reader = MatrixReader(f)
    python = reader.python
    python.decline_if(~python.is_sequence(reader.data))
    python.decline_if(python.size(reader.data) == 0)
    is_nested = python.is_sequence(python.item(reader.data, 0))
    row_count = is_nested.select(python.size(reader.data), 1)
    # Before the matrix is made, since a long list of dicts or of other rows comes here too.
    python.decline_if(python.size(is_nested.select(python.item(reader.data, 0), reader.data)) != reader.width)
    reader.make_matrix(row_count)

    has_float, has_none, has_wide_integer = (f.variable(f.constant(0, BOOL)) for _ in range(3))
    with f.range(0, row_count) as row:
        values = is_nested.select(python.item(reader.data, row), reader.data)
        reader.give_up_if(values == 0)
        reader.give_up_if(~python.is_sequence(values))
        reader.give_up_if(python.size(values) != reader.width)
        out = reader.out + row * reader.width
        with f.range(0, reader.width) as index:
            instance = python.item(values, index)
            is_read = f.variable(instance == python.addresses.none)
            has_none.value |= is_read.value
            out[index] = math.nan
            for _, number in each_number_type(f, python, instance):
                out[index] = number.to(F64)
                is_read.value = 1
                if number.type.kind == "f":
                    has_float.value = 1
                else:
                    has_wide_integer.value |= abs(out[index]) >= EXACT_INTEGERS
            reader.give_up_if(~is_read.value)

    rounds = has_none.value & (reader.context.rounds_object_lists != 0)
    rounds |= ~has_float.value & (reader.context.rounds_integer_lists != 0)
    reader.give_up_if(has_wide_integer.value & (has_none.value | ~has_float.value))  # They round only once.
    with f.when(rounds), f.range(0, row_count * reader.width) as index:
        reader.out[index] = reader.out[index].to(F32).to(F64)
    f.finish(reader.matrix)


class RecordReader(MatrixReader):
    def emit(self) -> None:
        python = self.python
        is_dict = type_of(self.data) == python.addresses.dict_type
        with self.f.when(is_dict):
            first_value = python.call("PyDict_GetItem", self.data, self.fields.at(0).key)
            python.decline_if(first_value == 0)
            with self.f.when(python.is_sequence(first_value)):
                self._read_columns(python.size(first_value))
        python.decline_if(~is_dict & ~python.is_sequence(self.data))
        self._read_rows(is_dict)

    def _read_columns(self, row_count: Value) -> None:
        f = self.f
        python = self.python
        python.decline_if(row_count == 0)
        self.make_matrix(row_count)
        with f.range(0, self.width) as column:
            values = python.call("PyDict_GetItem", self.data, self.fields.at(column).key)
            self.give_up_if(values == 0)
            self.give_up_if(~python.is_sequence(values))
            self.give_up_if(python.size(values) != row_count)
            with python.holding(values), f.range(0, row_count) as row:
                self._store(row, column, python.item(values, row), held=values)
        f.finish(self.matrix)

    def _read_rows(self, is_one_row: Value) -> None:
        f = self.f
        python = self.python
        row_count = is_one_row.select(f.constant(1), python.size(self.data))
        python.decline_if(row_count == 0)
        has_keys = self.fields.at(0).key != 0
        row_type = has_keys.select(python.addresses.dict_type, python.addresses.tuple_type)
        get_item = has_keys.select(python.addresses.PyDict_GetItem, python.addresses.PyTuple_GetItem)
        self.make_matrix(row_count)
        with f.range(0, row_count) as row:
            record = f.variable(self.data)
            with f.when(~is_one_row):
                record.value = python.item(self.data, row)
            self.give_up_if(record.value == 0)
            self.give_up_if(type_of(record.value) != row_type)
            with python.holding(record.value), f.range(0, self.width) as column:
                field = self.fields.at(column)
                instance = f.call_external(
                    get_item, I64, record.value, has_keys.select(field.key, field.position)
                )
                self._store(row, column, instance, held=record.value)
        f.finish(self.matrix)

    def _store(self, row: Value, column: Value, instance: Value, held: Value) -> None:
        field = self.fields.at(column)
        self.give_up_if(instance == 0, held)
        out = self.out + row * self.width + column
        is_plain_float = (type_of(instance) == self.python.addresses.float_type) & takes_numbers(field)
        with self.f.if_else(is_plain_float) as (usual, other):
            with usual:
                out[0] = value_of_float(instance)
            with other:
                of_field = {"context": self.context.pointer, "field": field.pointer}
                out[0] = read_value(self.f, **of_field, instance=instance, storage=field.storage)
                self.give_up_if(is_declined(out[0]), held)
