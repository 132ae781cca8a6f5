"""LightGBM's splits to the arrays of `Forest`, for all trees at once.

The rules are those of `Tree::NumericalDecision` and `Tree::CategoricalDecision`. LightGBM indexes children
as `Forest` does, so they are taken as they are.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, SplitKind, starts
from treecomp.importers.columns import column, counts
from treecomp.importers.fields import Fields, unknown

# A split's decision_type has two flags, and above them an index into MISSING_TYPES.
CATEGORICAL_BIT = 1
DEFAULT_LEFT_BIT = 2
MISSING_TYPE_SHIFT = 2
MISSING_TYPES = ("None", "Zero", "NaN")

_WORD_BITS = 32


def split_arrays(trees: Sequence[Fields], split_counts: Array) -> dict[str, Array]:
    """Return the arrays that describe splits, by their names in `Forest`."""
    decision_type = column(trees, "decision_type", split_counts)
    threshold = column(trees, "threshold", split_counts, np.float64)
    missing_type = decision_type >> MISSING_TYPE_SHIFT
    unknown_types = decision_type[(missing_type < 0) | (missing_type >= len(MISSING_TYPES))]
    if len(unknown_types):
        raise unknown(f"the decision_type {unknown_types[0]}")
    kind = np.where(missing_type == MISSING_TYPES.index("Zero"), SplitKind.ZERO_MISSING, SplitKind.NUMERIC)
    # Where training saw nothing missing, NaN is compared as zero.
    nan_is_zero = missing_type == MISSING_TYPES.index("None")
    default_left = np.where(nan_is_zero, threshold >= 0, (decision_type & DEFAULT_LEFT_BIT) != 0)

    # A categorical split's threshold indexes its set within the tree. `Forest` indexes sets across trees.
    set_counts = counts(trees, "num_cat")
    categorical_splits = np.flatnonzero(decision_type & CATEGORICAL_BIT)
    split_tree = np.searchsorted(starts(split_counts), categorical_splits, "right") - 1
    set_in_tree = threshold[categorical_splits]
    sets_exist = ((set_in_tree >= 0) & (set_in_tree < set_counts[split_tree])).all()
    require(sets_exist, "a split's category set does not exist")
    threshold[categorical_splits] += starts(set_counts)[split_tree]
    kind[categorical_splits] = SplitKind.CATEGORICAL
    default_left[categorical_splits] = False  # NaN goes right, whatever the flag says.

    arrays = {
        "kind": kind,
        "feature": column(trees, "split_feature", split_counts),
        "threshold": threshold,
        "default_left": default_left,
        "left": column(trees, "left_child", split_counts),
        "right": column(trees, "right_child", split_counts),
    }
    if set_counts.any():
        is_dump = "category_sets" in trees[0]
        arrays |= _sets_from_lists(trees) if is_dump else _sets_from_bitsets(trees, set_counts)
    return arrays


def _sets_from_lists(trees: Sequence[Fields]) -> dict[str, Array]:
    sets = [members for tree in trees for members in tree["category_sets"]]
    return {
        "set_start": starts(np.array([len(members) for members in sets])),
        "set_category": np.array([category for members in sets for category in members]),
    }


def _sets_from_bitsets(trees: Sequence[Fields], set_counts: Array) -> dict[str, Array]:
    """Read the text's sets: cat_boundaries cuts a tree's cat_threshold, of 32-bit words, into bitsets.

    With cat_boundaries=0 1 3 and cat_threshold=5 0 2, the sets are {0, 2} and {33}.
    """
    has_sets = set_counts > 0
    boundary_counts = np.where(has_sets, set_counts + 1, 0)
    boundaries = column(trees, "cat_boundaries", boundary_counts)
    boundary_start = starts(boundary_counts)
    first_boundary = boundary_start[:-1][has_sets]
    last_boundary = boundary_start[1:][has_sets] - 1
    # The step from one tree's last boundary to the next tree's first is no set.
    words_per_set = np.delete(np.diff(boundaries), last_boundary[:-1])
    start_at_zero = (boundaries[first_boundary] == 0).all()
    ascend = (boundaries >= 0).all() and (words_per_set >= 0).all()
    require(start_at_zero and ascend, "cat_boundaries is out of order")

    words_per_tree = np.zeros_like(set_counts)
    words_per_tree[has_sets] = boundaries[last_boundary]
    words = column(trees, "cat_threshold", words_per_tree)
    require((words >> _WORD_BITS == 0).all(), "cat_threshold holds a number out of range")

    member_bits = _indices_of_ones(words)
    first_bit = starts(words_per_set) * _WORD_BITS
    set_start = np.searchsorted(member_bits, first_bit)
    set_category = member_bits - np.repeat(first_bit[:-1], np.diff(set_start))
    return {"set_start": set_start, "set_category": set_category}


def _indices_of_ones(words: Array) -> Array:
    """Return the set bits' indices across all words. Zero words, which large categories make, are skipped."""
    nonzero_words = np.flatnonzero(words)
    bits = np.unpackbits(words[nonzero_words].astype("<u4").view(np.uint8), bitorder="little")
    ones = np.flatnonzero(bits)
    bit_in_word = ones & (_WORD_BITS - 1)
    indices: Array = nonzero_words[ones // _WORD_BITS] * _WORD_BITS + bit_in_word
    return indices
