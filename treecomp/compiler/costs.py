"""The cost model, in rough CPU cycles. It chooses between ways to score; no answer depends on it."""

from __future__ import annotations

import math
from typing import NamedTuple

from treecomp.compiler.config import KernelConfig
from treecomp.forest import Forest

# The block kernel, for each block.
TRAVERSED_SPLIT = 1.3
FETCHED_SPLIT = 0.9  # More for each split beyond the next, in the first block of a tile.
MOST_CACHED_SPLITS = 13_000
SLOWLY_FETCHED_SPLIT = 2.3  # In its place, in a model that outgrows the last-level cache.
TOP_SPLIT = (
    TRAVERSED_SPLIT + FETCHED_SPLIT / 2
)  # For choosing tops, which serve single blocks and tiles alike.
FETCHED_LEAF_BYTE = 0.025  # In a model that outgrows the second-level cache.
SPLIT_BYTES = 20  # Of tree code.
TRAVERSED_PLANE = 2.6  # For each plane of each tree.
TAIL_TREE = 175.0  # For each tree of a model that has tails.
OPEN_EDGE = 0.26  # The same, for each split of a top.
NUMERIC_MASK = 0.075  # For each byte of a mask, like the next.
SET_MASK = 0.15
NIBBLE_MASKS = 115.0  # For each channel.
NARROW_FACTOR = 1.6  # On a block, and on its rows, where a mask takes two registers.

# The block kernel, for each row.
PERMUTED_SEARCH = 1.0  # For each channel, with AVX-512.
OTHER_SEARCH = 1.6
COMBINATION = 3.0
LOADED_LEAF = 0.7  # For each tree, like the next three.
BLENDED_LEAF = 0.27
PERMUTED_LEAF = 0.12, 0.0011  # With AVX-512, in float64: the least, and more for each entry of the table.
SHUFFLED_LEAF = 0.21, 0.0126  # The same with byte shuffles.
TAIL_SPLIT = 10.5  # For each split of a tail that the row reaches.
VECTOR_ROWS = 32  # A short block is filled up to a multiple of this.

# The row kernel, for each row of a bundle.
ROW_KEY = 5.0
ROW_INPUT_LINE = 16.0  # For each cache line of the row that has a used value.
ROW_TREE = 1.0  # For each vector of its leaf.
ROW_UNCACHED_LEAF = 1.5  # For each line of a vector leaf, times the share that outgrows the L2 cache.
ROW_COMBINATION = 25.0
ROW_SYMMETRIC_SPLIT = 1.3
ROW_TAIL = 5.0  # For each tail that the row enters.
ROW_UNCACHED_TAIL = 52.0  # More for each, times the share of the nodes that are in no cache.
ROW_TAIL_WAIT = 7.5  # Trees in lockstep wait for one another: for each, times the root of their mean depth.
STEP_GROUP = 12.5  # For each group of trees.
STEP_GROUP_CHUNK = 7.5  # The same, for each chunk of keys that it looks in.
STEP_GROUP_CATEGORY = 8.0  # The same, for each category column.
STEP_GROUP_OPEN = 6.0  # The same, in a model with tails.
SHORT_STEP_FACTOR = 0.85  # On the first three of those, for a group of 32 trees and not 64.
SINGLE_ROW_FACTOR = 1.6  # For a row that is alone, whose steps and sums wait for one another.

# The walk kernel, for each row.
WALK_COLUMN = 7.0
WALK_CHAIN = 4.0  # For each chain of sets.
WALK_TREE = 8.0
WALK_SPLIT = 2.4  # For each split that the row reaches.
UNCACHED_MASK = 8.0  # In place of NUMERIC_MASK, where there are so many that walking might pay.
UNCACHED_TAIL_SPLIT = 16.0  # The same for TAIL_SPLIT.

# Shared ranks in an ensemble.
BIN_VALUE = 3.5  # For each row and channel of masks that they, or walking, would spare.
RANKED_VALUE = 6.0  # For each row and shared channel, like the next.
RANK_BIT = 1.0  # For each bit of its ranks.
SHARED_DIGIT = 1.5  # For each block, and each digit of each of a member's conditions.
SHARED_KEY = 1.0  # For each row, and each key of a member.
SQUAD_CHANNEL = 80.0  # For each row, and each channel of a squad.
COLD_SPLIT = 7.0  # For each split of a small member that comes from main memory, in its first block.

# The sparse kernels.
SPARSE_ENTRY = 30.0

# Either kernel.
LINK_OUTPUT = 20.0
BATCH_LINK_OUTPUT = 8.0  # In a batch, whose links take vectors.
LINEAR_TREE = 30.0
WIDE_LEAF_VALUE = 1.0  # In a batch of a model with wide leaves, in place of LINK_OUTPUT. For each tree.
CALL = 200.0

# The SHAP kernel, for each row, split and quadrature point.
SHAP_POINT = {"float64": 1.0, "float32": 0.5}
SHAP_SINGLE_ROW_FACTOR = 8.0
INTERACTION_FACTOR = 2.5
INTERACTION_VALUE = 4.0  # For each row and entry of the result.

# The background kernel.
BACKGROUND_LEAF = 2.0  # For each row of a large batch.
DEEP_PATTERN = 0.5  # For each row, and each word of a deep leaf's patterns.
LEAF_TABLE = 100  # Besides its sums.
TABLE_SUMS_PER_CYCLE = 4
PAIRS_PER_CYCLE = 1  # Of patterns.

CYCLES_PER_SECOND = 3e9
SECOND_LEVEL_CACHE_BYTES = 1 << 20
LAST_LEVEL_CACHE_BYTES = 8 << 20  # The part that one thread can count on.


class BlockCycles(NamedTuple):
    per_block: float  # However few its rows.
    per_tiled_block: float  # The same in a large batch.
    per_row: float

    def per_row_of_full_block(self, block_rows: int) -> float:
        return self.per_row + self.per_tiled_block / block_rows

    def break_even_rows(self, row_kernel_cycles: float) -> int:
        """Return the fewest rows for which a block is quicker than the row kernel.

        It errs toward blocks where the costs a row are close, so that fewer rows never take longer.
        """
        rows = (self.per_block + VECTOR_ROWS * self.per_row) / row_kernel_cycles
        if rows > VECTOR_ROWS:
            rows = (self.per_block + VECTOR_ROWS / 2 * self.per_row) / max(
                row_kernel_cycles - self.per_row / 2, CALL
            )
        return math.ceil(rows)


def finishing_cycles(forest: Forest, output_cycles: float = LINK_OUTPUT) -> float:
    """Return what a row takes once its leaves are known, in either kernel."""
    linear_trees = forest.tree_count if forest.is_linear else 0
    return output_cycles * forest.output_count + LINEAR_TREE * linear_trees


def batch_finishing_cycles(forest: Forest, config: KernelConfig) -> float:
    """Return what a row takes in the block or walk kernel, once its leaves are known."""
    if config.wide_leaves:
        return WIDE_LEAF_VALUE * forest.output_count * forest.tree_count
    return finishing_cycles(forest, BATCH_LINK_OUTPUT)


def seconds(cycles: float) -> float:
    """Convert cycles to seconds, to two digits, so that the order of a sum cannot change a stored plan."""
    return float(f"{cycles / CYCLES_PER_SECOND:.2g}")
