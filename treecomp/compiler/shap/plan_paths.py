"""The paths through each tree: which features they have tested, and by which edges they last did.

    x0 > 2.5              edge    leads to    its earlier edge   features above its end
    ├─ x1 > 10             0      x1 > 10     none               x0
    │  ├─ x0 > 1           2      x0 > 1      none               x0 x1
    │  │  ├─ leaf A        4      leaf A      0                  x0 x1

Edge 2 * split + side, indexed across the forest, leads to a split's first or second child. The *first* child
is a split, if either child is. A feature's *position* is its index among the distinct features of a path.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.tables import SplitConditions
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.shap.plan_players import Players, plan_players
from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Forest

NO_EDGE = -1


class Paths(NamedTuple):
    players: Players
    first_is_right: Array  # Per split, like the next three.
    children: Array  # The first and the second.
    earlier_edge: Array  # That by which its path left the nearest split above on the same feature.
    position: Array  # Of its feature.
    edge_into: Array  # Per node, like the next.
    features_above: Array  # How many distinct ones.


def plan_paths(forest: Forest) -> Paths:
    if forest.is_linear:
        raise UnsupportedModelError(
            "It has no SHAP values, because its leaves are linear, for which LightGBM defines none. "
            "Train it without linear_tree to get them."
        )
    players = plan_players(forest)
    first_is_right = forest.children[:, 0] >= forest.split_count
    children = np.where(first_is_right[:, None], forest.children[:, ::-1], forest.children)
    edge_into = np.full(forest.node_count, NO_EDGE)
    edge_into[children.ravel()] = np.arange(children.size)
    earlier_edge = _earlier_edges(edge_into, players.of_split)

    position = np.zeros(forest.split_count, np.int64)
    features_above = np.zeros(forest.node_count, np.int64)
    for level in forest.levels:
        is_new = earlier_edge[level] == NO_EDGE
        position[level] = np.where(is_new, features_above[level], position[earlier_edge[level] // 2])
        features_above[children[level]] = (features_above[level] + np.where(is_new, 1, 0))[:, None]
    return Paths(players, first_is_right, children, earlier_edge, position, edge_into, features_above)


def edge_fields(
    forest: Forest, config: KernelConfig, conditions: SplitConditions, paths: Paths
) -> dict[str, Array]:
    """Return the splits' EDGE_FIELDS."""
    return {
        "mask": conditions.mask * config.mask_bytes,
        "earlier_edge": edges_in_tree(forest, paths.earlier_edge),
        "first_is_right": paths.first_is_right,
    }


def edges_in_tree(forest: Forest, edges: Array) -> Array:
    """Index edges as the kernels do: within their tree, from 1, and with 0 for NO_EDGE."""
    first_edge = 2 * forest.tree_start[forest.split_tree[edges // 2]]
    return np.where(edges == NO_EDGE, 0, 1 + edges - first_edge)


def _earlier_edges(edge_into: Array, player: Array) -> Array:
    earlier_edge = edge_into[: len(player)].copy()
    climbing = np.arange(len(player))  # The splits whose edge may still be of another feature.
    while len(climbing := climbing[earlier_edge[climbing] != NO_EDGE]):
        ancestors = earlier_edge[climbing] // 2
        has_other_feature = player[ancestors] != player[climbing]
        climbing = climbing[has_other_feature]
        earlier_edge[climbing] = edge_into[ancestors[has_other_feature]]
    return earlier_edge
