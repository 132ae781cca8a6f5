"""Recode a column of labels, each row by the labels of its own member.

Each distinct value gets a number, and so does each distinct way to read the column. A row is then a pair of
numbers, whose code is looked up in Python once and afterwards found in a direct-mapped cache:

    rows     "Oslo" for a   "Lima" for b   "Oslo" for b
    pairs    (1, 1)         (2, 2)         (1, 2)
    codes    0              0              1
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from treecomp.forest import Array
from treecomp.inputs import Request, Rows
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.labels.coder import quiet_code
from treecomp.inputs.labels.open_codebooks import GrowingCodebook
from treecomp.inputs.request import Reading

UNREAD = 0  # The reading's number for a row whose member has no labels in the column.

_MOST_VALUES = 1 << 17  # That are remembered from one tile to the next.
_CACHE_BITS = 20  # Only the pages in use take memory.
# A pair's low bits choose its entry, and the others plus one are its tag. Threads share the cache without a
# lock, so an entry is read and written as one integer.
_ENTRY = np.dtype([("tag", "<u4"), ("code", "<f4")])


class _ValueNumbers(GrowingCodebook):
    """With the cache of the pairs that its numbers are part of."""

    def __init__(self) -> None:
        super().__init__()
        self.cache = np.zeros(1 << _CACHE_BITS, np.uint64)


class RoutedLabels:
    """One column of one layout."""

    def __init__(self, position: int, member_count: int) -> None:
        self._position = position
        self._pairs_per_value = member_count + 1
        self._readings: dict[int, Reading] = {}
        self._reading_numbers: dict[Reading, int] = {}
        self._values = _ValueNumbers()

    def add_reading(self, reading: Reading, member_number: int) -> int:
        """Return its number, which comes from the first member that has it."""
        self._readings[member_number + 1] = reading
        return self._reading_numbers.setdefault(reading, member_number + 1)

    def codes(
        self,
        rows: Rows,
        start: int,
        reading_of_row: Array,
        report: Callable[[int, Request], None],
    ) -> Array:
        """For the rows from `start` on. `report` gets a row whose label may need an error or a warning."""
        assert isinstance(rows, FrameRows)
        if len(self._values.values) > _MOST_VALUES:
            self._values = _ValueNumbers()
        values = self._values
        _, column = rows.column(self._position)
        pairs = column.value_numbers(start, start + len(reading_of_row), values)
        pairs *= self._pairs_per_value
        pairs += reading_of_row

        entries = values.cache.take(pairs & (len(values.cache) - 1)).view(_ENTRY)
        codes: Array = entries["code"]
        missed = np.flatnonzero(entries["tag"] != _tags(pairs))
        if len(missed):
            distinct, first_misses, pair_of_miss = np.unique(pairs[missed], True, True)
            found, is_reported = self._look_up(values, distinct)
            codes[missed] = found[pair_of_miss]
            for row in np.sort(missed[first_misses[is_reported]]).tolist():
                report(start + row, Request(self._position, self._readings[reading_of_row[row]]))
        return codes

    def _look_up(self, values: _ValueNumbers, pairs: Array) -> tuple[Array, Array]:
        """Return the codes, and whether each must be reported. The others are cached."""
        entries = np.zeros(len(pairs), _ENTRY)
        entries["tag"] = _tags(pairs)
        is_reported = np.zeros(len(pairs), bool)
        codes = []
        for index, pair in enumerate(pairs.tolist()):
            value_number, reading_number = divmod(pair, self._pairs_per_value)
            code = (
                None
                if reading_number == UNREAD
                else quiet_code(self._readings[reading_number], values.values[value_number])
            )
            if code is None and reading_number != UNREAD:
                is_reported[index] = True
            codes.append(math.nan if code is None else code)
        entries["code"] = codes
        values.cache[pairs[~is_reported] & (len(values.cache) - 1)] = entries.view(np.uint64)[~is_reported]
        return entries["code"], is_reported


def _tags(pairs: Array) -> Array:
    tags: Array = (pairs >> _CACHE_BITS) + 1
    return tags
