"""Find one row's leaf in each symmetric tree. Each split gives one bit of the leaf's number.

key wanted  x0 x1 x0      found  2 0 2      rank  1 0 0      leaf number  0b101
"""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.types import U8, U32
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.row.emit_simd_top import SimdTop
from treecomp.compiler.row.tables import STEPS_PER_GROUP, TREES_PER_VECTOR, RowTables, SimdTopTables
from treecomp.compiler.table_view import TableView


def number_leaves(f: Function, config: KernelConfig, first_tree: Value, end_tree: Value) -> None:
    """Fill `node_of_tree`, in a function with the parameters of SCORE_ROW."""
    if not config.key_chunk_size or config.symmetric_depth > STEPS_PER_GROUP:
        _tree_by_tree(f, config, first_tree, end_tree)
        return
    with f.if_else(TableView(f.arguments.tables, SimdTopTables).step_group_count > 0) as (together, singly):
        with together:
            _many_trees_at_once(f, config, first_tree, end_tree)
        with singly:
            _tree_by_tree(f, config, first_tree, end_tree)


def _many_trees_at_once(f: Function, config: KernelConfig, first_tree: Value, end_tree: Value) -> None:
    args = f.arguments
    top = SimdTop(f, config)
    first_leaves = TableView(args.tables, RowTables).first_leaves
    with f.range(first_tree & -TREES_PER_VECTOR, end_tree, TREES_PER_VECTOR) as tree:
        numbers = top.leaf_numbers(tree / TREES_PER_VECTOR)
        args.node_of_tree.store_vector(tree, first_leaves.load_vector(tree, TREES_PER_VECTOR) + numbers)


def _tree_by_tree(f: Function, config: KernelConfig, first_tree: Value, end_tree: Value) -> None:
    args = f.arguments
    row = TableView(args.tables, RowTables)
    bit_tests = row.bit_tests
    first_leaves = row.first_leaves
    with f.range(first_tree, end_tree) as tree:
        number = f.constant(0, U32)
        for bit in reversed(range(config.symmetric_depth)):
            test = bit_tests[tree * config.symmetric_depth + bit]
            number = number * 2 + (args.keys[test >> 8] > test.to(U8)).to(U32)
        args.node_of_tree[tree] = first_leaves[tree] + number
