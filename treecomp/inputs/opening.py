"""Open a caller's data as `Rows`. A library's module is imported only once the caller has shown its data."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Schema
from treecomp.importers import is_training_data
from treecomp.inputs.columns import Column
from treecomp.inputs.content import OBJECT_KINDS
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import open_dict, open_dicts
from treecomp.inputs.kinds.matrix import MatrixRows, may_have_rounded_integers
from treecomp.inputs.kinds.named_rows import has_named_rows, names_of_row, open_named_rows
from treecomp.inputs.kinds.object_matrix import ObjectRows
from treecomp.inputs.kinds.objects import array_column, content_of_array
from treecomp.inputs.kinds.recognition import ARROW_COLUMNS, InputKind, kind_of
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.request import Values
from treecomp.inputs.rows import NoRows, Rows
from treecomp.process.libraries import is_instance

_REMEDY = "Pass an array, a dict, a list of rows, a data frame, an Arrow table or a SciPy sparse matrix."
_SIGNS_OF_NAMES = ("columns", "column_names", "coords", "keys", "divisions")  # The last is Dask's.


def open_rows(data: Any, schemas: Sequence[Schema] = ()) -> Rows:
    """Wrap a caller's data. Nothing is converted until a piece of it is asked for.

    `schemas` are the models that will find their columns by name. A dict's other keys may hold anything.
    """
    if isinstance(data, Rows):
        return data
    match kind := kind_of(data):
        case InputKind.ARRAY:
            return _open_array(data)
        case InputKind.SPARSE:
            _check_numbers(data)
            # LightGBM turns every other class into CSR, even csc_array.
            return SparseRows(data, is_flushed=is_instance(data, "scipy.sparse", "csc_matrix"))
        case InputKind.MAPPING:
            return open_dict(data, schemas)
        case InputKind.SEQUENCE:
            return _open_sequence(data, schemas)
        case InputKind.PANDAS_SERIES:
            return open_named_rows([data])
        case InputKind.PANDAS_FRAME:
            from treecomp.inputs.kinds.pandas import open_frame

            return open_frame(data)
        case InputKind.POLARS_FRAME:
            from treecomp.inputs.kinds.arrow import open_polars

            return open_polars(data)
    if kind is InputKind.ARROW_TABLE or kind in ARROW_COLUMNS:
        from treecomp.inputs.kinds.arrow import open_arrow

        return open_arrow(data) or _open_array(data)
    _refuse_lookalikes(data)
    return _open_array(data)


def rereadable(data: Any) -> Any:
    """Return the data itself, or a table of it if it is an Arrow stream, which can be read only once."""
    if kind_of(data) not in ARROW_COLUMNS:
        return data
    from treecomp.inputs.kinds.arrow import read_table

    table = read_table(data)
    return data if table is None else table


def _refuse_lookalikes(data: object) -> None:
    if isinstance(data, str | bytes | os.PathLike):
        raise InputError(
            f"The data is text or a path, not rows. {_REMEDY} For a file, run `treecomp predict`."
        )
    if is_instance(data, "polars", "LazyFrame"):
        raise InputError("The data is a LazyFrame. Call its collect() first.")
    if is_training_data(data):
        raise InputError(f"A {type(data).__name__} cannot be read. Pass the data that it was made from.")
    # NumPy would make an array of it, and lose the names.
    if any(hasattr(type(data), attribute) for attribute in _SIGNS_OF_NAMES):
        kind = f"{type(data).__module__.partition('.')[0]} {type(data).__name__}"
        raise InputError(
            f"The data is a {kind}, whose names treecomp cannot read. Convert it to a pandas or polars "
            "frame or an Arrow table, or score each of its partitions."
        )


def _open_sequence(data: Sequence[Any], schemas: Sequence[Schema]) -> Rows:
    """Open one row, or a sequence of rows."""
    if names_of_row(data) is not None:
        return open_named_rows([data])
    if not data:
        return NoRows()
    if isinstance(data[0], Mapping):
        return open_dicts(data, schemas)
    return open_named_rows(data) if has_named_rows(data) else _open_array(data)


def _open_array(data: Any) -> Rows:
    try:
        values = np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"The data is not a matrix: {error} Give every row the same number of values."
        ) from error
    if values.ndim == 0 and values.dtype.names is None:
        raise InputError(f"The data is a single {type(data).__name__}, not rows. {_REMEDY}")
    mask = data.mask if is_instance(data, "numpy.ma", "MaskedArray") and data.mask.ndim else None
    if values.dtype.names is not None:
        return _open_records(values.reshape(-1), None if mask is None else mask.reshape(-1))
    if values.dtype.kind in OBJECT_KINDS and values.ndim <= 2:
        is_text = values.dtype != object
        objects = np.asarray(data, object)  # From the data, since NumPy writes a list's numbers as text too.
        return ObjectRows(
            objects if mask is None else np.where(mask, np.array(np.nan, object), objects), is_text=is_text
        )
    _check_numbers(values)
    if isinstance(data, Sequence) and may_have_rounded_integers(values):
        return MatrixRows(values, labels=np.array(data, object))
    return MatrixRows(values, mask)


def _open_records(records: Values, mask: Values | None) -> Rows:
    """Open a structured array as a frame whose columns are its fields."""
    names = records.dtype.names or ()
    contents = tuple(content_of_array(records[name]) for name in names)

    def column(index: int) -> Column:
        name = names[index]
        return array_column(name, records[name], None if mask is None else mask[name])

    return FrameRows(len(records), names, contents, lambda positions: map(column, positions))


def _check_numbers(matrix: Any) -> None:
    if matrix.ndim > 2:
        raise InputError(
            f"The data has the shape {matrix.shape}. Pass one row, or a matrix of rows by columns."
        )
    if matrix.dtype.kind not in "biuf":
        found = "text" if matrix.dtype.kind in "SUT" else matrix.dtype
        raise InputError(
            f"The data holds {found}, not real numbers. "
            "Convert it, or pass category labels in a dict or a data frame."
        )
