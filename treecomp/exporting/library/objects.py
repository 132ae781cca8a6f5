"""Compile the objects that a library is linked from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from treecomp.compiler.llvm.attachments import Attachment, to_object_with
from treecomp.compiler.llvm.module import render
from treecomp.errors import UnsupportedModelError
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.emit_description import emit_description
from treecomp.exporting.library.emit_ensemble import EnsembleEmitter
from treecomp.exporting.library.emit_entries import emit_entries
from treecomp.exporting.module import object_file_name
from treecomp.exporting.standalone import Standalone, render_with_kernels
from treecomp.targets import Target

MOST_BYTES = 2_000_000_000  # Code reaches its tables by signed 32-bit offsets.


def object_names(library: Library) -> list[str]:
    stems = [f"lib{library.name}", *map(library.prefix, library.targets)]
    return [object_file_name(stem, library.targets[0]) for stem in stems]


def compile_objects(library: Library) -> Iterator[bytearray]:
    """Yield those of `object_names` in turn, since each may be large."""
    yield _exported_functions(library)
    total_bytes = 0
    for target in library.targets:
        content = _target_object(library, target)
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


def _target_object(library: Library, target: Target) -> bytearray:
    prefix = library.prefix(target)
    if not library.is_ensemble:
        [plan] = library.plans(target)
        return Standalone(prefix, plan, library.models[0], target, hidden=True).to_object()
    ensemble = EnsembleEmitter(library, target)
    entries = [ensemble.emit, ensemble.data.emit, ensemble.code.emit]
    text = render_with_kernels(prefix, ensemble.kernels.values(), entries, target, hidden=True)
    return to_object_with(text, target, [ensemble.data, ensemble.code])
