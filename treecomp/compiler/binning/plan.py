"""Plan the conditions of all splits, numeric and categorical, and give every mask its index."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.plan_categorical import plan_categorical
from treecomp.compiler.binning.plan_numeric import plan_numeric
from treecomp.compiler.binning.tables import (
    FIRST_CONDITION_MASK,
    SETS_PER_WORD,
    CategoricalTables,
    NumericTables,
    SplitConditions,
)
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.tables import require_room
from treecomp.forest import Forest, SplitKind
from treecomp.forest.combinations import ANSWER_BITS


class Binning(NamedTuple):
    numeric: NumericTables
    categorical: CategoricalTables
    splits: SplitConditions  # For every split of the forest.
    first_set_mask: int
    first_combination_mask: int
    mask_count: int


def plan_binning(forest: Forest, config: KernelConfig) -> Binning:
    is_categorical = forest.kind == SplitKind.CATEGORICAL
    is_numeric = forest.is_numeric
    column = np.searchsorted(forest.used_features, forest.feature)
    numeric, numeric_conditions = plan_numeric(forest, config, np.flatnonzero(is_numeric), column)
    first_set_mask = FIRST_CONDITION_MASK + len(numeric.conditions)
    categorical, set_conditions = plan_categorical(
        forest, np.flatnonzero(is_categorical), column, first_set_mask
    )
    first_combination_mask = first_set_mask + SETS_PER_WORD * int(categorical.channels["word_count"].sum())
    mask_count = first_combination_mask + ANSWER_BITS * forest.combination_count
    require_room(mask_count * config.mask_bytes)

    merged = np.zeros((len(SplitConditions._fields), forest.split_count), np.int64)
    for field, numeric_values, set_values in zip(merged, numeric_conditions, set_conditions, strict=True):
        field[is_numeric] = numeric_values
        field[is_categorical] = set_values
    splits = SplitConditions(*merged)
    is_combination = forest.kind == SplitKind.COMBINATION
    splits.mask[is_combination] = first_combination_mask + forest.threshold[is_combination]
    return Binning(numeric, categorical, splits, first_set_mask, first_combination_mask, mask_count)
