"""Frames and rows of pandas. Imported only once the caller has shown one."""

from __future__ import annotations

import numbers
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from treecomp.errors import InputError
from treecomp.inputs.columns import ArrayColumn, CategoryColumn, Column, Content, Dictionary, Kind, content_of
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.request import Reading, Values

_NULLABLE_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def open_frame(frame: pd.DataFrame) -> FrameRows:
    arrays = _arrays(frame)
    names = _names(frame.columns)
    return FrameRows(
        len(frame), names, tuple(map(_content, arrays)), lambda at: _column(names[at], arrays[at])
    )


def open_series(row: pd.Series) -> FrameRows:
    names = _names(row.index)
    values = [None if missing else value for value, missing in zip(row.tolist(), row.isna(), strict=True)]
    contents = tuple(map(_value_content, values))
    return FrameRows(1, names, contents, lambda at: _Value(names[at], values[at]))


def _arrays(frame: pd.DataFrame) -> list[Any]:
    # The public way builds a Series per column, which takes thirty times as long.
    if hasattr(pd.DataFrame, "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [series.values for _, series in frame.items()]


def _names(index: pd.Index) -> tuple[str, ...]:
    if isinstance(index, pd.MultiIndex):  # As XGBoost names them. LightGBM cannot train on such names.
        return tuple(" ".join(map(str, levels)) for levels in index)
    return tuple(map(str, index.tolist()))


def _content(array: Any) -> Content:
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return content_of(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return Kind.CATEGORY
    if isinstance(dtype, pd.StringDtype):
        return Kind.TEXT
    if isinstance(dtype, pd.ArrowDtype):
        from treecomp.inputs.arrow import arrow_content

        return arrow_content(dtype.pyarrow_dtype)
    if isinstance(dtype, pd.SparseDtype):
        return content_of(dtype.subtype)
    return content_of(dtype.numpy_dtype) if isinstance(array, _NULLABLE_ARRAYS) else str(dtype)


def _column(name: str, array: Any) -> Column:
    if isinstance(array.dtype, pd.CategoricalDtype):
        return CategoryColumn(array.codes, Dictionary(name, array.categories.tolist()))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        from treecomp.inputs.arrow import arrow_column

        return arrow_column(name, array.__arrow_array__())
    if _content(array) is Kind.TEXT:
        return _ObjectColumn(name, array)
    if isinstance(array, _NULLABLE_ARRAYS):
        return ArrayColumn(array._data, array._mask)  # pandas has no public view of these.
    return _SparseColumn(array) if isinstance(array.dtype, pd.SparseDtype) else ArrayColumn(np.asarray(array))


class _SparseColumn(Column):
    """Both trainers make these dense, so an absent entry is the column's fill value."""

    def __init__(self, array: pd.arrays.SparseArray) -> None:
        self._array = array

    def read(self, start: int, stop: int, reading: Reading) -> Values:
        return reading.convert(np.asarray(self._array[start:stop]))


class _ObjectColumn(Column):
    def __init__(self, name: str, array: Any) -> None:
        self._name = name
        self._array = array

    def read(self, start: int, stop: int, reading: Reading) -> Values:
        assert reading.encoding is not None
        try:
            indices, labels = pd.factorize(self._array[start:stop])
        except TypeError as error:
            raise InputError(
                f"Column {self._name!r} holds objects that cannot be labels: {error}."
            ) from error
        return reading.convert(Dictionary(self._name, labels.tolist()).recode(indices, reading.encoding))


def _value_content(value: object) -> Content:
    if value is None or isinstance(value, numbers.Real | Decimal | np.bool_):
        return Kind.BARE_NUMBER
    return Kind.TEXT if isinstance(value, str) else type(value).__name__


class _Value(Column):
    """One entry of a Series that stands for a row."""

    def __init__(self, name: str, value: object) -> None:
        self._name = name
        self._value = value

    def read(self, start: int, stop: int, reading: Reading) -> Values:
        if reading.encoding is None:
            return reading.convert(np.array([self._value], np.float64)[start:stop])
        dictionary = Dictionary(self._name, [self._value])
        return reading.convert(dictionary.recode(np.zeros(stop - start, np.intp), reading.encoding))
