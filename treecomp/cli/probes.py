"""The batches of probes that `treecomp verify` scores when it is given no data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from treecomp.forest import Forest
from treecomp.forest.probes import probe_rows, probe_values, probed_features

_MOST_DENSE_FEATURES = 1 << 12
# A wider model gets a sample of its probes. The trainers spend time even on a sparse row's absent entries.
_MOST_CELLS = 1 << 32
_MOST_STORED_CELLS = 1 << 25


def probe_batches(forest: Forest) -> Iterator[Any]:
    """Yield each batch in float64 and then in float32. Those of a wide model are CSR matrices."""
    for rows in _float64_batches(forest):
        yield rows
        with np.errstate(over="ignore"):
            float32_rows = rows.astype(np.float32)
        yield float32_rows


def _float64_batches(forest: Forest) -> Iterator[Any]:
    width = forest.schema.feature_count
    if width <= _MOST_DENSE_FEATURES:
        yield from probe_rows(forest)
    elif forest.schema.hashed_features:  # Its trainer takes no labels from a sparse matrix of floats.
        yield from probe_rows(forest, _MOST_STORED_CELLS // width)
    else:
        from scipy.sparse import csr_matrix  # Every trainer depends on SciPy.

        features = probed_features(forest)
        most_rows = min(_MOST_CELLS // width, _MOST_STORED_CELLS // max(1, len(features)))
        for values in probe_values(forest, most_rows):
            # Zeros are stored too, since an absent entry can mean a missing value.
            row_start = np.arange(len(values) + 1) * len(features)
            yield csr_matrix(
                (values.ravel(), np.tile(features, len(values)), row_start), (len(values), width)
            )
