"""Put the results of shards together in row order. They are arrays, but for LightGBM's sparse SHAP values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np


def join(parts: Iterator[tuple[int, Any]], rows: int) -> Any:
    """`parts` gives each shard's first row and its result, in any order."""
    first = next(parts)
    parts, sample = itertools.chain([first], parts), first[1]
    if not isinstance(sample, np.ndarray):
        return _stacked([values for _, values in sorted(parts, key=lambda part: part[0])])
    # Copied as they come, which frees their room in the object store.
    out = np.empty_like(sample, shape=(rows, *sample.shape[1:]))
    for start, values in parts:
        out[start : start + len(values)] = values
    return out


def size_of(result: Any) -> int:
    """In bytes, roughly."""
    if isinstance(result, list):
        return sum(map(size_of, result))
    return int(result.nbytes if isinstance(result, np.ndarray) else 12 * result.nnz)


def _stacked(parts: list[Any]) -> Any:
    import scipy.sparse

    if isinstance(parts[0], list):  # A matrix for each class.
        return [_stacked(list(own)) for own in zip(*parts, strict=True)]
    return scipy.sparse.vstack(parts, format=parts[0].format)
