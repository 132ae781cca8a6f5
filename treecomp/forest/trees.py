"""The neutral model: flat, frozen arrays that every importer makes and every plan reads.

A tree with s splits has s + 1 leaves. Tree t owns the splits from `tree_start[t]` and the leaves from
`tree_start[t] + t`. Children are numbered within their tree: c >= 0 is a split that comes after its
parent, and c < 0 is the leaf ~c. The root is the first split, or the only leaf.

In a *symmetric* forest, `left` and `right` are empty. A tree with s splits then has 2 ** s leaves, and bit i
of a row's leaf number is 1 if split i sends it right. It has no nodes: see `symmetric.expanded`.
"""

from __future__ import annotations

import json
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import numpy as np

from treecomp.forest import validation
from treecomp.forest.arrays import Array, starts
from treecomp.forest.kinds import Link, Precision, SplitKind, Summation
from treecomp.forest.limits import DEPTH_LIMIT
from treecomp.forest.schema import Schema
from treecomp.process.forks import cached_property

PER_SPLIT = ("kind", "feature", "threshold", "default_left", "left", "right", "split_cover")


def _array(dtype: str, *, optional: bool = False) -> Any:
    if optional:
        return field(default_factory=lambda: np.zeros(0, dtype), metadata={"dtype": dtype})
    return field(metadata={"dtype": dtype})


