"""Store the trainer's own number of each leaf that a chunk of trees gave, row by row.

trainer's numbers  4 0 7      reached  0 2 1 0 2      one column of the result  4 7 0 4 7
"""

from __future__ import annotations

from treecomp.compiler.block.emit_traverse import leaf_number_type
from treecomp.compiler.block.tables import TREE, BlockTables
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, POINTER, U32, PointerTo
from treecomp.compiler.table_view import TableView

LEAF_NUMBERS = Signature(
    tables=POINTER,
    trees=PointerTo(TREE),
    tree_count=I64,
    reached=POINTER,
    row_count=I64,
    out=PointerTo(U32),  # The bits are copied, be they of an int32 or a float32.
    out_width=I64,
)


@defines(LEAF_NUMBERS)
def emit_leaf_numbers(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    reached = args.reached.cast(leaf_number_type(config))
    trainers_numbers = TableView(args.tables, BlockTables).leaves.cast(U32)
    with f.range(0, args.row_count) as row:
        row_out = args.out + row * args.out_width
        with f.range(0, args.tree_count) as tree:
            first_leaf = args.trees.at(tree).first_leaf
            row_out[tree] = (trainers_numbers + first_leaf)[reached[tree * config.block_rows + row]]
