"""Tables for the SIMD top, which takes one row through the likeliest splits of many trees at once.

Every tree gets the same number of steps. More steps cost time in all trees, and spare the slower descent of
a tail in some, so the cost model chooses the number. With 3 trees of 20 splits and 16 steps, one tree group
has two step groups, 29 of its lanes are padding, and each tree leaves its 4 least likely splits to its tail.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.row.plan_bins import RowKeys
from treecomp.compiler.row.tables import (
    FIRST_KEY_PLANE,
    KEYS_PER_PAGE,
    NOT_IN_PAGE,
    RANK_PLANE,
    ROW_NODE,
    SLOT_PLANE,
    STEPS_PER_GROUP,
    SimdTopTables,
)
from treecomp.compiler.tables import divide_up
from treecomp.forest import Array, Forest

MOST_STEP_GROUPS = 32
MOST_STEPS = 254  # A slot is a byte, and counts from 1.
MOST_CATEGORY_CODES = 512  # Each takes a bit for every step, categorical or not.


@dataclass
class SimdTopPlanner:
    forest: Forest
    config: KernelConfig
    binning: Binning
    keys: RowKeys
    tree_order: Array
    step: Array  # The step that each split has, if the top is long enough.

    def __post_init__(self) -> None:
        self._lanes = self.config.trees_per_vector
        self._tree_group_count = divide_up(self.forest.tree_count, self._lanes)
        self._is_numeric = self.forest.is_numeric
        tree_position = np.argsort(self.tree_order)[self.forest.split_tree]
        self._tree_group, self._lane = np.divmod(tree_position, self._lanes)
        self._step_group, self._step_in_group = np.divmod(self.step, STEPS_PER_GROUP)
        self._needed_chunks = self._count_needed_chunks()

    def choose_step_groups(self, reach_probability: Array) -> tuple[int, float]:
        """Return how many step groups each tree should have, and a row's cycles in tops and tails."""
        tail_cycles, miss_cycles = self._tail_cycles(reach_probability)
        categorical = self.binning.categorical
        has_too_many_codes = categorical.channels["code_count"].sum() > MOST_CATEGORY_CODES
        if not self.config.key_chunk_size or has_too_many_codes or self.config.combinations:
            return 0, tail_cycles[0] + miss_cycles[0]
        step_group_counts = np.arange(MOST_STEP_GROUPS + 1)
        has_tails = step_group_counts <= self._step_group.max(initial=-1)
        top_cycles = has_tails * costs.STEP_GROUP_OPEN * self._tree_group_count * step_group_counts
        top_cycles[1:] += np.cumsum(self.step_group_cycles())
        overlapped_cycles = top_cycles + miss_cycles  # Those that the rows of a bundle overlap.
        best_count = int((costs.SINGLE_ROW_FACTOR * overlapped_cycles + tail_cycles).round().argmin())
        return best_count, overlapped_cycles[best_count] + tail_cycles[best_count]

    def _tail_cycles(self, reach_probability: Array) -> tuple[Array, Array]:
        """Return a row's cycles in the tails and in their cache misses, by the number of step groups."""
        forest = self.forest
        group = np.where(self.step < MOST_STEPS, self._step_group, MOST_STEP_GROUPS)

        def sums_over_tails(per_split: Array) -> Array:
            return np.cumsum(np.bincount(group, per_split, MOST_STEP_GROUPS + 1)[::-1])[::-1]

        # A row that enters a tail leaves it by a leaf.
        child_reach = np.append(reach_probability, np.zeros(forest.leaf_count)).take(forest.children)
        entered_tails = sums_over_tails(reach_probability - child_reach[:, 0] - child_reach[:, 1])
        waiting = np.sqrt(sums_over_tails(reach_probability) * forest.tree_count)
        node_bytes = 2 * ROW_NODE.itemsize * forest.node_count  # With their leaves.
        uncached_share = node_bytes / (node_bytes + costs.LAST_LEVEL_CACHE_BYTES)
        cycles = costs.ROW_TAIL * entered_tails + costs.ROW_TAIL_WAIT * waiting
        return cycles, costs.ROW_UNCACHED_TAIL * uncached_share * entered_tails

    def step_group_cycles(self) -> Array:
        """Return the cycles that each possible step group takes in all the trees."""
        group_cycles = (
            costs.STEP_GROUP
            + costs.STEP_GROUP_CHUNK * self._needed_chunks
            + costs.STEP_GROUP_CATEGORY * self.binning.categorical.channel_count
        )
        registers_per_vector = 2 if self.config.has_narrow_registers else 1
        factor = 1 if self._lanes > 32 else costs.SHORT_STEP_FACTOR * registers_per_vector
        cycles: Array = factor * group_cycles.sum(axis=0)
        return cycles

    def in_top(self, step_group_count: int) -> Array:
        """Return, for each split, whether it is in a top of so many step groups."""
        return self.step < min(STEPS_PER_GROUP * step_group_count, MOST_STEPS)

    def tables(self, step_group_count: int, slot: Array, tail_roots: Array) -> SimdTopTables:
        """Return the tables for so many step groups. `slot` has one for each node."""
        top = np.flatnonzero(self.in_top(step_group_count))
        return SimdTopTables(
            tree_group_count=self._tree_group_count,
            step_group_count=step_group_count,
            key_chunk_count=self.keys.piece_count(self.config.key_chunk_size or 1),
            key_page_count=self.keys.piece_count(KEYS_PER_PAGE),
            steps=self._steps(top, step_group_count, slot),
            needed_chunks=self._needed_chunks[:, :step_group_count],
            open_slots=self._open_slots(step_group_count, slot, tail_roots),
            set_answers=self._set_answers(top[~self._is_numeric[top]], step_group_count),
        )

    def _count_needed_chunks(self) -> Array:
        """Count the chunks of keys to look in, as [tree group][each possible step group]."""
        needed = np.ones(self._tree_group_count * MOST_STEP_GROUPS, np.int64)
        if self.config.key_chunk_size:
            splits = np.flatnonzero((self._step_group < MOST_STEP_GROUPS) & self._is_numeric)
            group = self._tree_group[splits] * MOST_STEP_GROUPS + self._step_group[splits]
            np.maximum.at(needed, group, self.keys.key[splits] // self.config.key_chunk_size + 1)
        return needed.reshape(-1, MOST_STEP_GROUPS)

    def _steps(self, top: Array, step_group_count: int, slot: Array) -> Array:
        plane_count = FIRST_KEY_PLANE + self.keys.piece_count(KEYS_PER_PAGE)
        shape = self._tree_group_count, step_group_count, plane_count, STEPS_PER_GROUP, self._lanes
        # Padding and categorical splits keep this as their rank too, which no key exceeds.
        steps = np.full(shape, NOT_IN_PAGE, np.uint8)

        def store(splits: Array, plane: Array | int, values: Array) -> None:
            group = self._tree_group[splits], self._step_group[splits]
            steps[*group, plane, self._step_in_group[splits], self._lane[splits]] = values

        numeric = top[self._is_numeric[top]]
        page, index_in_page = np.divmod(self.keys.key[numeric], KEYS_PER_PAGE)
        store(top, SLOT_PLANE, slot[top] + 1)
        store(numeric, RANK_PLANE, self.keys.rank[numeric])
        store(numeric, FIRST_KEY_PLANE + page, index_in_page)
        steps[:, :, RANK_PLANE] ^= 0x80
        return steps

    def _open_slots(self, step_group_count: int, slot: Array, tail_roots: Array) -> Array:
        slot_bytes = step_group_count + 1
        is_open = np.zeros((self._tree_group_count, self._lanes, 8 * slot_bytes), bool)
        is_open[self._tree_group[tail_roots], self._lane[tail_roots], slot[tail_roots]] = True
        return np.packbits(is_open, axis=2, bitorder="little").transpose(0, 2, 1)

    def _set_answers(self, set_splits: Array, step_group_count: int) -> Array:
        categorical = self.binning.categorical
        shape = self._tree_group_count, step_group_count, self._lanes
        by_channel = [np.zeros((0, *shape), np.uint8)]
        for index, channel in enumerate(categorical.channels if step_group_count else ()):
            answers = np.zeros((channel["code_count"], *shape), np.uint8)
            in_channel = set_splits[self.binning.splits.channel[set_splits] == index]
            goes_right = _goes_right(channel, categorical.set_words, self.binning.splits.mask[in_channel])
            for step in range(STEPS_PER_GROUP):  # One at a time, since a tree's steps share a byte.
                has_step = self._step_in_group[in_channel] == step
                splits = in_channel[has_step]
                byte = self._tree_group[splits], self._step_group[splits], self._lane[splits]
                answers[:, *byte] |= goes_right[:, has_step] << (STEPS_PER_GROUP - 1 - step)
            by_channel.append(answers)
        return np.concatenate(by_channel)


def _goes_right(channel: Array, set_words: Array, masks: Array) -> Array:
    """Return [code][each of those masks' sets], with 1 where the set sends the code right."""
    words = set_words[channel["first_word"] :][: channel["word_count"] * channel["code_count"]]
    bytes_by_code = words.reshape(channel["code_count"], -1).view(np.uint8)
    byte, bit = np.divmod(masks - channel["first_mask"], 8)
    answers: Array = (bytes_by_code[:, byte] >> bit.astype(np.uint8)) & 1
    return answers
