"""The checkout beside an earlier commit, in pairs of processes that take turns on one core."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from benchmarks import racer
from benchmarks.checks import require
from benchmarks.report import number, table
from benchmarks.suites import Options
from benchmarks.workloads import MAIN, Workload

CHECKOUT = Path(__file__).parents[2]
SIZES = (1, 8, 32, 100, 1000, racer.ROWS)
PAIRS = 5  # Of processes. Where memory happens to lie changes a small call's time by a few percent.
TURNS = 11
SECONDS_PER_SIZE = 0.4  # Slow workloads get fewer turns.


def run(options: Options) -> Iterator[str]:
    lines = []
    speed_ups = []
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", options.commit, "treecomp"])
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        for workload in options.workloads or MAIN:
            races = [_race_pair(Path(earlier), workload, options.target) for _ in range(PAIRS)]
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
    with _start(earlier, workload, target) as old, _start(CHECKOUT, workload, target) as new:
        return [_race(old, new, size, workload) for size in SIZES]


@contextmanager
def _start(package_folder: Path, workload: Workload, target: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [sys.executable, "-P", racer.__file__, workload.model_file(), workload.rows_file(), target],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(package_folder)},
    ) as process:
        yield process


def _race(
    old: subprocess.Popen[str], new: subprocess.Popen[str], size: int, workload: Workload
) -> tuple[float, float]:
    """Return the checkout's seconds per call, and its speed-up."""
    pairs: list[tuple[float, float]] = []
    deadline = None
    while len(pairs) < TURNS and (deadline is None or time.perf_counter() < deadline):
        old_seconds, old_digest = _take_turn(old, size)
        new_seconds, new_digest = _take_turn(new, size)
        require(old_digest == new_digest, f"{workload.name}: the raw scores of {size} rows differ")
        pairs.append((old_seconds, new_seconds))
        deadline = deadline or time.perf_counter() + SECONDS_PER_SIZE  # The first turn may have compiled.
    return median(new for _, new in pairs), median(old / new for old, new in pairs)


def _take_turn(process: subprocess.Popen[str], size: int) -> tuple[float, str]:
    assert process.stdin and process.stdout
    print(size, file=process.stdin, flush=True)
    seconds, digest = process.stdout.readline().split()
    return float(seconds), digest


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"
