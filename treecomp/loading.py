"""Make a model or an ensemble of what a caller holds: an artifact, a path, or many sources."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from treecomp.artifact import container, streams
from treecomp.artifact.metadata import Metadata, metadata_text
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.kernels import build_deferred
from treecomp.building.sources import Name, holds_many_models, sources_by_name
from treecomp.building.workers import compile_sources
from treecomp.cache.disk import Cache
from treecomp.compiler import Task
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError, ModelError, TreecompError
from treecomp.forest import Schema
from treecomp.importers.missing import missing_marker, same_marker
from treecomp.model import Model, compile
from treecomp.portable import CompiledBase, members_of
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import merge_namesakes
from treecomp.runtime.checking import check_untested_release
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.selector import CodeSelector
from treecomp.targets import Target, Targets, parse_targets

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


def open_path(path: Path, targets: Targets | None = None, missing: float | None = None) -> Model | Ensemble:
    """Return the model of a file or an MLflow folder, the ensemble of a folder, or what an artifact holds.

    With no targets, an artifact keeps the code that it has, and anything else is compiled for this machine.
    """
    if holds_many_models(path):
        return compile_many(path, target=targets, missing=missing)
    if not container.is_artifact(path):
        return compile(path, target=targets or "native", missing=missing)
    loaded = load(path)
    if missing is not None and not all(_has_marker(each, missing) for each in members_of(loaded).stored):
        raise InputError(
            f"{path} is an artifact, and was not built with --missing {missing:g}. "
            "Give the trainer's own file, or leave the option out."
        )
    return loaded.for_target(targets) if targets else loaded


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


@in_default_float_mode
def compile_many(
    sources: Iterable[Any] | Mapping[Any, Any] | str | os.PathLike[str],
    *,
    target: Targets | None = None,
    cache: bool | str | os.PathLike[str] = True,
    n_jobs: int | None = None,
    missing: float | None = None,
    metadata: Metadata | None = None,
) -> Ensemble:
    """Compile many models into one `Ensemble`, in up to `n_jobs` processes.

    `sources` is a list, a dict by name, an ensemble, a LightGBM `CVBooster`, or a folder of model files,
    which are named by their stems. A source is what `treecomp.compile` takes, or a compiled `Model`, whose
    code is reused. `target` is by default that of the compiled sources, and with none "native".
    An error names every bad source; the good ones stay cached.
    `missing` applies to every member, as in `treecomp.compile`, and `metadata` to each that is compiled here.
    """
    members = collect_members(sources, target, cache, n_jobs, missing, metadata)
    build_deferred(members.stored, skipped=["readers"])
    return Ensemble(members)


def collect_members(
    sources: Any,
    target: Targets | None,
    cache: bool | str | os.PathLike[str],
    n_jobs: int | None,
    missing: float | None,
    metadata: Metadata | None,
    tasks: Iterable[Task] = (),
) -> Members:
    """Compile the members as `compile_many` does. `tasks` are built besides those of compiled sources."""
    opened_cache = Cache.open(cache)
    named = _named_sources(sources)
    compiled = {name: source for name, source in named.items() if isinstance(source, CodeSelector)}
    uncompiled = {name: source for name, source in named.items() if name not in compiled}
    kept = {name: selector.stored for name, selector in compiled.items()}
    targets = all_targets(kept.values()) if target is None else parse_targets(target)
    metadata_json = metadata_text(metadata)
    if metadata is not None and not uncompiled:
        raise InputError(
            "The metadata is for the members that are compiled now, and all are compiled already. They keep "
            "their own. Leave it out, or give their trainers' models."
        )

    if missing is not None:
        _require_marker(kept, missing)
    new = compile_named(uncompiled, targets, opened_cache, n_jobs, missing, member_count=len(named))
    if missing is None:
        _refuse_forgotten_marker(kept, new)

    jit = all(selector.jit for selector in compiled.values())  # A refusal to compile is never lifted.
    selectors = [
        compiled[name].with_settings(opened_cache, jit=jit)
        if name in compiled
        else CodeSelector(replace(new[name], metadata=metadata_json), opened_cache, jit=jit)
        for name in named
    ]
    wanted_tasks = {"scores", *tasks, *(task for model in kept.values() for task in model.tasks())}
    ordered_tasks = [task for task in get_args(Task) if task in wanted_tasks]
    members = Members(selectors, list(named)).made_alike(targets, ordered_tasks, n_jobs)
    common_width(list(named), [model.code[0].plan.width(raw=False) for model in members.stored])
    return members


def all_targets(models: Iterable[StoredModel]) -> tuple[Target, ...]:
    """Return every target that any of the models was built for, or with none this machine's."""
    return parse_targets({target for model in models for target in model.targets()} or "native")


