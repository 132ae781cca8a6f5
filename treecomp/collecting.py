"""Gather the members of an ensemble from their sources."""

from __future__ import annotations

import os
from typing import Any

from treecomp.artifact.stored_model import StoredModel
from treecomp.cache.disk import Cache
from treecomp.cache.sources import sources_by_name
from treecomp.cache.workers import compile_sources
from treecomp.errors import ModelError
from treecomp.runtime.members import Members, common_width
from treecomp.targets import Targets, parse_targets


def collect_members(
    sources: Any,
    target: Targets | None,
    cache: bool | str | os.PathLike[str],
    n_jobs: int | None,
    missing: float | None,
) -> Members:
    """The arguments are those of `compile_many`."""
    targets = parse_targets("native" if target is None else target)
    opened_cache = Cache.open(cache)
    named = sources_by_name(sources)
    outcomes = compile_sources(list(named.values()), targets, opened_cache, n_jobs, missing)
    models = [outcome for outcome in outcomes if isinstance(outcome, StoredModel)]
    if len(models) < len(named):
        faults = [
            f"\n  member {name!r}: {outcome}"
            for name, outcome in zip(named, outcomes, strict=True)
            if isinstance(outcome, Exception)
        ]
        raise ModelError(f"{len(faults):,} of {len(named):,} models cannot be compiled:{''.join(faults)}")
    common_width(list(named), [model.code[0].plan.width(raw=False) for model in models])
    return Members.of(models, opened_cache, list(named))
