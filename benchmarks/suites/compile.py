"""Compile times on an empty cache and on a warm one, and the time to import."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import treecomp
from benchmarks.boosters import load_trainer
from benchmarks.checks import check_models, require
from benchmarks.fleets import FLIGHTS
from benchmarks.processes import cpu_seconds, in_fresh_process, peak_bytes
from benchmarks.races import CHECKOUT, checked_out, started
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import timed
from benchmarks.workloads import BY_NAME, HUGE, SMALL, Workload

_RACED = SMALL, BY_NAME["xgb-500xd6"], BY_NAME["lgb-300x255"]
_IMPORT = "import numpy, time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def run(options: Options) -> Iterator[str]:
    lines = []
    for workload in options.workloads or (SMALL, HUGE):
        files = workload.model_file(), workload.rows_file()
        *seconds, peak = in_fresh_process(first_compile, *files, options.target)
        lines.append([workload.name, *map(duration, seconds), megabytes(peak)])
    yield f"A fresh process and an empty cache, target {options.target}. Answers are for 1 and 1,000 rows."
    yield table(["workload", "`compile`", "to the first answers", "CPU time", "peak memory"], lines)

    with checked_out(options.commit) as earlier:
        lines = [_race_first_answers(earlier, each, options.target) for each in options.workloads or _RACED]
    yield f"From `treecomp.compile` to one row's answer on an empty cache, beside commit {options.commit}."
    yield table(["workload", "then", "now", "speed-up"], lines)

    paths = [SMALL.model_file(), *FLIGHTS.files(9)]
    with tempfile.TemporaryDirectory() as cache:
        compile_all = partial(in_fresh_process, environment={"TREECOMP_CACHE_DIR": cache})
        further = compile_all(later_compiles, paths, options.target, "compiled")
        hit = compile_all(later_compiles, paths, options.target, "cache")
        imports = {
            line: _import_seconds(line, cache) for line in ("import treecomp", "from treecomp import *")
        }
    yield f"From a path to the first answers, for models the size of {SMALL.name} (median of nine)."
    yield table(
        ["step", "time"],
        [
            ["a further model", duration(further)],
            ["a cache hit, in a process that has not seen the model", duration(hit)],
            *([f"`{line}` after NumPy (best of five)", duration(best)] for line, best in imports.items()),
        ],
    )


def _race_first_answers(earlier: Path, workload: Workload, target: str) -> list[str]:
    """The best of several fresh processes, which take turns."""

    def first_answer(package_folder: Path) -> float:
        with tempfile.TemporaryDirectory() as cache:
            files = workload.model_file(), workload.rows_file()
            with started(package_folder, *files, target, settings | {"TREECOMP_CACHE_DIR": cache}) as racer:
                return racer.seconds_to_first_answer

    settings = {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has bytecode. The first turn writes it.
    then, now = np.min([(first_answer(earlier), first_answer(CHECKOUT)) for _ in range(4)], axis=0).tolist()
    return [workload.name, duration(then), duration(now), times(then / now)]


def _import_seconds(line: str, folder: str) -> float:
    """With bytecode, as an installed package has it. The first run writes that."""
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
    command = [sys.executable, "-c", _IMPORT.format(line)]
    return min(float(subprocess.check_output(command, env=settings)) for _ in range(6))


def _answer(model: treecomp.Model, rows: np.ndarray) -> treecomp.Model:
    """Kernels may be compiled when first needed, so a model is ready only once it has answered."""
    model.predict(rows[:1])
    model.predict(rows)
    return model


def first_compile(path: str, rows_file: str, target: str) -> tuple[float, float, float, int]:
    rows, start = np.array(np.load(rows_file, mmap_mode="r")[:1000]), cpu_seconds()
    model, compiling = timed(partial(treecomp.compile, path, target=target))
    answering = timed(partial(_answer, model, rows))[1]
    cost = compiling, compiling + answering, cpu_seconds() - start, peak_bytes()
    check_models({target: model}, load_trainer(Path(path)), rows, path)
    return cost


def later_compiles(paths: list[str], target: str, origin: str) -> float:
    """The first path only warms the process."""
    rows = SMALL.rows(1000)

    def ready(path: str) -> treecomp.Model:
        return _answer(treecomp.compile(path, target=target), rows)

    models, seconds = zip(*(timed(partial(ready, path)) for path in paths), strict=True)
    for path, model in zip(paths, models, strict=True):
        require(model.origin == origin, f"the origin of {path} is {model.origin}, not {origin}")
        check_models({target: model}, load_trainer(Path(path)), rows, path)
    return float(statistics.median(seconds[1:]))
