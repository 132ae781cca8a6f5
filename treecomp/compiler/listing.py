"""A model's tree code as assembly, with comments that let a reader find each tree and split."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from treecomp.compiler.binning.plan import plan_binning
from treecomp.compiler.block.plan_top import plan_tops, traversed_splits
from treecomp.compiler.block.plan_tree_code import plan_tree_code
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.machine.assembler import listing
from treecomp.compiler.nodes import reach_probabilities
from treecomp.compiler.tree_order import order_trees
from treecomp.forest import Forest, SplitKind


def list_tree_code(forest: Forest, config: KernelConfig) -> str:
    """Return assembly that assembles to the tree code of `make_plan`."""
    forest, tree_order, _ = order_trees(forest, config)
    mask_offset = plan_binning(forest, config).splits.mask * config.mask_bytes
    tops = plan_tops(forest, traversed_splits(forest, config, reach_probabilities(forest)))
    tree_code = plan_tree_code(forest, config, tops, mask_offset, tree_order)

    comments = defaultdict(list)
    for chunk, start in enumerate(tree_code.chunk_starts.tolist()):
        comments[start].append(f"chunk {chunk}: from masks to the planes of leaf numbers, in Gray code")
    for split, start, number in np.column_stack(
        [tops.splits, tree_code.split_starts, tops.right_leaf_number]
    ).tolist():
        tree = forest.split_tree[split]
        if split == forest.tree_start[tree]:
            comments[start].append(f"tree {tree}")
        comments[start].append(f"  between leaves {number - 1} and {number}: {_condition(forest, split)}")
    return listing(tree_code.operations, config.instruction_set, comments)


def _condition(forest: Forest, split: int) -> str:
    """Describe a split. Features go by index, since their names may hold anything."""
    if forest.kind[split] == SplitKind.CATEGORICAL:
        return f"the category of feature {forest.feature[split]}"
    if forest.kind[split] == SplitKind.COMBINATION:
        return f"a combination with feature {forest.feature[split]}"
    missing = "" if forest.default_left[split] else ", or missing"
    return f"feature {forest.feature[split]} > {forest.threshold[split]}{missing}"
