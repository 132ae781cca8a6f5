"""The bytes that stand for a live model: a signature, a line of JSON, and little-endian arrays.

They are the cache's key, so equal models must give equal bytes. scikit-learn's own arrays of nodes would not
do: they are structs with padding, which holds whatever was in memory.
"""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Classes, Label, Link, starts
from treecomp.importers.classes import get_classes
from treecomp.importers.fields import (
    ByteReader,
    Fields,
    get,
    get_count,
    get_list,
    json_object,
    quoted,
    refuse_unknown,
    unknown,
)

SIGNATURE = b"treecomp: a scikit-learn model\n"
_USUAL_SET_BYTES = 32  # A bit for each of 256 codes.


class Kind(StrEnum):
    """Models of one kind predict by the same steps."""

    TREE = "tree"
    FOREST = "forest"
    BOOSTING = "boosting"
    HISTOGRAM = "histogram"
    ISOLATION = "isolation"


@dataclass(frozen=True, slots=True, kw_only=True)
class Head:
    """What is known of a model besides its arrays."""

    kind: Kind
    objective: str
    link: Link = Link.IDENTITY
    link_scale: float = 1.0
    feature_count: int
    feature_names: list[str] | None
    labels: list[list[Label]] | None = None  # Per feature, in code order. None if no feature is categorical.
    leaves_hold_two_classes: bool = False  # A leaf has the probabilities of both classes of one target.
    features_with_null_category: tuple[int, ...] = ()  # As in `Schema`, like the next two.
    refuses_missing_values: bool = False
    classes: Classes | None = None


class Nodes(NamedTuple):
    """The nodes of one tree, or of several end to end. Within a tree they have scikit-learn's indices."""

    left: Array  # Negative for a leaf.
    right: Array
    feature: Array
    threshold: Array  # For a categorical split, the index of its set.
    is_categorical: Array
    missing_goes_left: Array
    cover: Array
    leaf_value: Array  # (leaves, width), in the order of the nodes.


class Tree(NamedTuple):
    nodes: Nodes  # They index its own sets from 0.
    sets: Array  # (sets, bytes): a bit for each code, set if it goes left. All trees' are equally wide.


class SavedModel(NamedTuple):
    head: Head
    base_margin: Array
    node_counts: Array  # Per tree.
    nodes: Nodes
    sets: Array  # Those of all trees, which the nodes index together.


_NODE_TYPES = {
    "left": "<i4",
    "right": "<i4",
    "feature": "<i4",
    "threshold": "<f8",
    "is_categorical": "u1",
    "missing_goes_left": "u1",
    "cover": "<f8",
    "leaf_value": "<f8",
}
_COUNTS = ("output_count", "tree_count", "node_count", "leaf_count", "leaf_width", "set_count")
_LINKS = (Link.IDENTITY, Link.EXP, Link.SIGMOID, Link.SOFTMAX, Link.ISOLATION)


def to_bytes(head: Head, base_margin: Array, trees: list[Tree]) -> bytes:
    sets = np.concatenate([tree.sets for tree in trees])
    first_sets = starts([len(tree.sets) for tree in trees])
    all_nodes = list(map(_with_sets_from, first_sets, trees))
    node_counts = [len(nodes.left) for nodes in all_nodes]
    counts = {
        "output_count": len(base_margin),
        "tree_count": len(trees),
        "node_count": sum(node_counts),
        "leaf_count": sum(len(nodes.leaf_value) for nodes in all_nodes),
        "leaf_width": all_nodes[0].leaf_value.shape[1],
        "set_count": len(sets),
        "set_bytes": sets.shape[1],
    }
    line = json.dumps(asdict(head) | counts, sort_keys=True).encode() + b"\n"
    arrays = [np.ascontiguousarray(base_margin, "<f8"), np.array(node_counts, "<i4")]
    for name, dtype in _NODE_TYPES.items():
        arrays += [np.ascontiguousarray(getattr(nodes, name), dtype) for nodes in all_nodes]
    return b"".join([SIGNATURE, line, *(array.data for array in arrays), sets.tobytes()])


def _with_sets_from(first_set: int, tree: Tree) -> Nodes:
    """Return the tree's nodes, with its sets indexed from that one."""
    nodes = tree.nodes
    return nodes._replace(
        threshold=np.where(nodes.is_categorical, first_set + nodes.threshold, nodes.threshold)
    )


def from_bytes(data: bytes) -> SavedModel:
    """Read a saved model, as views of the data. The arrays' shapes are checked, and not their contents."""
    end_of_line = data.find(b"\n", len(SIGNATURE))
    require(end_of_line >= 0, "it is cut short")
    document = json_object(data[len(SIGNATURE) : end_of_line], "its first lines are garbled")
    refuse_unknown(document, {*_COUNTS, "set_bytes", *(field.name for field in fields(Head))})
    counts = {name: get_count(document, name) for name in _COUNTS}

    node_shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_NODE_TYPES, (counts["node_count"],))
    node_shapes["leaf_value"] = (counts["leaf_count"], counts["leaf_width"])
    layout = [
        ("<f8", (counts["output_count"],)),
        ("<i4", (counts["tree_count"],)),
        *((dtype, node_shapes[name]) for name, dtype in _NODE_TYPES.items()),
        ("u1", (counts["set_count"], get_count(document, "set_bytes", _USUAL_SET_BYTES))),
    ]
    base_margin, node_counts, *node_arrays, sets = _arrays(data, end_of_line + 1, layout)
    return SavedModel(_head(document), base_margin, node_counts, Nodes(*node_arrays), sets)


def _arrays(data: bytes, offset: int, layout: list[tuple[str, tuple[int, ...]]]) -> list[Array]:
    size = offset + sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout)
    require(len(data) == size, f"it has {len(data):,} bytes, and its counts call for {size:,}")
    reader = ByteReader(memoryview(data)[offset:])
    return [reader.array(np.dtype(dtype), math.prod(shape), "it").reshape(shape) for dtype, shape in layout]


def _head(document: Fields) -> Head:
    kind = get(document, "kind", str)
    if kind not in tuple(Kind):
        raise unknown(f"the kind {quoted(kind)}")
    link = get(document, "link", str)
    if link not in _LINKS:
        raise unknown(f"the link {quoted(link)}")
    link_scale = get(document, "link_scale", float)
    require(0 <= link_scale < math.inf, f"the scale of its link is {link_scale}")
    has_names = document.get("feature_names") is not None
    has_labels = document.get("labels") is not None
    return Head(
        kind=Kind(kind),
        objective=get(document, "objective", str),
        link=Link(link),
        link_scale=link_scale,
        feature_count=get_count(document, "feature_count"),
        feature_names=get_list(document, "feature_names", str) if has_names else None,
        labels=_labels(document) if has_labels else None,
        leaves_hold_two_classes=get(document, "leaves_hold_two_classes", bool),
        features_with_null_category=tuple(get_list(document, "features_with_null_category", int, [])),
        refuses_missing_values=get(document, "refuses_missing_values", bool, False),
        classes=get_classes(document),
    )


def _labels(document: Fields) -> list[list[Label]]:
    lists = get_list(document, "labels", list)
    for labels in lists:
        require(all(isinstance(label, Label) for label in labels), "a label is neither text nor a number")
        require(len(set(labels)) == len(labels), "a feature has the same label twice")
    return lists
