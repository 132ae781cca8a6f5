"""The checkout beside an earlier commit, in pairs of processes that take turns on one core."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import racer
from benchmarks.races import CHECKOUT, checked_out, race, started
from benchmarks.report import number, table
from benchmarks.suites import Options
from benchmarks.workloads import MAIN, Workload

SIZES = (1, 4, 8, 16, 32, 100, 1000, racer.ROWS)
PAIRS = 5  # Of processes. Where memory happens to lie changes a small call's time by a few percent.
SECONDS_PER_SIZE = 0.4


def run(options: Options) -> Iterator[str]:
    lines = []
    speed_ups = []
    with checked_out(options.commit) as earlier:
        for workload in options.workloads or MAIN:
            races = [_race_pair(earlier, workload, options.target) for _ in range(PAIRS)]
            seconds, ratios = np.median(races, axis=0).T.tolist()
            speed_ups.append(ratios)
            lines.append([workload.name, *map(_times, ratios), number(seconds[-1] / SIZES[-1] * 1e9)])
    means = [_times(geometric_mean(by_size)) for by_size in zip(*speed_ups, strict=True)]
    yield (
        f"Target {options.target}, one thread: the speed-up over commit {options.commit} at each number of "
        "rows, as the median of paired ratios. Raw scores are equal."
    )
    titles = ["workload", *(f"{size:,}" for size in SIZES), "ns a row now"]
    yield table(titles, [*lines, ["geometric mean", *means, ""]])


def _race_pair(earlier: Path, workload: Workload, target: str) -> list[tuple[float, float]]:
    files = workload.model_file(), workload.rows_file()
    with started(earlier, *files, target) as old, started(CHECKOUT, *files, target) as new:
        return [race(old, new, size, workload.name, SECONDS_PER_SIZE) for size in SIZES]


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"
