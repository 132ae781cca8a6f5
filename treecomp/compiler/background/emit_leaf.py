"""The two ways to find a pattern's SHAP values at a leaf of value 1, in the units of its DEPTH.

*By pairs.* Take a row that fails q features, and a background row that fails p others. A feature among the p
gains where it is the last of those to be taken from the row, and comes before all the q. A feature among the
q loses where it is the first of those, and comes after all the p.

*By table.* For D features let W(k) = k! (D - k - 1)! / D!, and let u[S] be the weight of the background's
patterns that are subsets of S. The table's entry A is the sum of u[S] * (W(|S| - 1) + W(|S|)) over the
subsets S of A. For a row that passes the set A, feature f has a constant less the entry of A without f. The
constant makes the values add up. The table takes D * 2**D additions, and then a pattern takes D lookups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treecomp.compiler.background.emit_groups import GroupLoop, Patterns
from treecomp.compiler.background.tables import PATTERNS_AT_ONCE, TABLE_LANES, WORD_BITS
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.types import BOOL, F64, I64, U16, U32
from treecomp.compiler.llvm.values import Value

LANE_VALUES = F64 * WORD_BITS


def by_pairs(
    loop: GroupLoop,
    depth: Record,
    patterns: Patterns,
    own_word: Callable[[Index], Value],
    word_count: Index,
    values: Pointer,
) -> None:
    """Store a pattern's LANE_VALUES for each of its words."""
    f = loop.f
    own_failures = _count_bits(f, own_word, word_count)
    loss_weights = loop.tables.pair_weights + (depth.first_pair_weight + own_failures * depth.pair_stride + 1)
    gain_weights = loss_weights + (depth.pair_stride - 1)
    loss = f.variable(f.constant(0, F64))
    with f.range(0, word_count) as word:
        values[word] = 0
    with _disjoint_patterns(f, patterns, own_word, word_count) as other:

        def other_word(word: Index) -> Value:
            return patterns.words[patterns.length * word + other]

        failures = _count_bits(f, other_word, word_count)
        weight = patterns.weights[other]
        loss.value += weight * loss_weights[failures]
        gain = weight * gain_weights[failures]
        with f.range(0, word_count) as word:
            values[word] += _in_lanes(f, other_word(word), gain)
    with f.range(0, word_count) as word:
        values[word] -= _in_lanes(f, own_word(word), loss.value)


@contextmanager
def _disjoint_patterns(
    f: Function, patterns: Patterns, own_word: Callable[[Index], Value], word_count: Index
) -> Iterator[Value]:
    """Loop over the indices of those that share no feature with the row's."""
    with f.pieces(patterns.length, PATTERNS_AT_ONCE) as (first, count):
        shared = f.variable(f.constant(0, U16 * PATTERNS_AT_ONCE))
        with f.range(0, word_count) as word:
            others = patterns.words.load_vector(patterns.length * word + first, PATTERNS_AT_ONCE)
            shared.value |= others & own_word(word)
        disjoint = f.variable((shared.value == 0).view(U32).to(I64) & ((f.constant(1) << count) - 1))
        with f.loop() as each:
            each.break_unless(disjoint.value != 0)
            yield first + _lowest_bit(f, disjoint.value)
            disjoint.value &= disjoint.value - 1


class LeafTable:
    def __init__(self, loop: GroupLoop, leaf: Record, patterns: Patterns) -> None:
        """Emit its making, in `loop.memory.table`. An index has a bit for each of the leaf's lanes."""
        self._f = f = loop.f
        self._entries = loop.memory.table
        self._depth = leaf.depth
        self._all = (f.constant(1) << self._depth) - 1
        self._lanes = f.stack(I64, WORD_BITS)
        lane_bits = f.stack(U16, WORD_BITS)
        lane_bits.fill(0, WORD_BITS, 0)
        later_lanes = f.variable(leaf.lanes)
        with f.range(0, self._depth) as bit:
            self._lanes[bit] = _lowest_bit(f, later_lanes.value)
            lane_bits[bit] = (later_lanes.value & -later_lanes.value).to(U16)
            later_lanes.value &= later_lanes.value - 1
        self._lane_bits = lane_bits.load_vector(0, WORD_BITS)

        depth = loop.tables.depths.at(self._depth)
        vectors = self._entries.as_vectors(TABLE_LANES)
        vector_count = self._all / TABLE_LANES + 1
        f.zero(vectors, vector_count)
        with f.range(0, patterns.length) as each:
            self._entries[self._index_of(patterns.words[each])] = patterns.weights[each].to(I64)
        self._reaching_weight = self._entries[0] * depth.denominator
        _sum_subsets(f, vectors, vector_count, lambda index: vectors[index])
        self._whole_weight = self._entries[self._all] * depth.denominator
        size_weights = (loop.tables.size_weights + depth.first_size_weight).as_vectors(TABLE_LANES)
        _sum_subsets(
            f, vectors, vector_count, lambda index: vectors[index] * size_weights[index.intrinsic("ctpop")]
        )

    def values(self, pattern: Value) -> Value:
        """Return the pattern's LANE_VALUES."""
        f = self._f
        passed = self._index_of(pattern) ^ self._all
        entries = f.stack(I64, WORD_BITS)
        total = f.variable((pattern == 0).select(self._whole_weight, 0) - self._reaching_weight)
        with f.range(0, self._depth) as bit:
            entries[bit] = entry = self._entries[passed & ~(f.constant(1) << bit)]
            total.value += entry
        constant = total.value / self._depth
        values = f.stack(F64, WORD_BITS)
        values.fill(0, WORD_BITS, 0)
        with f.range(0, self._depth) as bit:
            values[self._lanes[bit]] = (constant - entries[bit]).to(F64)
        return values.load_vector(0, WORD_BITS)

    def _index_of(self, pattern: Value) -> Value:
        return ((self._lane_bits & pattern) != 0).view(U16).to(I64)


def _sum_subsets(f: Function, vectors: Pointer, count: Value, term: Callable[[Value], Value]) -> None:
    """Store in each entry the sum of the terms at all subsets of its index: the zeta transform."""
    with f.range(0, count) as index:
        sums = term(index)
        for bit in (1, 2, 4):
            without_bit = [lane ^ bit if lane & bit else TABLE_LANES for lane in range(TABLE_LANES)]
            sums += sums.shuffle(without_bit, sums.like(0))
        vectors[index] = sums
    with f.range(0, _lowest_bit(f, count)) as power:
        half = f.constant(1) << power
        with f.range(0, count >> 1) as pair:
            low = vectors + (pair + (pair & -half))
            low[half] += low[0]


def _count_bits(f: Function, word_at: Callable[[Index], Value], word_count: Index) -> Value:
    count = f.variable(0)
    with f.range(0, word_count) as word:
        count.value += word_at(word).to(I64).intrinsic("ctpop")
    return count.value


def _lowest_bit(f: Function, bits: Value) -> Value:
    zero_is_undefined = f.constant(1, BOOL)
    return bits.intrinsic("cttz", zero_is_undefined)


def _in_lanes(f: Function, word: Value, value: Value) -> Value:
    """Return the value in the lanes of the word's set bits, and 0 in the others."""
    return word.view(BOOL * WORD_BITS).select(f.constant(0, LANE_VALUES).like(value), 0)
