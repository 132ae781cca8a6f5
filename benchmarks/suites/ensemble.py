"""A thousand models as one: building, loading, and scoring beside a loop over boosters."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import require, same_bits
from benchmarks.datasets import Array
from benchmarks.fleets import FLIGHTS
from benchmarks.processes import cpu_seconds, in_fresh_process, peak_bytes
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import seconds_per_batch, timed
from benchmarks.workloads import SMALL

ROWS = 10_000
QUANTILES = [0.1, 0.5, 0.9]
REPLACED = 3


def run(options: Options) -> Iterator[str]:
    paths, rows = FLIGHTS.files(options.models or 1000), SMALL.rows(ROWS)
    boosters = [LightGBM(path) for path in paths]

    def loop(batch: Array) -> Array:
        return np.column_stack([booster.predict(batch) for booster in boosters])

    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder, "all.tcm")
        environment = {"TREECOMP_CACHE_DIR": f"{folder}/cache", "TREECOMP_NUM_THREADS": None}
        fresh = partial(in_fresh_process, environment=environment)
        starts = {
            "the files, on an empty cache": fresh(from_files, paths, options.target, artifact),
            "the files, on a warm cache": fresh(from_files, paths, options.target, None),
            "a saved artifact, on an empty cache": in_fresh_process(from_artifact, artifact),
            f"that artifact once loaded, with {REPLACED} new files": fresh(
                replacing, artifact, paths[:REPLACED]
            ),
        }
        lines = []
        for name, (answer, seconds, cpu, peak) in starts.items():
            require(answer == loop(rows[:1]).tolist(), f"from {name}, answers differ from LightGBM's")
            lines.append([name, duration(seconds), duration(cpu), megabytes(peak)])
        size = megabytes(artifact.stat().st_size)
        yield f"{len(paths):,} models of 100 trees, in a fresh process on all cores. The artifact has {size}."
        yield table(["from", "to the first answer", "CPU time", "peak memory of a process"], lines)

        ensemble = treecomp.load(artifact)
        assert isinstance(ensemble, treecomp.Ensemble)
        expected, looping = timed(partial(loop, rows))
        require(same_bits(ensemble.predict(rows), expected), "the ensemble's answers differ from LightGBM's")
        require(np.allclose(ensemble.predict_mean(rows), expected.mean(axis=1)), "the mean is wrong")
        quantiles = partial(ensemble.predict_quantiles, quantiles=QUANTILES)
        require(same_bits(quantiles(rows), np.quantile(expected, QUANTILES, axis=1).T), "quantiles are wrong")
        methods = {"all": ensemble.predict, "mean": ensemble.predict_mean, "std": ensemble.predict_std}
        bulk = seconds_per_batch(methods | {"quantiles": quantiles}, rows, ROWS)
        single = seconds_per_batch({"loop": loop, "all": ensemble.predict}, rows, 1)
    cases = {
        f"{ROWS:,} rows": (looping, bulk["all"]),
        f"{ROWS:,} rows, mean only": (looping, bulk["mean"]),
        f"{ROWS:,} rows, standard deviation": (looping, bulk["std"]),
        f"{ROWS:,} rows, three quantiles": (looping, bulk["quantiles"]),
        "one row": (single["loop"], single["all"]),
    }
    yield f"Through all members, one thread, target {options.target}. The loop over {ROWS:,} rows ran once."
    lines = [[name, *map(duration, pair), times(pair[0] / pair[1])] for name, pair in cases.items()]
    yield table(["input", "loop over boosters", "treecomp", "speed-up"], lines)


def from_files(paths: list[str], target: str, artifact: str | None) -> list[object]:
    ensemble, outcome = _first_answer(partial(treecomp.compile_many, paths, target=target))
    if artifact:
        ensemble.save(artifact)
    return outcome


def from_artifact(artifact: str) -> list[object]:
    return _first_answer(partial(treecomp.load, artifact))[1]


def replacing(artifact: str, paths: list[str]) -> list[object]:
    """A blank line at its end makes a model new to the cache, with the same answers."""
    loaded = treecomp.load(artifact)
    retrained = {name: Path(path).read_text() + "\n" for name, path in enumerate(paths)}
    return _first_answer(lambda: treecomp.compile_many({**loaded, **retrained}))[1]


def _first_answer(start: Callable[[], Any]) -> tuple[Any, list[object]]:
    row, before = SMALL.rows(1), cpu_seconds()
    ensemble, opening = timed(start)
    answer, answering = timed(partial(ensemble.predict, row))
    return ensemble, [answer.tolist(), opening + answering, cpu_seconds() - before, peak_bytes()]
