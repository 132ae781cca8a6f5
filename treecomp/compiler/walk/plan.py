"""Decide whether a forest is walked, and plan its readings and nodes."""

from __future__ import annotations

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan_bounds import exact_bounds
from treecomp.compiler.binning.plan_numeric import BOUNDS_PER_CHANNEL, first_channels_by_group
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.nodes import depth_first_order
from treecomp.compiler.tables import records, round_up
from treecomp.compiler.walk.plan_sets import SetReadings, plan_sets
from treecomp.compiler.walk.tables import (
    LANES,
    LINK_BITS,
    MOST_BATCH_ROWS,
    READING,
    WALKED_TREE,
    WalkTables,
    key_dtype,
    node_record,
)
from treecomp.forest import ZERO_BAND, Array, Forest, Precision, SplitKind, starts

_MOST_TILE_ROWS = 1 << 15
_MOST_TILE_BYTES = (
    1 << 22
)  # Of keys and sums. Nor do they exceed the nodes, whose reading a tile is to spare.
_BATCH_KEY_BYTES = 1 << 14
_FEWEST_BATCH_ROWS = 32
_LOCKSTEP_DEPTH = 1.05  # Times the mean depth at which a row arrives.


def walk_pays(forest: Forest, reach_probability: Array, block_rows: int, tail_cycles: float = 0) -> bool:
    """Tell whether the masks of the forest's thresholds, and any tails, alone cost more than walking."""
    if forest.is_linear or forest.combination_count:
        return False

    def masks_cost_more(threshold_count: int, chain_count: int = 0) -> bool:
        binning = costs.BIN_VALUE * threshold_count / BOUNDS_PER_CHANNEL
        masks = costs.UNCACHED_MASK * threshold_count / block_rows
        return binning + masks + tail_cycles > walk_cycles(forest, reach_probability, chain_count)

    # The first test spares most forests a sort.
    if not masks_cost_more(forest.split_count):
        return False
    threshold_count = _distinct_threshold_count(forest)
    if not masks_cost_more(threshold_count):
        return False
    sets = plan_sets(forest)
    if sets is None or not masks_cost_more(threshold_count, len(sets.readings)):
        return False
    readings, _ = _plan_readings(forest, sets)
    return len(readings) << _distance_bits(forest) <= 1 << LINK_BITS


def walk_cycles(forest: Forest, reach_probability: Array, chain_count: int) -> float:
    """Estimate the cycles for each row of a large batch."""
    return float(
        costs.WALK_COLUMN * len(forest.used_features)
        + costs.WALK_CHAIN * chain_count
        + costs.WALK_TREE * forest.tree_count
        + costs.WALK_SPLIT * reach_probability.sum()
    )


def compared_precision(forest: Forest) -> Precision:
    """Return the keys' precision. Rounding must not cross a bound, as it could at the zero band's edge."""
    return "float64" if forest.flushes_zeros else forest.input_precision


