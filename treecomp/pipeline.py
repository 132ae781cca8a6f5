"""The stages from a model's source to its code, each through the cache."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from treecomp.bundle import Build, Bundle, decode, encode
from treecomp.codegen import backend
from treecomp.errors import TargetError, UnsupportedModelError
from treecomp.forest import Forest
from treecomp.importers import Source, import_forest
from treecomp.plan import Shape, Task, choose_shape, make_plan
from treecomp.runtime.linker import Code, Object
from treecomp.store import container
from treecomp.store.cache import Cache
from treecomp.targets import ObjectFormat, Target

Targets = str | Target | Iterable[str | Target]

# All that decides what a cache entry holds.
_COMPILER = (
    "schema.py",
    "forest.py",
    "importers/*.py",
    "plan/*.py",
    "codegen/*.py",
    "bundle.py",
    "pipeline.py",
)
_objects: dict[tuple[str, Target], Object] = {}


def parse_targets(targets: Targets) -> tuple[Target, ...]:
    """Distinct, and in an order of their own, so that the order given cannot change an artifact."""
    many = isinstance(targets, Iterable) and not isinstance(targets, str | bytes)
    parsed = {Target.parse(each) for each in (targets if many else [targets])}  # type: ignore[union-attr, arg-type]
    if not parsed:
        raise TargetError("The list of targets is empty. Name at least one, such as 'native'.")
    if any(target.object_format is ObjectFormat.COFF for target in parsed):
        raise TargetError("treecomp cannot generate code for Windows. Use it under WSL.")
    return tuple(sorted(parsed, key=lambda target: target.name))


def compile_source(source: Source, targets: Sequence[Target], cache: Cache) -> Bundle:
    """A hit parses nothing, and a miss for several targets parses once."""
    forest = functools.cache(lambda: import_forest(source))
    content = _source_key(source)
    return _merged(
        [_through_cache(content, source.name, forest, target, "scores", cache) for target in targets]
    )


def cached_source(source: Source, targets: Sequence[Target], cache: Cache) -> Bundle | None:
    content = _source_key(source)
    entries = [cache.get(_key(content, target, "scores")) for target in targets]
    found = [decode(entry, "cache")[0] for entry in entries if entry]
    return _merged(found) if len(found) == len(targets) else None


def compile_bundle(bundle: Bundle, target: Target, task: Task, cache: Cache) -> Build:
    """Compile a stored forest."""
    content = {"forest": hashlib.sha256(bundle.packed_forest.data).hexdigest()}
    return _through_cache(content, "stored model", lambda: bundle.forest, target, task, cache).builds[0]


def build(forest: Forest, target: Target, task: Task, cache: Cache) -> Build:
    shape = choose_shape(forest, target, task)
    if forest.best_iteration_count is not None:
        forest = forest.iterations(0, forest.best_iteration_count)
    return Build(target, make_plan(forest, shape), compile_kernels(shape, target, cache), "compiled")


def compile_kernels(shape: Shape, target: Target, cache: Cache) -> Code:
    from treecomp.codegen.kernels import Kernel, all_kernels, render

    def compiled(kernel: Kernel) -> Object:
        if (kernel.name, target) not in _objects:
            about = {"kind": "kernel", "name": kernel.name, "target": target.name}
            entry, _ = cache.get_or_build(
                _key({"kernel": kernel.name}, target, None),
                lambda: ({"about": about}, [backend.to_object(render([kernel.emit], target), target)]),
            )
            _objects[kernel.name, target] = Object(kernel.name, entry.blobs[0].tobytes())
        return _objects[kernel.name, target]

    return {stage: compiled(kernel) for stage, kernel in all_kernels(shape).items()}


def is_artifact(path: str | os.PathLike[str]) -> bool:
    try:
        if not Path(path).is_file():  # Reading a pipe would use up its start.
            return False
        with Path(path).open("rb") as file:
            return file.read(len(container.MAGIC)) == container.MAGIC
    except OSError:
        return False


def artifact_targets(path: str | os.PathLike[str]) -> tuple[Target, ...]:
    """The targets for which an artifact has code that this release can run."""
    bundles = decode(container.read(path), "artifact", os.fspath(path))
    return tuple(dict.fromkeys(build.target for bundle in bundles for build in bundle.builds))


def _through_cache(
    content: dict[str, Any], name: str, forest: Callable[[], Forest], target: Target, task: Task, cache: Cache
) -> Bundle:
    def entry() -> tuple[dict[str, Any], Sequence[container.Buffer]]:
        parsed = forest()
        try:
            bundle = replace(Bundle.of(parsed), builds=(build(parsed, target, task, cache),))
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"{name}: {error}") from None
        return encode([bundle], about={"kind": "model", "name": name, "target": target.name})

    stored, hit = cache.get_or_build(_key(content, target, task), entry)
    return decode(stored, "cache" if hit else "compiled")[0]


def _merged(bundles: Sequence[Bundle]) -> Bundle:
    return replace(bundles[0], builds=tuple(build for bundle in bundles for build in bundle.builds))


def _source_key(source: Source) -> dict[str, Any]:
    return {"source": hashlib.sha256(source.data).hexdigest(), "options": source.options}


def _key(content: dict[str, Any], target: Target, task: Task | None) -> dict[str, Any]:
    return content | {"target": target.fingerprint, "task": task, "compiler": _compiler_digest()}


@functools.cache
def _compiler_digest() -> str:
    import llvmlite

    from treecomp import __version__

    digest = hashlib.sha256(
        f"{__version__} {llvmlite.__version__} {backend.llvm().llvm_version_info}".encode()
    )
    for pattern in _COMPILER:
        for path in sorted(Path(__file__).parent.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()
