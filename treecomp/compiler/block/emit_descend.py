"""Take rows from the end of a tree's top down its tail, one split at a time.

No value is compared here either: a row's way at a split is its bit in that split's mask. With masks of 32
bytes, row 70 is bit 70 // 32 = 2 of byte 70 % 32 = 6.

The *walkers*, each one row in one tree, go down a level a pass. A pass first moves every listed walker, and
then drops those that have arrived:

    list    (0, split 4)  (1, split 4)  (5, split 9)
    moved   (0, split 6)  (1, leaf 2)   (5, split 3)
    list    (0, split 6)  (5, split 3)                     reached[1] = 2

In one loop, each store's address would wait for a walker's cache misses, and hold up the walkers after it.
"""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I16, I32, I64, U8, U32, U64, Type
from treecomp.compiler.llvm.values import Value, union
from treecomp.compiler.masks import append_set_bits, mask_type
from treecomp.compiler.table_view import TableView
from treecomp.compiler.tables import record

LISTED_WALKER = record(child="<i4", walker="<u4")  # A child is as in a TAIL_NODE.
SPARE_WALKERS = 8  # The list has room for this many more, since they are dropped this many at a time.


class TailDescent:
    """Lists the rows that enter a tail in any of a chunk's trees, and then descends them all.

    It emits into a function with the parameters of `TRAVERSE`. A walker is its index in `reached`.
    """

    def __init__(self, f: Function, config: KernelConfig, block: TableView, trees: Pointer) -> None:
        self._f = f
        self._config = config
        self._block = block
        self._trees = trees
        self._count = f.variable(0)
        self._real_rows = _first_rows_mask(f, config, f.arguments.row_count)

    def collect(self, tree: Value, open_plane: Value) -> None:
        """List the rows that are at an open leaf of the chunk's tree."""
        f = self._f
        mask_bytes = self._config.mask_bytes
        entering = (open_plane ^ self._trees.at(tree).open_inversion) & self._real_rows

        # Reorder the bits by row, so that a bit's index is the row's.
        entering_bytes = entering.view(U8 * mask_bytes)
        bit_of_each_byte = Type("u", mask_bytes)
        in_row_order = f.stack(bit_of_each_byte, 8)
        for bit in range(8):
            in_row_order[bit] = ((entering_bytes & (1 << bit)) != 0).view(bit_of_each_byte)
        with f.range(0, self._config.block_rows // 64) as index:
            word = in_row_order.cast(U64)[index]
            first = tree * self._config.block_rows + index * 64
            self._count.value = append_set_bits(f, word, first, f.arguments.entering, self._count.value)

    def descend(self, reached: Pointer) -> None:
        """Take the listed rows to their leaves."""
        f = self._f
        args = f.arguments
        mask_bytes = self._config.mask_bytes
        block_rows = self._config.block_rows
        tail_roots = self._block.tail_roots
        nodes = self._block.tail_nodes
        with f.range(0, self._count.value) as entry:
            walker = args.entering[entry].to(U64)
            first_leaf = self._trees.at(walker / block_rows).first_leaf
            root = tail_roots[first_leaf + reached[walker].to(I64)]
            args.descending.at(entry).store(child=root, walker=walker.to(U32))

        with f.loop() as passes:
            passes.break_unless(self._count.value > 0)
            with f.each(args.descending, 0, self._count.value) as listed:
                walker = listed.load("walker").to(U64)
                node = nodes.at(listed.load("child").to(U32))
                row_byte = args.masks.plus_bytes(node.mask)[walker & (mask_bytes - 1)]
                goes_right = (row_byte.to(U64) >> ((walker / mask_bytes) & 7)) & 1
                listed.store(child=node.field("left")[goes_right])
            self._drop_arrivals(reached)

    def _drop_arrivals(self, reached: Pointer) -> None:
        """Keep only the walkers that are still at a split, and store the others' leaves in `reached`."""
        f = self._f
        whole_entries = f.arguments.descending.cast(U64)
        spare_walker = self._config.chunk_trees * self._config.block_rows
        whole_entries.fill(self._count.value, SPARE_WALKERS, spare_walker << 32 | 0xFFFFFFFF)
        kept_count = f.variable(0)
        with f.range(0, self._count.value, SPARE_WALKERS) as first:
            for whole_entry in [(whole_entries + first)[index] for index in range(SPARE_WALKERS)]:
                leaf = ~whole_entry.to(I32)
                reached[whole_entry >> 32] = leaf.to(reached.element)
                whole_entries[kept_count.value] = whole_entry
                kept_count.value += (leaf < 0).to(I64)
        self._count.value = kept_count.value


def _first_rows_mask(f: Function, config: KernelConfig, row_count: Value) -> Value:
    """Return the mask of a block's first rows. The others of a short block are padding."""
    byte = f.constant(range(config.mask_bytes), I16 * config.mask_bytes)
    bits = [(byte + bit * config.mask_bytes < row_count.to(I16)).to(U8) << bit for bit in range(8)]
    return union(bits).view(mask_type(config))
