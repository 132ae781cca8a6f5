"""The meaning of a saved scikit-learn model.

scikit-learn indexes all the nodes of a tree together. A `Forest` indexes its splits and its leaves apart.
"""

from __future__ import annotations

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Forest, Label, Link, Schema, SplitKind, Summation, positions, starts
from treecomp.importers.classes import get_classes
from treecomp.importers.fields import Fields, get, get_count, get_list, refuse_unknown
from treecomp.importers.sklearn.saved import Kind, SavedModel, from_bytes

# The key of `Source.options` that asks for the numbers from which scikit-learn makes its labels.
# One probability cannot show a tie between two classes, and a mean path length has been rounded.
FOR_STAND_IN = "for_stand_in"
_LINKS = (Link.IDENTITY, Link.EXP, Link.SIGMOID, Link.SOFTMAX, Link.ISOLATION)


def parse(data: bytes, options: Fields) -> Forest:
    saved = from_bytes(data)
    head = saved.head
    kind = get(head, "kind", str)
    refuse_unknown([kind], Kind, "kind")
    link = get(head, "link", str)
    refuse_unknown([link], _LINKS, "link")
    link_scale = get(head, "link_scale", float)
    require(0 <= link_scale < np.inf, f"the scale of its link is {link_scale}")
    _check_counts(saved)
    tree_count = len(saved.node_counts)
    base_margin = saved.base_margin
    leaf_value = saved.nodes.leaf_value
    trees_per_iteration = len(base_margin) // leaf_value.shape[1]
    require(len(base_margin) == 1 or link in (Link.IDENTITY, Link.SOFTMAX), "its link is for one output")

    summation = Summation.MARGIN_FIRST if kind in (Kind.BOOSTING, Kind.HISTOGRAM) else Summation.MEAN
    if options.get(FOR_STAND_IN) and kind == Kind.ISOLATION:
        summation = Summation.MARGIN_FIRST
        link_scale *= tree_count
    if get(head, "leaves_hold_two_classes", bool):
        require(leaf_value.shape[1] == 2, "its leaves do not hold two classes")
        if not options.get(FOR_STAND_IN):
            base_margin = base_margin[1:]
            leaf_value = leaf_value[:, 1:]

    return Forest(
        schema=_schema(head),
        objective=get(head, "objective", str),
        input_precision="float64" if kind == Kind.HISTOGRAM else "float32",
        sum_precision="float64",
        summation=summation,
        sum_scale=1.0,
        link=Link(link),
        link_scale=link_scale,
        averaged=False,  # A forest's raw score is already the mean.
        flushes_zeros=False,
        least_category=0.0,
        best_iteration_count=None,  # Early stopping keeps no later trees.
        base_margin=base_margin,
        iteration_start=np.arange(0, tree_count + 1, trees_per_iteration),
        tree_output=np.arange(tree_count) % trees_per_iteration,
        leaf_value=leaf_value,
        **_tree_arrays(saved),
        **_set_arrays(saved.nodes.sets),
    )


def _check_counts(saved: SavedModel) -> None:
    output_count = len(saved.base_margin)
    tree_count = len(saved.node_counts)
    leaf_width = saved.nodes.leaf_value.shape[1]
    require(tree_count > 0, "it has no trees")
    require(output_count > 0, "it has no outputs")
    require(leaf_width in (1, output_count), "its leaves are not as wide as its outputs")
    require(tree_count % (output_count // leaf_width) == 0, "its last iteration lacks trees")
    require((saved.node_counts > 0).all(), "a tree has no nodes")
    require(saved.node_counts.sum(dtype=np.int64) == len(saved.nodes.left), "its trees' sizes do not add up")


def _schema(head: Fields) -> Schema:
    has_names = head.get("feature_names") is not None
    labels = None if head.get("labels") is None else _labels(head)
    return Schema(
        library="sklearn",
        feature_count=get_count(head, "feature_count"),
        feature_names=tuple(get_list(head, "feature_names", str)) if has_names else None,
        category_labels=labels,
        categorical_features=tuple(feature for feature, known in enumerate(labels or ()) if known),
        features_with_null_category=tuple(get_list(head, "features_with_null_category", int, [])),
        reads_float64=head["kind"] == Kind.HISTOGRAM,
        refuses_missing_values=get(head, "refuses_missing_values", bool, False),
        classes=get_classes(head),
    )


def _labels(head: Fields) -> tuple[tuple[Label, ...], ...]:
    lists = get_list(head, "labels", list)
    for labels in lists:
        require(all(isinstance(label, Label) for label in labels), "a label is neither text nor a number")
        require(len(set(labels)) == len(labels), "a feature has the same label twice")
    require(len(lists) == get_count(head, "feature_count"), "its labels are not by feature")
    return tuple(map(tuple, lists))


def _tree_arrays(saved: SavedModel) -> dict[str, Array]:
    nodes = saved.nodes
    is_split = nodes.left >= 0
    splits = np.flatnonzero(is_split)
    leaves = np.flatnonzero(~is_split)
    node_start = starts(saved.node_counts)
    tree_start = np.searchsorted(splits, node_start)
    split_counts = np.diff(tree_start)
    require((saved.node_counts == 2 * split_counts + 1).all(), "a tree has not one more leaf than splits")

    as_child = np.zeros(len(is_split), np.int64)  # What a node's parent calls it in a `Forest`.
    as_child[splits] = positions(split_counts)
    as_child[leaves] = ~positions(split_counts + 1)
    children = np.repeat(node_start[:-1], split_counts) + np.array([nodes.left[splits], nodes.right[splits]])
    are_sound = (splits < children) & (children < np.repeat(node_start[1:], split_counts))
    require(are_sound.all(), "a child is out of range, or points back and makes a cycle")
    left, right = as_child[children]
    return {
        "tree_start": tree_start,
        "kind": np.where(nodes.is_categorical[splits], SplitKind.CATEGORICAL, SplitKind.NUMERIC),
        "feature": nodes.feature[splits],
        "threshold": nodes.threshold[splits],
        "default_left": nodes.missing_goes_left[splits],
        "left": left,
        "right": right,
        "split_cover": nodes.cover[splits],
        "leaf_id": positions(saved.node_counts)[leaves],
        "leaf_cover": nodes.cover[leaves],
    }


def _set_arrays(sets: Array) -> dict[str, Array]:
    if not sets.size:
        return {}
    is_member = np.unpackbits(sets, axis=1, bitorder="little")
    codes = np.flatnonzero(is_member) % is_member.shape[1]
    return {"set_start": starts(is_member.sum(axis=1)), "set_category": codes}
