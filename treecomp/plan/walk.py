"""Tables for the walk, which takes one row down several trees in step."""

from __future__ import annotations

import numpy as np

from treecomp.forest import Array, Forest
from treecomp.plan.layout import NODE, Parts, Tests, starts
from treecomp.plan.shape import WALK_LANES
from treecomp.plan.slicing import busiest_first

MAX_TEAM_NODES = 1 << 24  # A node has three bytes for its child.


def plan_walk(
    forest: Forest, tests: Tests, share: Array, values: Array, nothing: float, order: Array
) -> Parts:
    """`values` has one per leaf, `nothing` adds nothing, and `order` lists the trees by output.

    Trees are walked in teams of WALK_LANES. A team's nodes are its roots, and then each split's two
    children side by side, busy ones first so that they share cache lines.
    """
    split_count = len(forest.kind)
    tree_counts = np.bincount(forest.tree_output, minlength=forest.output_count)
    output_teams = starts(-(-tree_counts // WALK_LANES))
    seat = np.empty(forest.tree_count, np.int64)
    seat[order] = np.arange(forest.tree_count) + np.repeat(
        (output_teams * WALK_LANES - starts(tree_counts))[:-1], tree_counts
    )
    team, lane = np.divmod(seat, WALK_LANES)

    splits = busiest_first(forest, share)
    splits = splits[np.argsort(seat[forest.split_tree[splits]], kind="stable")]
    split_team = team[forest.split_tree[splits]]
    sizes = WALK_LANES + 2 * np.bincount(split_team, minlength=output_teams[-1])
    if sizes.max(initial=0) > MAX_TEAM_NODES:
        return {"output_teams": np.zeros_like(output_teams), "walk_below": 0}
    first_node = starts(sizes)
    place = np.empty(split_count + len(values), np.int64)
    place[forest.roots] = first_node[team] + lane
    place[forest.children[splits]] = (2 * np.arange(split_count) + (split_team + 1) * WALK_LANES)[:, None] + [
        0,
        1,
    ]

    # Every node starts as a leaf that adds nothing, which is what fills an output's last team.
    own = np.arange(first_node[-1]) - np.repeat(first_node[:-1], sizes)
    nodes, node_values = np.zeros(len(own), NODE), np.full(len(own), nothing, values.dtype)
    nodes["next"] = own << 8
    nodes["next"][place[:split_count]] = own[place[forest.children[:, 0]]] << 8 | 255 - tests.rank
    nodes["key"][place[:split_count]] = tests.key
    node_values[place[split_count:]] = values
    return {
        "output_teams": output_teams,
        "teams": first_node[:-1],
        "nodes": nodes,
        "node_values": node_values.view(np.uint8),
    }