def _named_sources(sources: Any) -> dict[Name, Any]:
    """Return the sources by their members' names. A compiled model is given as its selector."""
    if isinstance(sources, CompiledBase):
        members = members_of(sources)
        if members.names is None:
            raise InputError("compile_many was given one Model. Put it in a list, or in a dict by name.")
        return dict(zip(members.names, members.selectors, strict=True))
    given = sources_by_name(sources)
    named: dict[Name, Any] = {}
    for name, member in merge_namesakes(given).items():
        # As in `{**ensemble, 5: retrained}`, a compiled member may be replaced. A source would be lost.
        if member in named and not isinstance(named[member], CodeSelector):
            raise InputError(f"{member!r} and {name!r} name one member, and have two models. Rename one.")
        source = given[name]
        if isinstance(source, CompiledBase):
            members = members_of(source)
            if members.names is not None:
                raise InputError(
                    f"Member {name!r} is an Ensemble, and a member is one model. "
                    "To merge ensembles, give a dict of their members: {**first, **second}."
                )
            source = members.selectors[0]
        named[member] = source
    return named


def compile_named(
    sources: Mapping[Name, Any],
    targets: tuple[Target, ...],
    cache: Cache,
    n_jobs: int | None,
    missing: float | None,
    member_count: int,
) -> dict[Name, StoredModel]:
    """Compile the sources side by side. One error names every bad one, out of `member_count` models."""
    outcomes = compile_sources(list(sources.values()), targets, cache, n_jobs, missing)
    by_name = dict(zip(sources, outcomes, strict=True))
    for name, source in sources.items():
        try:
            check_untested_release(source, cache)
        except TreecompError as error:
            by_name[name] = error
    faults = [f"\n  member {name!r}: {each}" for name, each in by_name.items() if isinstance(each, Exception)]
    if faults:
        raise ModelError(f"{len(faults):,} of {member_count:,} models cannot be compiled:{''.join(faults)}")
    return {name: each for name, each in by_name.items() if isinstance(each, StoredModel)}


def _has_marker(model: StoredModel, missing: float) -> bool:
    return same_marker(missing_marker(missing), model.schema.missing_value)


def _require_marker(kept: Mapping[Name, StoredModel], missing: float) -> None:
    """Refuse a compiled member with another marker: the option applies to all, and that one cannot change."""
    for name, model in kept.items():
        if not _has_marker(model, missing):
            raise InputError(
                f"Member {name!r} is already compiled, and not with missing={missing:g}. "
                "Leave the option out, and compile the models that need it by themselves first."
            )


def _refuse_forgotten_marker(kept: Mapping[Name, StoredModel], new: Mapping[Name, StoredModel]) -> None:
    """Refuse a new member without the marker that the others have. No model file stores the marker."""
    schemas = [model.schema for model in kept.values()]
    marked = {schema.library: schema for schema in schemas if schema.missing_value is not None}
    unmarked_libraries = {schema.library for schema in schemas if schema.missing_value is None}
    for name, model in new.items():
        library = model.schema.library
        if library in marked and library not in unmarked_libraries:
            require_marker_like(marked[library], model.schema, name)


def require_marker_like(earlier: Schema, new: Schema, name: Name) -> None:
    """Refuse a newly compiled member without a marker for missing values, if the earlier one has it."""
    if earlier.library == new.library and earlier.missing_value is not None and new.missing_value is None:
        raise InputError(
            f"Member {name!r} has no marker for missing values, and the ensemble was built with "
            f"missing={earlier.missing_value:g}. Give that option again. If this model needs none, "
            "compile it by itself first."
        )
