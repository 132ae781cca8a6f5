"""Readers of Python's own containers: lists of numbers, dicts, and lists of dicts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.compiler.python.tables import READER_CONTEXT
from treecomp.forest import Array, Schema
from treecomp.inputs.kinds.dicts import plain_dict
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Reader, Source, reader_context

_MOST_ARRAY_CELLS = 2048  # Past these, making Python objects of them takes longer than the general path.


def list_reader(addresses: Addresses, schema: Schema) -> Reader:
    context = cpython.make_context(
        READER_CONTEXT,
        None,
        field_count=schema.feature_count,
        rounds_integer_lists=schema.conventions.rounds_arrays_unless_native_floats,
        rounds_object_lists=not schema.reads_float64,
    )
    return Reader("numbers", cpython.make_function(addresses["readers_lists"], cpython.METH_O, context))


def dict_reader(
    addresses: Addresses, fields: Sequence[Field], keys: Sequence[Hashable], data: object
) -> Reader:
    """It reads one row, a list of rows and a dict of lists alike. `keys` are by position."""
    context = reader_context(fields, dict.fromkeys(range(len(fields)), Source()), keys)
    read = cpython.make_function(addresses["readers"], cpython.METH_O, context)
    layout = tuple(keys[field.position] for field in fields)
    if type(data) is dict or not isinstance(data, Mapping):
        return Reader(layout, read)

    def read_mapping(mapping: Any) -> Array | None:
        matrix: Array | None = read(plain_dict(mapping))
        return matrix

    return Reader(layout, read_mapping)


def tuple_reader(
    addresses: Addresses, fields: Sequence[Field], sources: Mapping[int, Source]
) -> Callable[[list[Any]], Array | None]:
    """It reads a list of tuples. Every field has a source, with its position in them."""
    return cpython.make_function(addresses["readers"], cpython.METH_O, reader_context(fields, sources))


def label_array_reader(addresses: Addresses, fields: Sequence[Field], example: object) -> Reader:
    """It reads a small array, or a list of rows, in which some columns hold labels."""
    read_tuples = tuple_reader(addresses, fields, {number: Source(number) for number in range(len(fields))})
    width = len(fields)
    dtype = getattr(example, "dtype", None)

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

    return Reader(dtype, read_list if dtype is None else read_array)
