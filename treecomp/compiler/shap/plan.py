"""Tables for SHAP values: each tree's quadrature rule, its splits, and the order of the visits to them.

x0 > 2.5          visits:  enter x0 > 2.5 (one leaf)
├─ leaf A                  x1 > 10 (two leaves)
└─ x1 > 10                 leave x0 > 2.5 (one leaf)
   ├─ leaf B
   └─ leaf C      A path has at most two distinct features, so one point is enough.
"""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.nodes import depth_first_starts, subtree_sums
from treecomp.compiler.shap.plan_paths import NO_EDGE, Paths, edge_fields, edges_in_tree, plan_paths
from treecomp.compiler.shap.plan_players import refuse_combinations
from treecomp.compiler.shap.tables import (
    PATH_STEP,
    POINTS_AT_ONCE,
    SHAP_SPLIT,
    SHAP_TREE,
    VISIT_KIND_BITS,
    ShapTables,
    Visit,
)
from treecomp.compiler.tables import records
from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array, Forest, starts

# How far a cover may be from the sum of its children's, relatively: LightGBM counts, and XGBoost rounds.
_COVER_TOLERANCE = {"float64": 1e-12, "float32": 1e-5}


def plan_shap(forest: Forest, config: KernelConfig, binning: Binning) -> tuple[ShapTables, float]:
    """Return the tables for a forest with scalar leaves, and the rough cycles that a row takes."""
    paths = plan_paths(forest)
    children = paths.children
    players = paths.players
    fractions = _cover_fractions(forest, children)
    most_features = np.maximum.reduceat(paths.features_above[forest.split_count :], forest.leaf_start[:-1])
    point_counts = np.maximum((most_features + 1) // 2, 1)
    points, weights, first_point = _quadrature_rules(point_counts)
    visits, visit_starts, leaving_order = _visits(forest, children)
    node_value = np.concatenate([np.zeros(forest.split_count), forest.leaf_value[:, 0]])

    slot = np.zeros(forest.node_count, np.int64)
    for child_depth, level in enumerate(forest.levels, 1):
        slot[children[level]] = 2 * child_depth, 2 * child_depth + 1

    first_value, second_value = node_value[children].T
    has_two_leaves = children[:, 0] >= forest.split_count
    gap = first_value - second_value

    trees = records(
        SHAP_TREE,
        forest.tree_count,
        first_split=forest.tree_start[:-1],
        split_count=np.diff(forest.tree_start),
        first_visit=visit_starts[:-1],
        end_visit=visit_starts[1:],
        first_point=first_point,
        point_count=point_counts,
        mean=_tree_means(forest, children, fractions, node_value),
    )
    splits = records(
        SHAP_SPLIT,
        forest.split_count,
        first_fraction=fractions[:, 0],
        earlier_fraction=_earlier_fractions(forest, paths.earlier_edge, fractions),
        scale=np.where(has_two_leaves, gap, 1),
        offset=np.where(has_two_leaves, fractions[:, 0] * gap + second_value, fractions[:, 0]),
        second_value=np.where(has_two_leaves, 0, second_value),
        player=players.of_split,
        edge_into=edges_in_tree(forest, paths.edge_into[: forest.split_count]),
        slot=slot[: forest.split_count],
        **edge_fields(forest, config, binning.splits, paths),
    )
    cycles = costs.SHAP_POINT[forest.sum_precision] * point_counts[forest.split_tree].sum()
    path_steps = records(PATH_STEP, 0)
    if config.task == "interactions":
        refuse_combinations(forest, "interaction values")
        path_steps = _path_steps(forest, paths)
        cycles *= costs.INTERACTION_FACTOR
    tables = ShapTables(
        most_splits=trees["split_count"].max(initial=0),
        most_points=point_counts.max(initial=0),
        most_slots=slot.max(initial=1) + 1,
        player_count=players.player_count,
        share_count=len(players.shares),
        shares=players.shares,
        trees=trees[np.argsort(forest.tree_output, kind="stable")],
        splits=splits,
        visits=visits,
        leaving_order=leaving_order,
        path_steps=path_steps,
        points=points,
        weights=weights,
    )
    return tables, cycles


def _refuse(cause: str, remedy: str) -> NoReturn:
    raise UnsupportedModelError(f"It has no SHAP values, because {cause}. {remedy}")


def _cover_fractions(forest: Forest, children: Array) -> Array:
    """Return (splits, 2): the part of a split's cover that each child has. Without any cover, half."""
    if forest.split_count and not len(forest.split_cover):
        _refuse(
            "its file lacks the nodes' covers "
            "(XGBoost's sum_hessian, LightGBM's leaf_count, CatBoost's leaf weights)",
            "Train it again; XGBoost saves those of vector leaves from release 3.2.",
        )
    covers = np.concatenate([forest.split_cover, forest.leaf_cover])[children]
    with np.errstate(all="ignore"):
        totals = covers.sum(axis=1)
        adds_up = abs(totals - forest.split_cover) <= _COVER_TOLERANCE[forest.sum_precision] * totals
    is_sound = adds_up & (covers >= 0).all(axis=1) & np.isfinite(totals)
    if not is_sound.all():
        tree = forest.split_tree[is_sound.argmin()]
        _refuse(
            f"in tree {tree} a cover is negative or is not the sum of its children's",
            "Save it again from its trainer.",
        )
    fractions = np.full(covers.shape, 0.5)
    np.divide(covers, totals[:, None], out=fractions, where=totals[:, None] > 0)
    return fractions


def _path_steps(forest: Forest, paths: Paths) -> Array:
    edge_into = paths.edge_into[: forest.split_count]
    return records(
        PATH_STEP,
        forest.split_count,
        parent_position=np.where(edge_into == NO_EDGE, 0, paths.position[edge_into // 2]),
        position=paths.position,
        features_above=paths.features_above[: forest.split_count],
    )


def _earlier_fractions(forest: Forest, earlier_edge: Array, fractions: Array) -> Array:
    """Return each split's `earlier_fraction`, which `SHAP_SPLIT` defines."""
    product = np.ones(forest.split_count)
    for level in forest.levels:
        repeating = level[earlier_edge[level] != NO_EDGE]
        edges = earlier_edge[repeating]
        product[repeating] = product[edges // 2] * fractions.ravel()[edges]
    return product


def _quadrature_rules(point_counts: Array) -> tuple[Array, Array, Array]:
    """Return the points and weights of Gauss-Legendre rules on 0 to 1, and where each tree's rule starts."""
    distinct_counts, rule_of_tree = np.unique(point_counts, return_inverse=True)
    rule_starts = starts(distinct_counts + -distinct_counts % POINTS_AT_ONCE)
    points = np.zeros(rule_starts[-1])
    weights = np.zeros(rule_starts[-1])
    for start, count in zip(rule_starts[:-1].tolist(), distinct_counts.tolist(), strict=True):
        rule = slice(start, start + count)
        points[rule], weights[rule] = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2, rule_starts[rule_of_tree]  # NumPy's rules are on -1 to 1.


def _visits(forest: Forest, children: Array) -> tuple[Array, Array, Array]:
    """Return the visits of all trees, depth first, where each tree's start, and the `leaving_order`."""
    child_splits = np.count_nonzero(children < forest.split_count, axis=1)
    subtree_visits = subtree_sums(forest, forest.levels, np.where(child_splits == 0, 1, 2))
    visit_starts = starts(subtree_visits[forest.roots])
    first_visit = depth_first_starts(forest, children[:, 0], children[:, 1], subtree_visits)
    last_visit = first_visit + subtree_visits[: forest.split_count] - 1

    index_in_tree = np.arange(forest.split_count) - forest.tree_start[forest.split_tree]
    split_bits = index_in_tree << VISIT_KIND_BITS
    entering = np.array([Visit.TWO_LEAVES, Visit.ENTER_ONE_LEAF, Visit.ENTER_NO_LEAF])
    leaving = np.array([Visit.TWO_LEAVES, Visit.LEAVE_ONE_LEAF, Visit.LEAVE_NO_LEAF])
    visits = np.empty(visit_starts[-1], np.uint32)
    visits[first_visit] = split_bits | entering[child_splits]
    visits[last_visit] = split_bits | leaving[child_splits]
    return visits, visit_starts, index_in_tree[last_visit.argsort()]


def _tree_means(forest: Forest, children: Array, fractions: Array, node_value: Array) -> Array:
    means = node_value.copy()
    for level in reversed(forest.levels):
        means[level] = (means[children[level]] * fractions[level]).sum(axis=1)
    return means[forest.roots]
