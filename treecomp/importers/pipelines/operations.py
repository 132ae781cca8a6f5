"""Fitted steps as *operations*: functions of a matrix, each of whose outputs depends on one input column.

All that is known of a step here is which input each output comes from, and where its results can jump.
Values are always found by calling its `transform`.

A matrix is dense, even if the step gets a sparse one. An absent entry is then -0.0, and a stored zero 0.0.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from enum import IntEnum
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from treecomp.forest import Array

ABSENT = -0.0
NO_HOT_OUTPUT = -1
_FINITE_RANGE_CUTS = np.array([-np.inf, np.finfo(np.float64).max])


class _Doubt(IntEnum):
    """The kinds of value that a step may refuse. It does the same with all those of one kind."""

    NONE = 0
    NOT_POSITIVE = 1
    INFINITY = 2
    NAN = 3
    PYTHONS_NONE = 4
    TEXT = 5
    OTHER = 6


def is_absent(matrix: Array) -> Array:
    absent: Array = (matrix == 0) & np.signbit(matrix)
    return absent


def cuts_around(points: Any) -> Array:
    """Return the cuts that put each number in a cell of its own, whether as a float64 or as a float32."""
    numbers = np.array([point for point in points if isinstance(point, Real | np.bool_)], np.float64)
    numbers = np.append(numbers, numbers.astype(np.float32))
    return np.append(np.nextafter(numbers, -np.inf), numbers)


class Operation:
    """As it stands, it hands each column on, and refuses nothing."""

    passes_values = True  # Most values come out as they went in, so they may still be labels.
    reads_numbers = False
    reads_labels = False
    takes_any_label = False  # It needs no list of them.
    keeps_order = False  # It changes numbers, and keeps or reverses their order.
    first_discrete_output = np.inf  # From this one on, outputs have few values, which change only at cuts.

    def __init__(self, width: int) -> None:
        self.width = width
        self.outputs: list[Sequence[int]] = [(position,) for position in range(width)]  # By input column.

    def transform(self, matrix: Array) -> Array:
        return matrix

    def fillers(self) -> Array:
        """Return a row that it accepts."""
        return np.ones(self.width)

    def labels(self, position: int) -> Sequence[Any]:
        """Return the values of that column that it treats in a way of their own."""
        return ()

    def cuts_before(self, position: int, cuts_after: Array) -> Array:
        """Return an input column's cuts, given those of its outputs. With `keeps_order`, it is given none."""
        return np.concatenate([cuts_after, _FINITE_RANGE_CUTS, cuts_around(self.labels(position))])

    def refused(self, matrix: Array) -> Array:
        """Tell which cells it raises an error for. One of each kind is tried."""
        kinds = self._doubts(matrix)
        is_refused = np.zeros(matrix.shape, bool)
        for kind in np.flatnonzero(np.bincount(kinds.ravel())[1:]) + 1:
            is_of_kind = kinds == kind
            row, position = np.unravel_index(is_of_kind.argmax(), kinds.shape)
            value = matrix[row, position]
            # Among objects, infinity would pass unchecked.
            is_number = matrix.dtype == object and isinstance(value, Real)
            probe = self.fillers() if is_number else self.fillers().astype(matrix.dtype)
            probe[position] = value
            try:
                self.transform(probe[None])
            except (ValueError, TypeError):
                is_refused |= is_of_kind
        return is_refused

    def _doubts(self, matrix: Array) -> Array:
        if matrix.dtype == object:
            kinds: Array = np.frompyfunc(_doubt_about, 1, 1)(matrix).astype(np.uint8)
            return kinds
        kinds = (matrix <= 0).view(np.uint8)
        kinds[np.isinf(matrix)] = _Doubt.INFINITY
        kinds[np.isnan(matrix)] = _Doubt.NAN
        return kinds


def _doubt_about(value: Any) -> _Doubt:
    if isinstance(value, str):
        return _Doubt.TEXT
    if not isinstance(value, float | int | np.bool_ | Real):
        return _Doubt.PYTHONS_NONE if value is None else _Doubt.OTHER
    if value != value:
        return _Doubt.NAN
    if abs(value) == np.inf:
        return _Doubt.INFINITY
    return _Doubt.NOT_POSITIVE if value <= 0 else _Doubt.NONE