def plan_walk(
    forest: Forest, config: KernelConfig, reach_probability: Array, leaf_contents: Array, tree_order: Array
) -> WalkTables:
    """Return the walk kernel's tables. The last two arguments are as for `plan_block`."""
    assert config.walk
    sets = plan_sets(forest)
    assert sets is not None
    readings, reading = _plan_readings(forest, sets)
    order = depth_first_order(forest, reach_probability, np.ones(forest.split_count, bool))
    node_index = np.zeros(forest.node_count, np.int64)
    first_node = forest.tree_start[:-1] + forest.leaf_start[:-1]
    node_index[forest.roots] = first_node
    # After each root come its tree's pairs of children.
    tree = forest.split_tree[order]
    left = first_node[tree] + 1 + 2 * (np.arange(forest.split_count) - forest.tree_start[tree])
    node_index[forest.children[order]] = left[:, None] + [0, 1]

    distance_bits = _distance_bits(forest)
    nodes = records(node_record(config.walk), forest.node_count)
    nodes["bound"][node_index[order]] = _keys(exact_bounds(forest, order), config.walk)
    nodes["bound"][node_index[np.flatnonzero(~forest.is_numeric)]] = sets.bound
    nodes["link"][node_index[order]] = reading[order] << distance_bits | left - node_index[order]
    stored_leaf = _stored_leaves(leaf_contents)
    is_stored = stored_leaf == np.arange(forest.leaf_count)
    first_value = starts(is_stored * leaf_contents.shape[1])
    nodes["bound"][node_index[forest.split_count :]] = first_value[stored_leaf]

    mean_depths = np.bincount(forest.split_tree, reach_probability, forest.tree_count)
    lockstep_levels = np.ceil(mean_depths.round(3) * _LOCKSTEP_DEPTH)
    trees = records(
        WALKED_TREE,
        forest.tree_count,
        root=first_node,
        node_count=2 * np.diff(forest.tree_start) + 1,
        first_value=first_value[forest.leaf_start[:-1]],
        value_count=np.diff(first_value[forest.leaf_start]),
        lockstep_levels=lockstep_levels,
    )

    key_bytes = len(readings) * key_dtype(config.walk).itemsize
    batch_rows = round_up(_BATCH_KEY_BYTES // key_bytes, LANES)
    row_bytes = key_bytes + forest.output_count * leaf_contents.itemsize
    tile_blocks = min(_MOST_TILE_ROWS, min(_MOST_TILE_BYTES, nodes.nbytes) // row_bytes) // config.block_rows
    return WalkTables(
        tile_rows=max(1, tile_blocks) * config.block_rows,
        batch_rows=min(max(batch_rows, _FEWEST_BATCH_ROWS), MOST_BATCH_ROWS),
        reading_count=len(readings),
        distance_bits=distance_bits,
        leaf_width=leaf_contents.shape[1],
        first_readings=first_channels_by_group(forest, readings["column"]),
        readings=readings,
        rounds_input=forest.input_precision == "float32",
        least_category=forest.least_category,
        category_keys=sets.category_keys,
        trees=trees[tree_order],
        nodes=nodes.view(np.uint8),
        leaves=leaf_contents[is_stored].ravel().view(np.uint8),
    )


def _stored_leaves(leaf_contents: Array) -> Array:
    """Return the leaf whose values each leaf uses. Pure leaves of a classifier use their class's first."""
    bits = leaf_contents.view(f"u{leaf_contents.itemsize}")
    pure = np.flatnonzero((np.count_nonzero(bits, axis=1) == 1) & (leaf_contents.sum(axis=1) == 1))
    class_of_pure = leaf_contents[pure].argmax(axis=1)
    first_of_class = np.full(leaf_contents.shape[1], len(leaf_contents))
    np.minimum.at(first_of_class, class_of_pure, pure)
    stored_leaf = np.arange(len(leaf_contents))
    stored_leaf[pure] = first_of_class[class_of_pure]
    return stored_leaf


def _distance_bits(forest: Forest) -> int:
    return (2 * int(np.diff(forest.tree_start).max(initial=0))).bit_length()


def _distinct_threshold_count(forest: Forest) -> int:
    """Count the distinct thresholds. XOR with the feature tells nearly all of different columns apart."""
    marks = np.sort(forest.threshold.view(np.int64) ^ forest.feature)
    return int(np.count_nonzero(np.diff(marks))) + 1


def _plan_readings(forest: Forest, sets: SetReadings) -> tuple[Array, Array]:
    """Return the distinct readings in the order of their columns, and each split's."""
    numeric = forest.is_numeric
    numeric_readings, numeric_reading = _numeric_readings(forest, np.flatnonzero(numeric))
    readings = np.concatenate([records(READING, 1, missing_band=np.inf), numeric_readings, sets.readings])
    reading = np.empty(forest.split_count, np.int64)
    reading[numeric] = 1 + numeric_reading
    reading[~numeric] = 1 + len(numeric_readings) + sets.reading
    order = np.argsort(readings["column"], kind="stable")
    return readings[order], np.argsort(order)[reading]


def _numeric_readings(forest: Forest, splits: Array) -> tuple[Array, Array]:
    """Return the readings of those splits, and each one's.

    A missing value gets the highest key that goes left wherever it should. Behind an imputer that serves all
    of a column's splits. Those at which it would not go right get a second reading, with the greatest key.
    """
    precision = compared_precision(forest)
    greatest_key = np.iinfo(key_dtype(precision)).max
    bounds = _keys(exact_bounds(forest, splits), precision)
    missing_goes_left = forest.default_left[splits]
    zero_is_missing = forest.kind[splits] == SplitKind.ZERO_MISSING
    source = 2 * np.searchsorted(forest.used_features, forest.feature[splits]) + zero_is_missing
    shared_keys = np.full(2 * len(forest.used_features), greatest_key, bounds.dtype)
    np.minimum.at(shared_keys, source[missing_goes_left], bounds[missing_goes_left])
    needs_second = ~missing_goes_left & (bounds >= shared_keys[source])
    distinct, reading = np.unique(2 * source + needs_second, return_inverse=True)
    source, is_second = np.divmod(distinct, 2)
    readings = records(
        READING,
        len(distinct),
        missing_band=np.where(source % 2, ZERO_BAND, -1),
        missing_key=np.where(is_second, bounds.dtype.type(greatest_key), shared_keys[source]),
        column=source // 2,
    )
    return readings, reading


@np.errstate(over="ignore")
def _keys(bounds: Array, precision: Precision) -> Array:
    """Turn bounds into keys as `emit_keys` does. A NaN, which every number exceeds, gets the least key."""
    rounded = bounds.astype(precision) + 0
    bits = rounded.view(key_dtype(precision))
    sign_bit = bits.dtype.type(1 << (8 * bits.itemsize - 1))
    return np.where(np.isnan(bounds), 0, np.where(rounded < 0, ~bits, bits ^ sign_bit))
