"""What a model asks of one column. Equal requests yield equal values, so models can share them."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecomp.forest import Precision, Schema
from treecomp.inputs.labels.rule import Encoding

Values = NDArray[Any]


class Reading(NamedTuple):
    """How stored values become a model's inputs. The default leaves them as they are."""

    to_float32: bool = False
    missing_value: float | None = None  # A number that becomes NaN.
    absent_is_missing: bool = False  # Of sparse input, where an absent entry is otherwise 0.
    encoding: Encoding | None = None  # Turns labels into codes.
    adds_repeats_in: Precision | None = None  # Of sparse input. Otherwise a cell's last entry counts.

    @classmethod
    def for_model(cls, schema: Schema, *, to_float32: bool = False) -> Reading:
        missing = schema.missing_value
        if missing is not None and math.isnan(missing):
            missing = None
        return cls(to_float32 or missing is not None, missing)

    def of_codes(self) -> Reading:
        """Return what is left to do once labels are codes and integers are floats."""
        return Reading(self.missing_value is not None, self.missing_value)

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Return whether `convert` leaves values of that type as they are."""
        is_wanted_type = dtype == np.float32 or (dtype == np.float64 and not self.to_float32)
        return is_wanted_type and self.missing_value is None

    def convert(self, values: Values) -> Values:
        """Return the values as native floats. `values` is never written to."""
        exact_in_float32 = np.can_cast(values.dtype, np.float32)
        float_type = np.float32 if self.to_float32 or exact_in_float32 else np.float64
        with np.errstate(over="ignore"):
            values = values.astype(float_type, copy=False)
            if self.missing_value is not None:  # XGBoost compares in float32.
                values = np.where(values == np.float32(self.missing_value), np.float32("nan"), values)
        return values


AS_STORED = Reading()


class Request(NamedTuple):
    column: int
    reading: Reading = AS_STORED

    @property
    def listing_encoding(self) -> Encoding | None:
        """The encoding, if it lists its labels. Such a one may differ from member to member."""
        encoding = self.reading.encoding
        return encoding if encoding and encoding.codes_are_positions else None


class RequestGroup(NamedTuple):
    """The requests that share one reading."""

    reading: Reading
    request_indices: NDArray[np.intp]  # Among all the requests.
    columns: NDArray[np.intp]


@lru_cache(maxsize=64)
def group_by_reading(requests: tuple[Request, ...]) -> tuple[RequestGroup, ...]:
    indices_by_reading: dict[Reading, list[int]] = {}
    for index, request in enumerate(requests):
        indices_by_reading.setdefault(request.reading, []).append(index)
    columns = np.array([request.column for request in requests], np.intp)
    return tuple(
        RequestGroup(reading, np.array(indices, np.intp), columns[indices])
        for reading, indices in indices_by_reading.items()
    )
