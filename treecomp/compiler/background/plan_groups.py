"""Cut trees into groups: connected splits, with the leaves that hang from them.

A group's index has a bit for each feature above its top split, from that feature's last edge. Then comes a
bit for each of its own splits, from the split's first edge.

    x0 > 2.5                bit 0: x0, above the group
    └─ x1 > 10              bit 1
       ├─ x0 > 7            bit 2         lanes   x0: bits 0 and 2     x1: bit 1
       │  ├─ leaf A                       A is reached by the index 000, B by 100 and C by ?10
       │  └─ leaf B
       └─ leaf C
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.background.tables import GROUP, LEAF, WORD_BITS
from treecomp.compiler.shap.plan_paths import NO_EDGE, Paths, edges_in_tree
from treecomp.compiler.tables import records
from treecomp.forest import Array, Forest, positions, starts

_MOST_GROUP_SPLITS = 7  # Larger groups have so many classes that making their lines outweighs adding them.


class Groups(NamedTuple):
    tree: Array  # Per group.
    records: Array  # GROUP
    leaves: Array  # LEAF
    edges: Array  # (words, WORD_BITS), like the next.
    columns: Array
    most_index_bits: int


def plan_groups(forest: Forest, paths: Paths, tree_rank: Array) -> Groups:
    """Return the groups in the order of their trees' ranks."""
    top_of = _tops(forest, paths)
    tops = np.unique(top_of[top_of >= 0])
    tops = tops[np.argsort(tree_rank[forest.node_tree[tops]], kind="stable")]
    group_of_top = np.zeros(forest.node_count, np.int64)
    group_of_top[tops] = np.arange(len(tops))
    members = np.flatnonzero(top_of >= 0)
    members = members[np.argsort(group_of_top[top_of[members]], kind="stable")]
    splits, leaves = members[members < forest.split_count], members[members >= forest.split_count]
    split_group, leaf_group = group_of_top[top_of[splits]], group_of_top[top_of[leaves]]

    features_above = paths.features_above[tops]
    split_counts = np.bincount(split_group, minlength=len(tops))
    bit_counts = features_above + split_counts
    word_starts = starts(-(-bit_counts // WORD_BITS))
    split_bit = np.zeros(forest.split_count, np.int64)
    split_bit[splits] = features_above[split_group] + positions(split_counts)
    edges = np.full(word_starts[-1] * WORD_BITS, NO_EDGE)
    _store_last_edges(edges, word_starts[:-1] * WORD_BITS, tops, paths)
    edges[word_starts[split_group] * WORD_BITS + split_bit[splits]] = 2 * splits
    edges = edges.reshape(-1, WORD_BITS)

    spare_column = paths.players.player_count
    columns, lane_bits = _lanes(np.append(paths.players.of_split, spare_column)[edges // 2], spare_column)
    leaf_starts = starts(np.bincount(leaf_group, minlength=len(tops)))
    lanes_before_word = starts(np.count_nonzero(columns != spare_column, axis=1))
    is_deep = tops >= forest.split_count
    groups = records(
        GROUP,
        len(tops),
        lane_bits=lane_bits[word_starts[:-1]],
        first_word=word_starts[:-1],
        word_count=np.diff(word_starts),
        first_leaf=leaf_starts[:-1],
        end_leaf=leaf_starts[1:],
        lane_count=np.diff(lanes_before_word[word_starts]),
        is_deep=is_deep,
    )
    return Groups(
        forest.node_tree[tops],
        groups,
        _leaves(forest, paths, leaves, top_of[leaves], split_bit, groups["lane_bits"][leaf_group]),
        edges_in_tree(forest, edges),
        columns,
        int(bit_counts[~is_deep].max(initial=0)),
    )


def _tops(forest: Forest, paths: Paths) -> Array:
    """Return each node's group's top: a split, or a deep leaf itself. A node in no group has -1."""
    open_splits = np.zeros(forest.node_count, np.int64)  # In the group that grows upward from a split.
    is_top = np.zeros(forest.node_count, bool)
    for level in reversed(forest.levels):
        children = paths.children[level]
        room = np.minimum(WORD_BITS - paths.features_above[level], _MOST_GROUP_SPLITS)[:, None]
        sizes = open_splits[children]
        is_smaller = np.arange(2) == sizes.argmin(axis=1)[:, None]
        is_leaf = children >= forest.split_count
        joins = np.where(is_smaller | is_leaf, sizes, sizes.sum(axis=1, keepdims=True)) < room
        is_top[children] = ~joins & (is_leaf | (sizes > 0))
        joined_splits = np.where(joins, sizes, 0).sum(axis=1)
        has_leaves = (joins & is_leaf).any(axis=1) | (joined_splits > 0)
        open_splits[level] = np.where(has_leaves, 1 + joined_splits, 0)
    is_top[forest.roots] = open_splits[forest.roots] > 0

    top_of = np.where(is_top, np.arange(forest.node_count), -1)
    is_member = (open_splits > 0) | (np.arange(forest.node_count) >= forest.split_count)
    for level in forest.levels:
        children = paths.children[level]
        inherits = is_member[children] & ~is_top[children]
        top_of[children] = np.where(inherits, top_of[level][:, None], top_of[children])
    return top_of


def _store_last_edges(edges: Array, offsets: Array, nodes: Array, paths: Paths) -> None:
    """Store the last edge of each feature above each node, at the node's offset plus the position."""
    edge = paths.edge_into[nodes]
    while (has_edge := edge != NO_EDGE).any():
        edge, offsets = edge[has_edge], offsets[has_edge]
        places = offsets + paths.position[edge // 2]
        edges[places] = np.where(edges[places] == NO_EDGE, edge, edges[places])
        edge = paths.edge_into[edge // 2]


def _lanes(column_of_bit: Array, spare_column: int) -> tuple[Array, Array]:
    """Give each word's distinct columns a lane, in the order of their bits. Return the columns and bits."""
    first_bit = (column_of_bit[:, :, None] == column_of_bit[:, None, :]).argmax(axis=2)
    lane_of_first = np.cumsum(first_bit == np.arange(WORD_BITS), axis=1) - 1
    lane_of_bit = np.take_along_axis(lane_of_first, first_bit, axis=1)
    columns = np.full_like(column_of_bit, spare_column)
    np.put_along_axis(columns, lane_of_bit, column_of_bit, axis=1)
    lane_bits = np.zeros_like(columns)
    for bit in range(WORD_BITS):
        lane_bits[np.arange(len(columns)), lane_of_bit[:, bit]] |= 1 << bit
    return columns, lane_bits


def _leaves(
    forest: Forest, paths: Paths, nodes: Array, tops: Array, split_bit: Array, lane_bits: Array
) -> Array:
    """Return the LEAF of each node. `tops` and `lane_bits` are those of its group."""
    path_bits = (1 << np.minimum(paths.features_above[tops], WORD_BITS)) - 1
    reaching_index = np.zeros(len(nodes), np.int64)
    ancestors = nodes.copy()
    while len(climbing := np.flatnonzero(ancestors != tops)):
        ancestors[climbing], side = np.divmod(paths.edge_into[ancestors[climbing]], 2)
        path_bits[climbing] |= 1 << split_bit[ancestors[climbing]]
        reaching_index[climbing] |= side << split_bit[ancestors[climbing]]
    is_on_path = (lane_bits & path_bits[:, None]) != 0
    return records(
        LEAF,
        len(nodes),
        value=forest.leaf_value[nodes - forest.split_count, 0],
        path_bits=path_bits,
        reaching_index=reaching_index,
        lanes=np.packbits(is_on_path, axis=1, bitorder="little").view("<u2")[:, 0],
        depth=paths.features_above[nodes],
    )
