"""The `missing=` option: a number that marks a missing value besides NaN. Few model files store it."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real

import numpy as np

from treecomp.errors import InputError
from treecomp.importers.source import Source


def missing_marker(missing: object) -> float | None:
    """Return the option as `Schema.missing_value` holds it, which is None for NaN."""
    if not isinstance(missing, Real) or isinstance(missing, bool):
        raise InputError(f"missing must be the number that marks a missing value, not {missing!r:.60}.")
    return None if math.isnan(missing) else float(missing)


def same_marker(first: float | None, second: float | None) -> bool:
    if first is None or second is None or first == second:
        return first == second
    with np.errstate(over="ignore"):
        return bool(np.float32(first) == np.float32(second))  # XGBoost compares in float32.


def with_missing(source: Source, missing: float | None) -> Source:
    """Add the option to a source, and so to its key in the cache. None leaves the source as it is."""
    if missing is None:
        return source
    marker = missing_marker(missing)
    wrappers_marker = source.options.get("missing")
    if wrappers_marker is None:
        return source if marker is None else replace(source, options=source.options | {"missing": marker})
    if not same_marker(marker, wrappers_marker):
        raise InputError(
            f"missing={missing!r} conflicts with this {source.name}'s own missing={wrappers_marker!r}. "
            "Leave the option out, or change the wrapper's with set_params."
        )
    return source
