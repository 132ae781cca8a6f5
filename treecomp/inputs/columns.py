"""One column of a frame, whatever library holds it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from treecomp.inputs.labels.coder import Dictionary, column_encoding, recode_numbers
from treecomp.inputs.labels.open_codebooks import GrowingCodebook
from treecomp.inputs.labels.rule import Encoding
from treecomp.inputs.request import Reading, Values
from treecomp.inputs.rows import COLUMN_TYPES, Location
from treecomp.process.forks import cached_property


class Column(ABC):
    # The rows at which a new buffer starts, if it is read in place. None if it may have to be copied.
    chunk_boundaries: Sequence[int] | None = None

    def locate(self, start: int, stop: int) -> Location | None:
        """Where those rows lie, if a kernel can read them as they are."""
        return None

    @abstractmethod
    def read(self, start: int, stop: int, reading: Reading) -> Values:
        """Those rows as numbers or codes, with NaN for what is missing."""

    def value_numbers(self, start: int, stop: int, codebook: GrowingCodebook) -> Values:
        """For those rows, the number that the codebook gives each one's value, or its `MISSING`."""
        numbers = self.read(start, stop, Reading(encoding=Encoding(codebook)))
        return np.fmax(numbers, codebook.MISSING).astype(np.int64)


def locate(values: Values) -> Location:
    return values.ctypes.data, values.strides[0], COLUMN_TYPES[values.dtype], 0


def advanced(location: Location, row_count: int) -> Location:
    """Where the column goes on after so many rows."""
    address, stride, column_type, validity = location
    return address + row_count * stride, stride, column_type, validity and validity + row_count


def _holds_nan_in_gaps(values: Values, is_present: Values) -> bool:
    """Nulls made from NaN usually still hold it, and checking that is cheaper than a copy."""
    return values.dtype.kind == "f" and bool((np.isnan(values) | is_present).all())


class ArrayColumn(Column):
    """Numbers in a NumPy array. `mask` is true where one is missing."""

    def __init__(self, name: str, values: Values, mask: Values | None = None) -> None:
        self._name = name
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

    def read(self, start: int, stop: int, reading: Reading) -> Values:
        if reading.encoding is not None:
            is_present = None if self._mask is None else ~self._mask[start:stop]
            return recode_numbers(self._name, self._values[start:stop], is_present, reading)
        values = reading.convert(self._values[start:stop])
        return values if self._mask is None else np.where(self._mask[start:stop], np.nan, values)


class CategoryColumn(Column):
    """Labels held as indices into a dictionary, as in a pandas Categorical."""

    def __init__(self, indices: Values, dictionary: Dictionary) -> None:
        self._indices = indices
        self._dictionary = dictionary

    def __getitem__(self, rows: slice) -> CategoryColumn:
        return CategoryColumn(self._indices[rows], self._dictionary)

    @cached_property
    def _default_encoding(self) -> Encoding:
        return column_encoding([self._dictionary])

    def read(self, start: int, stop: int, reading: Reading) -> Values:
        if reading.encoding is None:
            reading = reading._replace(encoding=self._default_encoding)
        return self._dictionary.recode(self._indices[start:stop], reading)