@dataclass(frozen=True, kw_only=True, eq=False)
class Forest:
    schema: Schema
    objective: str  # The trainer's own name, for people.
    input_precision: Precision  # Inputs are rounded to it before any split compares them.
    sum_precision: Precision  # Leaves are added up in it, and results have it.
    summation: Summation = Summation.MARGIN_FIRST
    sum_scale: float = 1.0  # Only where the margin comes last.
    link: Link
    link_scale: float = 1.0
    averaged: bool = False  # Predictions, but not raw scores, are divided by the number of iterations.
    flushes_zeros: bool = False  # |x| <= ZERO_BAND becomes 0 before any tree sees it.
    least_category: float = 0.0  # Smaller values are in no set.
    best_iteration_count: int | None = None  # Where predictions stop unless told otherwise.

    base_margin: Array = _array("<f8")  # Per output.
    iteration_start: Array = _array("<i4")  # Per iteration, and one more: its first tree.
    tree_start: Array = _array("<i4")  # Per tree, and one more: its first split.
    tree_output: Array = _array("<i4")  # Per tree: the first output that it adds to.

    kind: Array = _array("u1")  # Per split, like the six that follow.
    feature: Array = _array("<i4")
    # For a categorical split, the number of its set. For a combination, ANSWER_BITS * its number + the bit.
    threshold: Array = _array("<f8")
    default_left: Array = _array("?")
    left: Array = _array("<i4")
    right: Array = _array("<i4")
    split_cover: Array = _array("<f8", optional=True)  # Training weight that arrived; empty if unknown.

    set_start: Array = _array("<i4", optional=True)  # Per set, and one more: its first category.
    set_category: Array = _array("<i4", optional=True)

    # Combinations of features. The `feature` of a split on one is any of its parts'.
    part_start: Array = _array("<i4", optional=True)  # Per combination, and one more, like the next.
    key_start: Array = _array("<i4", optional=True)
    unknown_answers: Array = _array("u1", optional=True)  # Per combination.
    part_kind: Array = _array("u1", optional=True)  # Per part, like the next two.
    part_feature: Array = _array("<i4", optional=True)
    part_value: Array = _array("<f8", optional=True)
    key: Array = _array("<u8", optional=True)  # Each combination's ascend.
    key_answers: Array = _array("u1", optional=True)

    leaf_value: Array = _array("<f8")  # (leaves, width): a leaf adds to `width` outputs in a row.
    leaf_id: Array = _array("<i4")  # The trainer's own number for the leaf.
    leaf_cover: Array = _array("<f8", optional=True)

    # Linear leaves add `leaf_constant` plus their terms, or `leaf_value` if one of the terms is NaN.
    leaf_constant: Array = _array("<f8", optional=True)
    term_start: Array = _array("<i4", optional=True)  # Per leaf, and one more: its first term.
    term_feature: Array = _array("<i4", optional=True)
    term_coefficient: Array = _array("<f8", optional=True)

    def __post_init__(self) -> None:
        for name, dtype in ARRAY_TYPES.items():
            object.__setattr__(self, name, validation.frozen_array(name, getattr(self, name), dtype))
        validation.check_forest(self)

    @property
    def output_count(self) -> int:
        return len(self.base_margin)

    @property
    def tree_count(self) -> int:
        return len(self.tree_output)

    @property
    def split_count(self) -> int:
        return len(self.kind)

    @property
    def leaf_count(self) -> int:
        return int(self.leaf_start[-1])

    @property
    def node_count(self) -> int:
        return self.split_count + self.leaf_count

    @property
    def leaf_width(self) -> int:
        """How many outputs a leaf adds to."""
        return int(self.leaf_value.shape[1])

    @property
    def iteration_count(self) -> int:
        return len(self.iteration_start) - 1

    @property
    def is_linear(self) -> bool:
        return len(self.term_start) > 0

    @property
    def is_symmetric(self) -> bool:
        return self.split_count > 0 and not len(self.left)

    @property
    def combination_count(self) -> int:
        return len(self.unknown_answers)

    @property
    def depth(self) -> int:
        return int(np.diff(self.tree_start).max()) if self.is_symmetric else len(self.levels)

    @property
    def is_numeric(self) -> Array:
        """Per split, whether it compares with a threshold."""
        return self.kind <= SplitKind.ZERO_MISSING

    @cached_property
    def used_features(self) -> Array:
        return np.unique(np.concatenate([self.feature, self.term_feature, self.part_feature]))

    @cached_property
    def leaf_start(self) -> Array:
        """Per tree, and one more: its first leaf."""
        if self.is_symmetric:
            return starts(1 << np.diff(self.tree_start).astype(np.int64))
        return self.tree_start + np.arange(self.tree_count + 1)

    @cached_property
    def split_tree(self) -> Array:
        """Per split, its tree."""
        return np.repeat(np.arange(self.tree_count), np.diff(self.tree_start))

    @cached_property
    def node_tree(self) -> Array:
        """Per node, numbered as in `children`: its tree."""
        return np.append(self.split_tree, np.repeat(np.arange(self.tree_count), np.diff(self.leaf_start)))

    @cached_property
    def children(self) -> Array:
        """(splits, 2): left and right as forest-wide node numbers. All splits come first, then all leaves."""
        assert not self.is_symmetric
        within_tree = np.column_stack([self.left, self.right]).astype(np.int64)
        tree = self.split_tree[:, None]
        as_split = self.tree_start[tree] + within_tree
        as_leaf = self.split_count + self.leaf_start[tree] + ~within_tree
        return np.where(within_tree >= 0, as_split, as_leaf)

    @cached_property
    def roots(self) -> Array:
        """Per tree: the node number of its root."""
        lone_leaf = self.split_count + self.leaf_start[:-1]
        return np.where(np.diff(self.tree_start) > 0, self.tree_start[:-1], lone_leaf)

    @cached_property
    def levels(self) -> list[Array]:
        """The splits at each depth."""
        levels: list[Array] = []
        nodes = self.roots
        while len(splits := nodes[nodes < self.split_count]):
            levels.append(splits)
            DEPTH_LIMIT.check(len(levels))
            nodes = self.children[splits].ravel()
        return levels

    def to_bytes(self) -> bytes:
        """Return a line of JSON, with the scalars and the arrays' shapes, and then the arrays."""
        head = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ARRAY_TYPES}
        head["schema"] = self.schema.to_json()
        names = [name for name in ARRAY_TYPES if name not in _OPTIONAL_ARRAYS or len(getattr(self, name))]
        head["arrays"] = [(name, ARRAY_TYPES[name], getattr(self, name).shape) for name in names]
        line = json.dumps(head, sort_keys=True).encode() + b"\n"
        return b"".join([line, *(getattr(self, name).tobytes() for name in names)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Forest:
        offset = data.index(b"\n") + 1
        parts = json.loads(data[:offset])
        if "precision" in parts:  # Earlier releases stored one for both uses.
            parts["input_precision"] = parts["sum_precision"] = parts.pop("precision")
        for name, dtype, shape in parts.pop("arrays"):
            parts[name] = np.frombuffer(data, dtype, int(np.prod(shape)), offset).reshape(shape)
            offset += parts[name].nbytes
        parts["summation"] = Summation(parts.get("summation", Summation.MARGIN_FIRST))
        return cls(**parts | {"schema": Schema.from_json(parts["schema"]), "link": Link(parts["link"])})


ARRAY_TYPES: dict[str, str] = {f.name: f.metadata["dtype"] for f in fields(Forest) if f.metadata}
_OPTIONAL_ARRAYS = {f.name for f in fields(Forest) if f.default_factory is not MISSING}
