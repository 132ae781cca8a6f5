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
    splits: SplitConditions
    first_set_mask: int
    first_combination_mask: int
    mask_count: int


def plan_binning(forest: Forest, config: KernelConfig) -> Binning:
    column = np.searchsorted(forest.used_features, forest.feature)
    splits = SplitConditions(column, *np.zeros((3, forest.split_count), np.int64))
    numeric = plan_numeric(forest, config, splits)
    first_set_mask = FIRST_CONDITION_MASK + len(numeric.conditions)
    categorical = plan_categorical(forest, splits, first_set_mask)
    first_combination_mask = first_set_mask + SETS_PER_WORD * int(categorical.channels["word_count"].sum())
    mask_count = first_combination_mask + ANSWER_BITS * forest.combination_count
    require_room(mask_count * config.mask_bytes)
    is_combination = forest.kind == SplitKind.COMBINATION
    splits.mask[is_combination] = first_combination_mask + forest.threshold[is_combination]
    return Binning(numeric, categorical, splits, first_set_mask, first_combination_mask, mask_count)
