"""Plan the block kernel: the tree code of the trees' tops, the nodes of their tails, and their leaves."""

from __future__ import annotations

import numpy as np

from treecomp.compiler import costs
from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.block.plan_leaves import arrange_leaves
from treecomp.compiler.block.plan_tiles import blocks_per_tile
from treecomp.compiler.block.plan_top import Tops, plan_tops
from treecomp.compiler.block.plan_tree_code import plan_tree_code
from treecomp.compiler.block.tables import CHUNK, TAIL_NODE, TREE, BlockTables
from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.llvm.types import F64
from treecomp.compiler.machine.assembler import assemble
from treecomp.compiler.nodes import by_tree_and_bit
from treecomp.compiler.tables import divide_up, records, require_room
from treecomp.forest import Array, Forest, starts

NO_TREE_CODE = np.zeros(0, np.uint8)
_MOST_FETCHED_LEAVES = 1024  # Of a tree. A block would meet only some of a larger one's.


def plan_block(
    forest: Forest, config: KernelConfig, mask: Array, in_top: Array, leaf_contents: Array, tree_order: Array
) -> tuple[BlockTables, Array]:
    """Return the tables and the tree code. `mask` is per split, and `leaf_contents` is [leaf][output].

    `tree_order` lists the trees as the kernels take them.
    """
    mask_offset = mask * config.mask_bytes
    leaf_room = np.diff(forest.leaf_start).clip(min=config.leaf_table_size)
    first_leaf = starts(leaf_room[tree_order])[np.argsort(tree_order)]
    leaves = np.zeros((leaf_room.sum(), leaf_contents.shape[1]), leaf_contents.dtype)
    trees = records(TREE, forest.tree_count, first_leaf=first_leaf)

    chunks = records(CHUNK, divide_up(forest.tree_count, config.chunk_trees) + 1)
    if len(leaves) * config.block_leaf_lanes <= _MOST_FETCHED_LEAVES * forest.tree_count:
        chunks["first_leaf"] = np.append(first_leaf[tree_order][:: config.chunk_trees], len(leaves))

    def tables(**of_this_kind: Array) -> BlockTables:
        code_bytes = int(chunks["code_offset"][-1])
        return BlockTables(
            tree_count=forest.tree_count,
            leaf_count=len(leaves),
            is_fetched_ahead=code_bytes + leaves.nbytes > costs.SECOND_LEVEL_CACHE_BYTES,
            is_fetched_slowly=code_bytes + leaves.nbytes > costs.LAST_LEVEL_CACHE_BYTES,
            most_tile_blocks=blocks_per_tile(code_bytes, leaves.nbytes, _kept_bytes(forest, config, mask)),
            chunks=chunks,
            trees=trees[tree_order],
            leaves=arrange_leaves(leaves, config),
            **of_this_kind,
        )

    if config.symmetric:
        by_tree = np.split(leaf_contents, forest.leaf_start[1:-1])
        for first, tree_leaves in zip(first_leaf, by_tree, strict=True):
            leaves[first : first + len(tree_leaves)] = tree_leaves
        bit_masks = by_tree_and_bit(forest, mask_offset, padding=0)  # Mask 0 is empty.
        return tables(bit_masks=bit_masks[tree_order]), NO_TREE_CODE

    tops = plan_tops(forest, in_top)
    tree_code = plan_tree_code(forest, config, tops, mask_offset, tree_order)
    code = assemble(tree_code.operations, config.instruction_set)
    require_room(code.content.size)
    chunks["code_offset"] = np.append(code.starts[tree_code.chunk_starts], code.content.size)

    leaf_index = first_leaf[forest.node_tree] + tops.leaf_number
    leaves[leaf_index[forest.split_count :]] = leaf_contents
    tail_nodes, as_child = _plan_tails(forest, tops, np.flatnonzero(~in_top), mask_offset)
    tail_roots = np.zeros(len(leaves) if config.has_tail else 0, np.int64)
    tail_roots[leaf_index[tops.open_leaves]] = as_child[tops.open_leaves]
    trees["open_inversion"][tops.starts_open] = -1
    return tables(tail_roots=tail_roots, tail_nodes=tail_nodes), code.content


