"""Compile the objects that a library is linked from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from treecomp.compiler.kernels import all_kernels, model_kernels
from treecomp.compiler.llvm.attachments import Attachment, to_object_with
from treecomp.compiler.llvm.module import Emitter, render
from treecomp.errors import UnsupportedModelError
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.emit_description import emit_description
from treecomp.exporting.library.emit_entries import emit_entries
from treecomp.exporting.library.emit_members import emit_convert
from treecomp.exporting.library.emit_routed import emit_routed_predictor
from treecomp.exporting.library.emit_tiles import emit_tile_predictors
from treecomp.exporting.library.plan_members import plan_ensemble
from treecomp.exporting.module import object_file_name
from treecomp.exporting.standalone import render_with_kernels, standalone_object
from treecomp.targets import Target

MOST_BYTES = 2_000_000_000  # Code reaches its tables by signed 32-bit offsets.
_ENSEMBLE_STAGES = "shared_ranks", "shared_masks", "ensemble"


def object_names(library: Library) -> list[str]:
    stems = [f"lib{library.name}", *map(library.prefix, library.targets)]
    return [object_file_name(stem, library.targets[0]) for stem in stems]


def compile_objects(library: Library) -> Iterator[bytearray]:
    """Yield those of `object_names` in turn, since each may be large."""
    yield _exported_functions(library)
    total_bytes = 0
    for target in library.targets:
        content = _ensemble_object(library, target) if library.is_ensemble else _model_object(library, target)
        total_bytes += len(content)
        if total_bytes > MOST_BYTES:
            raise UnsupportedModelError(
                f"{library.file_name} would have more than {MOST_BYTES:,} bytes, which code cannot reach. "
                "Export fewer targets or fewer members in one library."
            )
        yield content


def _exported_functions(library: Library) -> bytearray:
    baseline = replace(library.targets[0], features=frozenset())
    data = Attachment("treecomp.names")
    emitters = [partial(emit, library=library, data=data) for emit in (emit_description, emit_entries)]
    return to_object_with(render([*emitters, data.emit], baseline), baseline, [data])


def _model_object(library: Library, target: Target) -> bytearray:
    [plan] = library.plans(target)
    return standalone_object(library.prefix(target), plan, library.models[0].schema, target, hidden=True)


def _ensemble_object(library: Library, target: Target) -> bytearray:
    """However many members share a kernel, it is there once."""
    plan = plan_ensemble(library, target)
    prefix = library.prefix(target)
    stages = all_kernels(plan.configs[0])
    kernels = {kernel.name: kernel for config in plan.configs for kernel in model_kernels(config).values()}
    kernels |= {stages[stage].name: stages[stage] for stage in _ENSEMBLE_STAGES}
    names = {stage: stages[stage].name for stage in _ENSEMBLE_STAGES}
    entries: list[Emitter] = [
        partial(emit_convert, plan=plan),
        partial(emit_tile_predictors, prefix=prefix, plan=plan, kernels=names),
        partial(emit_routed_predictor, prefix=prefix, plan=plan),
        plan.data.emit,
        plan.code.emit,
    ]
    text = render_with_kernels(prefix, kernels.values(), entries, target, hidden=True)
    return to_object_with(text, target, [plan.data, plan.code])
