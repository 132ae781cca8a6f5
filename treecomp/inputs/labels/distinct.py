"""Split a column into its distinct values and an index for each row, so that a value is looked up once.

rows  Oslo Lima None Oslo        dictionary  Oslo Lima        indices  0 1 -1 0
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from treecomp.forest import Array, starts

MISSING_INDEX = -1  # As in pandas. It picks the last row of a table.

_FEWEST_COUNTED = 512  # Fewer numbers are quicker to sort.
_MOST_FLAGS_PER_ROW = 64  # With a longer dictionary, sorting the rows is quicker than marking its entries.
_FEWEST_HASHED_ROWS = 2048  # Fewer are quicker as Python objects.
_SLOT_BITS = 16
_MULTIPLIER = 0x9E3779B1  # 2 ** 32 over the golden ratio, which spreads neighbouring values.


@dataclass(eq=False)
class Dictionary:
    """The values that a column's indices stand for. They become Python objects only when asked for."""

    size: int
    values_at: Callable[[Array], list[Any]]  # Takes indices in rising order.
    row_count: float = math.inf  # Of the whole column, if some entries may be unused.
    holds_objects: bool = False  # The column has no type of its own, and has text among its values.
    null: Any = math.nan  # What a missing row is as a Python object.
    tables: dict[Hashable, Any] = field(default_factory=dict)  # What coders have made of all its values.

    @classmethod
    def of(cls, values: list[Any], *, holds_objects: bool = False, null: Any = math.nan) -> Dictionary:
        def values_at(indices: Array) -> list[Any]:
            return values if len(indices) == len(values) else list(map(values.__getitem__, indices.tolist()))

        return cls(len(values), values_at, holds_objects=holds_objects, null=null)

    def values(self) -> list[Any]:
        """Return all of them, and last the null, which `MISSING_INDEX` picks."""
        return [*self.values_at(np.arange(self.size)), self.null]


class Factorized(NamedTuple):
    """Some rows of a column."""

    indices: Array
    dictionary: Dictionary

    def compacted(self) -> Factorized:
        """Return the same rows with a dictionary of only the values that they use."""
        indices, dictionary = self
        if dictionary.size > _MOST_FLAGS_PER_ROW * len(indices):
            used = np.unique(indices[indices != MISSING_INDEX])
            new_indices = np.where(indices == MISSING_INDEX, MISSING_INDEX, used.searchsorted(indices))
        else:
            is_used = np.zeros(dictionary.size + 1, bool)
            is_used[indices] = True
            used = np.flatnonzero(is_used[:-1])
            new_index = np.full(len(is_used), MISSING_INDEX, np.int32)
            new_index[used] = np.arange(len(used))
            new_indices = new_index.take(indices)
        values = dictionary.values_at(used)
        return Factorized(
            new_indices, Dictionary.of(values, holds_objects=dictionary.holds_objects, null=dictionary.null)
        )


def joined(parts: Sequence[Factorized]) -> Factorized:
    """Return the rows of all the parts, whose dictionaries may differ."""
    if len(parts) == 1:
        return parts[0]
    if len({part.dictionary for part in parts}) == 1:
        return Factorized(np.concatenate([part.indices for part in parts]), parts[0].dictionary)
    parts = [part.compacted() for part in parts]
    offsets = starts([part.dictionary.size for part in parts])
    indices = [
        np.where(part.indices == MISSING_INDEX, MISSING_INDEX, part.indices + offset)
        for part, offset in zip(parts, offsets[:-1], strict=True)
    ]
    values = [value for part in parts for value in part.dictionary.values()[:-1]]
    dictionary = Dictionary.of(values, null=parts[0].dictionary.null if parts else None)
    return Factorized(np.concatenate(indices or [np.zeros(0, np.intp)]), dictionary)


def scalars(array: Array) -> list[Any]:
    """Return the values as Python's own, except that a float32 keeps the type that shows its precision."""
    return list(array) if array.dtype.type is np.float32 else list(array.tolist())


def factorize_numbers(numbers: Array, is_present: Array | None = None, null: Any = math.nan) -> Factorized:
    """Take plain numbers or booleans as labels."""
    distinct, indices = _distinct_indices(numbers)
    if is_present is not None:
        indices = np.where(is_present, indices, MISSING_INDEX)
    return Factorized(indices, Dictionary.of(scalars(distinct), null=null))


def _distinct_indices(numbers: Array) -> tuple[Array, Array]:
    """Return the distinct numbers, and each one's index among them. A short range needs no sort."""
    if numbers.dtype.kind == "f" and len(numbers) >= _FEWEST_COUNTED:
        return _distinct_floats(numbers)
    if numbers.dtype.kind in "iu" and numbers.dtype != np.uint64 and len(numbers) >= _FEWEST_COUNTED:
        lowest = int(numbers.min())
        if int(numbers.max()) - lowest < len(numbers):
            offsets = np.subtract(numbers, lowest, dtype=np.int64)
            occurs = np.bincount(offsets) > 0
            return np.flatnonzero(occurs) + lowest, (np.cumsum(occurs) - 1).take(offsets)
    return np.unique(numbers, return_inverse=True)


def _distinct_floats(numbers: Array) -> tuple[Array, Array]:
    """Do the same for floats, which are usually whole or NaN."""
    numbers = np.ascontiguousarray(numbers)
    is_missing = np.isnan(numbers)
    with np.errstate(invalid="ignore"):
        integers = np.where(is_missing, np.fmin.reduce(numbers), numbers).astype(np.int32)
    if not ((integers == numbers) | is_missing).all() or is_missing.all():
        return np.unique(numbers, return_inverse=True)
    distinct, indices = _distinct_indices(integers)
    return distinct.astype(numbers.dtype), np.where(is_missing, MISSING_INDEX, indices)


def factorize(values: Any) -> tuple[Array, list[Any]]:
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


def _factorize_objects(values: Any) -> tuple[Array, list[Any]]:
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


def _equal_rows(texts: Array) -> Array:
    """Return, for each row, the first with its hash if that has the same text, and otherwise itself."""
    characters = texts.view(np.uint32).reshape(len(texts), -1)
    weights = np.full(characters.shape[1], _MULTIPLIER, np.uint32).cumprod(dtype=np.uint32)
    slots = (np.einsum("ij,j->i", characters, weights) >> (32 - _SLOT_BITS)).astype(np.intp)
    rows = np.arange(len(texts))
    row_in_slot = np.empty(1 << _SLOT_BITS, np.intp)
    row_in_slot[slots[::-1]] = rows[::-1]
    equal_row: Array = row_in_slot.take(slots)
    colliding = np.flatnonzero(characters != characters.take(equal_row, axis=0)) // characters.shape[1]
    equal_row[colliding] = colliding
    return equal_row
