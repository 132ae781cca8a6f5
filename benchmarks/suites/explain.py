"""SHAP values and leaf indices beside the trainers' own."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import treecomp
from benchmarks.boosters import load_trainer
from benchmarks.checks import require, same_bits
from benchmarks.datasets import Array
from benchmarks.report import duration, mean_times, table, times
from benchmarks.suites import Options
from benchmarks.timing import Predict, best_seconds, timed
from benchmarks.workloads import MAIN

ROWS = 10_000
TRAINER_SECONDS = 0.7  # A trainer that would take longer is timed on fewer rows.


def run(options: Options) -> Iterator[str]:
    cases = [
        (workload, load_trainer(path), treecomp.compile(path, target=options.target))
        for workload in options.workloads or MAIN
        for path in [workload.model_file()]
    ]
    for title, theirs, ours, agree in (
        ("Leaf indices", "leaves", "predict_leaves", same_bits),
        ("SHAP values", "explain", "explain", _shap_agrees),
    ):
        lines, ratios = [], []
        for workload, trainer, model in cases:
            calls = getattr(trainer, theirs), getattr(model, ours)
            count, slow, fast = _race(*calls, workload.rows(ROWS), agree, f"{title} of {workload.name}")
            ratios.append(slow / fast)
            lines.append([workload.name, f"{count:,}", duration(slow), duration(fast), times(slow / fast)])
        yield (
            f"{title}: time per row, one thread, target {options.target}. treecomp takes {ROWS:,} rows; "
            "a slow trainer is timed, and compared with, on fewer."
        )
        header = ["workload", "trainer's rows", "trainer", "treecomp", "speed-up"]
        yield table(header, [*lines, ["geometric mean", "", "", "", mean_times(ratios)]])


def _race(
    theirs: Predict, ours: Predict, rows: Array, agree: Callable[[Array, Array], bool], name: str
) -> tuple[int, float, float]:
    """Return the number of rows that the trainer took, and the seconds per row of each side."""
    count = 64
    expected, seconds = timed(partial(theirs, rows[:count]))
    while count < len(rows) and seconds < TRAINER_SECONDS / 2:
        count = min(len(rows), int(count * TRAINER_SECONDS / seconds))
        expected, seconds = timed(partial(theirs, rows[:count]))
    require(agree(ours(rows[:count]), expected), f"{name} differ from the trainer's")
    best = best_seconds({"theirs": partial(theirs, rows[:count]), "ours": partial(ours, rows)})
    return count, best["theirs"] / count, best["ours"] / len(rows)


def _shap_agrees(found: Array, expected: Array) -> bool:
    """Relative to the scale of the scores. XGBoost computes in float32."""
    tolerance = (1e-9 if expected.dtype == np.float64 else 1e-4) * abs(expected).sum(axis=-1).max()
    return found.shape == expected.shape and bool((abs(found - expected) <= tolerance).all())
