"""The readers of frames. Each takes a tuple, and returns a new matrix or None.

read_arrays     (row count, arrays, block of each column, its row in that block)    for pandas
                (row count, arrays, None, None)                                     for a dict of arrays
read_table      (row count, capsule with a table's stream)

Both only find each field's cells, and leave them to `emit_cells.py`. The first looks at each array's type as
it comes. The second relies on its caller, who has entered the table's types in the fields.

What is no NumPy array goes to the field's `unwrap`, which returns one of these, or else None to decline:

    (values, mask or None, array of labels or None)
    (capsule with an Arrow column's stream, its storage, that of its dictionary)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treecomp.compiler.llvm.function import Argument, Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F64, I32, I64, PointerTo
from treecomp.compiler.llvm.values import Operand, Value
from treecomp.compiler.python.emit_cells import CELLS, read_column
from treecomp.compiler.python.emit_objects import MatrixReader
from treecomp.compiler.python.emit_values import OF_FIELD
from treecomp.compiler.python.interpreter import Interpreter, NumpyArray, interpreter_of, record_at, type_of
from treecomp.compiler.python.tables import ABSENT, NUMBER_STORAGES, NUMPY_TYPE_COUNT, Storage
from treecomp.compiler.tables import record

# A subroutine that reads a column has these first. It returns 1, or 0 to decline.
_OF_COLUMN = Signature(**OF_FIELD, row_count=I64, out=PointerTo(F64)).parameters

# The structures of Arrow's C stream and C data interfaces.
_ARROW_STREAM = record(get_schema="<i8", get_next="<i8")
_ARROW_ARRAY = record(
    **dict.fromkeys(["length", "null_count", "offset", "buffer_count", "child_count"], "<i8"),
    **dict.fromkeys(["buffers", "children", "dictionary", "release", "private_data"], "<i8"),
)
_VALIDITY_BUFFER = 0
_DATA_BUFFER = 1


class FrameReader(MatrixReader):
    """Emits one of the two readers."""

    def __init__(self, f: Function) -> None:
        super().__init__(f)
        self._row_count, _ = self.python.integer(self.python.item(self.data, 0))
        self._is_read = f.variable(f.constant(1, BOOL))
        self.make_matrix(self._row_count, by_column=True)

    def read_arrays(self) -> None:
        f = self.f
        python = self.python
        none = python.addresses.none
        arrays, block_of_column, row_of_column = (python.item(self.data, index) for index in (1, 2, 3))
        with f.range(0, self.width) as column, f.when(self.fields.at(column).run_length != 0):
            field = self.fields.at(column)
            block = f.variable(field.position)
            block_row = f.variable(ABSENT)
            with f.when(block_of_column != none):
                block.value = self._index_in(block_of_column, field.position)
                block_row.value = self._index_in(row_of_column, field.position)
            values = python.item(arrays, block.value)
            self.give_up_if(values == 0)
            with f.if_else(type_of(values) == python.addresses.array_type) as (bare, wrapped):
                with bare:
                    self.give_up_if(field.is_category != 0)
                    self._from_numpy(column, values, block_row.value, mask=none, labels=none)
                with wrapped:
                    self._unwrap(column, values)
            self.give_up_if(~self._is_read.value)
        f.finish(self.matrix)

    def read_table(self) -> None:
        f = self.f
        with (
            self._batches(self.python.item(self.data, 1)) as (batch, first_row),
            f.range(0, self.width) as column,
        ):
            field = self.fields.at(column)
            array = Pointer.from_address(batch.children, I64)[field.position]
            storages = {"storage": field.storage, "dictionary_storage": field.dictionary_storage}
            rows = {"array": array, "offset": batch.offset, "row_count": batch.length}
            self._read(_read_arrow_column, column, first_row, **rows, **storages)
        self.give_up_if(~self._is_read.value)
        f.finish(self.matrix)

    def _index_in(self, indices: Value, position: Value) -> Value:
        """Return an entry of an array of int64."""
        self.give_up_if(type_of(indices) != self.python.addresses.array_type)
        array = NumpyArray(indices)
        self.give_up_if((_storage_of(self.python, array) != Storage.INT64) | (array.rank != 1))
        self.give_up_if(position >= array.shape[0])
        return Pointer.from_address(array.data + position * array.strides[0], I64)[0]

    def _unwrap(self, column: Value, wrapped: Value) -> None:
        """Read a column that the field's `unwrap` takes apart."""
        python = self.python
        parts = python.call("PyObject_CallOneArg", self.fields.at(column).unwrap, wrapped)
        self.give_up_if(parts == 0)
        self.give_up_if(type_of(parts) != python.addresses.tuple_type, parts)
        first, second, third = (python.item(parts, index) for index in range(3))
        is_in_arrow = type_of(first) == python.addresses.capsule_type
        with self.f.if_else(is_in_arrow) as (in_arrow, in_numpy):
            with in_arrow, self._batches(first) as (batch, first_row):
                storage, _ = python.integer(second)
                dictionary_storage, _ = python.integer(third)
                storages = {"storage": storage, "dictionary_storage": dictionary_storage}
                rows = {"array": batch.pointer.address(), "row_count": batch.length}
                self._read(_read_arrow_column, column, first_row, offset=0, **rows, **storages)
            with in_numpy:
                self._from_numpy(column, first, ABSENT, mask=second, labels=third)
        python.call("Py_DecRef", parts)

    @contextmanager
    def _batches(self, capsule: Value) -> Iterator[tuple[Record, Value]]:
        """Loop over a stream's batches and their first rows. This releases each batch."""
        f = self.f
        python = self.python
        is_read = self._is_read
        stream = python.call("PyCapsule_GetPointer", capsule, python.addresses.arrow_stream_name)
        batch = f.stack(_ARROW_ARRAY, 1).at(0)
        first_row = f.variable(0)
        is_read.value = stream != 0
        with f.loop() as batches:
            batches.break_unless(is_read.value)
            error = f.call_external(record_at(stream, _ARROW_STREAM).get_next, I32, stream, batch.pointer)
            is_read.value = error == 0
            batches.break_unless(is_read.value)
            batches.break_unless(batch.release != 0)
            is_read.value = first_row.value + batch.length <= self._row_count
            with f.when(is_read.value):
                yield batch, first_row.value
            first_row.value += batch.length
            f.call_external(batch.release, None, batch.pointer)
        is_read.value &= first_row.value == self._row_count

    def _from_numpy(self, column: Value, values: Value, block_row: Index, mask: Value, labels: Value) -> None:
        arrays = {"values": values, "mask": mask, "labels": labels}
        self._read(_read_numpy_column, column, 0, row_count=self._row_count, block_row=block_row, **arrays)

    def _read(self, read: Callable[..., Value], column: Value, first_row: Index, **source: Argument) -> None:
        """Read one column's values for the run of fields that starts there, unless a read has declined."""
        f = self.f
        with f.range(column, column + self.fields.at(column).run_length) as each, f.when(self._is_read.value):
            out = self.out + each * self._row_count + first_row
            status = read(f, context=self.context.pointer, field=self.fields + each, out=out, **source)
            self._is_read.value = status != 0


