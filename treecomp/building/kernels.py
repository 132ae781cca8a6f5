"""The kernels that models share. Each has a cache entry of its own, and one copy in a process.

A model's entry only names its kernels. One that has gone is compiled again from the model's configuration.
"""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from treecomp.artifact.container import Buffer
from treecomp.artifact.encoding import Json, decode
from treecomp.artifact.stored_model import Origin, StoredModel, TargetCode
from treecomp.cache.disk import Cache, key_digest
from treecomp.cache.keys import Key, entry_key
from treecomp.compiler import KernelConfig
from treecomp.compiler.objects import ObjectFile, Objects
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.heap import trim_heap
from treecomp.process.stack import on_large_stack
from treecomp.targets import Target

if TYPE_CHECKING:
    from treecomp.compiler.kernels import Kernel

KernelFiles = dict[tuple[str, Target], ObjectFile]  # By symbol and target.

_SMALL_KERNEL_BYTES = 7000  # The IR of such a kernel is mostly young objects, which are quick to collect.

_in_memory: KernelFiles = {}


@on_large_stack
@in_default_float_mode
def compile_kernels(config: KernelConfig, target: Target, cache: Cache) -> Objects:
    # Imported here, so that a process which only loads artifacts or entries never loads the IR builder.
    from treecomp.compiler.kernels import all_kernels

    is_first_model = not _in_memory
    kernels = all_kernels(config)
    absent = [kernel for kernel in kernels.values() if (kernel.name, target) not in _in_memory]
    # Processes that start together each take their own order, and so share the work through the cache.
    absent.sort(key=lambda kernel: hash((os.getpid(), kernel.name)))
    for kernel in absent:
        _compile(kernel, target, cache, is_first_model)
    if absent:
        trim_heap()  # LLVM leaves some megabytes free.
    return {stage: _in_memory[kernel.name, target] for stage, kernel in kernels.items()}


def decode_with_kernels(header: Json, blobs: Sequence[Buffer], origin: Origin, cache: Cache) -> StoredModel:
    """Return the one model that was encoded without its objects, complete with those."""
    model = decode(header, blobs, origin, "A cache entry", with_objects=False)[0]
    return replace(model, code=tuple(_with_kernels(code, cache) for code in model.code))


def renew_kernels(code: TargetCode, cache: Cache) -> None:
    """Mark a model's kernels as used after its entry, so that eviction takes the model before them.

    It also stores those that this process has and the folder lacks.
    """
    by_digest = {_digest(file.symbol, code.target): file for file in code.objects.values()}
    for digest in cache.renew(by_digest):
        file = by_digest[digest]
        cache.get_or_build(_key(file.symbol, code.target), functools.partial(_entry, file, code.target))


def adopt_kernels(files: KernelFiles) -> None:
    """Keep kernels that another process compiled. It must run the same release."""
    for name, file in files.items():
        _in_memory.setdefault(name, file)


def _with_kernels(code: TargetCode, cache: Cache) -> TargetCode:
    objects = {}
    for stage, (symbol, _) in code.objects.items():
        file = _find(symbol, code.target, cache)
        if file is None:
            return replace(
                code, objects=compile_kernels(code.plan.config, code.target, cache), origin="compiled"
            )
        objects[stage] = file
    return replace(code, objects=_shared_objects(tuple(objects.items())))


@functools.cache
def _shared_objects(stages: tuple[tuple[str, ObjectFile], ...]) -> Objects:
    """Return one dict for all the models of a configuration."""
    return dict(stages)


def _find(symbol: str, target: Target, cache: Cache) -> ObjectFile | None:
    file = _in_memory.get((symbol, target))
    if file is None and (entry := cache.get(_key(symbol, target))):
        file = _in_memory.setdefault((symbol, target), ObjectFile(symbol, entry.blobs[0].tobytes()))
    return file


def _compile(kernel: Kernel, target: Target, cache: Cache, is_first_model: bool) -> None:
    def make_entry() -> tuple[Json, list[Buffer]]:
        file = ObjectFile(kernel.name, kernel.to_object(target))
        # llvmlite's IR is cyclic garbage. The first model needs every kernel, and would pile up 12 MB of it.
        if is_first_model:
            gc.collect(generation=1 if len(file.content) < _SMALL_KERNEL_BYTES else 2)
        return _entry(file, target)

    entry, _ = cache.get_or_build(_key(kernel.name, target), make_entry)
    _in_memory.setdefault((kernel.name, target), ObjectFile(kernel.name, entry.blobs[0].tobytes()))


def _entry(file: ObjectFile, target: Target) -> tuple[Json, list[Buffer]]:
    return {"about": {"kind": "kernel", "name": file.symbol, "target": target.name}}, [file.content]


def _key(symbol: str, target: Target) -> Key:
    return entry_key({"kernel": symbol}, target, None)


@functools.cache
def _digest(symbol: str, target: Target) -> str:
    return key_digest(_key(symbol, target))
