"""Fetch the key that each tree of a group wants at a step, by byte shuffles in *chunks* of a row's keys.

index  1 17 0        chunk 0  7 2 ...        chunk 1  9 4 ...        found  2 4 7
"""

from __future__ import annotations

from collections.abc import Iterator

from treecomp.compiler import lookups
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.tables import (
    FIRST_KEY_PLANE,
    KEYS_PER_LINE,
    KEYS_PER_PAGE,
    STEPS_PER_GROUP,
    RowBinTables,
    SimdTopTables,
)
from treecomp.compiler.table_view import TableView

_SIGN_BIT = -128


class KeyLookup:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        """Prepare the rows' keys in `key_chunks`, in a function with the parameters of SCORE_ROWS."""
        args = f.arguments
        self._f = f
        self._config = config
        self._has_masks = config.lookup is Lookup.VPERMI2  # AVX-512 masks any instruction at no cost.
        self._byte_per_tree = I8 * config.trees_per_vector
        self._top = TableView(args.tables, SimdTopTables)
        self._key_stride = TableView(args.tables, RowBinTables).key_stride
        # In the loop over chunks, loading one of these is quicker than making it.
        chunks_per_page = KEYS_PER_PAGE // config.key_chunk_size
        self._before_starts = f.stack(self._byte_per_tree, chunks_per_page)
        for chunk in range(chunks_per_page):
            self._before_starts[chunk] = self._before_start(chunk)
        with f.range(0, args.row_count) as row:
            self._prepare_chunks(self._chunks(args.keys, row), self.chunks_of(row))

    def chunks_of(self, row: Value) -> Pointer:
        return self._chunks(self._f.arguments.key_chunks, row)

    def load_chunks(self, chunks: Pointer, count: int) -> list[Value]:
        """Load a row's first chunks for `from_registers`."""
        config = self._config
        return [
            lookups.spread_chunk(config.lookup, chunks[chunk], config.trees_per_vector)
            for chunk in range(count)
        ]

    def _chunks(self, keys: Pointer, row: Value) -> Pointer:
        row_keys: Pointer = keys + row * self._key_stride
        return row_keys.cast(I8 * self._config.key_chunk_size)

    def _prepare_chunks(self, keys: Pointer, chunks: Pointer) -> None:
        """Store one row's keys as the lookups want them, with the sign bit flipped as in the ranks."""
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

    def from_registers(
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

    def from_memory(
        self, chunks: list[Pointer], planes: Pointer, step_count: int, step_group: Value
    ) -> list[list[Value]]:
        """Return the keys that each of the next steps wants, from any number of each row's chunks."""
        f = self._f
        chunk_size = self._config.key_chunk_size
        first_keys = self.from_registers([[each[0]] for each in chunks], planes, step_count, step_group)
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