def block_cycles(
    forest: Forest,
    config: KernelConfig,
    binning: Binning,
    reach_probability: Array,
    in_top: Array,
    channel_count: int | None = None,
) -> costs.BlockCycles:
    """Estimate a block's cycles. `channel_count` counts the channels that are binned; by default, all."""
    if channel_count is None:
        channel_count = len(binning.numeric.channels) + binning.categorical.channel_count
    split_count = 0 if config.symmetric else int(in_top.sum())
    per_tree = costs.TRAVERSED_PLANE * config.planes_per_tree + costs.TAIL_TREE * config.has_tail
    set_count = binning.mask_count - binning.first_set_mask
    per_block = (
        costs.TRAVERSED_SPLIT * split_count
        + per_tree * forest.tree_count
        + (costs.NUMERIC_MASK * binning.first_set_mask + costs.SET_MASK * set_count) * config.mask_bytes
        + costs.NIBBLE_MASKS * channel_count
    )
    code_bytes = costs.SPLIT_BYTES * split_count
    leaf_count = max(forest.leaf_count, forest.tree_count * config.leaf_table_size)
    lookups_per_tree = forest.leaf_width if config.leaves_by_output else 1
    leaf_bytes = leaf_count * lookups_per_tree * config.block_leaf_lanes * np.dtype(config.precision).itemsize
    if code_bytes + leaf_bytes > costs.SECOND_LEVEL_CACHE_BYTES:
        per_block += costs.FETCHED_LEAF_BYTE * leaf_bytes
    is_slow = code_bytes + leaf_bytes > costs.LAST_LEVEL_CACHE_BYTES
    fetched_split = costs.SLOWLY_FETCHED_SPLIT if is_slow else costs.FETCHED_SPLIT
    fetching = fetched_split * max(split_count - costs.MOST_CACHED_SPLITS, 0)
    tile_blocks = blocks_per_tile(code_bytes, leaf_bytes, _kept_bytes(forest, config, binning.splits.mask))

    has_permutes = config.lookup is Lookup.VPERMI2
    per_row = (
        costs.batch_finishing_cycles(forest, config)
        + (costs.PERMUTED_SEARCH if has_permutes else costs.OTHER_SEARCH) * channel_count
        + costs.COMBINATION * forest.combination_count
        + _leaf_cycles(config) * lookups_per_tree * forest.tree_count
        + costs.TAIL_SPLIT * reach_probability[~in_top].sum()
    )
    if config.has_narrow_registers:
        per_block *= costs.NARROW_FACTOR
        per_row *= costs.NARROW_FACTOR
    return costs.BlockCycles(per_block + fetching, per_block + fetching / tile_blocks, per_row)


def _leaf_cycles(config: KernelConfig) -> float:
    """Estimate the cycles to add one tree's leaf to one row's sum."""
    if config.leaf_lookup in (Lookup.LOADS, Lookup.BLEND):
        return costs.LOADED_LEAF if config.leaf_lookup is Lookup.LOADS else costs.BLENDED_LEAF
    least, per_entry = costs.PERMUTED_LEAF if config.lookup is Lookup.VPERMI2 else costs.SHUFFLED_LEAF
    return (least + per_entry * config.leaf_table_size) * np.dtype(config.precision).itemsize / F64.itemsize


def _kept_bytes(forest: Forest, config: KernelConfig, mask: Array) -> int:
    """Return about what a block keeps from chunk to chunk: its masks and sums, and linear leaves' columns."""
    value_count = forest.output_count + (len(forest.used_features) if config.linear else 0)
    return int(mask.max(initial=0)) * config.mask_bytes + value_count * config.block_rows * F64.itemsize


def _plan_tails(forest: Forest, tops: Tops, tail: Array, mask_offset: Array) -> tuple[Array, Array]:
    """Return the nodes of the splits in `tail`, and what stands for each node of the forest as a child."""
    as_child = ~tops.leaf_number
    as_child[tail] = np.arange(len(tail))
    left, right = as_child[forest.children[tail]].T
    return records(TAIL_NODE, len(tail), mask=mask_offset[tail], left=left, right=right), as_child
