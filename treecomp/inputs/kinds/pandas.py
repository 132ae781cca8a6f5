"""Frames and rows of pandas. Imported only once the caller has shown one."""

from __future__ import annotations

import math
import operator
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from treecomp.inputs.columns import ArrayColumn, CategoryColumn, Column
from treecomp.inputs.content import OBJECT_KINDS, Content, Kind, content_of
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.objects import ObjectColumn, content_of_array
from treecomp.inputs.labels.distinct import MISSING_INDEX, Dictionary, has_booleans_among_numbers, scalars
from treecomp.inputs.request import Values

NULLABLE_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def open_frame(frame: pd.DataFrame) -> FrameRows:
    arrays = column_arrays(frame)
    names = names_of(frame.columns)
    contents = tuple(map(_content, arrays))
    return FrameRows(
        len(frame),
        names,
        contents,
        lambda positions: [_column(names[each], arrays[each]) for each in positions],
    )


def series_values(row: pd.Series) -> list[Any]:
    """Return a row's values, with NaN for NaT."""
    return [math.nan if value is pd.NaT else value for value in pandas_scalars(row)]


def open_column(name: str, values: Any) -> tuple[Content, Column]:
    """Take a Series, an Index or one of pandas' own arrays as a column."""
    (array,) = column_arrays(pd.DataFrame({name: values}, copy=False))
    return _content(array), _column(name, array)


def pandas_scalars(values: pd.Series | pd.Index) -> list[Any]:
    return scalars(values.to_numpy()) if values.dtype == np.float32 else list(values.tolist())


def column_arrays(frame: pd.DataFrame) -> list[Any]:
    # The public way builds a Series per column, which takes thirty times as long.
    if hasattr(pd.DataFrame, "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [series.values for _, series in frame.items()]


def names_of(index: pd.Index) -> tuple[str, ...]:
    if isinstance(index, pd.MultiIndex):  # As XGBoost names them. LightGBM cannot train on such names.
        return tuple(" ".join(map(str, levels)) for levels in index)
    return tuple(map(str, index.tolist()))


def _content(array: Any) -> Content:
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return content_of_array(array)
    if isinstance(dtype, pd.CategoricalDtype):
        return Kind.CATEGORY
    if isinstance(dtype, pd.StringDtype):
        return Kind.TEXT
    if isinstance(dtype, pd.ArrowDtype):
        from treecomp.inputs.kinds.arrow import arrow_content

        return arrow_content(dtype.pyarrow_dtype)
    if isinstance(dtype, pd.SparseDtype):
        return content_of(dtype.subtype)
    return content_of(dtype.numpy_dtype) if isinstance(array, NULLABLE_ARRAYS) else str(dtype)


def _column(name: str, array: Any) -> Column:
    if isinstance(array.dtype, pd.CategoricalDtype):
        return CategoryColumn(name, array.codes, _dictionary(array.categories, len(array)))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        from treecomp.inputs.kinds.arrow import arrow_column

        return arrow_column(name, array.__arrow_array__(), array.dtype.na_value)
    if array.dtype.kind in OBJECT_KINDS:
        return _PandasObjectColumn(name, array)
    if isinstance(array, NULLABLE_ARRAYS):
        return ArrayColumn(name, array._data, array._mask)  # pandas has no public view of these.
    if isinstance(array.dtype, pd.SparseDtype):  # As for the trainers, an absent entry is its fill value.
        return ArrayColumn(name, array)
    return ArrayColumn(name, np.asarray(array))


def _dictionary(categories: pd.Index, row_count: int) -> Dictionary:
    def values_at(indices: Values) -> list[Any]:
        return pandas_scalars(categories if len(indices) == len(categories) else categories.take(indices))

    return Dictionary(len(categories), values_at, row_count)


class _PandasObjectColumn(ObjectColumn):
    def _factorize(self, values: Any) -> tuple[Values, list[Any]]:
        indices, distinct = pd.factorize(values)  # Quicker, and it knows pandas' own missing values.
        distinct = distinct.tolist()
        if {0, 1}.intersection(distinct) and has_booleans_among_numbers(values):
            return super()._factorize(values)
        # It takes them all for one, and a Pipeline does not.
        gaps = np.flatnonzero(indices == MISSING_INDEX)
        gap_values = np.asarray(values[gaps], object).tolist() if len(gaps) else []
        gap_types = set(map(type, gap_values))
        for null in (None, pd.NA):
            if type(null) in gap_types:
                is_null = np.fromiter(map(operator.is_, gap_values, repeat(null)), bool, len(gaps))
                indices[gaps[is_null]] = len(distinct)
                distinct.append(null)
        return indices, distinct
