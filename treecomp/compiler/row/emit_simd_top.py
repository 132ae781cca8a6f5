"""Take rows through the likeliest splits of a group of trees, with one byte of each vector for a tree.

A step is a shuffle that fetches each tree's key, two comparisons and a blend. For step 1 of three trees:

    key wanted  x0 x1 x0      found  2 0 2      rank  1 0 3      goes right  1 0 0
    from slot   1  0  1       slot   1 0 1                       new slot    2 0 1

Each step waits for the one before, so the rows of a bundle take it together. A single row takes it in two
tree groups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from treecomp.compiler import lookups
from treecomp.compiler.binning.tables import CategoricalTables
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function, Variable
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I8, I64, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit_prefetch import Prefetcher
from treecomp.compiler.row.tables import (
    FIRST_KEY_PLANE,
    KEYS_PER_LINE,
    KEYS_PER_PAGE,
    RANK_PLANE,
    SLOT_PLANE,
    STEPS_PER_GROUP,
    RowBinTables,
    SimdTopTables,
)
from treecomp.compiler.table_view import TableView

_SIGN_BIT = -128
_MOST_HELD_CHUNKS = 2
_HELD_STEPS_AT_ONCE = 2

# From the planes at a step, a count of steps and their step group, to the keys by step and row.
_LookUpKeys = Callable[[Pointer, int, Value], Iterable[list[Value]]]


class SimdTop:
    def __init__(self, f: Function, config: KernelConfig, prefetcher: Prefetcher) -> None:
        """Prepare the rows' keys in `key_chunks`, in a function with the parameters of SCORE_ROWS."""
        args = f.arguments
        self._f = f
        self._config = config
        self._prefetcher = prefetcher
        self._has_masks = config.lookup is Lookup.VPERMI2  # AVX-512 masks any instruction at no cost.
        self._byte_per_tree = I8 * config.trees_per_vector
        self._top = TableView(args.tables, SimdTopTables)
        self._categorical = TableView(args.tables, CategoricalTables)
        self._key_stride = TableView(args.tables, RowBinTables).key_stride
        self._vectors_per_group = (self._top.key_page_count + FIRST_KEY_PLANE) * STEPS_PER_GROUP
        chunks_per_page = KEYS_PER_PAGE // config.key_chunk_size
        self._before_starts = f.stack(
            self._byte_per_tree, chunks_per_page
        )  # Loading one is quicker than making it.
        for chunk in range(chunks_per_page):
            self._before_starts[chunk] = self._before_start(chunk)
        with f.range(0, args.row_count) as row:
            self._prepare_chunks(self._chunks(args.keys, row), self._chunks(args.key_chunks, row))

    def traverse(
        self, first_group: Value, end_group: Value, rows: Sequence[Value], slots: Sequence[Pointer]
    ) -> None:
        """Store the slot that each row ends in, in each tree of those groups. It may do one group more."""
        f = self._f
        chunks = [self._chunks(f.arguments.key_chunks, row) for row in rows]
        # With so few chunks, a loop over them would be half of the work.
        groups_at_once = 2 if len(rows) == 1 else 1
        has_enough_groups = end_group - first_group >= groups_at_once
        held_count = has_enough_groups.select(self._top.key_chunk_count, _MOST_HELD_CHUNKS + 1)
        for count in f.switch(held_count, range(1, _MOST_HELD_CHUNKS + 1)):
            held = [[self._spread(each[chunk]) for chunk in range(count)] for each in chunks]
            look_up_keys = partial(self._look_up_held_keys, held)
            self._traverse(
                first_group, end_group, groups_at_once, rows, slots, look_up_keys, _HELD_STEPS_AT_ONCE
            )
        with f.when(held_count > _MOST_HELD_CHUNKS):
            steps_at_once = STEPS_PER_GROUP // len(rows)  # More keys would not stay in registers.
            self._traverse(
                first_group, end_group, 1, rows, slots, partial(self._look_up_keys, chunks), steps_at_once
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
                with (
                    f.range(0, STEPS_PER_GROUP, steps_at_once)
                    if steps_at_once < STEPS_PER_GROUP
                    else nullcontext(0) as first_step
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

    def _spread(self, chunk: Value) -> Value:
        return lookups.spread_chunk(self._config.lookup, chunk, self._config.trees_per_vector)

    def leaf_numbers(self, tree_group: Value, row: Value) -> Value:
        """Return the leaf numbers in symmetric trees, which have one step group, with a step for each bit."""
        planes = self._top.steps.cast(self._byte_per_tree) + tree_group * self._vectors_per_group
        chunks = [self._chunks(self._f.arguments.key_chunks, row)]
        depth = self._config.symmetric_depth
        numbers = self._f.constant(0, U8 * self._config.trees_per_vector)
        for bit, (key,) in enumerate(self._look_up_keys(chunks, planes, depth, tree_group)):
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

    def _chunks(self, keys: Pointer, row: Value) -> Pointer:
        row_keys: Pointer = keys + row * self._key_stride
        return row_keys.cast(I8 * self._config.key_chunk_size)

    def _moves(self, slot: Value, slot_of_split: Value, goes_right: Value) -> Value:
        """Tell whether the row is at the split and goes right. Only one instruction waits for `slot`."""
        if self._has_masks:
            return goes_right & (slot == slot_of_split)
        return slot == goes_right.select(slot_of_split, 0)

    def _prepare_chunks(self, keys: Pointer, chunks: Pointer) -> None:
        """Store one row's keys as `_look_up_keys` wants them, with the sign bit flipped as in the ranks."""
        f = self._f
        chunk_size = self._config.key_chunk_size
        if self._has_masks or not self._config.lookup.xors_chunks:
            with f.range(0, self._top.key_chunk_count * chunk_size, KEYS_PER_LINE) as key:
                chunks.cast(I8).store_vector(key, keys.cast(I8).load_vector(key, KEYS_PER_LINE) ^ _SIGN_BIT)
            return
        previous = f.variable(f.constant(_SIGN_BIT, I8 * chunk_size))
        with f.range(0, self._top.key_chunk_count) as chunk:
            starts_page = ((chunk * chunk_size) & (KEYS_PER_PAGE - 1)) == 0
            chunks[chunk] = keys[chunk] ^ (~starts_page).select(previous.value, _SIGN_BIT)
            previous.value = keys[chunk]

    def _look_up_held_keys(
        self, chunks: list[list[Value]], planes: Pointer, step_count: int, step_group: Value
    ) -> Iterator[list[Value]]:
        """Yield the keys that each of the next steps wants, from each row's chunks in registers."""
        for step in range(step_count):
            index = planes[FIRST_KEY_PLANE * STEPS_PER_GROUP + step]
            keys = [lookups.look_up_chunk(self._config.lookup, each[0], index) for each in chunks]
            for chunk in range(1, len(chunks[0])):
                before_start = self._before_start(chunk)
                keys = [
                    self._with_chunk(key, each[chunk], index, before_start)
                    for key, each in zip(keys, chunks, strict=True)
                ]
            yield keys

    def _look_up_keys(
        self, chunks: list[Pointer], planes: Pointer, step_count: int, step_group: Value
    ) -> list[list[Value]]:
        """Return the same from any number of chunks in memory."""
        f = self._f
        chunk_size = self._config.key_chunk_size
        first_keys = self._look_up_held_keys([[each[0]] for each in chunks], planes, step_count, step_group)
        found = [list(map(f.variable, keys)) for keys in first_keys]
        with f.range(1, self._top.needed_chunks[step_group]) as chunk:
            before_start = self._before_starts[chunk & (KEYS_PER_PAGE // chunk_size - 1)]
            page = chunk.to(U32) / (KEYS_PER_PAGE // chunk_size)
            indices_in_page = planes + (page + FIRST_KEY_PLANE) * STEPS_PER_GROUP
            for step, keys in enumerate(found):
                for key, each in zip(keys, chunks, strict=True):
                    key.value = self._with_chunk(key.value, each[chunk], indices_in_page[step], before_start)
        return [[key.value for key in keys] for keys in found]

    def _before_start(self, chunk: int) -> Value:
        """Return the index before a chunk's first, inverted without masks so that it can be added."""
        index = chunk * self._config.key_chunk_size - 1
        return self._f.constant(index if self._has_masks else ~index, self._byte_per_tree)

    def _with_chunk(self, key: Value, chunk: Value, index: Value, before_start: Value) -> Value:
        """Go on looking a key up, in a further chunk."""
        lookup = self._config.lookup
        if self._has_masks:  # The last chunk to replace a key is its own.
            # LLVM would invert `index >= start`, and then not merge it into the shuffle.
            return (index > before_start).select(lookups.look_up_chunk(lookup, chunk, index), key)
        return key ^ lookups.look_up_chunk(lookup, chunk, index + before_start)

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
