"""What reducing and explaining share: the loop over a tree's groups, with the rows' indices and classes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from treecomp.compiler.background.tables import LIST, PIECE, WORD_BITS, BackgroundTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import F64, I64, U8, U16, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type, transpose
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.shap.emit_edges import store_edge_masks
from treecomp.compiler.table_view import TableView


class Patterns(NamedTuple):
    """The background's, at one leaf."""

    words: Pointer  # [word][pattern]
    weights: Pointer
    length: Value


class GroupLoop:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        """Emit into a function with the parameters of EXPLAIN."""
        self.f = f
        self._config = config
        self.tables = TableView(f.arguments.tables, BackgroundTables)
        self.piece = f.arguments.options.cast(PIECE).at(0)
        self.row_count: Value = f.arguments.row_count
        self.padded_rows = self.row_count.rounded_up(config.block_rows)
        self.most_keys: Value = f.constant(1) << self.tables.most_index_bits
        self._edge_count = self.tables.most_splits * 2 + 1

    @contextmanager
    def working(self, more: Arrays) -> Iterator[None]:
        """Allocate `memory`, with those arrays besides."""
        arrays: Arrays = {
            "edge_masks": (
                mask_type(self._config),
                self.padded_rows / self._config.block_rows * self._edge_count,
            ),
            "indices": (U16, self.tables.most_words * self.padded_rows),  # [word][row]
            "classes": (U16, self.padded_rows),  # By row.
            "class_indices": (U16, self.row_count),
            "numbers": (U32, self.most_keys),  # By key: 0, or 1 plus its class.
        }
        with scratch(self.f, {**arrays, **more}) as self.memory:
            self.f.zero(self.memory.numbers, self.most_keys)
            self.f.zero(self.memory.classes, self.padded_rows)
            yield

    @contextmanager
    def groups_of(self, tree: Record) -> Iterator[Record]:
        """Loop over those that are in the piece, with the rows' `indices` made."""
        first_group = tree.first_group.at_least(self.piece.first_group)
        end_group = tree.end_group.at_most(self.piece.end_group)
        with self.f.when(first_group < end_group):
            self._make_edge_masks(tree)
            with self.f.each(self.tables.groups, first_group, end_group) as group:
                self._spell_indices(group)
                yield group

    def classify_rows(self) -> Value:
        """Fill `classes` and `class_indices`, and return the number of classes."""
        memory = self.memory
        return self.classify(self.row_count, memory.indices.__getitem__, memory.classes, memory.class_indices)

    def classify(
        self, count: Value, key_at: Callable[[Value], Value], classes: Pointer, keys: Pointer
    ) -> Value:
        """Number the distinct keys as they come, and count them. Store the items' classes and the keys."""
        f = self.f
        numbers = self.memory.numbers
        class_count = f.variable(0)
        with f.range(0, count) as item:
            key = key_at(item)
            number = f.variable(numbers[key])
            with f.when(number.value == 0):
                keys[class_count.value] = key
                class_count.value += 1
                numbers[key] = number.value = class_count.value.to(U32)
            classes[item] = (number.value - 1).to(U16)
        with f.range(0, class_count.value) as each:
            numbers[keys[each]] = 0
        return class_count.value

    def pattern_finder(self, group: Record, leaf: Record) -> Callable[[Value], Value]:
        """Return what gives a class's pattern at a leaf, with a bit for each lane."""
        tests = group.lane_bits & leaf.load("path_bits")
        reaching_index = leaf.load("reaching_index")
        return lambda each: ((tests & (self.memory.class_indices[each] ^ reaching_index)) != 0).view(U16)

    def list_of(self, leaf_index: Value) -> Record:
        first_leaf = self.tables.groups.at(self.piece.first_group).first_leaf
        return Pointer.from_address(self.piece.lists, LIST).at(leaf_index - first_leaf)

    def patterns_from(self, start: Value, length: Value) -> Patterns:
        words = Pointer.from_address(self.piece.patterns, U16) + start
        return Patterns(words, Pointer.from_address(self.piece.weights, F64) + start, length)

    def deep_patterns(self, group: Record) -> Patterns:
        words = Pointer.from_address(self.piece.deep_patterns, U16) + self.list_of(group.first_leaf).start
        return Patterns(words, Pointer.from_address(self.piece.row_weights, F64), self.piece.row_count)

    @contextmanager
    def _blocks(self) -> Iterator[tuple[Value, Pointer]]:
        """Yield each block's number and edge masks."""
        with self.f.range(0, self.padded_rows / self._config.block_rows) as block:
            yield block, self.memory.edge_masks + block * self._edge_count

    def _make_edge_masks(self, tree: Record) -> None:
        args = self.f.arguments
        splits = self.tables.splits + tree.first_split
        with self._blocks() as (block, edge_masks):
            masks = (
                args.masks.cast(edge_masks.element) + block * TableView(args.tables, ModelTables).mask_count
            )
            edge_masks[0] = -1
            with self.f.range(0, tree.split_count) as index:
                split = splits.at(index)
                store_edge_masks(edge_masks, index, split, masks.plus_bytes(split.mask)[0])

    def _spell_indices(self, group: Record) -> None:
        config = self._config
        byte_vector = U8 * config.mask_bytes
        with self.f.range(0, group.word_count) as word, self._blocks() as (block, edge_masks):
            edges = self.tables.edges + (group.first_word + word) * WORD_BITS
            planes = [~edge_masks[edges[bit].to(I64)] for bit in range(WORD_BITS)]
            indices = self.memory.indices + (word * self.padded_rows + block * config.block_rows)
            for vector, halves in enumerate(zip(transpose(planes[:8]), transpose(planes[8:]), strict=True)):
                low, high = (half.view(byte_vector).to(U16) for half in halves)
                indices.store_vector(vector * config.mask_bytes, low | high << 8)
