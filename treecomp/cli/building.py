"""What `build` and `export` share: reading their targets, and compiling their inputs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from treecomp.artifact.container import is_artifact
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.sources import Name, files_by_name
from treecomp.building.workers import compile_sources
from treecomp.cache.disk import Cache
from treecomp.errors import ClusterError, ModelError, TreecompError
from treecomp.loading import open_artifact
from treecomp.portable import members_of
from treecomp.runtime.members import Members
from treecomp.targets import Target, parse_targets

_NODE_ID_DIGITS = 8


def parse_march(names: Sequence[str] | None) -> tuple[Target, ...] | None:
    """None where no target is named. "cluster" stands for those of the Ray cluster's nodes."""
    if not names:
        return None
    targets = [Target.parse(name) for name in names if name != "cluster"]
    if "cluster" in names:
        targets += _cluster_targets()
    return parse_targets(targets)


def _cluster_targets() -> tuple[Target, ...]:
    from treecomp.ray import survey

    cluster = survey()
    # Ray starts a cluster of one node if it finds none, which the count gives away.
    print(f"Ray nodes asked: {len(cluster.nodes):,}.", file=sys.stderr)
    for node in cluster.nodes:
        if node.target is None:
            short_id = node.id[:_NODE_ID_DIGITS]
            print(f"warning: no code is built for node {short_id}: {node.problem}", file=sys.stderr)
    if not cluster.targets:
        raise ClusterError("No node could say what it runs. Install treecomp on them, or name the targets.")
    return cluster.targets


def input_files(paths: Sequence[Path]) -> list[Path]:
    return list(files_by_name(paths).values())


def compile_each(
    paths: Sequence[Path],
    targets: tuple[Target, ...] | None,
    *,
    missing: float | None = None,
    all_tasks: bool = False,
) -> list[tuple[str, StoredModel]]:
    """Return each model with its name. Unlike an ensemble's members, they may differ in output width.

    `all_tasks` adds the code for leaf numbers and SHAP values.
    """
    files = files_by_name(paths)
    cache = Cache.open(True)
    sources = {name: path for name, path in files.items() if not is_artifact(path)}
    models = _compile_sources(sources, targets, missing, cache, file_count=len(files))
    for name, path in files.items():
        if name not in sources:
            models += _models_in_artifact(str(name), path, targets, missing)
    if all_tasks:
        return [(name, Members.of([model], cache).with_all_tasks().stored[0]) for name, model in models]
    return models


def _compile_sources(
    sources: dict[Name, Path],
    targets: tuple[Target, ...] | None,
    missing: float | None,
    cache: Cache,
    file_count: int,
) -> list[tuple[str, StoredModel]]:
    """One error names every bad file. `file_count` includes the artifacts that were given with them."""
    outcomes = compile_sources(list(sources.values()), targets or (Target.host(),), cache, None, missing)
    errors = [outcome for outcome in outcomes if isinstance(outcome, TreecompError)]
    if errors:
        if file_count == 1:
            raise errors[0]
        error_lines = "".join(f"\n  {error}" for error in errors)
        raise ModelError(f"{len(errors):,} of {file_count:,} models cannot be compiled:{error_lines}")
    return [
        (str(name), model)
        for name, model in zip(sources, outcomes, strict=True)
        if isinstance(model, StoredModel)
    ]


def _models_in_artifact(
    name: str, path: Path, targets: tuple[Target, ...] | None, missing: float | None
) -> list[tuple[str, StoredModel]]:
    members = members_of(open_artifact(path, targets, missing))
    names = [name] if members.names is None else [f"{name}_{member}" for member in members.names]
    return list(zip(names, members.stored, strict=True))
