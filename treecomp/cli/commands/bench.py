"""`treecomp bench`: time a user's own model or ensemble beside its trainer."""

from __future__ import annotations

from typing import Annotated

import typer

from treecomp.cli.benching.race import race
from treecomp.cli.options import ModelPath
from treecomp.ensemble import Ensemble
from treecomp.errors import IncompatibleTargetError
from treecomp.loading import open_path
from treecomp.process.cpus import thread_count
from treecomp.targets import Target, shortfall

_USUAL_TARGETS = ("native", "haswell", "x86-64", "aarch64")


def command(
    model: ModelPath,
    data: Annotated[
        str | None,
        typer.Argument(help="A data file, folder or quoted glob. Default: rows drawn across the thresholds."),
    ] = None,
    march: Annotated[
        list[str] | None,
        typer.Option(help="A target to time. Repeatable. Default: native, and for a model the baselines."),
    ] = None,
    n_jobs: Annotated[
        list[int] | None, typer.Option(help="A thread count. Repeatable. Default: one, and all allowed.")
    ] = None,
    rows: Annotated[int, typer.Option(min=1, help="The most rows in a batch.")] = 20_000,
) -> None:
    """Time a model or an ensemble beside its trainer, per target and thread count. Exit 1 if they differ."""
    targets = _targets(march)
    thread_counts = sorted({*map(thread_count, n_jobs)} if n_jobs else {1, thread_count(None)})
    opened = open_path(model, targets[0])
    if not march and isinstance(opened, Ensemble):
        targets = targets[:1]  # Each further target would compile every member again.
    engines = {f"treecomp {target}": opened.for_target(target) for target in targets}
    race(model, engines, data, thread_counts, rows)


def _targets(names: list[str] | None) -> list[Target]:
    """Return the named targets, which must all run here, or else those of the usual ones that do."""
    host = Target.host()
    targets = list(dict.fromkeys(map(Target.parse, names or _USUAL_TARGETS)))
    if not names:
        return [target for target in targets if target.runs_on(host)]
    for target in targets:
        if lacking := shortfall(target, host):
            raise IncompatibleTargetError(
                f"Code for {target} cannot be timed here, as it needs {lacking}. Leave that --march out."
            )
    return targets
