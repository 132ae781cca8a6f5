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
from treecomp.importers.fields import ByteReader, Fields, get_count, json_object, refuse_unknown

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
    sets: Array  # (sets, bytes): a bit for each code, set if it goes left. All trees' are equally wide.


class SavedModel(NamedTuple):
    head: Fields  # Those of `Head`, not checked yet.
    base_margin: Array
    node_counts: Array  # Per tree.
    nodes: Nodes


_NODE_TYPES = {
    "left": "<i4",
    "right": "<i4",
    "feature": "<i4",
    "threshold": "<f8",
    "is_categorical": "u1",
    "missing_goes_left": "u1",
    "cover": "<f8",
    "leaf_value": "<f8",
    "sets": "u1",
}
_COUNTS = ("output_count", "tree_count", "node_count", "leaf_count", "leaf_width", "set_count")


def to_bytes(head: Head, base_margin: Array, trees: list[Nodes]) -> bytes:
    set_start = starts([len(tree.sets) for tree in trees])
    trees = list(map(_with_sets_from, set_start, trees))
    node_counts = [len(tree.left) for tree in trees]
    counts = {
        "output_count": len(base_margin),
        "tree_count": len(trees),
        "node_count": sum(node_counts),
        "leaf_count": sum(len(tree.leaf_value) for tree in trees),
        "leaf_width": trees[0].leaf_value.shape[1],
        "set_count": int(set_start[-1]),
        "set_bytes": trees[0].sets.shape[1],
    }
    line = json.dumps(asdict(head) | counts, sort_keys=True).encode() + b"\n"
    arrays = [np.ascontiguousarray(base_margin, "<f8"), np.array(node_counts, "<i4")]
    for name, dtype in _NODE_TYPES.items():
        arrays += [np.ascontiguousarray(getattr(tree, name), dtype) for tree in trees]
    return b"".join([SIGNATURE, line, *(array.data for array in arrays)])


def _with_sets_from(first_set: int, tree: Nodes) -> Nodes:
    """Return the tree, with its sets indexed from that one."""
    return tree._replace(threshold=np.where(tree.is_categorical, first_set + tree.threshold, tree.threshold))


def from_bytes(data: bytes) -> SavedModel:
    """Read a saved model, as views of the data. The arrays' shapes are checked, and not their contents."""
    end_of_line = data.find(b"\n", len(SIGNATURE))
    require(end_of_line >= 0, "it is cut short")
    document = json_object(data[len(SIGNATURE) : end_of_line], "its first lines are garbled")
    refuse_unknown(document, {*_COUNTS, "set_bytes", *(field.name for field in fields(Head))})
    counts = {name: get_count(document, name) for name in _COUNTS}

    node_shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_NODE_TYPES, (counts["node_count"],))
    node_shapes["leaf_value"] = (counts["leaf_count"], counts["leaf_width"])
    node_shapes["sets"] = (counts["set_count"], get_count(document, "set_bytes", _USUAL_SET_BYTES))
    layout = [
        ("<f8", (counts["output_count"],)),
        ("<i4", (counts["tree_count"],)),
        *((dtype, node_shapes[name]) for name, dtype in _NODE_TYPES.items()),
    ]
    base_margin, node_counts, *node_arrays = _arrays(data, end_of_line + 1, layout)
    return SavedModel(document, base_margin, node_counts, Nodes(*node_arrays))


def _arrays(data: bytes, offset: int, layout: list[tuple[str, tuple[int, ...]]]) -> list[Array]:
    size = offset + sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout)
    require(len(data) == size, f"it has {len(data):,} bytes, and its counts call for {size:,}")
    reader = ByteReader(memoryview(data)[offset:])
    return [reader.array(np.dtype(dtype), math.prod(shape), "it").reshape(shape) for dtype, shape in layout]
