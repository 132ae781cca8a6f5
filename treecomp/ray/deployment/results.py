"""Put the results of shards together in row order. They are arrays, but for LightGBM's sparse SHAP values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from treecomp.process.memory import check_room
from treecomp.ray.deployment.shards import SPARSE_ENTRY_BYTES


def join(parts: Iterator[tuple[int, Any]], row_count: int, memory_remedy: str) -> Any:
    """Join the shards' results. `parts` gives at least one, each with its first row, in any order."""
    first_part = next(parts)
    _, first_values = first_part
    parts = itertools.chain([first_part], parts)
    if not isinstance(first_values, np.ndarray):
        values_by_start = dict(parts)
        return _stack_sparse([values_by_start[start] for start in sorted(values_by_start)])
    # Copied as they come, which frees their room in the object store.
    shape = row_count, *first_values.shape[1:]
    check_room(shape, first_values.dtype, memory_remedy)
    joined = np.empty_like(first_values, shape=shape)
    for start, values in parts:
        joined[start : start + len(values)] = values
    return joined


def byte_count(values: Any) -> int:
    """Return the size of a shard's result, roughly."""
    if isinstance(values, list):
        return sum(map(byte_count, values))
    if isinstance(values, np.ndarray):
        return values.nbytes
    return int(SPARSE_ENTRY_BYTES * values.nnz)


def _stack_sparse(parts: list[Any]) -> Any:
    import scipy.sparse

    if isinstance(parts[0], list):  # Each part has a matrix for each class.
        return [_stack_sparse(list(parts_of_class)) for parts_of_class in zip(*parts, strict=True)]
    return scipy.sparse.vstack(parts, format=parts[0].format)
