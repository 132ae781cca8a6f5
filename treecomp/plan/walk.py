"""Tables for the walk, which takes one row down several trees in step."""

from __future__ import annotations

import numpy as np

from treecomp.forest import ZERO_BAND, Array, Forest, SplitKind
from treecomp.plan.bounds import GREATEST_KEY, LEAST_KEY, ordered_keys
from treecomp.plan.layout import KEY, NODE, Parts, records, starts
from treecomp.plan.shape import WALK_LANES
from treecomp.plan.slicing import level_order


def plan_walk(
    forest: Forest, column: Array, bounds: Array, answer: Array, values: Array, order: Array
) -> Parts:
    """`values` has one per leaf, and `order` lists the trees by output.

    A row's keys are: the least; one per way in which splits read a numeric column; the category codes.
    """
    split_count = len(forest.kind)
    numeric = forest.kind != SplitKind.CATEGORICAL
    reading = 4 * column + 2 * (forest.kind == SplitKind.ZERO_MISSING) + forest.default_left
    readings, numeric_key = np.unique(reading[numeric], return_inverse=True)
    key = np.empty(split_count, np.int64)
    key[numeric] = 1 + numeric_key
    key[~numeric] = 1 + len(readings) + np.unique(column[~numeric], return_inverse=True)[1]

    # Node 0 is a leaf that adds nothing. The roots come next, then each split's two children side by side.
    place = np.empty(split_count + len(values), np.int64)
    place[forest.roots[order]] = 1 + np.arange(forest.tree_count)
    place[forest.children[level_order(forest)].ravel()] = 1 + forest.tree_count + np.arange(2 * split_count)
    nodes = np.zeros(1 + len(place), NODE)
    nodes["bound"][0] = 0 if forest.is_linear else np.float64(-0.0).view(np.int64)
    nodes["bound"][place] = np.concatenate(
        [np.where(numeric, ordered_keys(bounds), answer), values.view(np.int64)]
    )
    nodes["left"][place] = np.concatenate([place[forest.children[:, 0]], place[split_count:]])
    nodes["key"][place[:split_count]] = key

    tree_counts = np.bincount(forest.tree_output, minlength=forest.output_count)
    root_start = starts(-(-tree_counts // WALK_LANES) * WALK_LANES)
    roots = np.zeros(root_start[-1], np.int64)
    padding = np.repeat((root_start - starts(tree_counts))[:-1], tree_counts)
    roots[np.arange(forest.tree_count) + padding] = place[forest.roots[order]]
    return {
        "keys": records(
            KEY,
            len(readings),
            missing=np.where(readings & 1, LEAST_KEY, GREATEST_KEY),
            band=np.where(readings & 2, ZERO_BAND, -1.0),
            column=readings >> 2,
        ),
        "key_count": len(readings),
        "roots": roots,
        "nodes": nodes,
        "root_start": root_start,
    }
