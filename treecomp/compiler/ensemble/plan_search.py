"""Lay sorted bounds out as a B-tree without pointers, in which one vector comparison takes a level.

A node has the last bound under each of its children, and node k's children start at node k * fanout + 1. For
a fanout of 2:

    bounds  1 2 3        nodes  2 inf | 1 2 | 3 inf
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.tables import aligned_empty, round_up
from treecomp.forest import Array, starts


class SearchTrees(NamedTuple):
    nodes: Array  # Of all the trees.
    first_bounds: Array  # By tree, like the next.
    levels: list[int]


def search_fanout(config: KernelConfig) -> int:
    """Return the bounds of a node: a cache line's, where comparing those at once is quicker than halving."""
    return 2 if config.has_narrow_registers else 8


def plan_search_trees(bounds_by_tree: Sequence[Array], config: KernelConfig) -> SearchTrees:
    trees = [_levels(bounds, search_fanout(config)) for bounds in bounds_by_tree]
    first_bounds = starts([sum(map(len, levels)) for levels in trees])
    nodes = aligned_empty(8 * first_bounds[-1]).view(np.float64)
    np.concatenate([level for levels in trees for level in levels], out=nodes)
    return SearchTrees(nodes, first_bounds[:-1], list(map(len, trees)))


def _levels(bounds: Array, fanout: int) -> list[Array]:
    """Return a tree's levels from the root down. All but the last are full, and each ends in infinity."""
    levels = [_padded(bounds, round_up(len(bounds) + 1, fanout))]
    while len(levels[0]) > fanout:
        last_bounds = levels[0][fanout - 1 :: fanout]
        levels.insert(0, _padded(last_bounds, round_up(len(last_bounds), fanout)))
    return [*(_padded(level, fanout ** (depth + 1)) for depth, level in enumerate(levels[:-1])), levels[-1]]


def _padded(bounds: Array, length: int) -> Array:
    return np.append(bounds, np.full(length - len(bounds), np.inf))
