"""The types of number in any input, as scikit-learn sees them. A folded Pipeline's bounds depend on them.

Python's own floats count as float64, and so does a dict's single value of any type. A column that NumPy
does not hold, such as a nullable one of pandas, counts as objects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import InputError
from treecomp.forest.number_types import FLOAT64, INT64, OBJECT, DType
from treecomp.inputs.kinds.recognition import InputKind, kind_of
from treecomp.inputs.rows import Rows


class InputTypes(NamedTuple):
    dtypes: tuple[DType, ...]  # By column. Without names, one stands for all.
    names: tuple[str, ...] | None = None
    kind: InputKind | None = None  # Where it matters.

    @property
    def is_arrow(self) -> bool:
        return self.kind in (InputKind.POLARS_FRAME, InputKind.ARROW_TABLE)


PYTHON_NUMBERS = InputTypes((FLOAT64,))


def distinct_types(data: Any) -> Iterable[Any] | None:
    """Return the types that a pandas frame or a plain array has, in less time than `types_of` takes."""
    if type(data) is np.ndarray:
        return (data.dtype,) if data.dtype.names is None else None
    if kind_of(data) is InputKind.PANDAS_FRAME and hasattr(getattr(data, "_mgr", None), "blocks"):
        return [block.values.dtype for block in data._mgr.blocks]
    return None


def types_of(data: Any) -> InputTypes:
    """Return the types of the data's columns. Raises an InputError for sparse data."""
    if isinstance(data, Rows):
        return InputTypes(data.dtypes, getattr(data, "names", None)) if data.dtypes else PYTHON_NUMBERS
    kind = kind_of(data)
    if kind is InputKind.SPARSE:
        raise _sparse_error()
    return _READERS[kind](data) if kind in _READERS else PYTHON_NUMBERS


def numpy_type(dtype: Any) -> DType:
    """Return a type of NumPy or pandas as NumPy's type of number, or else as objects."""
    if type(dtype).__name__ == "SparseDtype":
        raise _sparse_error()
    is_number = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return dtype.newbyteorder("=") if is_number else OBJECT


def _sparse_error() -> InputError:
    return InputError(
        "The data is sparse, and a compiled Pipeline takes only dense rows, since its steps round sparse "
        "ones differently. Make them dense, or use treecomp.sklearn.compile."
    )


def _of_array(array: Any) -> InputTypes:
    if (names := getattr(array.dtype, "names", None)) is None:
        return InputTypes((numpy_type(array.dtype),))
    return InputTypes(tuple(numpy_type(array.dtype[name]) for name in names), names)


def _of_mapping(columns: Any) -> InputTypes:
    values = map(columns.__getitem__, columns)
    dtypes = (numpy_type(each.dtype) if getattr(each, "ndim", 0) == 1 else FLOAT64 for each in values)
    return InputTypes(tuple(dtypes), tuple(map(str, columns)), InputKind.MAPPING)


def _of_sequence(rows: Any) -> InputTypes:
    first_row = rows[0] if rows and type(rows[0]) in (list, tuple) else rows
    are_integers = set(map(type, first_row)) == {int}
    return InputTypes((INT64,), None, InputKind.SEQUENCE) if are_integers else PYTHON_NUMBERS


def _of_pandas(frame: Any) -> InputTypes:
    from treecomp.inputs.kinds.pandas import column_arrays, names_of

    return InputTypes(tuple(numpy_type(each.dtype) for each in column_arrays(frame)), names_of(frame.columns))


def _of_polars(frame: Any) -> InputTypes:
    from treecomp.inputs.kinds.arrow import polars_dtype, polars_types

    return InputTypes(
        tuple(map(polars_dtype, polars_types(frame))), tuple(frame.columns), InputKind.POLARS_FRAME
    )


def _of_arrow(table: Any) -> InputTypes:
    from treecomp.inputs.kinds.arrow import arrow_dtype

    return InputTypes(
        tuple(map(arrow_dtype, table.schema.types)), tuple(table.schema.names), InputKind.ARROW_TABLE
    )


_READERS: dict[InputKind, Callable[[Any], InputTypes]] = {
    InputKind.ARRAY: _of_array,
    InputKind.PANDAS_SERIES: _of_array,
    InputKind.MAPPING: _of_mapping,
    InputKind.SEQUENCE: _of_sequence,
    InputKind.PANDAS_FRAME: _of_pandas,
    InputKind.POLARS_FRAME: _of_polars,
    InputKind.ARROW_TABLE: _of_arrow,
}
