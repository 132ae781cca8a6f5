"""What more threads gain, up to all the cores, for a model and for an ensemble."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import treecomp
from benchmarks import thread_gains
from benchmarks.checks import require, same_bits
from benchmarks.datasets import Array
from benchmarks.fleets import FLIGHTS
from benchmarks.report import duration, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds
from benchmarks.workloads import SMALL

MODEL_ROWS = 1_000_000
ENSEMBLE_ROWS = 50_000
EXPLAINED_MEMBERS = 50


def run(options: Options) -> Iterator[str]:
    cores = len(os.sched_getaffinity(0))
    yield from thread_gains.gains(options, cores)
    yield from thread_gains.serial_shares(options)
    yield from _ensemble_gains(options, cores)


def _ensemble_gains(options: Options, cores: int) -> Iterator[str]:
    counts = sorted({cores, *(1 << power for power in range(cores.bit_length()))})
    calls: dict[str, Callable[..., Array]] = {}
    ensemble = treecomp.compile_many(FLIGHTS.files(options.models or 1000), target=options.target, n_jobs=-1)
    members = f"{len(ensemble):,} members"
    rows = SMALL.rows(MODEL_ROWS)
    keys = np.random.default_rng(0).integers(len(ensemble), size=len(rows))
    for row_count in (1, 16, 100, 512, 5000, ENSEMBLE_ROWS):
        calls[f"mean of {members}, {row_count:,} row{'s' * (row_count > 1)}"] = partial(
            ensemble.predict_mean, rows[:row_count]
        )
    for row_count in (100, ENSEMBLE_ROWS):
        calls[f"median of {members}, {row_count:,} rows"] = partial(
            ensemble.predict_quantiles, rows[:row_count], 0.5
        )
    for row_count in (1000, MODEL_ROWS):
        calls[f"routed over {members}, {row_count:,} rows"] = partial(
            ensemble.predict_routed, rows[:row_count], keys[:row_count]
        )
    fewer = treecomp.compile_many(FLIGHTS.files(min(len(ensemble), EXPLAINED_MEMBERS)), target=options.target)
    calls[f"SHAP values of {len(fewer):,} members, one row"] = partial(fewer.explain, rows[:1])

    lines = []
    for name, call in calls.items():
        require(same_bits(call(n_jobs=1), call(n_jobs=cores)), f"{name}: threads change the answers")
        one, *more = best_seconds({count: partial(call, n_jobs=count) for count in counts}).values()
        # Karp and Flatt's measure counts all that threads lose as serial, such as their sharing of memory.
        serial = max((more[-1] / one - 1 / cores) / (1 - 1 / cores), 0)
        lines.append([name, duration(one), *(times(one / seconds) for seconds in more), f"{serial:.0%}"])
    yield f"Target {options.target}: the time on one thread, the speed-up on more, and its serial share."
    yield table(["call", "one thread", *map(str, counts[1:]), "serial"], lines)
