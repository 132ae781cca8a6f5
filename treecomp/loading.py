"""Open saved artifacts, and paths that may be artifacts."""

from __future__ import annotations

import os
from pathlib import Path

from treecomp.artifact import container, streams
from treecomp.cache.disk import Cache
from treecomp.ensemble import Ensemble, compile_many
from treecomp.errors import InputError
from treecomp.importers.missing import missing_marker, same_marker
from treecomp.model import Model, compile
from treecomp.portable import members_of
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.members import Members
from treecomp.targets import Targets

Artifact = str | os.PathLike[str] | bytes | bytearray | memoryview | streams.Readable


@in_default_float_mode
def load(
    path: Artifact, *, jit: bool = True, cache: bool | str | os.PathLike[str] = True
) -> Model | Ensemble:
    """Open what `save` or `treecomp build -o` wrote. Trust it as you would a shared library.

    `path` is a path, the artifact's bytes, or an open binary file, which is read to its end and left open.
    The best code in it that this CPU can run is used. With none, the model is compiled here at its first
    use, through `cache`; `jit=False` refuses at once instead.
    """
    packed, name = _read(path)
    members = Members.unpack(packed, name, Cache.open(cache), jit=jit)
    if not jit:
        for selector in members.selectors:
            target = selector.choose_target("scores")
            if selector.stored.find(target, "scores"):  # Outdated code waits for its first use.
                selector.selected_code()
    return Model(members) if members.names is None else Ensemble(members)


def open_path(path: Path, targets: Targets | None, missing: float | None = None) -> Model | Ensemble:
    """A model file is a model, a folder is an ensemble, and an artifact is either."""
    if path.is_dir():
        return compile_many(path, target=targets, missing=missing)
    if container.is_artifact(path):
        return open_artifact(path, targets, missing)
    return compile(path, target=targets or "native", missing=missing)


def open_artifact(path: Path, targets: Targets | None, missing: float | None) -> Model | Ensemble:
    """With no targets an artifact keeps its own, unless all its code is for another release."""
    loaded = load(path)
    if missing is not None:
        marker = missing_marker(missing)
        if not all(same_marker(marker, schema.missing_value) for schema in members_of(loaded).schemas):
            raise InputError(
                f"{path} is an artifact, and was not built with --missing {missing:g}. "
                "Give the trainer's own file, or leave the option out."
            )
    return loaded.for_target(targets or members_of(loaded).targets or "native")


def _read(artifact: Artifact) -> tuple[container.Container, str]:
    """Return the container, and what errors call it."""
    if isinstance(artifact, str | os.PathLike):
        return container.read(artifact), os.fspath(artifact)
    if isinstance(artifact, bytes | bytearray | memoryview):
        name = f"The {type(artifact).__name__} object"
        # Native code trusts its tables, so anything but `bytes` is copied: its owner could change it.
        return container.unpack(bytes(artifact), name=name), name
    if callable(getattr(artifact, "read", None)):
        return streams.read(artifact), streams.name_of(artifact)
    raise InputError(
        "load takes the path of an artifact, its bytes or an open binary file, "
        f"not a {type(artifact).__name__}."
    )
