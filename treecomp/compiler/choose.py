"""Choose the kernels' configuration for a forest, a target and a task."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.block.plan_top import splits_in_top, tail_pays, traversed_splits
from treecomp.compiler.config import MAX_TOP_LEAVES, SHAP_TASKS, WIDEST_BLOCK_ROWS, KernelConfig, Lookup, Task
from treecomp.compiler.machine.assembler import InstructionSet
from treecomp.compiler.nodes import reach_probabilities
from treecomp.compiler.sparse.plan import takes_sparse_rows
from treecomp.compiler.tables import divide_up
from treecomp.compiler.walk.plan import compared_precision, walk_pays
from treecomp.forest import Array, Forest, Link, SplitKind, Summation
from treecomp.targets import Architecture, Target

Choice = TypeVar("Choice")

_LOOKUPS = {  # The best first, as in the next.
    "avx512f": Lookup.VPERMI2,
    "avx2": Lookup.PSHUFB256,
    "ssse3": Lookup.PSHUFB128,
    "neon": Lookup.NEON_TBL,
}
_WIDE_INSTRUCTION_SETS = {"avx512f": InstructionSet.AVX512, "avx2": InstructionSet.AVX2}
_BASELINE_INSTRUCTION_SETS = {
    Architecture.X86_64: InstructionSet.SSE2,
    Architecture.AARCH64: InstructionSet.NEON,
}
_FEWEST_SPLITS_FOR_A_TAIL = 32  # In smaller trees, leaving splits out never pays for finding their rows.
_MOST_LEAF_LANES = 8
_MOST_LEAVES_BY_OUTPUT = 64
_PERMUTED_OUTPUTS_PER_LOAD = 5  # So many take less time than loading one vector of outputs.
_FEWEST_WIDE_OUTPUTS = 12
_MOST_WIDE_TREES = 32  # The leaves of more stay in the cache only if they are added a few outputs at a time.


def choose_config(forest: Forest, target: Target, task: Task) -> KernelConfig:
    lookup = _best_for(target, _LOOKUPS, Lookup.LOADS)
    baseline = _BASELINE_INSTRUCTION_SETS[target.architecture]
    allows_nan = forest.schema.refuses_missing_values and task == "leaves"  # As the trainer's `apply` does.
    config = KernelConfig(
        task=task,
        precision=forest.sum_precision,
        link=forest.link if task == "scores" else Link.IDENTITY,
        summation=Summation.MARGIN_FIRST if task == "leaves" else forest.summation,
        block_rows=WIDEST_BLOCK_ROWS if lookup is Lookup.VPERMI2 else 256,
        instruction_set=_best_for(target, _WIDE_INSTRUCTION_SETS, baseline),
        lookup=lookup,
        leaf_lanes=_leaf_lanes(forest, lookup) if task == "scores" else 1,
        wide_leaves=task == "scores" and _has_few_wide_leaves(forest),
        categorical=bool((forest.kind == SplitKind.CATEGORICAL).any()),
        combinations=forest.combination_count > 0,
        linear=forest.is_linear and task == "scores",
        refuses_values=len(forest.refusals.feature) > 0 and not allows_nan,
        sparse=takes_sparse_rows(forest),
    )
    if task in SHAP_TASKS:  # SHAP traverses no rows.
        return config
    if forest.is_symmetric:
        leaves = 1 << forest.depth
        return _with_leaf_layout(
            replace(config, symmetric=True, top_leaves=leaves, tree_leaves=leaves), forest
        )
    reach_probability = reach_probabilities(forest)
    walked = replace(config, walk=compared_precision(forest), sparse=False)
    if walk_pays(forest, reach_probability, config.block_rows):  # This spares the largest forests the rest.
        return walked
    masked = _with_traversal(config, forest, reach_probability)
    if masked.has_tail and not masked.sparse:
        tail_reach = reach_probability[~traversed_splits(forest, masked, reach_probability)].sum()
        if walk_pays(forest, reach_probability, config.block_rows, costs.UNCACHED_TAIL_SPLIT * tail_reach):
            return walked
    return _with_leaf_layout(masked, forest)


def _best_for(target: Target, by_feature: dict[str, Choice], otherwise: Choice) -> Choice:
    return next((best for feature, best in by_feature.items() if feature in target.features), otherwise)


def _leaf_lanes(forest: Forest, lookup: Lookup) -> int:
    """Return how many outputs are added at once: several only if each leaf has a value for every output."""
    if forest.leaf_width < forest.output_count:
        return 1
    vector_bytes = 64 if lookup is Lookup.VPERMI2 else 32
    most_lanes = min(_MOST_LEAF_LANES, vector_bytes // np.dtype(forest.sum_precision).itemsize)
    return min(_power_of_two_from(forest.leaf_width), most_lanes)


def _with_leaf_layout(config: KernelConfig, forest: Forest) -> KernelConfig:
    """Look vector leaves up output by output, where permutes do that sooner than loads of whole vectors."""
    can_permute = config.lookup is Lookup.VPERMI2 and config.tree_leaves <= _MOST_LEAVES_BY_OUTPUT
    if not can_permute or config.leaf_lanes == 1 or config.wide_leaves:
        return config
    vector_count = divide_up(forest.leaf_width, config.leaf_lanes)
    return replace(config, leaves_by_output=forest.leaf_width <= _PERMUTED_OUTPUTS_PER_LOAD * vector_count)


def _has_few_wide_leaves(forest: Forest) -> bool:
    """Return whether a row's result is just the mean of a few leaves, each with a value for many outputs."""
    return (
        forest.summation is Summation.MEAN
        and forest.link is Link.IDENTITY
        and not forest.averaged
        and forest.sum_precision == "float64"
        and forest.leaf_width == forest.output_count >= _FEWEST_WIDE_OUTPUTS
        and forest.tree_count == forest.iteration_count <= _MOST_WIDE_TREES
    )


def _with_traversal(config: KernelConfig, forest: Forest, reach_probability: Array) -> KernelConfig:
    most_splits = int(np.diff(forest.tree_start).max(initial=0))
    tree_leaves = max(2, _power_of_two_from(most_splits + 1))
    if most_splits >= _FEWEST_SPLITS_FOR_A_TAIL:
        in_top = splits_in_top(forest, reach_probability, config.block_rows, MAX_TOP_LEAVES)
        if tree_leaves > MAX_TOP_LEAVES or tail_pays(forest, reach_probability, in_top, config.block_rows):
            top_leaves = _power_of_two_from(int(np.bincount(forest.split_tree[in_top]).max()) + 1)
            return replace(config, top_leaves=top_leaves, tree_leaves=tree_leaves, has_tail=True)
    return replace(config, top_leaves=tree_leaves, tree_leaves=tree_leaves)


def _power_of_two_from(number: int) -> int:
    """Return the least power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()