@subroutine(Signature(I64, **_OF_COLUMN, values=I64, block_row=I64, mask=I64, labels=I64))
def _read_numpy_column(f: Function) -> None:
    """Check each array's type and shape, and read. `block_row` is ABSENT for values with one axis."""
    args = f.arguments
    python = interpreter_of(f)

    def array_of(instance: Value, rank: Operand) -> tuple[NumpyArray, Value]:
        f.finish_if(type_of(instance) != python.addresses.array_type, 0)
        array = NumpyArray(instance)
        storage = _storage_of(python, array)
        f.finish_if((storage == ABSENT) | (array.rank != rank), 0)
        return array, storage

    with _reading_column(f) as (cells, dictionary):
        last_axis = (args.block_row != ABSENT).to(I64)
        array, storage = array_of(args.values, last_axis + 1)
        f.finish_if((array.shape[last_axis] != args.row_count) | (args.block_row >= array.shape[0]), 0)
        data = array.data + args.block_row.at_least(0) * array.strides[0]
        _describe(cells, storage=storage, count=args.row_count, data=data, stride=array.strides[last_axis])
        with f.when(args.mask != python.addresses.none):
            mask, storage = array_of(args.mask, 1)
            f.finish_if((storage != Storage.BOOL) | (mask.shape[0] != args.row_count), 0)
            cells.store(mask=mask.data, mask_stride=mask.strides[0])
        with f.when(args.labels != python.addresses.none):
            labels, storage = array_of(args.labels, 1)
            _describe(
                dictionary, storage=storage, count=labels.shape[0], data=labels.data, stride=labels.strides[0]
            )


@subroutine(Signature(I64, **_OF_COLUMN, array=I64, offset=I64, storage=I64, dictionary_storage=I64))
def _read_arrow_column(f: Function) -> None:
    """Read an Arrow array. The storage ABSENT gives zeros, for a column that no tree reads."""
    args = f.arguments
    with f.when(args.storage == ABSENT):
        with f.range(0, args.row_count) as row:
            args.out[row] = 0
        f.finish(1)
    array = record_at(args.array, _ARROW_ARRAY)
    with _reading_column(f) as (cells, dictionary):
        _describe_arrow(f, cells, array, args.storage)
        cells.store(count=args.row_count, offset=array.offset + args.offset)
        with f.when(args.dictionary_storage != ABSENT):
            _describe_arrow(f, dictionary, record_at(array.dictionary, _ARROW_ARRAY), args.dictionary_storage)


@contextmanager
def _reading_column(f: Function) -> Iterator[tuple[Record, Record]]:
    """Yield the cells and the dictionary for the body to describe. Then read them, and return the status."""
    cells = f.stack(CELLS, 1)
    dictionary = f.stack(CELLS, 1)
    dictionary.at(0).store(storage=ABSENT)
    yield cells.at(0), dictionary.at(0)
    f.finish(read_column(f, cells=cells, dictionary=dictionary))


def _storage_of(python: Interpreter, array: NumpyArray) -> Value:
    is_listed = (array.type_number >= 0) & (array.type_number < NUMPY_TYPE_COUNT)
    storage = python.addresses.field("storages").cast(I64)[is_listed.select(array.type_number, 0)]
    return is_listed.select(storage, ABSENT)


def _describe(cells: Record, **fields: Operand) -> None:
    cells.store(**dict.fromkeys(CELLS.names or (), 0) | fields)


def _describe_arrow(f: Function, cells: Record, array: Record, storage: Value) -> None:
    _describe(cells, storage=storage, count=array.length, offset=array.offset, buffers=array.buffers)
    with f.when(storage != Storage.ARROW_NULL):  # It has no buffers.
        buffers = Pointer.from_address(array.buffers, I64)
        validity = (array.null_count != 0).select(buffers[_VALIDITY_BUFFER], 0)
        cells.store(data=buffers[_DATA_BUFFER], validity=validity)
    for case in f.switch(storage, NUMBER_STORAGES):
        cells.store(stride=case.dtype.itemsize)
