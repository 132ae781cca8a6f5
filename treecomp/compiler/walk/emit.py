"""Walk a tile's rows through some trees, and add up or store the leaves that they reach.

Walkers go down in lockstep, so that their loads overlap. A leaf leads to itself, so early walkers wait there.
With fewer rows than LANES, they are one row in neighbouring trees, and go on until all have arrived.

Otherwise they are a *batch* of rows in one tree, and no branch depends on a row:

1. The first levels have so few splits that it pays to compare every row with them all, in vectors.
2. The whole batch takes one level after another, to a depth that is enough for most rows.
3. The *stragglers* are listed, and go on in passes that shorten the list.
"""

from __future__ import annotations

from collections.abc import Callable

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import ALIGNMENT, I64, POINTER, U32, Type
from treecomp.compiler.llvm.values import Value, union, vector
from treecomp.compiler.table_view import TableView
from treecomp.compiler.walk.emit_keys import key_type
from treecomp.compiler.walk.tables import LANES, MOST_BATCH_ROWS, WalkTables, node_record

WALK = Signature(
    tables=POINTER,
    first_tree=I64,
    end_tree=I64,
    keys=POINTER,  # [group of LANES rows][reading][row of the group]
    row_count=I64,
    out=POINTER,  # Sums, as [output of a leaf][row]; or leaf numbers, as [row][tree from the first].
    out_stride=I64,  # From one output or row to the next. Sums have room for whole groups.
)

_LEVELS_AT_ONCE = 4  # Between two tests of whether all have arrived.
_VECTOR_LEVELS = 4
_MANY_ROWS = 32  # Fewer would not meet all the splits of those levels, and nothing is fetched ahead for them.
_MORE_LEVELS_FOR_FEW_ROWS = 3  # The loads of a lone straggler overlap with no others.
_LEVELS_PER_PASS = 2
# Reading in order is far quicker than missing the cache, unless the rows would meet few of the lines.
# So these are fetched ahead only up to so many bytes for each row.
_MOST_FETCHED_NODE_BYTES = 8 * ALIGNMENT
_MOST_FETCHED_VALUE_BYTES = ALIGNMENT
_MOST_FETCHED_KEY_BYTES = 8 * ALIGNMENT


@defines(WALK)
def emit_walk(f: Function, config: KernelConfig) -> None:
    walk = _Walk(f, config)
    with f.if_else(f.arguments.row_count < LANES) as (few_rows, many_rows):
        with few_rows:
            walk.take_row_by_row()
        with many_rows:
            walk.take_tree_by_tree()


class _Fetcher:
    """Fetches an array in equal steps, since a CPU drops prefetches that come too fast."""

    def __init__(
        self, f: Function, start: Pointer, count: Value, step_count: Value, most_bytes: Value
    ) -> None:
        """Prepare to fetch `count` elements, or none if they exceed `most_bytes`."""
        byte_count = count * start.element.itemsize
        byte_count = (byte_count <= most_bytes).select(byte_count, 0)
        self._f = f
        self._address = f.variable(start.address())
        self._end = start.address() + byte_count
        self._step_bytes = (_quotient(byte_count, step_count) + 1).rounded_up(ALIGNMENT)

    def step(self) -> None:
        start = self._address.value
        self._address.value += self._step_bytes
        with self._f.range(start, self._address.value.at_most(self._end), ALIGNMENT) as address:
            Pointer.from_address(address).prefetch()


