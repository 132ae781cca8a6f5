"""Turn categorical splits into comparisons, for the walk kernel.

The sets of one column are put in *chains*, in which each set holds the one before it. A chain is one reading:
a category's key is the index of the first set that holds it, and a split's bound is the index of its own set.

    chain  {b}  {a b}  {a b d}        category  a  b  c  d
    bound  0    1      2              key       1  0  3  2

The splits behind an ordinal or a target encoder make one or two chains, and each one-hot column has its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.tables import FIRST_KEY, MISSING_KEY
from treecomp.compiler.tables import records
from treecomp.compiler.walk.tables import READING
from treecomp.forest import Array, Forest, SplitKind, starts

_MOST_CHAINS = 1024
_MOST_CELLS = 1 << 26  # Of one column's sets by its categories.


class SetReadings(NamedTuple):
    readings: Array
    category_keys: Array
    reading: Array  # Per categorical split, like the next.
    bound: Array


def plan_sets(forest: Forest) -> SetReadings | None:
    """Return the readings of the categorical splits, or None if they would be too many."""
    splits = np.flatnonzero(forest.kind == SplitKind.CATEGORICAL)
    column = np.searchsorted(forest.used_features, forest.feature[splits])
    shape = len(forest.used_features), max(len(forest.set_start), 1), 2
    flat = np.ravel_multi_index(
        (column, forest.threshold[splits].astype(np.int64), forest.default_left[splits]), shape
    )
    distinct, test_of_split = np.unique(flat, return_inverse=True)
    columns, set_indices, missing_goes_left = np.unravel_index(distinct, shape)

    reading, bound = np.zeros((2, len(distinct)), np.int64)
    chain_columns: list[int] = []
    tables: list[Array] = []
    for own_column in np.unique(columns).tolist():
        tests = np.flatnonzero(columns == own_column)
        members = [forest.set_members(index) + FIRST_KEY for index in set_indices[tests].tolist()]
        key_count = max(int(each.max(initial=FIRST_KEY)) for each in members) + 1
        if key_count * len(tests) > _MOST_CELLS:
            return None
        goes_left = np.zeros((len(tests), key_count), bool)
        goes_left[np.repeat(np.arange(len(tests)), list(map(len, members))), np.concatenate(members)] = True
        goes_left[:, MISSING_KEY] = missing_goes_left[tests]
        chains = _chains(goes_left, _MOST_CHAINS - len(tables))
        if chains is None:
            return None
        for chain in chains:
            reading[tests[chain]] = len(tables)
            bound[tests[chain]] = np.arange(len(chain))
            chain_columns.append(own_column)
            tables.append(np.count_nonzero(~goes_left[chain], axis=0))
    lengths = np.array(list(map(len, tables)), np.int64)
    readings = records(
        READING,
        len(tables),
        column=chain_columns,
        first_key=starts(lengths)[:-1],
        category_end=lengths - FIRST_KEY,
    )
    return SetReadings(
        readings, np.concatenate([np.zeros(0), *tables]), reading[test_of_split], bound[test_of_split]
    )


def _chains(goes_left: Array, most_chains: int) -> list[list[int]] | None:
    """Put each set, from the smallest on, after the first one that it holds and that ends a chain."""
    bit_sets = [int.from_bytes(row.tobytes()) for row in np.packbits(goes_left, axis=1)]
    chains: list[list[int]] = []
    for index in np.argsort(goes_left.sum(axis=1), kind="stable").tolist():
        outside = ~bit_sets[index]
        chain = next((each for each in chains if not bit_sets[each[-1]] & outside), None)
        if chain is not None:
            chain.append(index)
        elif len(chains) < most_chains:
            chains.append([index])
        else:
            return None
    return chains
