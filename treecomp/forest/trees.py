"""The neutral model: flat, frozen arrays that every importer makes and every plan reads.

A tree with s splits has s + 1 leaves. Tree t owns the splits from `tree_start[t]` and the leaves from
`tree_start[t] + t`. Children are indexed within their tree: c >= 0 is a split that comes after its
parent, and c < 0 is the leaf ~c. The root is the first split, or the only leaf.

In a *symmetric* forest, `left` and `right` are empty. A tree with s splits then has 2 ** s leaves, and bit i
of a row's leaf number is 1 if split i sends it right. It has no nodes: see `symmetric.expanded`.
"""

from __future__ import annotations

import json
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest.arrays import Array, starts
from treecomp.forest.combinations import ANSWER_BITS, PartKind
from treecomp.forest.kinds import ALWAYS, Link, Precision, SplitKind, Summation
from treecomp.forest.limits import (
    CATEGORY_LIMIT,
    DEPTH_LIMIT,
    FEATURE_LIMIT,
    OUTPUT_LIMIT,
    SPLIT_LIMIT,
    SYMMETRIC_DEPTH_LIMIT,
)
from treecomp.forest.schema import Schema
from treecomp.process.forks import cached_property

PER_SPLIT = ("kind", "feature", "threshold", "default_left", "left", "right", "split_cover")


def _array(dtype: str, *, optional: bool = False) -> Any:
    if optional:
        return field(default_factory=lambda: np.zeros(0, dtype), metadata={"dtype": dtype})
    return field(metadata={"dtype": dtype})


class Refusals(NamedTuple):
    feature: Array
    low: Array
    high: Array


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
    # For a categorical split, the index of its set. For a combination, ANSWER_BITS * its index + the bit.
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

    # Ranges of values that a folded Pipeline has no answer for, ends included. Ends of NaN stand for NaN.
    refused_feature: Array = _array("<i4", optional=True)
    refused_low: Array = _array("<f8", optional=True)
    refused_high: Array = _array("<f8", optional=True)
    refused_case: Array = _array("<i4", optional=True)  # Only those with ALWAYS are in force.

    # What a folded Pipeline's splits test for other types of input. See `variants.py`.
    alternative_case: Array = _array("<i4", optional=True)
    alternative_test: Array = _array("<i4", optional=True)  # Among the splits, and after those the parts.
    alternative_kind: Array = _array("u1", optional=True)
    alternative_threshold: Array = _array("<f8", optional=True)  # For INTERVALS, the index of its bounds.
    alternative_default_left: Array = _array("?", optional=True)
    bound_start: Array = _array("<i4", optional=True)  # Per list of bounds, and one more.
    bound: Array = _array("<f8", optional=True)

    def __post_init__(self) -> None:
        for name, dtype in _ARRAY_TYPES.items():
            object.__setattr__(self, name, _frozen_array(name, getattr(self, name), dtype))
        _check_forest(self)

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
        """Count the outputs that a leaf adds to."""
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
        """Return, per split, whether it compares with a threshold."""
        return self.kind <= SplitKind.ZERO_MISSING

    @cached_property
    def used_features(self) -> Array:
        features = np.concatenate([self.feature, self.term_feature, self.part_feature, self.refused_feature])
        # Without counts, NumPy 2.3 and later would import `numpy.ma`, which takes longer than a small plan.
        return np.unique(features, return_counts=True)[0]

    @cached_property
    def refusals(self) -> Refusals:
        """Return the ranges of values that have no answer, in the order of their features."""
        if self.schema.refuses_missing_values:
            only_nan = np.full(len(self.used_features), np.nan)
            return Refusals(self.used_features, only_nan, only_nan)
        in_force = np.flatnonzero(self.refused_case == ALWAYS)
        in_force = in_force[np.argsort(self.refused_feature[in_force], kind="stable")]
        return Refusals(
            self.refused_feature[in_force], self.refused_low[in_force], self.refused_high[in_force]
        )

    @cached_property
    def leaf_start(self) -> Array:
        """Return each tree's first leaf, and then the count of all leaves."""
        if self.is_symmetric:
            return starts(1 << np.diff(self.tree_start).astype(np.int64))
        return self.tree_start + np.arange(self.tree_count + 1)

    @cached_property
    def split_tree(self) -> Array:
        """Return each split's tree."""
        return np.repeat(np.arange(self.tree_count), np.diff(self.tree_start))

    @cached_property
    def node_tree(self) -> Array:
        """Return each node's tree. Nodes are indexed as in `children`."""
        return np.append(self.split_tree, np.repeat(np.arange(self.tree_count), np.diff(self.leaf_start)))

    @cached_property
    def children(self) -> Array:
        """Return (splits, 2): left and right as forest-wide node indices. All splits precede all leaves."""
        assert not self.is_symmetric
        within_tree = np.column_stack([self.left, self.right]).astype(np.int64)
        tree = self.split_tree[:, None]
        as_split = self.tree_start[tree] + within_tree
        as_leaf = self.split_count + self.leaf_start[tree] + ~within_tree
        return np.where(within_tree >= 0, as_split, as_leaf)

    @cached_property
    def roots(self) -> Array:
        """Return the node index of each tree's root."""
        lone_leaf = self.split_count + self.leaf_start[:-1]
        return np.where(np.diff(self.tree_start) > 0, self.tree_start[:-1], lone_leaf)

    @cached_property
    def levels(self) -> list[Array]:
        """Return the splits at each depth."""
        levels: list[Array] = []
        nodes = self.roots
        while len(splits := nodes[nodes < self.split_count]):
            levels.append(splits)
            DEPTH_LIMIT.check(len(levels))
            nodes = self.children[splits].ravel()
        return levels

    def set_members(self, set_index: int) -> Array:
        return self.set_category[self.set_start[set_index] : self.set_start[set_index + 1]]

    def to_bytes(self) -> bytes:
        """Return a line of JSON, with the scalars and the arrays' shapes, and then the arrays."""
        head = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _ARRAY_TYPES}
        head["schema"] = self.schema.to_json()
        names = [name for name in _ARRAY_TYPES if name not in _OPTIONAL_ARRAYS or len(getattr(self, name))]
        head["arrays"] = [(name, _ARRAY_TYPES[name], getattr(self, name).shape) for name in names]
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