class _Walk:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        assert config.walk
        self._f = f
        self._config = config
        tables = TableView(f.arguments.tables, WalkTables)
        self._trees = tables.trees
        self._nodes = tables.nodes.cast(node_record(config.walk))
        self._leaves = tables.leaves.cast(U32 if config.finds_leaves else Type.of(config.precision))
        self._batch_rows = tables.batch_rows
        self._leaf_width = tables.leaf_width
        self._reading_count = tables.reading_count
        self._distance_bits = tables.distance_bits
        self._distance_mask = (f.constant(1) << self._distance_bits) - 1
        self._keys: Pointer = f.arguments.keys.cast(key_type(config))
        self._reached = f.stack(U32, MOST_BATCH_ROWS)  # Each walker's node.

    def take_row_by_row(self) -> None:
        """Take each row through LANES trees at once. The last tree fills any spare lanes."""
        f = self._f
        args = f.arguments
        with f.range(args.first_tree, args.end_tree, LANES) as first_tree, f.range(0, args.row_count) as row:
            trees = [(first_tree + lane).at_most(args.end_tree - 1) for lane in range(LANES)]
            nodes = [f.variable(self._trees.at(tree).root) for tree in trees]
            with f.loop() as loop:
                for _ in range(_LEVELS_AT_ONCE):
                    for node in nodes:
                        node.value = self._step(node.value, self._keys + row)
                loop.break_unless(union([self._nodes.at(node.value).load("link") for node in nodes]) != 0)
            self._reached.store_vector(0, vector([node.value.to(U32) for node in nodes]))
            with f.range(0, (args.end_tree - first_tree).at_most(LANES)) as lane:
                self._deliver(first_tree + lane, row, f.constant(1), self._reached + lane, lanes=1)

    def take_tree_by_tree(self) -> None:
        f = self._f
        args = f.arguments
        for fetcher in self._tree_fetchers(args.first_tree, step_count=f.constant(1)):
            fetcher.step()
        with f.range(args.first_tree, args.end_tree) as tree:
            self._take_tree(tree)

    def _take_tree(self, tree: Value) -> None:
        """Take all rows through a tree, while fetching the next batch's keys and the next tree."""
        f = self._f
        tile_rows = f.arguments.row_count
        root = self._trees.at(tree).root
        has_many_rows = tile_rows >= _MANY_ROWS
        more_levels = has_many_rows.select(f.constant(-_VECTOR_LEVELS), _MORE_LEVELS_FOR_FEW_ROWS)
        level_count = (self._trees.at(tree).lockstep_levels + more_levels).at_least(1)
        batch_count = _quotient(tile_rows - 1, self._batch_rows) + 1
        tree_fetchers = self._tree_fetchers(tree + 1, level_count * batch_count)

        with f.pieces(tile_rows, self._batch_rows) as (first_row, row_count):
            keys = self._keys + first_row * self._reading_count
            next_keys = keys + row_count * self._reading_count
            next_rows = (tile_rows - first_row - row_count).at_most(row_count)
            most_bytes = next_rows * _MOST_FETCHED_KEY_BYTES
            key_fetcher = _Fetcher(f, next_keys, next_rows * self._reading_count, level_count, most_bytes)
            for skipped_levels in f.either(has_many_rows, _VECTOR_LEVELS, 0):
                first_levels = self._first_levels(root, skipped_levels)
                with f.range(0, row_count, LANES) as row:
                    self._reached.store_vector(row, first_levels(keys + row * self._reading_count))
            with f.range(0, level_count):
                with f.when(has_many_rows):
                    for fetcher in (key_fetcher, *tree_fetchers):
                        fetcher.step()
                with f.range(0, row_count, LANES) as row:
                    for lane in range(LANES):
                        self._advance(row + lane, keys + row * self._reading_count + lane)
            self._finish_stragglers(keys, row_count)
            self._deliver(tree, first_row, row_count, self._reached, LANES)

    def _tree_fetchers(self, tree: Value, step_count: Value) -> tuple[_Fetcher, _Fetcher]:
        """Return the fetchers of a tree's nodes and values. Past the last tree, they fetch nothing."""
        f = self._f
        args = f.arguments
        fields = self._trees.at(tree.at_most(args.end_tree - 1))
        rows = (tree < args.end_tree).select(args.row_count, 0)
        nodes = self._nodes + fields.root
        values = self._leaves + fields.first_value
        return (
            _Fetcher(f, nodes, fields.node_count, step_count, rows * _MOST_FETCHED_NODE_BYTES),
            _Fetcher(f, values, fields.value_count, step_count, rows * _MOST_FETCHED_VALUE_BYTES),
        )

    def _first_levels(self, index: Value, level_count: int) -> Callable[[Pointer], Value]:
        """Load some levels from a node down. Return what takes a group's keys to its nodes below them."""
        if not level_count:
            return lambda _: self._f.constant(0, U32 * LANES).like(index.to(U32))
        node = self._nodes.at(index)
        bound = node.load("bound")
        first_key = (node.link >> self._distance_bits) * LANES
        left_child = index + (node.link & self._distance_mask)
        left = self._first_levels(left_child, level_count - 1)
        right = self._first_levels(left_child + (node.link != 0).to(I64), level_count - 1)
        return lambda keys: (keys.load_vector(first_key, LANES) > bound).select(right(keys), left(keys))

    def _step(self, index: Value, keys: Pointer) -> Value:
        """Return the next node. `keys` starts at the row's key of the first reading."""
        node = self._nodes.at(index)
        link = node.link
        key = keys[(link >> self._distance_bits) * LANES]
        following: Value = index + (link & self._distance_mask) + (key > node.load("bound")).to(I64)
        return following

    def _advance(self, row: Value, keys: Pointer, level_count: int = 1) -> None:
        index = self._reached[row].to(I64)
        for _ in range(level_count):
            index = self._step(index, keys)
        self._reached[row] = index.to(U32)

    def _finish_stragglers(self, keys: Pointer, row_count: Value) -> None:
        """Take the rows that are still at a split to their leaves."""
        f = self._f
        listed = f.stack(U32, MOST_BATCH_ROWS)
        count = f.variable(0)

        def keep_if_walking(row: Value) -> None:
            is_walking = self._nodes.at(self._reached[row]).link != 0
            listed[count.value] = row.to(U32)  # Without a branch: the next one may replace it.
            count.value += is_walking.to(I64)

        with f.range(0, row_count, LANES) as row:
            for lane in range(LANES):
                keep_if_walking(row + lane)
        with f.loop() as passes:
            walking_count = count.value
            passes.break_unless(walking_count > 0)
            count.value = 0
            with f.range(0, walking_count) as entry:
                row = listed[entry].to(I64)
                first_key = (row & -LANES) * self._reading_count + (row & (LANES - 1))
                self._advance(row, keys + first_key, _LEVELS_PER_PASS)
                keep_if_walking(row)

    def _deliver(self, tree: Value, first_row: Value, row_count: Value, reached: Pointer, lanes: int) -> None:
        """Store or add the leaves whose nodes are in `reached`. Sums are added for `lanes` rows at once."""
        f = self._f
        args = f.arguments

        def values_of(row: Value) -> Pointer:
            values: Pointer = self._leaves + self._nodes.at(reached[row]).bound
            return values

        if self._config.finds_leaves:
            out = args.out.cast(U32) + first_row * args.out_stride + (tree - args.first_tree)
            with f.range(0, row_count) as row:
                out[row * args.out_stride] = values_of(row)[0]
            return
        with f.range(0, row_count, lanes) as row:
            values = [values_of(row + lane) for lane in range(lanes)]
            with f.range(0, self._leaf_width) as output:
                sums = args.out.cast(self._leaves.element) + (output * args.out_stride + first_row + row)
                sums.as_vectors(lanes)[0] += vector([each[output] for each in values])


def _quotient(dividend: Value, divisor: Value) -> Value:
    """Divide in 32 bits, which many CPUs do several times as fast as 64."""
    return (dividend.to(U32) / divisor.to(U32)).to(I64)
