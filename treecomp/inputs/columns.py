"""One column of a frame, whatever library holds it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.inputs.labels.coder import ColumnCoder, RefusedRow
from treecomp.inputs.labels.distinct import MISSING_INDEX, Dictionary, Factorized, factorize_numbers
from treecomp.inputs.labels.open_codebooks import HASHES
from treecomp.inputs.request import Reading, Values
from treecomp.inputs.rows import COLUMN_TYPES, Location


class Column(ABC):
    name: str
    # The rows at which a new buffer starts, if it is read in place. None if it may have to be copied.
    chunk_boundaries: Sequence[int] | None = None

    def locate(self, start: int, stop: int) -> Location | None:
        """Return where those rows lie, if a kernel can read them as they are."""
        return None

    @abstractmethod
    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        """Return those rows as numbers, with NaN for what is missing."""

    @abstractmethod
    def labels(self, start: int, stop: int) -> Factorized:
        """Return those rows as labels."""

    def plain_labels(self, start: int, stop: int) -> Any:
        """Return those rows as an array of objects or of Arrow's text, if that is how they are held."""
        return None

    def read(self, start: int, stop: int, reading: Reading) -> Values:
        """Return those rows as the reading says: as numbers, or as codes."""
        if reading.encoding is None:
            return self.numbers(start, stop, reading)
        if reading.encoding.codebook is HASHES and HASHES.hash_natively:
            # Hashing every row takes less time than finding the distinct values.
            labels = self.plain_labels(start, stop)
            if labels is not None and (hashes := HASHES.hash_natively(labels)) is not None:
                return reading.convert(hashes)
        return reading.convert(self.codes(start, stop, ColumnCoder([reading.encoding]))[:, 0])

    def codes(self, start: int, stop: int, coder: ColumnCoder, wanted: Values | None = None) -> Values:
        """Return what `ColumnCoder.codes` does for those rows."""
        try:
            return coder.codes(self.labels(start, stop), wanted)
        except RefusedRow as refusal:
            raise InputError(self.describe(start + refusal.row, refusal)) from None

    def describe(self, row: int, refusal: RefusedRow) -> str:
        """Return the message for a label that is refused in that row."""
        return f"Column {self.name!r} holds {refusal}"


def locate(values: Values) -> Location:
    return values.ctypes.data, values.strides[0], COLUMN_TYPES[values.dtype], 0


def advanced(location: Location, row_count: int) -> Location:
    """Return where the column goes on after so many rows."""
    address, stride, column_type, validity = location
    return address + row_count * stride, stride, column_type, validity and validity + row_count


def _holds_nan_in_gaps(values: Values, is_present: Values) -> bool:
    """Return whether every null holds NaN. Those made from NaN usually do, and then need no copy."""
    return values.dtype.kind == "f" and bool((np.isnan(values) | is_present).all())


class ArrayColumn(Column):
    """Numbers in an array whose slices NumPy can convert. `mask` is true where one is missing."""

    def __init__(self, name: str, values: Values, mask: Values | None = None) -> None:
        self.name = name
        self._values = values
        self._mask = mask if mask is not None and mask.any() else None
        self._start_location = locate(values) if values.dtype in COLUMN_TYPES else None
        self.chunk_boundaries = () if self._start_location and self._mask is None else None

    def locate(self, start: int, stop: int) -> Location | None:
        if self._start_location is None:
            return None
        if self._mask is not None:
            is_present = ~self._mask[start:stop]
            if not _holds_nan_in_gaps(self._values[start:stop], is_present):
                return None
        return advanced(self._start_location, start)

    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        values = reading.convert(np.asarray(self._values[start:stop]))
        return values if self._mask is None else np.where(self._mask[start:stop], np.nan, values)

    def labels(self, start: int, stop: int) -> Factorized:
        is_present = None if self._mask is None else ~self._mask[start:stop]
        return factorize_numbers(np.asarray(self._values[start:stop]), is_present)


class CategoryColumn(Column):
    """Labels held as indices into a dictionary of distinct values, as in a pandas Categorical."""

    def __init__(self, name: str, indices: Values, dictionary: Dictionary) -> None:
        self.name = name
        self._indices = indices
        self._dictionary = dictionary

    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        """Return the column's own codes, for a model that stores no labels."""
        indices = self._indices[start:stop]
        return reading.convert(np.where(indices == MISSING_INDEX, np.nan, indices))

    def labels(self, start: int, stop: int) -> Factorized:
        return Factorized(self._indices[start:stop], self._dictionary)


class TakenColumn(Column):
    """Chosen rows of a column, which is read whole, once for each way to read it."""

    def __init__(self, column: Column, row_count: int, row_indices: Values) -> None:
        self.name = column.name
        self._column = column
        self._row_indices = row_indices
        self._all_numbers = cache(partial(column.numbers, 0, row_count))
        self._all_labels = cache(partial(column.labels, 0, row_count))

    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        return self._all_numbers(reading)[self._row_indices[start:stop]]

    def labels(self, start: int, stop: int) -> Factorized:
        indices, dictionary = self._all_labels()
        return Factorized(indices[self._row_indices[start:stop]], dictionary).compacted()

    def describe(self, row: int, refusal: RefusedRow) -> str:
        return self._column.describe(int(self._row_indices[row]), refusal)
