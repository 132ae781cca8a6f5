"""Recode a column of labels for many members at once, where each has labels of its own.

Each distinct value gets a number, and a table keeps its code for every reading. A tile then takes one lookup
for the column, in place of one for each member:

    value       Oslo Lima        rows   Lima Oslo Lima
    reading a    0   NaN                 NaN   0   NaN
    reading b    1    0                   0    1    0
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from treecomp.forest import Array
from treecomp.inputs import Request, Rows
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.labels.coder import quiet_code
from treecomp.inputs.labels.open_codebooks import GrowingCodebook
from treecomp.inputs.labels.rule import Encoding
from treecomp.inputs.request import Reading

_FEWEST_READINGS = 8  # Of one column. Fewer are as quick one by one.
_MOST_CODES = 1 << 23  # In one table. Only the pages in use take memory.


class LabelTable:
    """For one column of one layout. Threads share it without a lock: at worst, two enter the same codes."""

    def __init__(self, requests: Sequence[Request], staged_numbers: list[int]) -> None:
        self.staged_numbers = np.array(staged_numbers)
        self._readings = [requests[number].reading for number in staged_numbers]
        self._values = GrowingCodebook()
        self.request = Request(requests[staged_numbers[0]].column, Reading(encoding=Encoding(self._values)))
        self._capacity = _MOST_CODES // len(staged_numbers)
        self._codes = np.zeros((len(staged_numbers), self._capacity), np.float32)
        self._is_entered = np.zeros(self._capacity, bool)

    @property
    def is_full(self) -> bool:
        return len(self._values.values) > self._capacity

    def codes(self, rows: Rows, start: int, stop: int) -> Array | None:
        """Return (readings, rows). None if the table is full, or a label may need an error or a warning."""
        assert isinstance(rows, FrameRows)
        _, column = rows.column(self.request.column)
        numbers = column.value_numbers(start, stop, self._values)
        if numbers.max(initial=0) >= self._capacity:
            return None
        for number in np.unique(numbers[~self._is_entered[numbers]]).tolist():
            value = self._values.values[number]
            codes = [quiet_code(reading, value) for reading in self._readings]
            if None in codes:
                return None
            self._codes[:, number] = codes
            self._is_entered[number] = True
        return self._codes.take(numbers, axis=1)


def label_tables(requests: Sequence[Request]) -> list[LabelTable]:
    """One for each column of a frame that many of the requests recode."""
    numbers_by_column: dict[int, list[int]] = {}
    for number, (column, reading) in enumerate(requests):
        if reading.encoding is not None and reading.encoding.codebook.labels:
            numbers_by_column.setdefault(column, []).append(number)
    return [
        LabelTable(requests, each) for each in numbers_by_column.values() if len(each) >= _FEWEST_READINGS
    ]
