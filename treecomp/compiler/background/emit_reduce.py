"""Add some of a background's rows to each leaf's distinct patterns and their weights."""

from __future__ import annotations

from treecomp.compiler.background.emit_groups import GroupLoop
from treecomp.compiler.llvm.function import Variable
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import F64, U16
from treecomp.compiler.llvm.values import Value

_ROUNDING = 2.0**52  # Adding this, and taking it away, leaves a whole number.


def reduce_rows(loop: GroupLoop) -> None:
    f = loop.f
    most_candidates = loop.most_keys + loop.row_count
    arrays = {
        "class_weights": (F64, loop.row_count),
        # A leaf's patterns so far, followed by those of the classes.
        "candidates": (U16, most_candidates),
        "candidate_weights": (F64, most_candidates),
        "candidate_classes": (U16, most_candidates),
    }
    next_start = f.variable(0)
    with (
        loop.working(arrays),
        f.each(loop.tables.trees, 0, loop.tables.tree_count) as tree,
        loop.groups_of(tree) as group,
        f.if_else(group.is_deep != 0) as (deep, shallow),
    ):
        with deep:
            _copy_deep_patterns(loop, group)
        with shallow:
            _merge_patterns(loop, group, next_start)
    loop.piece.store(reduced_rows=loop.piece.reduced_rows + loop.row_count)


def _copy_deep_patterns(loop: GroupLoop, group: Record) -> None:
    patterns = loop.deep_patterns(group)
    with loop.f.range(0, group.word_count) as word:
        words = patterns.words + (word * patterns.length + loop.piece.reduced_rows)
        loop.f.copy(words, loop.memory.indices + word * loop.padded_rows, loop.row_count)


def _merge_patterns(loop: GroupLoop, group: Record, next_start: Variable) -> None:
    f = loop.f
    memory = loop.memory
    piece = loop.piece
    class_count = loop.classify_rows()
    row_weights = Pointer.from_address(piece.row_weights, F64) + piece.reduced_rows
    _add_by_class(loop, memory.class_weights, class_count, row_weights, memory.classes, loop.row_count)
    has_last_rows = piece.reduced_rows + loop.row_count == piece.row_count

    with f.range(group.first_leaf, group.end_leaf) as leaf_index:
        leaf = loop.tables.leaves.at(leaf_index)
        leaf_list = loop.list_of(leaf_index)
        earlier = loop.patterns_from(leaf_list.start, leaf_list.count)
        f.copy(memory.candidates, earlier.words, earlier.length)
        f.copy(memory.candidate_weights, earlier.weights, earlier.length)
        pattern_of = loop.pattern_finder(group, leaf)
        quanta = loop.tables.depths.at(leaf.depth).quanta
        with f.range(0, class_count) as each:
            memory.candidates[earlier.length + each] = pattern_of(each)
            memory.candidate_weights[earlier.length + each] = memory.class_weights[each] * quanta

        start = has_last_rows.select(next_start.value, leaf_list.start)
        words, weights, candidate_count = loop.patterns_from(start, earlier.length + class_count)
        count = loop.classify(candidate_count, memory.candidates.__getitem__, memory.candidate_classes, words)
        _add_by_class(
            loop, weights, count, memory.candidate_weights, memory.candidate_classes, candidate_count
        )
        with f.range(0, count) as each:
            weights[each] = weights[each] + _ROUNDING - _ROUNDING
        leaf_list.store(start=start, count=count)
        next_start.value += count


def _add_by_class(
    loop: GroupLoop, totals: Pointer, class_count: Value, weights: Pointer, classes: Pointer, count: Value
) -> None:
    loop.f.zero(totals, class_count)
    with loop.f.range(0, count) as item:
        totals[classes[item]] += weights[item]
