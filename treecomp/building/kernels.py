"""The kernels that models share. Each has a cache entry of its own, and one copy in a process.

A model's entry only names its kernels. One that has gone is compiled again from the model's configuration.
Those for threads, ensembles and readers are *deferred*: compiled only when they are first linked or saved.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING

from treecomp.artifact.container import Buffer
from treecomp.artifact.encoding import Json, decode
from treecomp.artifact.stored_model import Origin, StoredModel, TargetCode
from treecomp.cache.disk import Cache, key_digest
from treecomp.cache.keys import Key, entry_key
from treecomp.compiler import KernelConfig
from treecomp.compiler.objects import FIRST_DEFERRED_STAGE, Code, ObjectFile, Objects
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.forks import cached_property
from treecomp.process.heap import trim_heap
from treecomp.process.stack import on_large_stack
from treecomp.targets import Target

if TYPE_CHECKING:
    from treecomp.compiler.kernels import Kernel

KernelFiles = dict[tuple[str, Target], ObjectFile]  # By symbol and target.

_in_memory: KernelFiles = {}


@dataclass(frozen=True, eq=False)
class _DeferredKernel:
    """A kernel that is read from the cache, or else compiled, when its content is first asked for."""

    symbol: str
    stage: str
    config: KernelConfig
    target: Target
    cache: Cache

    @cached_property
    def content(self) -> bytes:
        file = _find(self.symbol, self.target, self.cache)
        if file is None:
            _compile_stages([self.stage], self.config, self.target, self.cache)
            file = _in_memory[self.symbol, self.target]
        _renew([file], self.target, self.cache)
        return file.content


@on_large_stack
def compile_kernels(config: KernelConfig, target: Target, cache: Cache) -> Objects:
    """Return a configuration's kernels, of which those that every call needs are compiled."""
    # Imported here, so that a process which only loads artifacts or entries never loads the IR builder.
    from treecomp.compiler.kernels import all_kernels

    symbols = {stage: kernel.name for stage, kernel in all_kernels(config).items()}
    _compile_stages(_eager_stages(symbols), config, target, cache)
    return _shared_objects(tuple(symbols.items()), config, target, cache)


def has_any_kernel() -> bool:
    return bool(_in_memory)


def build_deferred(models: Iterable[StoredModel], *, skipped: Collection[str] = ()) -> None:
    """Compile the kernels that were put off, but for the skipped stages, so that no call waits for them."""
    distinct_objects = {id(code.objects): code.objects for model in models for code in model.code}
    for objects in distinct_objects.values():
        for stage in objects.keys() - skipped:
            _ = objects[stage].content


def decode_with_kernels(header: Json, blobs: Sequence[Buffer], origin: Origin, cache: Cache) -> StoredModel:
    """Return the one model that was encoded without its objects, complete with those."""
    model = decode(header, blobs, origin, "A cache entry", with_objects=False)[0]
    return replace(model, code=tuple(_with_kernels(code, cache) for code in model.code))


def renew_kernels(code: TargetCode, cache: Cache) -> None:
    """Mark a model's kernels as used after its entry, so that eviction takes the model before them.

    It also stores those that this process has and the folder lacks.
    """
    _renew(code.objects.values(), code.target, cache)


def compiled_kernels(model: StoredModel) -> KernelFiles:
    """Return those of the model's kernels that this process has."""
    names = ((file.symbol, code.target) for code in model.code for file in code.objects.values())
    return {name: _in_memory[name] for name in names if name in _in_memory}


def adopt_kernels(files: KernelFiles) -> None:
    """Keep kernels that another process compiled. It must run the same release."""
    for name, file in files.items():
        _in_memory.setdefault(name, file)


def _eager_stages(symbols: Iterable[str]) -> list[str]:
    """Return those of a configuration's stages that are compiled with a model."""
    return list(takewhile(FIRST_DEFERRED_STAGE.__ne__, symbols))


def _with_kernels(code: TargetCode, cache: Cache) -> TargetCode:
    config = code.plan.config
    symbols = {stage: file.symbol for stage, file in code.objects.items()}
    if all(_find(symbols[stage], code.target, cache) for stage in _eager_stages(symbols)):
        return replace(code, objects=_shared_objects(tuple(symbols.items()), config, code.target, cache))
    return replace(code, objects=compile_kernels(config, code.target, cache), origin="compiled")


@functools.cache
def _shared_objects(
    symbols: tuple[tuple[str, str], ...], config: KernelConfig, target: Target, cache: Cache
) -> Objects:
    """Return one dict for all the models of a configuration. `symbols` has their names by stage."""
    return {
        stage: _in_memory.get((symbol, target)) or _DeferredKernel(symbol, stage, config, target, cache)
        for stage, symbol in symbols
    }


def _renew(kernels: Iterable[Code], target: Target, cache: Cache) -> None:
    by_digest = {_digest(kernel.symbol, target): kernel.symbol for kernel in kernels}
    for digest in cache.renew(by_digest):
        if file := _in_memory.get((by_digest[digest], target)):
            cache.get_or_build(_key(file.symbol, target), functools.partial(_entry, file, target))


def _find(symbol: str, target: Target, cache: Cache) -> ObjectFile | None:
    file = _in_memory.get((symbol, target))
    if file is None and (entry := cache.get(_key(symbol, target))):
        file = _in_memory.setdefault((symbol, target), ObjectFile(symbol, entry.blobs[0].tobytes()))
    return file


@on_large_stack
@in_default_float_mode
def _compile_stages(stages: Iterable[str], config: KernelConfig, target: Target, cache: Cache) -> None:
    """Bring those stages' kernels into memory."""
    from treecomp.compiler.kernels import all_kernels

    kernels = all_kernels(config)
    absent = [kernels[stage] for stage in stages if (kernels[stage].name, target) not in _in_memory]
    # Processes that start together each take their own order, and so share the work through the cache.
    absent.sort(key=lambda kernel: hash((os.getpid(), kernel.name)))
    for kernel in absent:
        _compile(kernel, target, cache)
    if absent:
        trim_heap()  # LLVM leaves some megabytes free.


def _compile(kernel: Kernel, target: Target, cache: Cache) -> None:
    def make_entry() -> tuple[Json, list[Buffer]]:
        return _entry(ObjectFile(kernel.name, kernel.to_object(target)), target)

    entry, _ = cache.get_or_build(_key(kernel.name, target), make_entry)
    _in_memory.setdefault((kernel.name, target), ObjectFile(kernel.name, entry.blobs[0].tobytes()))


def _entry(file: ObjectFile, target: Target) -> tuple[Json, list[Buffer]]:
    return {"about": {"kind": "kernel", "name": file.symbol, "target": target.name}}, [file.content]


def _key(symbol: str, target: Target) -> Key:
    return entry_key({"kernel": symbol}, target, None)


@functools.cache
def _digest(symbol: str, target: Target) -> str:
    return key_digest(_key(symbol, target))
