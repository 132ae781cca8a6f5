"""Readers of Python's own containers: lists of numbers, dicts of values or arrays, and lists of dicts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from treecomp.compiler.python.tables import READER_CONTEXT
from treecomp.forest import Array, Schema
from treecomp.inputs.kinds.dicts import plain_dict
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.python_entry import decline
from treecomp.runtime.small_calls.readers.fields import Addresses, FieldTable, Read, rows_worth_reading

_MOST_ARRAY_CELLS = 2048  # Past these, making Python objects of them takes longer than the general path.


def list_reader(addresses: Addresses, schema: Schema) -> Read:
    context = cpython.make_context(
        READER_CONTEXT,
        None,
        field_count=schema.feature_count,
        rounds_integer_lists=schema.conventions.rounds_arrays_unless_native_floats,
        rounds_object_lists=not schema.reads_float64,
    )
    return cpython.make_function(addresses["readers_lists"], cpython.METH_O, context)


def dict_reader(table: FieldTable, keys: Sequence[Hashable], example: object) -> Read:
    """Return a reader of one row, a list of rows and a dict of lists alike. `keys` has each field's."""
    read = table.reader("readers", keys, key=list(map(id, keys)))
    if (row_limit := rows_worth_reading(table.fields, in_dicts=True)) < math.inf:
        read = partial(_read_few, read, keys[0], row_limit)
    if type(example) is dict or not isinstance(example, Mapping):
        return read
    return lambda mapping: read(plain_dict(mapping))


def _read_few(read: Read, key: Hashable, row_limit: float, data: Any) -> Array | None:
    rows: Any = data.get(key) if type(data) is dict else data
    return None if type(rows) in (list, tuple) and len(rows) > row_limit else read(data)


def arrays_reader(table: FieldTable, keys: Sequence[Hashable], _example: object) -> Read:
    """Return a reader of a dict of NumPy arrays, which is how Ray Data hands over a batch."""
    read_arrays = table.reader("readers_arrays", position=range(len(keys)), unwrap=[id(decline)] * len(keys))

    def read(columns: Mapping[Any, Any]) -> Array | None:
        arrays: list[Any] = list(map(plain_dict(columns).get, keys))
        first = arrays[0]
        if type(first) is not np.ndarray or first.size > table.row_limit:
            return None
        return read_arrays((first.size, arrays, None, None))

    return read


def label_array_reader(table: FieldTable, dtype: np.dtype[Any] | None) -> Read:
    """Return a reader of small arrays of that type, or of lists of rows, with labels in some columns."""
    width = len(table.fields)
    read_tuples = table.reader("readers", position=range(width))

    def read_list(values: Any) -> Array | None:
        rows = values if values and type(values[0]) in (list, tuple) else [values]
        if len(rows) * width > _MOST_ARRAY_CELLS:
            return None
        tuples = [tuple(row) for row in rows if type(row) in (list, tuple) and len(row) == width]
        return read_tuples(tuples) if len(tuples) == len(rows) else None

    def read_array(array: Any) -> Array | None:
        if array.dtype != dtype or array.ndim not in (1, 2) or array.size > _MOST_ARRAY_CELLS:
            return None
        # As a label, a float32 means more than the float that it equals.
        return read_list(list(map(tuple, np.atleast_2d(array))) if dtype == np.float32 else array.tolist())

    return read_list if dtype is None else read_array
