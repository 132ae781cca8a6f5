"""Number the distinct values of a column, so that each is looked up only once."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from treecomp.inputs.request import Values

_FEWEST_HASHED_ROWS = 2048  # Fewer are quicker as Python objects.
_SLOT_BITS = 16
_MULTIPLIER = 0x9E3779B1  # 2 ** 32 over the golden ratio, which spreads neighbouring values.


def factorize(values: Any) -> tuple[Values, list[Any]]:
    """Return the index of each value among the distinct ones, and those. `values` is a list or an array."""
    if not isinstance(values, np.ndarray):
        return _factorize_objects(values)
    if values.dtype.kind != "U" or len(values) < _FEWEST_HASHED_ROWS:
        return _factorize_objects(values.tolist())
    # Making a Python string of every row would take longer than scoring it.
    equal_row = _equal_rows(np.ascontiguousarray(values))
    kept_rows = np.flatnonzero(equal_row == np.arange(len(values)))
    index_of_row = np.empty(len(values), np.intp)
    index_of_row[kept_rows], distinct = _factorize_objects(values[kept_rows].tolist())
    return index_of_row.take(equal_row), distinct


def _factorize_objects(values: Any) -> tuple[Values, list[Any]]:
    distinct = list(dict.fromkeys(values))
    index_by_value = {value: index for index, value in enumerate(distinct)}
    if (0 in index_by_value or 1 in index_by_value) and has_booleans_among_numbers(values):
        indices, typed_values = _factorize_objects(list(zip(map(type, values), values, strict=True)))
        return indices, [value for _, value in typed_values]
    return np.fromiter(map(index_by_value.__getitem__, values), np.intp, len(values)), distinct


def has_booleans_among_numbers(values: Any) -> bool:
    """Return whether a dict would merge values that can be different labels, as it does True and 1."""
    types = set(map(type, values))
    return not types.isdisjoint((bool, np.bool_)) and any(issubclass(each, Real) for each in types - {bool})


def _equal_rows(texts: Values) -> Values:
    """For each row, the first with its hash if that has the same text, and otherwise itself."""
    characters = texts.view(np.uint32).reshape(len(texts), -1)
    weights = np.full(characters.shape[1], _MULTIPLIER, np.uint32).cumprod(dtype=np.uint32)
    slots = (np.einsum("ij,j->i", characters, weights) >> (32 - _SLOT_BITS)).astype(np.intp)
    rows = np.arange(len(texts))
    row_in_slot = np.empty(1 << _SLOT_BITS, np.intp)
    row_in_slot[slots[::-1]] = rows[::-1]
    equal_row: Values = row_in_slot.take(slots)
    colliding = np.flatnonzero(characters != characters.take(equal_row, axis=0)) // characters.shape[1]
    equal_row[colliding] = colliding
    return equal_row
