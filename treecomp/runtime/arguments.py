"""Check the options of a call, and put them in the form that native code takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from treecomp.cache.sources import Name
from treecomp.compiler import Plan
from treecomp.errors import InputError, UnknownMemberError
from treecomp.forest import Array, Schema

_MOST_LISTED_NAMES = 5


def iteration_range(plan: Plan, schema: Schema, start: int, count: int | None) -> range:
    """The iterations that `start_iteration` and `num_iteration` ask for."""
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


class MemberNames:
    """Reads the options that name an ensemble's members. A member's number is its position."""

    def __init__(self, names: Sequence[Name]) -> None:
        self._names = names
        self._numbers = {name: number for number, name in enumerate(names)}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, Hashable) and name in self._numbers

    def distinct_numbers(self, names: Iterable[Any]) -> list[int]:
        """The numbers of at least one member, each named once."""
        numbers = [self.number(name) for name in names]
        if not numbers:
            raise InputError("The list of members is empty. Name at least one.")
        [(commonest, count)] = Counter(numbers).most_common(1)
        if count > 1:
            raise InputError(f"The member {self._names[commonest]!r} is listed twice. Name each one once.")
        return numbers

    def number(self, name: Any) -> int:
        if name in self:
            return self._numbers[name]
        listed = ", ".join(map(repr, self._names[:_MOST_LISTED_NAMES]))
        if len(self._names) > _MOST_LISTED_NAMES:
            listed += ", ..."
        raise UnknownMemberError(f"No member is named {name!r}. Use one of the ensemble's `names`: {listed}.")

    def weights(self, weights: Any) -> Array:
        """One finite float64 for each member, from None, a list, or a dict or Series by name."""
        member_count = len(self._names)
        if weights is None:
            return np.ones(member_count)
        if hasattr(weights, "keys"):
            weights = self._in_member_order(weights)
        try:
            array = np.asarray(weights, np.float64)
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
        """The same, where the result is divided by their sum."""
        array = self.weights(weights)
        if array.sum() == 0:
            raise InputError("The weights add up to zero, so they give no mean. Use predict_sum.")
        return array

    def _in_member_order(self, weights: Any) -> list[Any]:
        by_number = {self.number(name): weight for name, weight in weights.items()}
        for number, name in enumerate(self._names):
            if number not in by_number:
                raise InputError(f"weights has none for member {name!r}. Give one each; 0 leaves one out.")
        return [by_number[number] for number in range(len(self._names))]
