"""Plan the sparse kernels: list each column's conditions and keys, and answer them for an absent entry."""

from __future__ import annotations

import numpy as np

from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.binning.plan_bounds import exact_bounds
from treecomp.compiler.binning.tables import COLUMNS_PER_GROUP, FIRST_CONDITION_MASK
from treecomp.compiler.row.tables import KEY_GROUP
from treecomp.compiler.sparse.tables import (
    FEATURE_LIMIT,
    FEATURE_WORD,
    FEATURES_PER_WORD,
    NOT_STAGED,
    SPARSE_COLUMN,
    SPARSE_CONDITION,
    SPARSE_KEY,
    SparseTables,
)
from treecomp.compiler.tables import records
from treecomp.forest import Array, Forest, SplitKind, starts

_MOST_NARROW_FEATURES = 64  # Making rows this short dense costs little, so they need no kernel of their own.
_MOST_CORRECTED_CONDITIONS = 32  # Of one column. With more, binning its whole group is quicker.


def takes_sparse_rows(forest: Forest) -> bool:
    """Tell whether the model gets the sparse kernels. Those that it rules out first read whole columns."""
    if forest.is_linear or forest.combination_count or forest.schema.takes_labels_in_arrays:
        return False
    if forest.schema.steps:
        return False
    is_wide = forest.schema.feature_count > _MOST_NARROW_FEATURES
    features = forest.used_features
    return is_wide and len(features) > 0 and int(features[-1]) < FEATURE_LIMIT


def plan_sparse(forest: Forest, binning: Binning, key_groups: Array | None) -> SparseTables:
    """Return the tables, but for `row_kernel_below`. `key_groups` are the row kernel's, if there is one."""
    column_count = len(forest.used_features)
    absent_value = np.nan if forest.schema.conventions.absent_entries_are_missing else 0.0

    conditions, condition_column = _conditions(forest, binning)
    condition_counts = np.bincount(condition_column, minlength=column_count)
    needs_binning = condition_counts > _MOST_CORRECTED_CONDITIONS
    needs_binning[binning.categorical.channels["column"]] = True
    dense_groups = np.unique(np.flatnonzero(needs_binning) // COLUMNS_PER_GROUP)
    group, position_in_group = np.divmod(np.arange(column_count), COLUMNS_PER_GROUP)
    is_staged = np.isin(group, dense_groups)
    staged_column = np.searchsorted(dense_groups, group) * COLUMNS_PER_GROUP + position_in_group

    keys, key_column = _keys(np.zeros(0, KEY_GROUP) if key_groups is None else key_groups)
    first_keys = starts(np.bincount(key_column, minlength=column_count))
    first_conditions = starts(condition_counts)
    feature_words = _feature_words(forest.used_features)
    return SparseTables(
        absent_value=absent_value,
        word_count=len(feature_words),
        dense_group_count=len(dense_groups),
        condition_count=len(conditions),
        key_count=len(keys),
        feature_words=feature_words,
        columns=records(
            SPARSE_COLUMN,
            column_count,
            first_condition=first_conditions[:-1],
            end_condition=np.where(is_staged, first_conditions[:-1], first_conditions[1:]),
            first_key=first_keys[:-1],
            end_key=first_keys[1:],
            staged_column=np.where(is_staged, staged_column, NOT_STAGED),
        ),
        dense_groups=dense_groups,
        conditions=conditions,
        absent_answers=np.where(_goes_right(conditions, absent_value), -1, 0),
        keys=keys[np.argsort(key_column, kind="stable")],
        absent_keys=_keys_of(absent_value, keys, binning.numeric.bounds),
    )


def binned_channel_count(binning: Binning, tables: SparseTables) -> int:
    """Count the channels of the dense groups."""
    is_staged = tables.columns["staged_column"] != NOT_STAGED
    return int(is_staged[binning.numeric.channels["column"]].sum()) + binning.categorical.channel_count


def _conditions(forest: Forest, binning: Binning) -> tuple[Array, Array]:
    """Return the numeric conditions, and the column of each."""
    numeric_splits = np.flatnonzero(forest.is_numeric)
    example_split = np.zeros(len(binning.numeric.conditions), np.int64)
    example_split[binning.splits.mask[numeric_splits] - FIRST_CONDITION_MASK] = numeric_splits
    conditions = records(
        SPARSE_CONDITION,
        len(example_split),
        bound=exact_bounds(forest, example_split),
        zero_is_missing=forest.kind[example_split] == SplitKind.ZERO_MISSING,
        missing_goes_right=~forest.default_left[example_split],
    )
    return conditions, binning.splits.column[example_split]


def _keys(key_groups: Array) -> tuple[Array, Array]:
    """Return the keys in the order of their indices, and the column of each."""
    column = key_groups["column"].ravel()
    copied = {name: key_groups[name].ravel() for name in SPARSE_KEY.names or () if name != "index"}
    return records(SPARSE_KEY, len(column), index=np.arange(len(column)), **copied), column


def _is_missing(absent_value: float, table: Array) -> Array:
    is_missing: Array = np.isnan(absent_value) | (table["zero_is_missing"] != 0)
    return is_missing


def _goes_right(conditions: Array, absent_value: float) -> Array:
    number_goes_right = ~(absent_value <= conditions["bound"])
    return np.where(
        _is_missing(absent_value, conditions), conditions["missing_goes_right"], number_goes_right
    )


def _keys_of(absent_value: float, keys: Array, bounds: Array) -> Array:
    exceeded_so_far = starts(absent_value > bounds)
    bins = exceeded_so_far[keys["end_bound"]] - exceeded_so_far[keys["first_bound"]]
    return np.where(_is_missing(absent_value, keys), keys["missing"], bins | keys["floor"])


def _feature_words(features: Array) -> Array:
    word, bit = np.divmod(features, FEATURES_PER_WORD)
    used = np.zeros(word[-1] + 1, np.uint64)
    np.bitwise_or.at(used, word, np.uint64(1) << bit.astype(np.uint64))
    return records(FEATURE_WORD, len(used), used=used, first_column=starts(np.bincount(word))[:-1])
