"""Compile the kernels of a configuration. Models share them, so each has a cache entry of its own."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Any

from treecomp.artifact.container import Buffer
from treecomp.cache.disk import Cache
from treecomp.cache.keys import entry_key
from treecomp.compiler import KernelConfig
from treecomp.compiler.objects import ObjectFile, Objects
from treecomp.process.heap import trim_heap
from treecomp.targets import Target

if TYPE_CHECKING:
    from treecomp.compiler.kernels import Kernel

_in_memory: dict[tuple[str, Target], ObjectFile] = {}


def compile_kernels(config: KernelConfig, target: Target, cache: Cache) -> Objects:
    # Imported here, so that a process which only loads artifacts never loads the IR builder.
    from treecomp.compiler.kernels import all_kernels

    known_count = len(_in_memory)
    is_first_model = known_count == 0
    kernels = all_kernels(config)
    objects = {stage: _compile(kernel, target, cache, is_first_model) for stage, kernel in kernels.items()}
    if len(_in_memory) > known_count:
        trim_heap()  # LLVM leaves some megabytes free.
    return objects


def _compile(kernel: Kernel, target: Target, cache: Cache, is_first_model: bool) -> ObjectFile:
    def make_entry() -> tuple[dict[str, Any], list[Buffer]]:
        about = {"kind": "kernel", "name": kernel.name, "target": target.name}
        content = kernel.to_object(target)
        # llvmlite's IR is cyclic garbage. The first model needs every kernel, and would pile up 12 MB of it.
        if is_first_model:
            gc.collect()
        return {"about": about}, [content]

    if (kernel.name, target) not in _in_memory:
        entry, _ = cache.get_or_build(entry_key({"kernel": kernel.name}, target, None), make_entry)
        _in_memory[kernel.name, target] = ObjectFile(kernel.name, entry.blobs[0].tobytes())
    return _in_memory[kernel.name, target]
