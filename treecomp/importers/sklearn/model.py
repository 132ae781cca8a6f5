"""The meaning of a saved scikit-learn model.

scikit-learn indexes all the nodes of a tree together. A `Forest` indexes its splits and its leaves apart.
"""

from __future__ import annotations

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Forest, Link, Schema, SplitKind, Summation, positions, starts
from treecomp.forest.limits import FEATURE_LIMIT, OUTPUT_LIMIT, SPLIT_LIMIT
from treecomp.importers.fields import Fields
from treecomp.importers.sklearn.saved import Head, Kind, SavedModel, from_bytes

# The key of `Source.options` that asks for the numbers from which scikit-learn makes its labels.
# One probability cannot show a tie between two classes, and a mean path length has been rounded.
FOR_STAND_IN = "for_stand_in"


def parse(data: bytes, options: Fields) -> Forest:
    saved = from_bytes(data)
    _check_counts(saved)
    head = saved.head
    tree_count = len(saved.node_counts)
    base_margin = saved.base_margin
    leaf_value = saved.nodes.leaf_value
    trees_per_iteration = len(base_margin) // leaf_value.shape[1]

    is_boosted = head.kind in (Kind.BOOSTING, Kind.HISTOGRAM)
    summation = Summation.MARGIN_FIRST if is_boosted else Summation.MEAN
    link_scale = head.link_scale
    if options.get(FOR_STAND_IN) and head.kind is Kind.ISOLATION:
        summation = Summation.MARGIN_FIRST
        link_scale *= tree_count
    if head.leaves_hold_two_classes and not options.get(FOR_STAND_IN):
        base_margin = base_margin[1:]
        leaf_value = leaf_value[:, 1:]

    return Forest(
        schema=_schema(head),
        objective=head.objective,
        input_precision="float64" if head.kind is Kind.HISTOGRAM else "float32",
        sum_precision="float64",
        summation=summation,
        sum_scale=1.0,
        link=head.link,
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
        **_set_arrays(saved.sets),
    )


def _check_counts(saved: SavedModel) -> None:
    head = saved.head
    output_count = len(saved.base_margin)
    tree_count = len(saved.node_counts)
    node_count = len(saved.nodes.left)
    leaf_count, leaf_width = saved.nodes.leaf_value.shape
    FEATURE_LIMIT.check(head.feature_count)
    OUTPUT_LIMIT.check(output_count)
    SPLIT_LIMIT.check(node_count - leaf_count)

    require(tree_count > 0, "it has no trees")
    require(output_count > 0, "it has no outputs")
    require(leaf_width in (1, output_count), "its leaves are not as wide as its outputs")
    require(tree_count % (output_count // leaf_width) == 0, "its last iteration lacks trees")
    require(leaf_width == 2 or not head.leaves_hold_two_classes, "its leaves do not hold two classes")
    require(output_count == 1 or head.link in (Link.IDENTITY, Link.SOFTMAX), "its link is for one output")
    require((saved.node_counts > 0).all(), "a tree has no nodes")
    require(saved.node_counts.sum(dtype=np.int64) == node_count, "its trees' sizes do not add up")
    require(head.labels is None or len(head.labels) == head.feature_count, "its labels are not by feature")


def _schema(head: Head) -> Schema:
    labels = None if head.labels is None else tuple(map(tuple, head.labels))
    return Schema(
        library="sklearn",
        feature_count=head.feature_count,
        feature_names=None if head.feature_names is None else tuple(head.feature_names),
        category_labels=labels,
        categorical_features=tuple(feature for feature, known in enumerate(labels or ()) if known),
        features_with_null_category=head.features_with_null_category,
        reads_float64=head.kind is Kind.HISTOGRAM,
        refuses_missing_values=head.refuses_missing_values,
        classes=head.classes,
    )


def _tree_arrays(saved: SavedModel) -> dict[str, Array]:
    nodes = saved.nodes
    is_split = nodes.left >= 0
    splits = np.flatnonzero(is_split)
    leaves = np.flatnonzero(~is_split)
    node_start = starts(saved.node_counts)
    node_id = positions(saved.node_counts)

    splits_before = starts(is_split)
    tree_start = splits_before[node_start]
    split_counts = np.diff(tree_start)
    require((saved.node_counts == 2 * split_counts + 1).all(), "a tree has not one more leaf than splits")

    # Per node: what its parent calls it in a `Forest`.
    split_index = splits_before[:-1] - np.repeat(tree_start[:-1], saved.node_counts)
    leaf_index = node_id - split_index
    as_child = np.where(is_split, split_index, ~leaf_index)

    root = np.repeat(node_start[:-1], split_counts)
    end_of_tree = np.repeat(node_start[1:], split_counts)

    def children_of(child_ids: Array) -> Array:
        children = root + child_ids[splits]
        are_sound = (splits < children) & (children < end_of_tree)
        require(are_sound.all(), "a child is out of range, or points back and makes a cycle")
        found: Array = as_child[children]
        return found

    return {
        "tree_start": tree_start,
        "kind": np.where(nodes.is_categorical[splits], SplitKind.CATEGORICAL, SplitKind.NUMERIC),
        "feature": nodes.feature[splits],
        "threshold": nodes.threshold[splits],
        "default_left": nodes.missing_goes_left[splits],
        "left": children_of(nodes.left),
        "right": children_of(nodes.right),
        "split_cover": nodes.cover[splits],
        "leaf_id": node_id[leaves],
        "leaf_cover": nodes.cover[leaves],
    }


def _set_arrays(sets: Array) -> dict[str, Array]:
    if not sets.size:
        return {}
    is_member = np.unpackbits(sets, axis=1, bitorder="little")
    codes = np.flatnonzero(is_member) % is_member.shape[1]
    return {"set_start": starts(is_member.sum(axis=1)), "set_category": codes}
