"""The kernel, which reduces a tile of a background's rows, or explains a tile of others against it."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from treecomp.compiler import costs
from treecomp.compiler.background.emit_groups import GroupLoop, Patterns
from treecomp.compiler.background.emit_leaf import LANE_VALUES, LeafTable, by_pairs
from treecomp.compiler.background.emit_reduce import reduce_rows
from treecomp.compiler.background.tables import DEEP, TABLE_LANES, WORD_BITS
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays
from treecomp.compiler.llvm.types import ALIGNMENT, F64, I64, U16, Type
from treecomp.compiler.llvm.values import Value, transposed
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.shap.emit_results import EXPLAIN, Batch, Explainer, ResultsOf, explain_tile
from treecomp.compiler.table_view import TableView

_MOST_SQUARE_SIDE = 8  # Lines are added for so many rows and lanes at once.


def emit_background(module: ir.Module, name: str, config: KernelConfig) -> None:
    f = Function(module, name, EXPLAIN)
    loop = GroupLoop(f, config)
    with f.if_else(loop.piece.reduced_rows < loop.piece.row_count) as (reducing, explaining):
        with reducing:
            reduce_rows(loop)
        with explaining:
            explainer = _BackgroundExplainer(loop, config)
            with loop.working(explainer.arrays()):
                explain_tile(f, config, explainer, f.constant(0), loop.row_count)
    f.finish(0)


class _BackgroundExplainer(Explainer):
    """It leaves the bias to the caller, for whom it is the mean of the background's scores."""

    def __init__(self, loop: GroupLoop, config: KernelConfig) -> None:
        self._f = loop.f
        self._loop = loop
        self._sum_type = Type.of(config.precision)
        self._side = min(config.mask_bytes // self._sum_type.itemsize, _MOST_SQUARE_SIDE)
        self._column_count = TableView(loop.f.arguments.tables, ModelTables).column_count
        # An odd number of cache lines spreads the columns over the cache's sets.
        line_rows = ALIGNMENT // self._sum_type.itemsize
        self._sum_stride = loop.row_count.rounded_up(line_rows) | line_rows
        self.trees = loop.tables.trees
        self.width = self._column_count + 1

    def arrays(self) -> Arrays:
        loop = self._loop
        most_classes = loop.row_count.at_most(loop.most_keys)
        return {
            "sums": (self._sum_type, self.width * self._sum_stride),  # The last is for the spare lanes.
            "lines": (self._sum_type * WORD_BITS, most_classes),
            # A leaf's distinct patterns among the classes, each with its part of a line.
            "own_patterns": (U16, most_classes),
            "leaf_lines": (self._sum_type * WORD_BITS, most_classes),
            "pattern_numbers": (U16, most_classes),  # By class.
            "table": (I64, loop.most_keys.at_least(TABLE_LANES)),
            "deep_values": (LANE_VALUES, loop.tables.most_words),
        }

    def clear(self) -> None:
        self._f.zero(self._loop.memory.sums, self.width * self._sum_stride)

    def mean(self, tree: Record) -> Value:
        return self._f.constant(0, F64)

    def end_batch(self, batch: Batch, results_of: ResultsOf, scale: Value) -> None:
        factor = (scale / self._loop.piece.total_weight).to(self._sum_type)
        with self._f.range(0, self._loop.row_count) as row:
            results = results_of(row)
            with self._f.range(0, self._column_count) as column:
                results[column] += self._sum(column)[row] * factor

    def add_tree(self, tree: Record) -> None:
        f = self._f
        loop = self._loop
        with loop.groups_of(tree) as group, f.if_else(group.is_deep != 0) as (deep, shallow):
            with deep:
                self._add_deep_leaf(group)
            with shallow:
                class_count = loop.classify_rows()
                with f.range(0, class_count) as each:
                    loop.memory.lines[each] = 0
                with f.range(group.first_leaf, group.end_leaf) as leaf_index:
                    self._add_leaf_to_lines(group, leaf_index, class_count)
                self._add_lines(group)

    def _add_deep_leaf(self, group: Record) -> None:
        f = self._f
        loop = self._loop
        values = loop.memory.deep_values
        patterns = loop.deep_patterns(group)
        leaf_value = loop.tables.leaves.at(group.first_leaf).value
        columns = self._columns_of(group)
        with f.range(0, loop.row_count) as row:
            own_words = loop.memory.indices + row
            depth = loop.tables.depths.at(DEEP)
            by_pairs(
                loop,
                depth,
                patterns,
                lambda word: own_words[loop.padded_rows * word],
                group.word_count,
                values,
            )
            with f.range(0, group.lane_count) as lane:
                self._sum(columns[lane])[row] += (values.cast(F64)[lane] * leaf_value).to(self._sum_type)

    def _add_leaf_to_lines(self, group: Record, leaf_index: Value, class_count: Value) -> None:
        f = self._f
        loop = self._loop
        memory = loop.memory
        leaf = loop.tables.leaves.at(leaf_index)
        depth = loop.tables.depths.at(leaf.depth)
        leaf_list = loop.list_of(leaf_index)
        patterns = loop.patterns_from(leaf_list.start, leaf_list.count)
        pattern_of = loop.pattern_finder(group, leaf)
        own_count = loop.classify(class_count, pattern_of, memory.pattern_numbers, memory.own_patterns)
        factor = leaf.value / (depth.quanta * depth.denominator.to(F64))

        def store_leaf_lines(values_of: Callable[[Value], Value]) -> None:
            with f.range(0, own_count) as each:
                memory.leaf_lines[each] = (values_of(memory.own_patterns[each]) * factor).to(self._sum_type)

        def values_by_pairs(pattern: Value) -> Value:
            values = f.stack(LANE_VALUES, 1)
            by_pairs(loop, depth, patterns, lambda _: pattern, 1, values)
            return values[0]

        with f.if_else(_table_pays(leaf, patterns, own_count)) as (with_table, without):
            with with_table:
                store_leaf_lines(LeafTable(loop, leaf, patterns).values)
            with without:
                store_leaf_lines(values_by_pairs)
        with f.range(0, class_count) as each:
            memory.lines[each] += memory.leaf_lines[memory.pattern_numbers[each]]

    def _add_lines(self, group: Record) -> None:
        f = self._f
        loop = self._loop
        side = self._side
        with f.range(0, group.lane_count, side) as first_lane:
            columns = self._columns_of(group) + first_lane
            all_sums = [self._sum(columns[lane]) for lane in range(side)]
            lines = (loop.memory.lines.cast(self._sum_type) + first_lane).as_vectors(side)
            with f.range(0, loop.row_count, side) as row:
                classes = loop.memory.classes + row
                by_row = [lines[classes[each].to(I64) * (WORD_BITS // side)] for each in range(side)]
                for sums, values in zip(all_sums, transposed(by_row), strict=True):
                    sums.store_vector(row, sums.load_vector(row, side) + values)

    def _columns_of(self, group: Record) -> Pointer:
        columns: Pointer = self._loop.tables.columns + group.first_word * WORD_BITS
        return columns

    def _sum(self, column: Value) -> Pointer:
        sums: Pointer = self._loop.memory.sums + column.to(I64) * self._sum_stride
        return sums


def _table_pays(leaf: Record, patterns: Patterns, own_count: Value) -> Value:
    table_cycles = (leaf.depth << leaf.depth) / costs.TABLE_SUMS_PER_CYCLE + costs.LEAF_TABLE
    return own_count * patterns.length / costs.PAIRS_PER_CYCLE > table_cycles + patterns.length
