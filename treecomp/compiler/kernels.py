"""Which kernels a configuration needs. Each is its own object, named after all that its code depends on.

A name such as `treecomp_gather_block_rows256` is the kernel's key in the cache and in memory, so
models that agree on those fields share one copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache, partial

from treecomp.compiler.background.emit import emit_background
from treecomp.compiler.binning.emit_bins import emit_bins
from treecomp.compiler.binning.emit_categorical import emit_categorical
from treecomp.compiler.binning.emit_gather import emit_gather
from treecomp.compiler.binning.emit_masks import emit_masks
from treecomp.compiler.block.emit_leaf_numbers import emit_leaf_numbers
from treecomp.compiler.block.emit_sums import emit_sum
from treecomp.compiler.block.emit_traverse import emit_traverse
from treecomp.compiler.combinations.emit import emit_combination_keys, emit_combination_masks
from treecomp.compiler.config import SHAP_TASKS, KernelConfig
from treecomp.compiler.driver.emit import emit_driver
from treecomp.compiler.ensemble.emit import emit_ensemble
from treecomp.compiler.ensemble.emit_keys import emit_shared_keys
from treecomp.compiler.ensemble.emit_masks import emit_shared_masks
from treecomp.compiler.ensemble.emit_ranks import emit_shared_ranks
from treecomp.compiler.llvm.backend import to_object
from treecomp.compiler.llvm.module import Emitter, emit_writable_word, render
from treecomp.compiler.python.emit_entry import emit_ensemble_entry, emit_python_entry
from treecomp.compiler.python.emit_readers import emit_readers
from treecomp.compiler.row.emit import emit_row
from treecomp.compiler.row.emit_bins import emit_row_keys
from treecomp.compiler.scores.emit_link_functions import emit_link
from treecomp.compiler.shap.emit import emit_explain
from treecomp.compiler.sparse.emit_keys import emit_sparse_keys
from treecomp.compiler.sparse.emit_masks import emit_sparse_masks
from treecomp.compiler.threads.emit import emit_threads
from treecomp.compiler.walk.emit import emit_walk
from treecomp.compiler.walk.emit_keys import emit_walk_keys
from treecomp.targets import Target


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    emit: Emitter

    def to_object(self, target: Target) -> bytes:
        return to_object(render([self.emit, emit_writable_word], target), target)


def model_kernels(config: KernelConfig) -> dict[str, Kernel]:
    """Return the model's kernels by stage. Each calls only those before it, and the driver is the last."""
    kernel = partial(_kernel, config)
    stages = {"gather": kernel(emit_gather, ["block_rows"])}
    if config.walk:
        stages["walk_keys"] = kernel(emit_walk_keys, ["block_rows", "walk"])
        stages["walk"] = kernel(emit_walk, ["block_rows", "walk", "finds_leaves", "precision"])
    else:
        stages |= _mask_kernels(config)
    if config.task == "scores":
        stages["link"] = kernel(emit_link, ["precision", "link"])
    all_fields = [field.name for field in fields(config)]
    return stages | {"driver": kernel(emit_driver, all_fields, callees=_names(stages))}


def _mask_kernels(config: KernelConfig) -> dict[str, Kernel]:
    """Return the kernels that make masks and use them, and the row kernel."""
    kernel = partial(_kernel, config)
    stages = {
        "bins": kernel(emit_bins, ["block_rows", "lookup"]),
        "masks": kernel(emit_masks, ["block_rows"]),
    }
    if config.categorical:
        stages["categorical"] = kernel(emit_categorical, ["block_rows"])
    if config.combinations:
        stages["combination_masks"] = kernel(emit_combination_masks, ["block_rows"])
    if config.sparse:
        stages["sparse_masks"] = kernel(
            emit_sparse_masks, ["block_rows", "lookup", "categorical"], callees=_names(stages)
        )
    if config.task in SHAP_TASKS:
        emit = emit_background if config.task == "background" else emit_explain
        stages["explain"] = kernel(emit, ["task", "block_rows", "precision", "summation"])
    else:
        trees = ["symmetric", "top_leaves", "has_tail", "leaf_number_bits", "chunk_trees"]
        stages["traverse"] = kernel(emit_traverse, ["block_rows", "instruction_set", *trees])
    if config.finds_leaves:
        stages["leaf_numbers"] = kernel(emit_leaf_numbers, ["block_rows", "leaf_number_bits"])
    elif config.task == "scores":
        leaf_layout = ["leaf_number_bits", "leaf_lanes", "leaves_by_output", "leaf_lookup", "leaf_table_size"]
        stages["sum"] = kernel(emit_sum, ["block_rows", "precision", "linear", *leaf_layout])
    if config.task == "scores":
        stages["row_keys"] = kernel(emit_row_keys, ["categorical", "symmetric"])
        stages["row"] = kernel(
            emit_row,
            ["precision", "lookup", "categorical", "linear", "leaf_lanes", "symmetric", "symmetric_depth"],
        )
        if config.combinations:
            stages["combination_keys"] = kernel(emit_combination_keys, [])
        if config.sparse:
            stages["sparse_keys"] = kernel(emit_sparse_keys, [])
    return stages


@lru_cache(maxsize=64)  # Each of a thousand members asks.
def all_kernels(config: KernelConfig) -> Mapping[str, Kernel]:
    """Return the model's kernels, and those that call it on threads, from Python and in an ensemble."""
    stages = model_kernels(config)
    if config.task != "leaves":
        stages["entry"] = _kernel(config, emit_python_entry, [])
    stages["threads"] = _kernel(config, emit_threads, [])  # From here on, stages are deferred.
    if config.task == "scores":
        stages["entry_ensemble"] = _kernel(config, emit_ensemble_entry, [])
        stages["shared_ranks"] = _kernel(config, emit_shared_ranks, ["block_rows", "has_narrow_registers"])
        stages["shared_masks"] = _kernel(config, emit_shared_masks, ["block_rows"])
        stages["shared_keys"] = _kernel(config, emit_shared_keys, ["has_narrow_registers"])
        stages["ensemble"] = _kernel(config, emit_ensemble, ["block_rows"], callees=_names(stages))
        stages["readers"] = _kernel(config, emit_readers, [])  # Last, so that no other stage waits for it.
    return stages


def _names(stages: dict[str, Kernel]) -> dict[str, str]:
    return {stage: kernel.name for stage, kernel in stages.items()}


def _kernel(
    config: KernelConfig, emit: Callable[..., None], depends_on: Iterable[str], **options: object
) -> Kernel:
    words = ["treecomp", emit.__name__.removeprefix("emit_")]
    for field in depends_on:
        match getattr(config, field):
            case str(text):
                words.append(text)
            case True:
                words.append(field)
            case int(number) if number:
                words.append(f"{field}{number}")
    name = "_".join(words)
    return Kernel(name, partial(emit, name=name, config=config, **options))
