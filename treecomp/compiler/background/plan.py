"""Tables for SHAP values against a background: the groups, and Shapley's weights for each depth."""

from __future__ import annotations

import math

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.background.plan_groups import plan_groups
from treecomp.compiler.background.tables import DEPTH, SPLIT, TABLE_LANES, TREE, WORD_BITS, BackgroundTables
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.shap.plan_paths import edge_fields, plan_paths
from treecomp.compiler.shap.plan_players import refuse_combinations
from treecomp.compiler.tables import records
from treecomp.forest import Array, Forest, starts
from treecomp.forest.limits import PATH_FEATURE_LIMIT

_MOST_TILE_ROWS = 10_240
_TILE_BYTES = 1 << 26
_EXACT_BITS = 53


def plan_background(forest: Forest, config: KernelConfig, binning: Binning) -> tuple[BackgroundTables, float]:
    """Return the tables for a forest with scalar leaves, and the rough cycles that a row takes."""
    refuse_combinations(forest, "SHAP values against a background")
    paths = plan_paths(forest)
    most_depth = int(paths.features_above.max(initial=0))
    PATH_FEATURE_LIMIT.check(most_depth)
    tree_order = np.argsort(forest.tree_output, kind="stable")
    groups = plan_groups(forest, paths, tree_rank=np.argsort(tree_order))
    group_starts = starts(np.bincount(groups.tree, minlength=forest.tree_count)[tree_order])
    trees = records(
        TREE,
        forest.tree_count,
        first_split=forest.tree_start[tree_order],
        split_count=np.diff(forest.tree_start)[tree_order],
        first_group=group_starts[:-1],
        end_group=group_starts[1:],
    )
    most_splits = int(trees["split_count"].max(initial=0))
    row_bytes = (binning.mask_count + 2 * most_splits) / 8 + 8 * paths.players.player_count
    tile_blocks = int(min(_TILE_BYTES / row_bytes, _MOST_TILE_ROWS)) // config.block_rows
    has_deep_leaves = groups.records["is_deep"].any()
    tables = BackgroundTables(
        tile_rows=max(tile_blocks, 1) * config.block_rows,
        most_splits=most_splits,
        most_words=groups.records["word_count"].max(initial=0),
        most_index_bits=groups.most_index_bits,
        tree_count=forest.tree_count,
        group_count=len(groups.records),
        trees=trees,
        splits=records(SPLIT, forest.split_count, **edge_fields(forest, config, binning.splits, paths)),
        groups=groups.records,
        leaves=groups.leaves,
        edges=groups.edges,
        columns=groups.columns,
        **_shapley_weights(min(most_depth, WORD_BITS), most_depth if has_deep_leaves else 0),
    )
    return tables, costs.BACKGROUND_LEAF * len(groups.leaves)


def _shapley_weights(most_shallow_depth: int, most_deep_depth: int) -> dict[str, Array]:
    """Return the tables `depths`, `pair_weights` and `size_weights`."""
    depths = range(1, most_shallow_depth + 1)
    denominators = [math.lcm(*range(1, depth + 1)) for depth in depths]
    pair_weights = [_pair_weights(most_deep_depth)]
    size_weights = [np.zeros((0, TABLE_LANES))]
    lane_bits = [lane.bit_count() for lane in range(TABLE_LANES)]
    for depth, denominator in zip(depths, denominators, strict=True):
        pair_weights.append(np.rint(_pair_weights(depth) * denominator))
        by_size = np.zeros(depth + TABLE_LANES)
        by_size[:depth] = [denominator // (depth * math.comb(depth - 1, size)) for size in range(depth)]
        size_weights.append((by_size + np.roll(by_size, 1))[np.arange(depth)[:, None] + lane_bits])
    return {
        "depths": records(
            DEPTH,
            1 + len(depths),
            quanta=[1, *(2.0 ** (_EXACT_BITS - each.bit_length()) for each in denominators)],
            denominator=[1, *denominators],
            first_pair_weight=starts([each.size for each in pair_weights])[:-1],
            pair_stride=list(map(len, pair_weights)),
            first_size_weight=starts([each.size for each in size_weights])[:-1],
        ),
        "pair_weights": np.concatenate([each.ravel() for each in pair_weights]),
        "size_weights": np.concatenate(size_weights),
    }


def _pair_weights(depth: int) -> Array:
    """Return the table `pair_weights` for up to that many features."""
    before = np.arange(depth + 1)[:, None]
    after = np.arange(depth + 1)
    steps = np.maximum(after, 1) / (before + after + 1)  # From each weight to the next of its line.
    return np.pad(np.cumprod(steps, axis=1), (1, 0))
