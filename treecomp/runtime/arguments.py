"""Check the options of a call, and put them in the form that native code takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from treecomp.building.sources import Name
from treecomp.compiler import Plan
from treecomp.errors import InputError, UnknownMemberError, listed
from treecomp.forest import Array, Schema
from treecomp.inputs import Matching, Unseen
from treecomp.inputs.labels.rule import Codebook, LabelError, number_spelt_by


class CallOptions(NamedTuple):
    """What every method takes. The paths for one row of a model spare themselves making it."""

    raw: bool
    columns: Matching
    unseen: Unseen
    n_jobs: int | None


def iteration_range(plan: Plan, schema: Schema, start: int, count: int | None) -> range:
    """Return the iterations that `start_iteration` and `num_iteration` ask for."""
    if type(start) is int and start == 0 and count is None:
        return range(plan.default_iteration_count)
    # The usual range, told apart for speed alone.
    is_usual = type(start) is int and (start == 0 or plan.config.task == "scores")
    if is_usual and type(count) is int and 0 <= start < start + count <= plan.iteration_count:
        return range(start, start + count)
    for name, value in (("start_iteration", start), ("num_iteration", 0 if count is None else count)):
        if not isinstance(value, int | Integral):  # The second is slow to test.
            raise InputError(f"{name} must be a whole number, not {value!r}.")
    conventions = schema.conventions
    if start != 0 and plan.config.task != "scores" and not conventions.explains_from_any_iteration:
        raise InputError(
            f"{conventions.title} gives no leaf numbers or SHAP values from start_iteration={start!r}. "
            "Start at 0, or compile a slice of the Booster."
        )
    stops_at_best = count is None and start <= 0
    total = plan.default_iteration_count if stops_at_best else plan.iteration_count
    first = max(int(start), 0)
    end = total if count is None or count <= 0 else first + int(count)
    if not conventions.clamps_iteration_range and not 0 <= start <= end <= total:
        raise InputError(
            f"start_iteration={start} with num_iteration={count} is outside the model, "
            f"which has {total} iterations."
        )
    return range(min(first, total), min(end, total))


def base_margins(base_margin: Any, schema: Schema, shape: tuple[int, int], dtype: str) -> Array:
    """Return a C-ordered array of that shape, (rows, outputs), and of the type that scores are summed in."""
    if not schema.conventions.takes_base_margin:
        raise InputError(
            f"{schema.conventions.title} predicts without a base_margin. Add yours to the raw scores instead."
        )
    try:
        margins = np.ascontiguousarray(base_margin, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"base_margin must be an array of numbers: {error}") from None
    rows, outputs = shape
    if margins.shape not in (shape, (rows * outputs,)):
        expected = shape if outputs > 1 else (rows,)
        raise InputError(
            f"base_margin has shape {margins.shape}. Give it that of the raw scores, {expected}."
        )
    return margins.reshape(shape)


def merge_namesakes(names: Iterable[Name]) -> dict[Name, Name]:
    """Return, for each name, the first that means the same member: 5 after "5" comes to "5"."""
    merged: dict[Name, Name] = {}
    earlier_by_number: dict[object, list[Name]] = {}
    for name in names:
        number = number_spelt_by(name) if isinstance(name, str) else name
        earlier = [] if number is None else earlier_by_number.setdefault(number, [])
        namesakes = [each for each in earlier if isinstance(each, str) != isinstance(name, str)]
        if len(namesakes) > 1:
            raise InputError(
                f"The name {name} could be {namesakes[0]!r} or {namesakes[1]!r}. Give it as text."
            )
        merged[name] = namesakes[0] if namesakes else name
        if not namesakes:
            earlier.append(name)
    return merged


class MemberNames:
    """Reads the options that name an ensemble's members."""

    def __init__(self, names: Sequence[Name]) -> None:
        self._names = names
        self._codebook = Codebook(tuple(names))

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def _find(self, name: object) -> int | None:
        """Find a name as a label is found, so 5 and "5" are one member."""
        try:
            return self._codebook.find(name)
        except LabelError as error:
            raise UnknownMemberError(f"A member is asked for by {error}") from None

    def distinct_indices(self, names: Iterable[Any]) -> list[int]:
        """Return the indices of at least one member, each named once."""
        indices = [self.index(name) for name in names]
        if not indices:
            raise InputError("The list of members is empty. Name at least one.")
        [(commonest, count)] = Counter(indices).most_common(1)
        if count > 1:
            raise InputError(f"The member {self._names[commonest]!r} is listed twice. Name each one once.")
        return indices

    def index(self, name: Any) -> int:
        if (index := self._find(name)) is not None:
            return index
        raise UnknownMemberError(
            f"No member is named {name!r}. Use one of the ensemble's `names`: {listed(self._names)}."
        )

    def name(self, spelling: Any) -> Name:
        return self._names[self.index(spelling)]

    def weights(self, weights: Any) -> Array:
        """Return one finite float64 for each member, from None, a list, or a dict or Series by name."""
        member_count = len(self._names)
        if weights is None:
            return np.ones(member_count)
        if hasattr(weights, "keys"):
            weights = self._in_member_order(weights)
        try:
            array = np.asarray(weights, np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"weights must be numbers: {error}") from None
        if array.shape != (member_count,):
            raise InputError(
                f"weights has shape {array.shape}, and there are {member_count} members. Give one each."
            )
        is_finite = np.isfinite(array)
        if not is_finite.all():
            raise InputError(f"The weight of member {self._names[int(is_finite.argmin())]!r} is not finite.")
        return array

    def mean_weights(self, weights: Any) -> Array:
        """Return the same, where the result is divided by their sum."""
        array = self.weights(weights)
        if array.sum() == 0:
            raise InputError("The weights add up to zero, so they give no mean. Use predict_sum.")
        return array

    def _in_member_order(self, weights: Any) -> list[Any]:
        by_index = dict(zip(self.distinct_indices(weights.keys()), dict(weights).values(), strict=True))
        for index, name in enumerate(self._names):
            if index not in by_index:
                raise InputError(f"weights has none for member {name!r}. Give one each; 0 leaves one out.")
        return [by_index[index] for index in range(len(self._names))]