_ARRAY_TYPES: dict[str, str] = {f.name: f.metadata["dtype"] for f in fields(Forest) if f.metadata}
_OPTIONAL_ARRAYS = {f.name for f in fields(Forest) if f.default_factory is not MISSING}


def _frozen_array(name: str, values: Array, dtype: str) -> Array:
    """Return a read-only copy in that dtype, which must hold every value."""
    with np.errstate(invalid="ignore"):
        array = np.array(values, dtype, order="C")
    require(array.dtype.kind == "f" or np.array_equal(array, values), f"{name} holds a number out of range")
    dimensions = 2 if name == "leaf_value" else 1
    require(array.ndim == dimensions, f"{name} has {array.ndim} dimensions")
    array.flags.writeable = False
    return array


def _check_forest(forest: Forest) -> None:
    """Check every index, once, since native code checks nothing."""
    _check_counts(forest)
    _check_sizes(forest)
    _check_lengths(forest)
    _check_starts(forest)
    _check_values(forest)
    _check_combinations(forest)
    if not forest.is_symmetric:
        _check_children(forest)
        forest.levels  # noqa: B018  Computing them checks the depth.


def _check_counts(forest: Forest) -> None:
    feature_count = forest.schema.feature_count
    require(feature_count > 0, "it has no features")
    require(forest.output_count > 0, "it has no outputs")
    FEATURE_LIMIT.check(feature_count)
    OUTPUT_LIMIT.check(forest.output_count)
    SPLIT_LIMIT.check(forest.split_count)
    names = forest.schema.feature_names
    require(
        names is None or len(names) == feature_count, f"it has {feature_count} features but not as many names"
    )


def _check_sizes(forest: Forest) -> None:
    """Check the trees' sizes, from which the count of leaves follows."""
    found = len(forest.tree_start)
    require(
        found == forest.tree_count + 1, f"tree_start has {found} entries in place of {forest.tree_count + 1}"
    )
    require(_partitions(forest.tree_start, forest.split_count), "its trees' sizes do not add up")
    if forest.is_symmetric:
        SYMMETRIC_DEPTH_LIMIT.check(forest.depth)


def _check_lengths(forest: Forest) -> None:
    node_count = 0 if forest.is_symmetric else forest.split_count
    lengths = dict.fromkeys(("feature", "threshold", "default_left"), forest.split_count)
    lengths |= {"left": node_count, "right": node_count}
    lengths |= {"leaf_value": forest.leaf_count, "leaf_id": forest.leaf_count}
    lengths |= {"term_coefficient": len(forest.term_feature)}
    if len(forest.split_cover) or len(forest.leaf_cover):
        lengths |= {"split_cover": node_count, "leaf_cover": forest.leaf_count}
    if forest.is_linear or len(forest.term_feature):
        lengths |= {"leaf_constant": forest.leaf_count, "term_start": forest.leaf_count + 1}
    lengths |= dict.fromkeys(("part_feature", "part_value"), len(forest.part_kind))
    lengths |= {"key_answers": len(forest.key)}
    lengths |= {f"refused_{name}": len(forest.refused_feature) for name in ("low", "high", "case")}
    for name in ("test", "kind", "threshold", "default_left"):
        lengths[f"alternative_{name}"] = len(forest.alternative_case)
    if forest.combination_count or len(forest.part_kind) or len(forest.key):
        lengths |= dict.fromkeys(("part_start", "key_start"), forest.combination_count + 1)
    for name, length in lengths.items():
        found = len(getattr(forest, name))
        require(found == length, f"{name} has {found} entries in place of {length}")


