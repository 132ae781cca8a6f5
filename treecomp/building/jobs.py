"""From a trainer's model, or a stored forest, to tables and code, by way of the cache.

A job can be pickled, so that `workers` can send it to another process.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from treecomp.artifact.container import Buffer, Container
from treecomp.artifact.encoding import encode
from treecomp.artifact.stored_model import Origin, StoredModel, TargetCode, pack_forest, unpack_forest
from treecomp.building.kernels import compile_kernels, decode_with_kernels, has_any_kernel, renew_kernels
from treecomp.cache.disk import Cache
from treecomp.cache.keys import Key, entry_key
from treecomp.compiler import Plan, Task, choose_config, make_plan
from treecomp.errors import UnsupportedModelError, naming
from treecomp.forest import Array, Forest
from treecomp.importers import Source, import_forest, read_source
from treecomp.importers.missing import with_missing
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.stack import on_large_stack, side_by_side
from treecomp.targets import Target


@dataclass(frozen=True)
class SourceJob:
    """Compile a trainer's model to give scores."""

    source: Source | str | os.PathLike[str]  # A path is read anew each time, so that a job stays small.
    targets: tuple[Target, ...]
    cache: Cache
    missing: float | None = None  # The option of `treecomp.compile`.

    def cached(self) -> StoredModel | None:
        content = _source_content(self._read())
        found = [_look_up(content, target, "scores", self.cache) for target in self.targets]
        models = [model for model in found if model is not None]
        return _merged(models) if len(models) == len(self.targets) else None

    @on_large_stack
    @in_default_float_mode
    def run(self) -> StoredModel:
        """Return the compiled model. A hit parses nothing, and a miss for several targets parses once."""
        source = self._read()
        get_forest = functools.cache(lambda: import_forest(source))
        content = _source_content(source)
        models = [
            _look_up_or_compile(content, source.name, get_forest, target, "scores", self.cache)
            for target in self.targets
        ]
        return _merged(models)

    def _read(self) -> Source:
        return with_missing(read_source(self.source), self.missing)


@dataclass(frozen=True)
class ForestJob:
    """Compile a stored forest for one target and task."""

    packed_forest: Array
    target: Target
    task: Task
    cache: Cache
    keeps_tiny_values: bool = False  # Undo the forest's `flushes_zeros`.

    def cached(self) -> StoredModel | None:
        return _look_up(self._content(), self.target, self.task, self.cache)

    @on_large_stack
    @in_default_float_mode
    def run(self) -> StoredModel:
        content = self._content()
        return _look_up_or_compile(content, "stored model", self._forest, self.target, self.task, self.cache)

    def _content(self) -> Key:
        digest = hashlib.sha256(self.packed_forest.data).hexdigest()
        return {"forest": digest, "keeps_tiny_values": self.keeps_tiny_values}

    def _forest(self) -> Forest:
        forest = unpack_forest(self.packed_forest)
        return replace(forest, flushes_zeros=False) if self.keeps_tiny_values else forest


def _source_content(source: Source) -> Key:
    return {"source": hashlib.sha256(source.data).hexdigest(), "options": source.options}


def _look_up(content: Key, target: Target, task: Task, cache: Cache) -> StoredModel | None:
    entry = cache.get(entry_key(content, target, task))
    return None if entry is None else _open_entry(entry, "cache", cache)


def _look_up_or_compile(
    content: Key, name: str, get_forest: Callable[[], Forest], target: Target, task: Task, cache: Cache
) -> StoredModel:
    def make_entry() -> tuple[bytearray, Sequence[Buffer]]:
        forest = get_forest()
        with naming(name, UnsupportedModelError):
            model = _compile(forest, target, task, cache)
        about = {"kind": "model", "name": name, "target": target.name}
        return encode([model], with_objects=False, about=about)

    entry, is_hit = cache.get_or_build(entry_key(content, target, task), make_entry)
    return _open_entry(entry, "cache" if is_hit else "compiled", cache)


def _open_entry(entry: Container, origin: Origin, cache: Cache) -> StoredModel:
    model = decode_with_kernels(entry.header, entry.blobs, origin, cache)
    is_stored = origin == "cache" or not cache.renew([entry.label])
    if is_stored:
        renew_kernels(model.code[0], cache)
    return model


def _compile(forest: Forest, target: Target, task: Task, cache: Cache) -> StoredModel:
    """Make a forest's tables and code. They are made together, here alone, and stay together."""
    config = choose_config(forest, target, task)

    def plan_and_pack() -> tuple[Plan, Array]:
        return make_plan(forest, config), pack_forest(forest)

    compile_objects = functools.partial(compile_kernels, config, target, cache)
    if has_any_kernel():
        (plan, packed_forest), objects = plan_and_pack(), compile_objects()
    else:  # The first model waits for LLVM, which runs without the GIL.
        (plan, packed_forest), objects = side_by_side(plan_and_pack, compile_objects)
    return StoredModel(forest.schema, packed_forest, (TargetCode(target, plan, objects, "compiled"),))


def _merged(models: Sequence[StoredModel]) -> StoredModel:
    return replace(models[0], code=tuple(code for model in models for code in model.code))
