"""XGBoost's categorical splits and their sets of categories.

A tree keeps all its sets in one array, `categories`. For each set, `categories_nodes` has its node,
`categories_segments` its offset in that array and `categories_sizes` its length.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, positions, starts
from treecomp.forest.limits import CATEGORY_LIMIT, SET_LIMIT
from treecomp.importers.columns import column
from treecomp.importers.fields import refuse_unknown
from treecomp.importers.xgboost.nodes import Nodes, Trees, column_and_sizes

_CATEGORY_END = 1 << 24  # XGBoost takes no category that float32 cannot count up to.
_CATEGORY_LIMIT = replace(CATEGORY_LIMIT, maximum=_CATEGORY_END - 1)
_WORD_BITS = 32
_NUMERIC_SPLIT = 0
_CATEGORICAL_SPLIT = 1


def is_categorical_node(trees: Trees, nodes: Nodes) -> Array:
    has_types = np.array(["split_type" in tree or "categories" in tree for tree in trees], bool)  # From 1.3.
    split_type = np.full(len(nodes.tree), _NUMERIC_SPLIT, np.int64)
    typed_counts = np.where(has_types, nodes.counts, 0)
    split_type[np.repeat(has_types, nodes.counts)] = column(trees, "split_type", typed_counts)
    is_categorical: Array = split_type == _CATEGORICAL_SPLIT
    refuse_unknown(split_type[split_type != _NUMERIC_SPLIT].tolist(), [_CATEGORICAL_SPLIT], "split_type")
    return is_categorical


def set_arrays(trees: Trees, nodes: Nodes, categorical_splits: Array) -> dict[str, Array]:
    """Return the sets of these nodes, in that order, by their names in `Forest`."""
    set_node, set_counts = column_and_sizes(trees, "categories_nodes")
    categories, category_counts = column_and_sizes(trees, "categories")
    offset = column(trees, "categories_segments", set_counts)
    length = column(trees, "categories_sizes", set_counts)
    set_tree = np.repeat(np.arange(len(trees)), set_counts)

    nodes_exist = ((set_node >= 0) & (set_node < nodes.counts[set_tree])).all()
    require(nodes_exist, "categories_nodes names a node that it lacks")
    available = category_counts[set_tree]
    is_in_range = (offset >= 0) & (offset <= available) & (length >= 0) & (length <= available - offset)
    require(is_in_range.all() and length.sum() <= len(categories), "its category sets do not add up")
    require((categories >= 0).all(), "a category is out of range")
    _CATEGORY_LIMIT.check(int(categories.max(initial=0)))

    set_of_node = np.full(len(nodes.tree), -1)
    set_of_node[set_node + nodes.start[set_tree]] = np.arange(len(set_node))
    used_sets = set_of_node[categorical_splits]
    require((used_sets >= 0).all(), "a categorical split has no category set")
    first_member = (offset + starts(category_counts)[set_tree])[used_sets]
    set_sizes = length[used_sets]
    members = categories[np.repeat(first_member, set_sizes) + positions(set_sizes)]
    return _sorted_sets(members, set_sizes)


def complemented(sets: dict[str, Array], is_chosen: Array) -> dict[str, Array]:
    """Replace each chosen set by the other categories up to the end of its bitset's last word."""
    members = np.split(sets["set_category"], sets["set_start"][1:-1])
    ends = {
        index: (members[index].max(initial=0) // _WORD_BITS + 1) * _WORD_BITS
        for index in np.flatnonzero(is_chosen)
    }
    SET_LIMIT.check(int(sum(ends.values())))
    for index, end in ends.items():
        members[index] = np.setdiff1d(np.arange(end), members[index], assume_unique=True)
    return {"set_start": starts(list(map(len, members))), "set_category": np.concatenate(members)}


def _sorted_sets(members: Array, set_sizes: Array) -> dict[str, Array]:
    """Make each set ascending and free of repeats, by one sort of keys that hold a set and a category."""
    first_key = np.arange(len(set_sizes) + 1) * _CATEGORY_END
    keys = np.sort(np.repeat(first_key[:-1], set_sizes) + members)
    distinct_keys = keys[np.diff(keys, prepend=-1) != 0]
    return {
        "set_start": np.searchsorted(distinct_keys, first_key),
        "set_category": distinct_keys % _CATEGORY_END,
    }