def _check_starts(forest: Forest) -> None:
    require(
        _partitions(forest.iteration_start, forest.tree_count), "its iterations do not add up to its trees"
    )
    if forest.is_linear:
        require(_partitions(forest.term_start, len(forest.term_feature)), "its linear terms do not add up")
    if len(forest.set_start):
        require(_partitions(forest.set_start, len(forest.set_category)), "its category sets do not add up")


def _check_values(forest: Forest) -> None:
    feature_count = forest.schema.feature_count
    features_exist = _are_indices(forest.used_features, feature_count)
    require(features_exist, f"a tree uses a feature that is not among its {feature_count}")
    require(_are_indices(forest.kind, len(SplitKind)), "a split is of an unknown kind")

    width = forest.leaf_width
    outputs_exist = width > 0 and _are_indices(forest.tree_output, forest.output_count - width + 1)
    require(outputs_exist, f"a tree adds to an output that is not among its {forest.output_count}")

    sets = forest.threshold[forest.kind == SplitKind.CATEGORICAL]
    sets_exist = _are_indices(sets, len(forest.set_start) - 1) and (sets == np.floor(sets)).all()
    require(sets_exist, "a split names a category set that does not exist")
    require((forest.set_category >= 0).all(), "a category is negative")
    CATEGORY_LIMIT.check(int(forest.set_category.max(initial=0)))
    require(-1 < forest.least_category <= 0, "its least category is not zero when truncated")

    require(
        forest.sum_scale == 1 or forest.summation.adds_margin_last, "its sum has a scale and no use for it"
    )
    best = forest.best_iteration_count
    require(best is None or 0 <= best <= forest.iteration_count, "its best iteration is past its last")
    if forest.is_linear:
        is_float64 = forest.input_precision == forest.sum_precision == "float64"
        require(width == 1 and is_float64, "its linear leaves are not float64 scalars")


def _check_combinations(forest: Forest) -> None:
    answers = forest.threshold[forest.kind == SplitKind.COMBINATION]
    answers_exist = _are_indices(answers, ANSWER_BITS * forest.combination_count)
    require(answers_exist and (answers == np.floor(answers)).all(), "a split's combination does not exist")
    if not forest.combination_count:
        return
    has_parts = _partitions(forest.part_start, len(forest.part_kind)) and np.diff(forest.part_start).all()
    require(has_parts and _partitions(forest.key_start, len(forest.key)), "its combinations do not add up")
    require(_are_indices(forest.part_kind, len(PartKind)), "a combination has a part of an unknown kind")
    starts_with_hash = forest.part_kind[forest.part_start[:-1]] == PartKind.HASH
    require(starts_with_hash.all() or forest.schema.steps, "a combination hashes nothing")
    require(not np.isnan(forest.part_value).any(), "a combination tests for a value that is not a number")
    descents = np.flatnonzero(forest.key[1:] <= forest.key[:-1]) + 1
    require(np.isin(descents, forest.key_start).all(), "a combination has a key twice, or out of order")


def _check_children(forest: Forest) -> None:
    """Check that children come after their parents and have one each, which rules out cycles and orphans."""
    splits_in_tree = np.diff(forest.tree_start)[forest.split_tree]
    parent = np.arange(forest.split_count) - forest.tree_start[forest.split_tree]
    for child in (forest.left, forest.right):
        is_later_split = (child > parent) & (child < splits_in_tree)
        is_sound = np.where(child >= 0, is_later_split, ~child <= splits_in_tree)
        if not is_sound.all():
            tree = forest.split_tree[is_sound.argmin()]
            require(False, f"in tree {tree} a child is out of range, or points back and makes a cycle")
    parent_counts = np.bincount(forest.children.ravel(), minlength=1)
    require(parent_counts.max() <= 1, "a node has two parents")


def _are_indices(values: Array, length: int) -> bool:
    return bool(((values >= 0) & (values < length)).all())


def _partitions(starts: Array, total: int) -> bool:
    """Tell whether they rise from 0 to `total`."""
    return bool(len(starts) and starts[0] == 0 and starts[-1] == total and (starts[1:] >= starts[:-1]).all())
