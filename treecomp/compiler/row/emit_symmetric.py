"""Find one row's leaf in each symmetric tree of a chunk. Each split gives one bit of the leaf's number.

key wanted  x0 x1 x0      found  2 0 2      rank  1 0 0      leaf number  0b101
"""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import I64, U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit_simd_top import SimdTop
from treecomp.compiler.row.tables import RowBinTables, RowTables, SimdTopTables
from treecomp.compiler.table_view import TableView


def number_leaves(
    f: Function,
    config: KernelConfig,
    top: SimdTop | None,
    row: Value,
    first_tree: Value,
    end_tree: Value,
    nodes: Pointer,
) -> None:
    """Store the row's node in `nodes[tree]`, in a function with the parameters of SCORE_ROWS."""
    if top is None:
        _tree_by_tree(f, config, row, first_tree, end_tree, nodes)
        return
    tables = f.arguments.tables
    lanes = config.trees_per_vector
    first_leaves = TableView(tables, RowTables).first_leaves
    with f.if_else(TableView(tables, SimdTopTables).step_group_count > 0) as (together, singly):
        with together, f.range(first_tree, end_tree, lanes) as tree:
            numbers = top.leaf_numbers((tree.to(U32) / lanes).to(I64), row)
            nodes.store_vector(tree, first_leaves.load_vector(tree, lanes) + numbers)
        with singly:
            _tree_by_tree(f, config, row, first_tree, end_tree, nodes)


def _tree_by_tree(
    f: Function, config: KernelConfig, row: Value, first_tree: Value, end_tree: Value, nodes: Pointer
) -> None:
    args = f.arguments
    keys = args.keys + row * TableView(args.tables, RowBinTables).key_stride
    bit_tests = TableView(args.tables, RowTables).bit_tests
    first_leaves = TableView(args.tables, RowTables).first_leaves
    with f.range(first_tree, end_tree) as tree:
        number = f.constant(0, U32)
        for bit in reversed(range(config.symmetric_depth)):
            test = bit_tests[tree * config.symmetric_depth + bit]
            number = number * 2 + (keys[test >> 8] > test.to(U8)).to(U32)
        nodes[tree] = first_leaves[tree] + number