class StepOperation(Operation):
    def __init__(self, step: Any, width: int, sparse_class: type | None = None, **settings: Any) -> None:
        """Take a copy of the step, for bare arrays, with other `settings`. It gets that class of matrix."""
        super().__init__(width)
        self.step = copy.copy(step)
        vars(self.step).pop("feature_names_in_", None)
        vars(self.step).update(settings, _sklearn_output_config={"transform": "default"})
        self._sparse_class = sparse_class

    def transform(self, matrix: Array) -> Array:
        result = self._call(matrix)
        if not scipy.sparse.issparse(result):
            return np.asarray(result)
        stored = result.tocoo()
        dense = np.full(result.shape, ABSENT)
        dense[stored.row, stored.col] = stored.data + 0.0
        return dense

    def sparse_result_class(self) -> type | None:
        """Return the class of its results, if they are sparse."""
        result = self._call(self.fillers()[None])
        return type(result) if scipy.sparse.issparse(result) else None

    def _call(self, matrix: Array) -> Any:
        return self.step.transform(self._as_given(matrix))

    def _as_given(self, matrix: Array) -> Any:
        """Return the matrix as the step gets it. It is a copy, since some steps write to theirs."""
        if self._sparse_class is None:
            return matrix.copy()
        stored = np.nonzero(~is_absent(matrix))
        return self._sparse_class(scipy.sparse.coo_matrix((matrix[stored], stored), matrix.shape))


class Selector(StepOperation):
    def __init__(self, step: Any, width: int, sparse_class: type | None) -> None:
        super().__init__(step, width, sparse_class)
        is_kept = step.get_support()
        self.step._get_support_mask = lambda: is_kept  # Some would work it out again for each call.
        self.outputs = _numbered(is_kept)


class Imputer(StepOperation):
    def __init__(self, step: Any, width: int, sparse_class: type | None) -> None:
        super().__init__(step, width, sparse_class)
        flagged = step.indicator_.features_ if step.add_indicator else []
        kept_count = self.transform(self.fillers()[None]).shape[1] - len(flagged)
        # It may drop the columns that were empty in training.
        is_kept = np.array([kept_count == width or each == each for each in step.statistics_])
        self.outputs = _numbered(is_kept)
        for output, position in enumerate(flagged, kept_count):
            self.outputs[position] = (*self.outputs[position], output)
        self.first_discrete_output = kept_count

    def fillers(self) -> Array:
        return _other_than(self.step.missing_values, self.width)

    def labels(self, position: int) -> Sequence[Any]:
        fill = self.step.statistics_[position]
        return [self.step.missing_values, *([fill] if isinstance(fill, str) else [])]


class Indicator(StepOperation):
    """A `MissingIndicator`."""

    passes_values = False
    first_discrete_output = 0

    def __init__(self, step: Any, width: int, sparse_class: type | None) -> None:
        super().__init__(step, width, sparse_class)
        self._is_flagged = np.isin(np.arange(width), step.features_)
        self.outputs = _numbered(self._is_flagged)

    def fillers(self) -> Array:
        return _other_than(self.step.missing_values, self.width)

    def labels(self, position: int) -> Sequence[Any]:
        return [self.step.missing_values]

    def _call(self, matrix: Array) -> Any:
        return super()._call(matrix.astype(object) if isinstance(self.step.missing_values, str) else matrix)

    def _doubts(self, matrix: Array) -> Array:
        """Tell its marker from other values too, and the columns that it flags from the others."""
        kinds = super()._doubts(matrix)
        marker = self.step.missing_values
        if isinstance(marker, str | Real):
            is_plain = kinds != _Doubt.OTHER
            kinds[is_plain] += len(_Doubt) * (matrix[is_plain] == marker).astype(np.uint8)
        return np.where(self._is_flagged & (kinds != _Doubt.NONE), kinds + 2 * len(_Doubt), kinds)


class Encoder(StepOperation):
    """An `OrdinalEncoder` or a `TargetEncoder`."""

    passes_values = False
    reads_labels = True
    first_discrete_output = 0

    def __init__(self, step: Any, width: int, **settings: Any) -> None:
        super().__init__(step, width, None, **settings)
        is_multiclass = getattr(step, "target_type_", None) == "multiclass"
        count = len(step.classes_) if is_multiclass else 1
        self.outputs = [range(count * position, count * (position + 1)) for position in range(width)]

    def fillers(self) -> Array:
        return np.array([categories[0] for categories in self.step.categories_], object)

    def labels(self, position: int) -> Sequence[Any]:
        labels: list[Any] = self.step.categories_[position].tolist()
        return labels

    def _call(self, matrix: Array) -> Any:
        return super()._call(matrix.astype(object))

    def refused(self, matrix: Array) -> Array:
        objects = matrix.astype(object)
        # It checks for infinity only in a column of numbers.
        is_refused: Array = super().refused(objects) | (Operation._doubts(self, matrix) == _Doubt.INFINITY)
        return is_refused

    def _doubts(self, matrix: Array) -> Array:
        kinds = super()._doubts(matrix) + 1
        for position, column in enumerate(matrix.T):
            known = set(self.labels(position))
            is_known = np.fromiter(map(known.__contains__, column), bool, len(column))
            if any(label != label for label in known):
                is_known |= kinds[:, position] == _Doubt.NAN + 1
            kinds[is_known, position] = _Doubt.NONE
        return kinds


