"""What a call asks of one model: its plain SHAP values, or its interaction values."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from treecomp.compiler import Task, costs
from treecomp.compiler.shap.tables import PLACES
from treecomp.errors import InputError, listed
from treecomp.forest import Array, Schema
from treecomp.forest.schema import stored_name
from treecomp.inputs import Request, Rows
from treecomp.process.bounded_cache import BoundedCache
from treecomp.runtime.linked_kernel import LinkedKernel

_MOST_UNCHECKED_VALUES = 1 << 17  # Of one row. The native entry does not ask whether memory is free.
_MOST_KERNELS = 64


class ShapValues:
    """Path-dependent ones. The methods take the model's kernel for `task`, and give its (rows, width)."""

    task: Task = "explain"

    def only_kernel(self, kernel: LinkedKernel) -> LinkedKernel | None:
        """Return what gives all the values, but for `finished`, in one native call. None if nothing does."""
        return kernel

    def check(self, kernel: LinkedKernel) -> None:
        """Raise an InputError for any fault that does not lie in the rows to explain."""

    def finished(self, values: Array, iterations: range) -> Array:
        return values

    def run(self, kernel: LinkedKernel, rows: Rows, requests: Sequence[Request], **options: Any) -> Array:
        """Do as `LinkedKernel.run` does."""
        return kernel.run(rows, requests, **options)


PLAIN_VALUES = ShapValues()


class Interactions(ShapValues):
    task: Task = "interactions"

    def __init__(self, features: Sequence[int]) -> None:
        """The result has those features, in that order."""
        self._features = features
        self.side = len(features) + 1
        self._kernels = BoundedCache(_MOST_KERNELS, self._with_places)

    def only_kernel(self, kernel: LinkedKernel) -> LinkedKernel | None:
        is_small = kernel.plan.output_count * self.side**2 <= _MOST_UNCHECKED_VALUES
        return self._kernels[kernel] if is_small else None

    def run(self, kernel: LinkedKernel, rows: Rows, requests: Sequence[Request], **options: Any) -> Array:
        return self._kernels[kernel].run(rows, requests, **options)

    def _with_places(self, kernel: LinkedKernel) -> LinkedKernel:
        count = len(self._features)
        place_of = {feature: place for place, feature in enumerate(self._features)}
        options = np.array(
            [count, *(place_of.get(feature, count) for feature in kernel.plan.features)], PLACES
        )
        width = kernel.plan.output_count * self.side**2
        row_seconds = kernel.plan.row_seconds + costs.seconds(costs.INTERACTION_VALUE * width)
        return kernel.given(options, width=width, row_seconds=row_seconds)


def chosen_features(features: Any, schema: Schema) -> Sequence[int]:
    """Return the positions that the option `features` gives: by names or positions, or with None all."""
    if features is None:
        return range(schema.feature_count)
    if isinstance(features, str | Integral):
        features = [features]
    positions: dict[int, None] = {}
    for feature in features:
        position = _position_of(feature, schema)
        if position in positions:
            raise InputError(f"features has {feature!r} twice. Name each one once.")
        positions[position] = None
    if not positions:
        raise InputError("features is empty. Name at least one, or leave the option out for all.")
    return tuple(positions)


def _position_of(feature: object, schema: Schema) -> int:
    names = schema.feature_names or ()
    if isinstance(feature, str) and stored_name(feature, schema) in names:
        return names.index(stored_name(feature, schema))
    if (
        isinstance(feature, Integral)
        and not isinstance(feature, bool)
        and 0 <= int(feature) < schema.feature_count
    ):
        return int(feature)
    by_name = f"one of {listed(names)}, or " if names else ""
    raise InputError(
        f"features has {feature!r:.60}, which is no feature of the model. "
        f"Give {by_name}a position from 0 to {schema.feature_count - 1}."
    )
