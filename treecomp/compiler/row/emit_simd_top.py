"""Take one row through the likeliest splits of 32 trees at once, with one byte of each vector for a tree.

A step is a shuffle that fetches each tree's key, two comparisons and a blend. For step 1 of three trees:

    key wanted  x0 x1 x0      found  2 0 2      rank  1 0 3      goes right  1 0 0
    from slot   1  0  1       slot   1 0 1                       new slot    2 0 1
"""

from __future__ import annotations

from treecomp.compiler import lookups
from treecomp.compiler.binning.tables import CategoricalTables
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I8, I64, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.tables import (
    FIRST_KEY_PLANE,
    KEYS_PER_PAGE,
    RANK_PLANE,
    SLOT_PLANE,
    STEPS_PER_GROUP,
    TREES_PER_VECTOR,
    RowTables,
    SimdTopTables,
)
from treecomp.compiler.table_view import TableView

_BYTE_PER_TREE = I8 * TREES_PER_VECTOR
_SIGN_BIT = -128


class SimdTop:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        """Prepare a row's keys in `key_chunks`, in a function with the parameters of SCORE_ROW."""
        args = f.arguments
        self._f = f
        self._config = config
        self._top = TableView(args.tables, SimdTopTables)
        self._row = TableView(args.tables, RowTables)
        self._categorical = TableView(args.tables, CategoricalTables)
        self._chunks = args.key_chunks.cast(I8 * config.key_chunk_size)
        self._prepare_chunks(args.keys.cast(self._chunks.element))

    def traverse(self, tree_group: Value) -> tuple[Value, Value]:
        """Return, for each tree, the slot that the row ends in, and whether a tail starts there."""
        f = self._f
        group_count = self._top.step_group_count
        steps = self._top.steps.cast(_BYTE_PER_TREE)
        vectors_per_group = (self._top.key_page_count + FIRST_KEY_PLANE) * STEPS_PER_GROUP
        # Slots count from 1 here, so that 0 can stand for none.
        slot = f.variable(f.constant(1, _BYTE_PER_TREE))
        new_slot = f.variable(slot.value)
        with f.range(tree_group * group_count, (tree_group + 1) * group_count) as step_group:
            planes = steps + step_group * vectors_per_group
            set_answers = self._set_answers(step_group) if self._config.categorical else None
            for step, key in enumerate(self._look_up_keys(planes, step_group)):
                goes_right = key > planes[RANK_PLANE * STEPS_PER_GROUP + step]
                if set_answers is not None:
                    goes_right |= set_answers < 0
                    set_answers += set_answers  # Moves the next step's bit to the sign.
                new_slot.value += 1
                moves = self._moves(slot.value, planes[SLOT_PLANE * STEPS_PER_GROUP + step], goes_right)
                slot.value = moves.select(new_slot.value, slot.value)
        last_slot = slot.value - 1
        return last_slot.to(U8).to(U32), self._is_open(tree_group, last_slot)

    def leaf_numbers(self, tree_group: Value) -> Value:
        """Return the leaf numbers in symmetric trees, which have one step group, with a step for each bit."""
        vectors_per_group = (self._top.key_page_count + FIRST_KEY_PLANE) * STEPS_PER_GROUP
        planes = self._top.steps.cast(_BYTE_PER_TREE) + tree_group * vectors_per_group
        keys = self._look_up_keys(planes, tree_group)
        numbers = self._f.constant(0, U8 * TREES_PER_VECTOR)
        for bit in range(self._config.symmetric_depth):
            goes_right = keys[bit] > planes[RANK_PLANE * STEPS_PER_GROUP + bit]
            numbers |= goes_right.select(numbers.like(1 << bit), 0)
        return numbers.to(U32)

    def _moves(self, slot: Value, slot_of_split: Value, goes_right: Value) -> Value:
        """Tell whether the row is at the split and goes right. Only one instruction waits for `slot`."""
        if self._config.lookup is Lookup.VPERMI2:  # AVX-512 masks a comparison at no cost.
            return goes_right & (slot == slot_of_split)
        return slot == goes_right.select(slot_of_split, 0)

    def _prepare_chunks(self, keys: Pointer) -> None:
        """Store each chunk's keys as `lookups.py` wants them, and then minus its start in its page.

        The first chunk of a page also flips the sign bit, so that keys compare like the ranks.
        """
        f = self._f
        chunk_size = self._config.key_chunk_size
        previous = f.variable(f.constant(_SIGN_BIT, I8 * chunk_size))
        with f.range(0, self._top.key_chunk_count) as chunk:
            start_in_page = (chunk * chunk_size) & (KEYS_PER_PAGE - 1)
            self._chunks[chunk * 2] = keys[chunk] ^ (start_in_page != 0).select(previous.value, _SIGN_BIT)
            self._chunks[chunk * 2 + 1] = (-start_in_page).to(I8)
            if self._config.lookup.xors_chunks:
                previous.value = keys[chunk]

    def _look_up_keys(self, planes: Pointer, step_group: Value) -> list[Value]:
        """Return a vector of keys for each step of a group."""
        f = self._f
        lookup = self._config.lookup
        key_indices = planes + FIRST_KEY_PLANE * STEPS_PER_GROUP
        chunk_count = self._top.needed_chunks[step_group]
        first_chunk = self._chunks[0]
        found = [
            f.variable(lookups.look_up_chunk(lookup, first_chunk, key_indices[step]))
            for step in range(STEPS_PER_GROUP)
        ]
        with f.range(1, chunk_count) as chunk:
            chunk_keys = self._chunks[chunk * 2]
            minus_start = self._chunks[chunk * 2 + 1].shuffle([*range(16)] * (TREES_PER_VECTOR // 16))
            page = (chunk * self._config.key_chunk_size).to(U32) / KEYS_PER_PAGE
            indices_in_page = key_indices + page * STEPS_PER_GROUP
            for step, key in enumerate(found):
                key.value ^= lookups.look_up_chunk(lookup, chunk_keys, indices_in_page[step] + minus_start)
        return [key.value for key in found]

    def _set_answers(self, step_group: Value) -> Value:
        """Return the group's bytes of `SimdTopTables.set_answers`, ORed over the row's category codes."""
        f = self._f
        vectors_per_code = self._top.tree_group_count * self._top.step_group_count
        answers = f.variable(f.constant(0, _BYTE_PER_TREE))
        first_code = f.variable(0)
        with f.range(0, self._categorical.channel_count) as channel:
            code = first_code.value + f.arguments.codes[channel].to(I64)
            set_answers: Pointer = self._top.set_answers.cast(_BYTE_PER_TREE)
            answers.value |= set_answers[code * vectors_per_code + step_group]
            first_code.value += self._categorical.channels.at(channel).code_count
        return answers.value

    def _is_open(self, tree_group: Value, slot: Value) -> Value:
        f = self._f
        byte_count = self._top.step_group_count + 1
        slots_byte = f.variable(slot.like(0))
        open_slots = self._top.open_slots.cast(_BYTE_PER_TREE) + tree_group * byte_count
        with f.when(self._row.has_tails != 0), f.range(0, byte_count) as byte:
            slots_byte.value |= ((slot.to(U8) >> 3) == byte.to(U8)).select(open_slots[byte], 0)
        # x86 cannot shift bytes, so 1 << (slot % 8) is looked up.
        powers_of_two = f.constant([1 << (index % 8) for index in range(16)], I8 * 16)
        slots_bit = lookups.look_up_chunk(self._config.lookup, powers_of_two, slot & 7)
        return (slots_byte.value & slots_bit) != 0