class OneHotIndex(Encoder):
    """A `OneHotEncoder`. For each input it gives the index of the output that is 1, or NO_HOT_OUTPUT."""

    def __init__(self, step: Any, width: int) -> None:
        super().__init__(step, width, sparse_output=True, dtype=np.float64)
        self.output_counts: list[int] = list(step._n_features_outs)

    def transform(self, matrix: Array) -> Array:
        hot = self._call(matrix).tocoo()
        position_of_output = np.repeat(np.arange(self.width), self.output_counts)
        indices = np.full(matrix.shape, NO_HOT_OUTPUT, np.float64)
        indices[hot.row, position_of_output[hot.col]] = hot.col
        return indices


class Monotone(StepOperation):
    """A step that keeps the order of the numbers from `lowest` on, or reverses it."""

    passes_values = False
    reads_numbers = True
    keeps_order = True
    lowest = -np.inf
    may_wobble = False  # Its function is rounded in several places, so that nothing promises the order.

    def steps_of(self, position: int) -> Array:
        """Return cuts between all the values of a discrete output."""
        return np.zeros(0)

    def cuts_before(self, position: int, cuts_after: Array) -> Array:
        return np.append(_FINITE_RANGE_CUTS, cuts_around([self.lowest]))

    def only(self, positions: Array) -> Monotone:
        """Return the operation on just those columns. It checks no value."""
        restricted = copy.copy(self)
        restricted.width = len(positions)
        restricted.step = copy.copy(self.step)
        for name, value in vars(self.step).items():
            if isinstance(value, np.ndarray) and value.shape == (self.width,):
                setattr(restricted.step, name, value[positions])
        restricted.step.n_features_in_ = len(positions)
        return restricted

    def unchecked(self, matrix: Array) -> Array:
        with sklearn.config_context(assume_finite=True):
            return self.transform(matrix)


class Curve(Monotone):
    may_wobble = True

    def __init__(
        self, step: Any, width: int, sparse_class: type | None, lowest: float, **settings: Any
    ) -> None:
        super().__init__(step, width, sparse_class, **settings)
        self.lowest = lowest


class Binner(Monotone):
    """A `Binarizer` or an ordinal `KBinsDiscretizer`. Its results are whole numbers from 0."""

    first_discrete_output = 0

    def steps_of(self, position: int) -> Array:
        bin_count = self.step.n_bins_[position] if hasattr(self.step, "n_bins_") else 2
        return np.arange(bin_count - 1.0)


class Weight:
    """Acts as a step: the `transformer_weights` of one branch."""

    def __init__(self, weight: Any) -> None:
        self.weight = weight

    def transform(self, matrix: Any) -> Any:
        return matrix * self.weight


class Sparsifier(Operation):
    """Joins dense columns to sparse ones, which leaves their zeros out."""

    reads_numbers = True

    def transform(self, matrix: Array) -> Array:
        numbers = matrix.astype(np.float64)
        return np.where(numbers == 0, ABSENT, numbers)

    def cuts_before(self, position: int, cuts_after: Array) -> Array:
        return np.append(cuts_after, cuts_around([0]))


class TextInference(Operation):
    """Makes a pandas frame of objects. From pandas 3, a column of text then has NaN for any missing value."""

    def transform(self, matrix: Array) -> Array:
        if matrix.dtype != object:
            return matrix
        import pandas as pd

        kinds = self._doubts(matrix)
        is_in_text = (kinds == _Doubt.TEXT).any(axis=0)
        for kind, null in ((_Doubt.PYTHONS_NONE, None), (_Doubt.OTHER, pd.NA)):
            inferred = pd.DataFrame(np.array([["text"], [null]], object)).iloc[1, 0]
            matrix = np.where((kinds == kind) & is_in_text, np.array(inferred, object), matrix)
        return matrix


def _numbered(is_kept: Array) -> list[Sequence[int]]:
    """Return the outputs of a step that keeps some of its columns."""
    outputs = np.cumsum(is_kept) - 1
    return [(output,) if kept else () for output, kept in zip(outputs.tolist(), is_kept, strict=True)]


def _other_than(marker: Any, width: int) -> Array:
    return np.full(width, 2.0 if isinstance(marker, Real) and marker == 1 else 1.0)
