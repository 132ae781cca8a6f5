"""Take rows through the likeliest splits of a group of trees, with one byte of each vector for a tree.

A step is a shuffle that fetches each tree's key, two comparisons and a blend. For step 1 of three trees:

    key wanted  x0 x1 x0      found  2 0 2      rank  1 0 3      goes right  1 0 0
    from slot   1  0  1       slot   1 0 1                       new slot    2 0 1

Each step waits for the one before, so the rows of a bundle take it together. A single row takes it in two
tree groups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial

from treecomp.compiler import lookups
from treecomp.compiler.binning.tables import CategoricalTables
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function, Variable
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I8, I64, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit_key_lookup import KeyLookup
from treecomp.compiler.row.emit_prefetch import Prefetcher
from treecomp.compiler.row.tables import (
    FIRST_KEY_PLANE,
    RANK_PLANE,
    SLOT_PLANE,
    STEPS_PER_GROUP,
    SimdTopTables,
)
from treecomp.compiler.table_view import TableView

_MOST_HELD_CHUNKS = 2  # So few stay in registers, since a loop over them would be half of the work.
_HELD_STEPS_AT_ONCE = 2

# From the planes at a step, a count of steps and their step group, to the keys by step and row.
_LookUpKeys = Callable[[Pointer, int, Value], Iterable[list[Value]]]


class SimdTop:
    def __init__(self, f: Function, config: KernelConfig, prefetcher: Prefetcher) -> None:
        """Prepare to emit into a function with the parameters of SCORE_ROWS."""
        args = f.arguments
        self._f = f
        self._config = config
        self._prefetcher = prefetcher
        self._keys = KeyLookup(f, config)
        self._byte_per_tree = I8 * config.trees_per_vector
        self._top = TableView(args.tables, SimdTopTables)
        self._categorical = TableView(args.tables, CategoricalTables)
        self._vectors_per_group = (self._top.key_page_count + FIRST_KEY_PLANE) * STEPS_PER_GROUP

    def traverse(
        self, first_group: Value, end_group: Value, rows: Sequence[Value], slots: Sequence[Pointer]
    ) -> None:
        """Store the slot that each row ends in, in each tree of those groups. It may do one group more."""
        f = self._f
        chunks = list(map(self._keys.chunks_of, rows))
        groups_at_once = 2 if len(rows) == 1 else 1
        has_enough_groups = end_group - first_group >= groups_at_once
        held_count = has_enough_groups.select(self._top.key_chunk_count, _MOST_HELD_CHUNKS + 1)
        for count in f.switch(held_count, range(1, _MOST_HELD_CHUNKS + 1)):
            held = [self._keys.load_chunks(each, count) for each in chunks]
            look_up_keys = partial(self._keys.from_registers, held)
            self._traverse(
                first_group, end_group, groups_at_once, rows, slots, look_up_keys, _HELD_STEPS_AT_ONCE
            )
        with f.when(held_count > _MOST_HELD_CHUNKS):
            steps_at_once = STEPS_PER_GROUP // len(rows)  # More keys would not stay in registers.
            self._traverse(
                first_group, end_group, 1, rows, slots, partial(self._keys.from_memory, chunks), steps_at_once
            )

    def _traverse(
        self,
        first_group: Value,
        end_group: Value,
        groups_at_once: int,
        rows: Sequence[Value],
        slots: Sequence[Pointer],
        look_up_keys: _LookUpKeys,
        steps_at_once: int,
    ) -> None:
        f = self._f
        group_count = self._top.step_group_count
        steps = self._top.steps.cast(self._byte_per_tree)
        step_bytes = self._config.trees_per_vector * (FIRST_KEY_PLANE + 1)
        with f.range(first_group, end_group, groups_at_once) as tree_group:
            tree_groups = [
                tree_group,
                *((end_group - 1).at_most(tree_group + each) for each in range(1, groups_at_once)),
            ]
            # Slots count from 1 here, so that 0 can stand for none.
            new_slot = f.variable(f.constant(1, self._byte_per_tree))
            slots_by_group = [[f.variable(new_slot.value) for _ in rows] for _ in tree_groups]
            with f.range(0, group_count) as index:
                step_groups = [each * group_count + index for each in tree_groups]
                set_answers = [
                    [f.variable(self._set_answers(each, row)) for row in rows if self._config.categorical]
                    for each in step_groups
                ]
                is_one_part = steps_at_once == STEPS_PER_GROUP
                with (
                    nullcontext(0)
                    if is_one_part
                    else f.range(0, STEPS_PER_GROUP, steps_at_once) as first_step
                ):
                    self._prefetcher.fetch(groups_at_once * steps_at_once * step_bytes)
                    for step_group, row_slots, answers in zip(
                        step_groups, slots_by_group, set_answers, strict=True
                    ):
                        planes = steps + step_group * self._vectors_per_group + first_step
                        for step, keys in enumerate(look_up_keys(planes, steps_at_once, step_group)):
                            self._take_step(
                                planes + step, keys, answers, row_slots, new_slot.value + (step + 1)
                            )
                    new_slot.value += steps_at_once
            for offset, row_slots in enumerate(slots_by_group):
                for out, slot in zip(slots, row_slots, strict=True):
                    out.cast(self._byte_per_tree)[tree_group - first_group + offset] = slot.value - 1

    def _take_step(
        self,
        planes: Pointer,
        keys: list[Value],
        set_answers: list[Variable],
        slots: list[Variable],
        new_slot: Value,
    ) -> None:
        """Take one step of one tree group. The lists are by row."""
        rank = planes[RANK_PLANE * STEPS_PER_GROUP]
        slot_of_split = planes[SLOT_PLANE * STEPS_PER_GROUP]
        for row, slot in enumerate(slots):
            goes_right = keys[row] > rank
            if set_answers:
                answers = set_answers[row]
                goes_right |= answers.value < 0
                answers.value += answers.value  # Moves the next step's bit to the sign.
            slot.value = self._moves(slot.value, slot_of_split, goes_right).select(new_slot, slot.value)

    def leaf_numbers(self, tree_group: Value, row: Value) -> Value:
        """Return the leaf numbers in symmetric trees, which have one step group, with a step for each bit."""
        planes = self._top.steps.cast(self._byte_per_tree) + tree_group * self._vectors_per_group
        chunks = [self._keys.chunks_of(row)]
        depth = self._config.symmetric_depth
        numbers = self._f.constant(0, U8 * self._config.trees_per_vector)
        for bit, (key,) in enumerate(self._keys.from_memory(chunks, planes, depth, tree_group)):
            goes_right = key > planes[RANK_PLANE * STEPS_PER_GROUP + bit]
            numbers |= goes_right.select(numbers.like(1 << bit), 0)
        return numbers.to(U32)

    def is_open(self, tree_group: Value, slot: Value) -> Value:
        """Tell, for each tree, whether a tail starts at its slot."""
        f = self._f
        byte_count = self._top.step_group_count + 1
        slots_byte = f.variable(slot.like(0))
        open_slots = self._top.open_slots.cast(slot.type) + tree_group * byte_count
        with f.range(0, byte_count) as byte:
            slots_byte.value |= ((slot >> 3) == byte.to(U8)).select(open_slots[byte], 0)
        # x86 cannot shift bytes, so 1 << (slot % 8) is looked up.
        powers_of_two = f.constant([1 << (index % 8) for index in range(16)], I8 * 16)
        slots_bit = lookups.look_up_chunk(self._config.lookup, powers_of_two, slot & 7)
        return (slots_byte.value & slots_bit) != 0

    def _moves(self, slot: Value, slot_of_split: Value, goes_right: Value) -> Value:
        """Tell whether the row is at the split and goes right. Only one instruction waits for `slot`."""
        if self._config.lookup is Lookup.VPERMI2:  # AVX-512 masks a comparison at no cost.
            return goes_right & (slot == slot_of_split)
        return slot == goes_right.select(slot_of_split, 0)

    def _set_answers(self, step_group: Value, row: Value) -> Value:
        """Return the group's bytes of `SimdTopTables.set_answers`, ORed over the row's category codes."""
        f = self._f
        vectors_per_code = self._top.tree_group_count * self._top.step_group_count
        channel_count = self._categorical.channel_count
        codes = f.arguments.codes + row * channel_count
        set_answers: Pointer = self._top.set_answers.cast(self._byte_per_tree) + step_group
        answers = f.variable(f.constant(0, self._byte_per_tree))
        first_code = f.variable(0)
        with f.range(0, channel_count) as channel:
            answers.value |= set_answers[(first_code.value + codes[channel].to(I64)) * vectors_per_code]
            first_code.value += self._categorical.channels.at(channel).code_count
        return answers.value
