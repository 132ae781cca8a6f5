"""Decide what a split's gain is credited to: its *player*.

That is its column, unless it tests a combination of several. As in CatBoost, only the columns that a
combination hashes count. The combinations of the same ones are one player, whose value they share evenly.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from treecomp.compiler.shap.tables import SHARE
from treecomp.errors import UnsupportedModelError, listed
from treecomp.forest import Array, Forest, SplitKind
from treecomp.forest.combinations import ANSWER_BITS, PartKind


class Players(NamedTuple):
    player_count: int
    of_split: Array
    shares: Array  # SHARE.


def plan_players(forest: Forest) -> Players:
    players: dict[tuple[int, ...], int] = {(column,): column for column in range(len(forest.used_features))}
    part_columns = np.searchsorted(forest.used_features, forest.part_feature)
    of_combination = []
    for first, end in pairwise(forest.part_start.tolist()):
        hashed_columns = part_columns[first:end][forest.part_kind[first:end] == PartKind.HASH]
        columns = hashed_columns if len(hashed_columns) else part_columns[first:end]  # Ranges of one column.
        of_combination.append(players.setdefault(tuple(np.unique(columns).tolist()), len(players)))
    of_split = np.searchsorted(forest.used_features, forest.feature)
    is_combination = forest.kind == SplitKind.COMBINATION
    combination = forest.threshold[is_combination].astype(np.int64) // ANSWER_BITS
    of_split[is_combination] = np.take(of_combination, combination)
    shares = [(1 / len(columns), player, column) for columns, player in players.items() for column in columns]
    return Players(len(players), of_split, np.array(shares, SHARE))


def refuse_combinations(forest: Forest, values: str) -> None:
    """Refuse those `values` if a split tests several features at once, so that none is known alone."""
    for first, end in pairwise(forest.part_start.tolist()):
        features = np.unique(forest.part_feature[first:end]).tolist()
        if len(features) > 1:
            names = forest.schema.feature_names or range(forest.schema.feature_count)
            raise UnsupportedModelError(
                f"It has no {values}, because CatBoost made one feature of the combination of "
                f"{listed([names[feature] for feature in features])}. "
                "Train it with max_ctr_complexity=1, or use its plain SHAP values."
            )
