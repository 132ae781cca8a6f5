"""Each module is a suite: a docstring, and `run(options)`, which yields blocks of Markdown.

Suites run with TREECOMP_NUM_THREADS=1, so `predict` takes one thread unless it is given `n_jobs`.
"""

from dataclasses import dataclass

from benchmarks.targets import distinct_targets
from benchmarks.workloads import Workload

FIRST_RELEASE = "10970a6"


@dataclass(frozen=True)
class Options:
    """What the command line asked for. Where it is silent, each suite has its own default."""

    workloads: tuple[Workload, ...] = ()
    targets: tuple[str, ...] = ()
    models: int | None = None
    commit: str = FIRST_RELEASE
    peers: bool = False

    @property
    def target(self) -> str:
        """For suites that time a single target."""
        return next(iter(distinct_targets(self.targets).values()), "native")
