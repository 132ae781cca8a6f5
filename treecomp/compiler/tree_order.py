"""The order in which the kernels take a forest's trees: output by output, so that each has one run of them.

the trainer's   a0 b0 a1 b1        the kernels'   a0 a1 b0 b1        first_trees   0 1 2 | 2 3 4
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.tables import require_room
from treecomp.forest import Array, Forest, starts
from treecomp.forest.trees import PER_SPLIT


class OrderedTrees(NamedTuple):
    forest: Forest  # The one given, unless its trees had to be copied for each output.
    order: Array
    first_trees: Array  # [run][iteration_count + 1]


def order_trees(forest: Forest, config: KernelConfig) -> OrderedTrees:
    # Leaf numbers are given in the trainer's order, and a vector leaf adds to all outputs.
    if config.task == "leaves" or config.leaf_lanes > 1:
        return OrderedTrees(forest, np.arange(forest.tree_count), forest.iteration_start[None])
    first_trees = _first_trees(forest)
    forest = _with_scalar_leaves(forest)
    return OrderedTrees(forest, np.argsort(forest.tree_output, kind="stable"), first_trees)


def _first_trees(forest: Forest) -> Array:
    """Return each output's first tree by iteration. One with vector leaves counts once for each output."""
    entries_per_output = forest.iteration_count + 1
    entry_count = forest.output_count * entries_per_output
    require_room(4 * entry_count)
    iteration = np.repeat(np.arange(forest.iteration_count), np.diff(forest.iteration_start))
    output = forest.tree_output + np.arange(forest.leaf_width)[:, None]
    entry = output * entries_per_output + iteration
    return starts(np.bincount(entry.ravel(), minlength=entry_count))[:-1].reshape(-1, entries_per_output)


def _with_scalar_leaves(forest: Forest) -> Forest:
    """Turn each tree with vector leaves into one tree per output. The copies are not in iteration order."""
    width = forest.leaf_width
    if width == 1:
        return forest
    repeated = {name: np.tile(getattr(forest, name), width) for name in (*PER_SPLIT, "leaf_id", "leaf_cover")}
    return replace(
        forest,
        tree_start=starts(np.tile(np.diff(forest.tree_start), width)),
        tree_output=(forest.tree_output + np.arange(width)[:, None]).ravel(),
        iteration_start=forest.iteration_start * width,
        leaf_value=forest.leaf_value.T.reshape(-1, 1),
        **repeated,  # type: ignore[arg-type]
    )
