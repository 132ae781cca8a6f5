"""What `build` and `export` share: reading their targets, and compiling their inputs."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from treecomp.artifact.container import is_artifact
from treecomp.artifact.metadata import Metadata, metadata_text
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.sources import files_by_name
from treecomp.cache.disk import Cache
from treecomp.datafiles.options import warn
from treecomp.errors import ClusterError, InputError
from treecomp.exporting.module import named_models
from treecomp.loading import compile_named, open_path
from treecomp.portable import members_of
from treecomp.runtime.members import Members
from treecomp.targets import Target, Targets, parse_targets


def parse_march(names: Sequence[str] | None) -> tuple[Target, ...] | None:
    """Return the named targets, or None for none. "cluster" stands for those of the Ray cluster's nodes."""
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
            warn(f"no code is built for node {node.id[:8]}: {node.problem}")
    if not cluster.targets:
        raise ClusterError("No node could say what it runs. Install treecomp on them, or name the targets.")
    return cluster.targets


def parse_metadata(text: str | None) -> Metadata | None:
    try:
        return None if text is None else dict(**json.loads(text))
    except (TypeError, ValueError, RecursionError):
        raise InputError(
            f"--metadata {text:.60} is not a JSON object. Quote it for the shell, as in '{{\"version\": 7}}'."
        ) from None


def input_files(paths: Sequence[Path]) -> list[Path]:
    return list(files_by_name(paths).values())


def open_up_to_date(
    path: Path, targets: Targets | None, missing: float | None, metadata: Metadata | None = None
) -> Members:
    """Open a path as `open_path` does, and compile again any code from an earlier release."""
    members = members_of(open_path(path, targets, missing))
    if metadata is not None:
        members = members.with_metadata(metadata_text(metadata))
    return members.retargeted(members.targets or [Target.host()])


def compile_each(
    paths: Sequence[Path], targets: tuple[Target, ...] | None, missing: float | None
) -> list[tuple[str, StoredModel]]:
    """Return each model with its name. Unlike an ensemble's members, they may differ in output width."""
    files = files_by_name(paths)
    # A lone file is simply opened, so that its error is not worded as one among several.
    sources = {name: path for name, path in files.items() if len(files) > 1 and not is_artifact(path)}
    cache = Cache.open(True)
    compiled = compile_named(sources, targets or (Target.host(),), cache, None, missing, len(files))
    models = [(str(name), model) for name, model in compiled.items()]
    for name, path in files.items():
        if name not in compiled:
            models += named_models(str(name), open_up_to_date(path, targets, missing))
    return models
