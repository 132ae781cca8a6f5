"""Walk a tile's rows through some trees, and add up or store the leaves that they reach.

LANES walkers go down in lockstep, so that their loads overlap. A leaf leads to itself, so early walkers wait
there. With fewer rows than lanes, they are one row in neighbouring trees, and go on until all have arrived.

Otherwise they are neighbouring rows in one tree, and stop at a depth that is enough for most. No branch then
depends on a row, and few steps are wasted. The stragglers of a *batch* of rows then go on in passes.
"""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, Variable, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import ALIGNMENT, I64, POINTER, U8, U32, Type
from treecomp.compiler.llvm.values import Value, union
from treecomp.compiler.table_view import TableView
from treecomp.compiler.tables import record
from treecomp.compiler.walk.emit_keys import key_type
from treecomp.compiler.walk.tables import LANES, WalkTables, node_record

WALK = Signature(
    tables=POINTER,
    first_tree=I64,
    end_tree=I64,
    keys=POINTER,  # [group of LANES rows][reading][row of the group]
    row_count=I64,
    out=POINTER,  # Sums, as [output of a leaf][row]; or leaf numbers, as [row][tree from the first].
    out_stride=I64,  # From one output or row to the next.
)

_LEVELS_AT_ONCE = 4  # Between two tests of whether all have arrived.
_LEVELS_PER_PASS = 3
_BATCH_ROWS = 256
_MOST_FETCHED_LINES_PER_ROW = 20
_STRAGGLER = record(node="<u4", row="<u4", first_key="<u4")  # The last two count from the batch's first.


@defines(WALK)
def emit_walk(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    walk = _Walk(f, config)
    with f.if_else(args.row_count < LANES) as (few_rows, many_rows):
        with (
            few_rows,
            f.range(args.first_tree, args.end_tree, LANES) as tree,
            f.range(0, args.row_count) as row,
        ):
            reached = walk.descend_trees(tree, row)
            with f.range(0, (args.end_tree - tree).at_most(LANES)) as lane:
                walk.deliver(tree + lane, row, f.constant(1), reached + lane)
        with many_rows, f.range(args.first_tree, args.end_tree) as tree:
            walk.fetch_ahead(tree)
            with f.pieces(args.row_count, _BATCH_ROWS) as (first_row, row_count):
                walk.deliver(tree, first_row, row_count, walk.descend_batch(tree, first_row, row_count))


class _Walk:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        assert config.walk
        self._f = f
        self._config = config
        tables = TableView(f.arguments.tables, WalkTables)
        self._trees = tables.trees
        self._nodes = tables.nodes.cast(node_record(config.walk))
        self._leaves = tables.leaves
        self._leaf_width = tables.leaf_width
        self._reading_count = tables.reading_count
        self._distance_bits = tables.distance_bits
        self._distance_mask = (f.constant(1) << self._distance_bits) - 1
        self._keys: Pointer = f.arguments.keys.cast(key_type(config))

    def descend_trees(self, first_tree: Value, row: Value) -> Pointer:
        """Return one row's last node in each of LANES trees. The last tree fills any spare lanes."""
        f = self._f
        trees = [(first_tree + lane).at_most(f.arguments.end_tree - 1) for lane in range(LANES)]
        nodes = [f.variable(self._trees.at(tree).root) for tree in trees]
        with f.loop() as loop:
            for _ in range(_LEVELS_AT_ONCE):
                for node in nodes:
                    node.value = self._step(node.value, self._keys + row)
            loop.break_unless(union([self._nodes.at(node.value).load("link") for node in nodes]) != 0)
        reached = f.stack(U32, LANES)
        _store_all(nodes, reached)
        return reached

    def fetch_ahead(self, tree: Value) -> None:
        """Read a tree in order, if the rows will meet much of it. That is far quicker than their misses."""
        f = self._f
        start = (self._nodes + self._trees.at(tree).root).cast(U8)
        byte_count = self._trees.at(tree).node_count * self._nodes.element.itemsize
        pays = byte_count < f.arguments.row_count * (_MOST_FETCHED_LINES_PER_ROW * ALIGNMENT)
        with f.when(pays), f.range(0, byte_count, ALIGNMENT) as offset:
            (start + offset).prefetch()

    def descend_batch(self, tree: Value, first_row: Value, row_count: Value) -> Pointer:
        """Return each row's last node."""
        f = self._f
        reached = f.stack(U32, _BATCH_ROWS)
        keys = self._keys + first_row * self._reading_count
        root = self._trees.at(tree).root
        lockstep_levels = self._trees.at(tree).lockstep_levels
        with f.range(0, row_count, LANES) as row:
            group_keys = keys + row * self._reading_count
            nodes = [f.variable(root) for _ in range(LANES)]
            with f.range(0, lockstep_levels):
                for lane, node in enumerate(nodes):
                    node.value = self._step(node.value, group_keys + lane)
            _store_all(nodes, reached + row)
        self._finish_stragglers(keys, row_count, reached)
        return reached

    def _finish_stragglers(self, keys: Pointer, row_count: Value, reached: Pointer) -> None:
        """Take the rows that are still at a split to their leaves. All are listed, and only those counted."""
        f = self._f
        listed = f.stack(_STRAGGLER, _BATCH_ROWS)
        count = f.variable(0)

        def keep_if_walking(node: Value, row: Value, first_key: Value) -> None:
            listed.at(count.value).store(node=node.to(U32), row=row.to(U32), first_key=first_key.to(U32))
            count.value += (self._nodes.at(node).link != 0).to(I64)

        with f.range(0, row_count) as row:
            lane = row & (LANES - 1)
            keep_if_walking(reached[row].to(I64), row, (row - lane) * self._reading_count + lane)
        with f.loop() as passes:
            walking_count = count.value
            passes.break_unless(walking_count > 0)
            with f.range(0, _LEVELS_PER_PASS), f.each(listed, 0, walking_count) as walker:
                walker.store(node=self._step(walker.node, keys + walker.first_key).to(U32))
            count.value = 0
            with f.each(listed, 0, walking_count) as walker:
                reached[walker.row] = walker.load("node")
                keep_if_walking(walker.node, walker.row, walker.first_key)

    def _step(self, index: Value, keys: Pointer) -> Value:
        """Return the next node. `keys` starts at the row's key of the first reading."""
        node = self._nodes.at(index)
        link = node.link
        key = keys[(link >> self._distance_bits) * LANES]
        following: Value = index + (link & self._distance_mask) + (key > node.load("bound")).to(I64)
        return following

    def deliver(self, tree: Value, first_row: Value, row_count: Value, reached: Pointer) -> None:
        f = self._f
        args = f.arguments
        if self._config.finds_leaves:
            out = args.out.cast(U32) + first_row * args.out_stride + (tree - args.first_tree)
            with f.range(0, row_count) as row:
                out[row * args.out_stride] = self._leaves.cast(U32)[reached[row]]
            return
        sum_type = Type.of(self._config.precision)
        with f.range(0, self._leaf_width) as output:
            sums = args.out.cast(sum_type) + output * args.out_stride + first_row
            leaves = self._leaves.cast(sum_type) + output
            with f.range(0, row_count) as row:
                sums[row] += leaves[reached[row].to(I64) * self._leaf_width]


def _store_all(nodes: list[Variable], reached: Pointer) -> None:
    for lane, node in enumerate(nodes):
        reached[lane] = node.value.to(U32)
