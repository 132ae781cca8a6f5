"""Native code checks nothing, so every index of a forest is checked here, once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from treecomp.errors import require
from treecomp.forest.arrays import Array
from treecomp.forest.combinations import ANSWER_BITS, PartKind
from treecomp.forest.kinds import SplitKind
from treecomp.forest.limits import (
    CATEGORY_LIMIT,
    FEATURE_LIMIT,
    OUTPUT_LIMIT,
    SPLIT_LIMIT,
    SYMMETRIC_DEPTH_LIMIT,
)

if TYPE_CHECKING:
    from treecomp.forest.trees import Forest


def frozen_array(name: str, values: Array, dtype: str) -> Array:
    """A read-only copy in that dtype, which must hold every value."""
    with np.errstate(invalid="ignore"):
        array = np.array(values, dtype, order="C")
    require(array.dtype.kind == "f" or np.array_equal(array, values), f"{name} holds a number out of range")
    dimensions = 2 if name == "leaf_value" else 1
    require(array.ndim == dimensions, f"{name} has {array.ndim} dimensions")
    array.flags.writeable = False
    return array


def check_forest(forest: Forest) -> None:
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
    """The number of leaves follows from the trees' sizes."""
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
    require((forest.part_kind[forest.part_start[:-1]] == PartKind.HASH).all(), "a combination hashes nothing")
    require(not np.isnan(forest.part_value).any(), "a combination tests for a value that is not a number")
    descents = np.flatnonzero(forest.key[1:] <= forest.key[:-1]) + 1
    require(np.isin(descents, forest.key_start).all(), "a combination has a key twice, or out of order")


def _check_children(forest: Forest) -> None:
    """Children come after their parents and have one parent each, which rules out cycles and orphans."""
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
    """Whether they rise from 0 to `total`."""
    return bool(len(starts) and starts[0] == 0 and starts[-1] == total and (starts[1:] >= starts[:-1]).all())
