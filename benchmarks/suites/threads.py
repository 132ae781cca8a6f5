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


def run(options: Options) -> Iterator[str]:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({cores, *(1 << power for power in range(cores.bit_length()))})
    yield from thread_gains.gains(options, cores)
    yield from thread_gains.serial_shares(options)

    calls: dict[str, Callable[..., Array]] = {}
    ensemble = treecomp.compile_many(FLIGHTS.files(options.models or 1000), target=options.target, n_jobs=-1)
    members = f"{len(ensemble):,} members"
    rows = SMALL.rows(MODEL_ROWS)
    keys = np.random.default_rng(0).integers(len(ensemble), size=len(rows))
    for row_count in (ENSEMBLE_ROWS // 10, ENSEMBLE_ROWS):
        calls[f"mean of {members}, {row_count:,} rows"] = partial(ensemble.predict_mean, rows[:row_count])
    median = partial(ensemble.predict_quantiles, rows[:ENSEMBLE_ROWS], 0.5)
    calls[f"median of {members}, {ENSEMBLE_ROWS:,} rows"] = median
    calls[f"routed over {members}, {MODEL_ROWS:,} rows"] = partial(ensemble.predict_routed, rows, keys)

    lines = []
    for name, call in calls.items():
        require(same_bits(call(n_jobs=1), call(n_jobs=cores)), f"{name}: threads change the answers")
        one, *more = best_seconds({count: partial(call, n_jobs=count) for count in counts}).values()
        lines.append([name, duration(one), *(times(one / seconds) for seconds in more)])
    yield f"Target {options.target}: the time on one thread, and the speed-up on more."
    yield table(["call", "one thread", *map(str, counts[1:])], lines)
