"""How far the members disagree on each row: quantiles and the standard deviation, as NumPy defines them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.inputs.rows import even_spans
from treecomp.runtime.linked_kernel import useful_threads
from treecomp.runtime.threads import run_spans

_CACHED_VALUES = 1 << 15  # So many are transposed at a time, and stay in the cache until they are used.
_VALUE_SECONDS = 5e-9

# From all members' results for some rows, as (members, rows, width), to (rows, statistics, width).
Summarize = Callable[[Array], Array]


def summarized_on_threads(
    summarize: Summarize, results: Array, statistic_count: int, n_jobs: int | None
) -> Array:
    """Return `summarize(results)`, with the rows shared among threads where that pays."""
    _, row_count, width = results.shape
    threads = useful_threads(results.size * _VALUE_SECONDS, n_jobs)
    if threads == 1 and row_count:
        return summarize(results)
    out = np.empty((row_count, statistic_count, width))

    def summarize_span(start: int, stop: int) -> None:
        out[start:stop] = summarize(results[:, start:stop])

    run_spans(summarize_span, even_spans(row_count, row_count // threads + 1), threads)
    return out


def checked_quantiles(quantiles: Any) -> Array:
    """Return one number or a list of them, as float64."""
    remedy = "Give a number from 0 to 1 or a list of them, such as [0.1, 0.5, 0.9]."
    try:
        array = np.asarray(quantiles, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"quantiles={quantiles!r:.60} are not numbers. {remedy}") from None
    if array.ndim > 1 or not array.size or not ((array >= 0) & (array <= 1)).all():
        raise InputError(f"quantiles={quantiles!r:.60} are not quantiles. {remedy}")
    return array


def quantiles_of(results: Array, quantiles: Array) -> Array:
    """Return `numpy.quantile` over the members. NumPy partitions, which is much slower than sorting."""
    last = len(results) - 1
    position = last * quantiles
    below = np.floor(position).astype(np.intp)
    above = np.minimum(below + 1, last)
    fraction = position - below

    def neighbours(by_row: Array) -> Array:
        by_row.sort()
        return by_row[:, [*below, *above, last]]

    low, high, greatest = np.split(_by_row(results, neighbours), [len(below), 2 * len(below)], axis=1)
    fraction = fraction[:, None]
    gap = high - low
    between = np.where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    return np.where(np.isnan(greatest), np.nan, between)  # NaN is sorted last.


def deviation_of(results: Array) -> Array:
    """Return `numpy.std` over the members."""
    return _by_row(results, lambda by_row: by_row.std(axis=1, keepdims=True))


def _by_row(results: Array, summarize: Callable[[Array], Array]) -> Array:
    """Turn (members, rows, width) into (rows, statistics, width). `summarize` takes (values, members).

    Each value's members are contiguous, so NumPy sums them in one order, however many rows there are.
    """
    member_count, row_count, width = results.shape
    by_member = results.reshape(member_count, -1)
    step = max(_CACHED_VALUES // member_count, 8)
    parts = [
        summarize(by_member[:, start : start + step].T.copy()) for start in range(0, row_count * width, step)
    ]
    return np.concatenate(parts).reshape(row_count, width, -1).swapaxes(1, 2)
