"""From the conditions' masks to the leaf that each row reaches in each tree of a chunk.

The chunk's tree code gives the planes of the leaf numbers in Gray code. A bit of the plain number is the XOR
of that plane and all higher ones, and a transpose then gives a byte for each row:

    Gray code   0 1 1 0 1      plain   0 0 1 0 0
                0 1 0 0 1              0 1 0 0 1      leaf numbers  0 2 1 0 2

A symmetric tree has no tree code: the masks of its splits are the plain planes.
"""

from __future__ import annotations

from itertools import accumulate
from operator import xor

from treecomp.compiler.block.emit_descend import LISTED_WALKER, SPARE_WALKERS, TailDescent
from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.scratch import Arrays
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, POINTER, U8, U16, PointerTo, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import BITS_LISTED_AT_ONCE, mask_type, transpose
from treecomp.compiler.table_view import TableView

TRAVERSE = Signature(
    tables=POINTER,
    tree_code=POINTER,
    chunk=I64,
    masks=POINTER,
    row_count=I64,
    reached=PointerTo(U8, no_alias=True),  # The result: leaf numbers, as [tree][row of the block].
    planes=POINTER,
    entering=PointerTo(U16, no_alias=True),  # Like the next, for `TailDescent`.
    descending=PointerTo(LISTED_WALKER, no_alias=True),
)

_SHORT_BLOCK_VECTORS = 2


def leaf_number_type(config: KernelConfig) -> Type:
    return Type("u", config.leaf_number_bits)


def traversal_scratch(config: KernelConfig) -> Arrays:
    """Return the arrays that the caller allocates, by the names of their parameters."""
    reached_count = config.chunk_trees * config.block_rows
    return {
        "reached": (leaf_number_type(config), reached_count + 1),  # And one for the spare walker.
        "planes": (mask_type(config), config.chunk_trees * config.planes_per_tree),
        "entering": (U16, reached_count + BITS_LISTED_AT_ONCE if config.has_tail else 0),
        "descending": (LISTED_WALKER, reached_count + SPARE_WALKERS if config.has_tail else 0),
    }


@defines(TRAVERSE)
def emit_traverse(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    block = TableView(args.tables, BlockTables)
    if not config.symmetric:
        chunk_code = args.tree_code + block.chunks.at(args.chunk).code_offset
        for offset in range(0, config.mask_bytes, config.instruction_set.vector_bytes):
            f.call_as_on_unix(chunk_code.address(), args.masks + offset, args.planes + offset)

    first_tree = args.chunk * config.chunk_trees
    planes = args.planes.cast(mask_type(config))
    reached = args.reached.cast(leaf_number_type(config))
    tree_count = (block.tree_count - first_tree).at_most(config.chunk_trees)

    def planes_of(tree: Value) -> list[Value]:
        bits = range(config.top_bits)
        if config.symmetric:
            offsets = block.bit_masks + (first_tree + tree) * config.top_bits
            return [(args.masks + offsets[bit]).cast(mask_type(config))[0] for bit in bits]
        gray_code = planes + tree * config.planes_per_tree
        return list(accumulate((gray_code[bit] for bit in reversed(bits)), xor))[::-1]

    # LLVM drops the part of the transpose whose results a short block does not store.
    is_short = args.row_count <= _SHORT_BLOCK_VECTORS * config.mask_bytes
    for vector_count in f.either(is_short, _SHORT_BLOCK_VECTORS, config.block_rows // config.mask_bytes):
        with f.range(0, tree_count) as tree:
            numbers = _leaf_numbers(config, planes_of(tree))
            for index in range(vector_count):
                (reached + tree * config.block_rows).store_vector(index * config.mask_bytes, numbers[index])
    if config.has_tail:
        tails = TailDescent(f, config, block, block.trees + first_tree)
        with f.range(0, tree_count) as tree:
            tails.collect(tree, planes[tree * config.planes_per_tree + config.top_bits])
        tails.descend(reached)


def _leaf_numbers(config: KernelConfig, planes: list[Value]) -> list[Value]:
    """Return vectors of `mask_bytes` rows."""
    numbers = _as_bytes(config, planes[:8])
    if planes[8:]:
        bytes_ = zip(numbers, _as_bytes(config, planes[8:]), strict=True)
        numbers = [low.to(U16) | high.to(U16) << 8 for low, high in bytes_]
    return [each.to(leaf_number_type(config)) for each in numbers]


def _as_bytes(config: KernelConfig, planes: list[Value]) -> list[Value]:
    return [bits.view(U8 * config.mask_bytes) for bits in transpose(planes)]
