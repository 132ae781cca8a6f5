"""Run the engines on a workload, one at a time and each in a fresh process."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.boosters import load_trainer
from benchmarks.peers import measure
from benchmarks.peers.builds import ONE_THREAD, Build, folder_of
from benchmarks.peers.engines import Peer
from benchmarks.peers.environments import python_of
from benchmarks.peers.results import NOT_BUILT, Heat, Race, Result
from benchmarks.processes import ProcessError, in_fresh_process
from benchmarks.workloads import Workload

CPU_CAP = 180  # Seconds to load and time one engine.


def run_heat(
    race: Race, workload: Workload, builds: dict[Peer, Build], targets: dict[str, str], cache: str
) -> Heat:
    model, rows_file = workload.model_file(), workload.rows_file()
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers.npy")
        np.save(answers, load_trainer(model).predict(workload.rows(measure.CHECKED_ROWS)))
        task = {"rows_file": rows_file, "answers": answers, "sizes": race.sizes, "limit": race.limit_seconds}
        peers = {peer.name: _run_peer(peer, build, workload, task) for peer, build in builds.items()}
        ours = {name: _run_treecomp(workload, target, cache, task) for name, target in targets.items()}
    return Heat(peers=peers, ours=ours, reading_seconds=measure.reading_seconds(str(rows_file), race.sizes))


def _run_peer(peer: Peer, build: Build, workload: Workload, task: dict[str, Any]) -> Result:
    if build.failure:
        return Result(failure=NOT_BUILT if build.failure == NOT_BUILT else f"compiling: {build.failure}")
    built = Result(compile_cpu_seconds=build.cpu_seconds, compile_peak_bytes=build.peak_bytes)
    arguments = peer.name, workload.model_file(), folder_of(peer, workload), task
    return _measured(built, measure.measure_peer, *arguments, python=python_of(peer), environment=ONE_THREAD)


def _run_treecomp(workload: Workload, target: str, cache: str, task: dict[str, Any]) -> Result:
    model = workload.model_file()
    environment = ONE_THREAD | {"TREECOMP_NUM_THREADS": "1", "TREECOMP_CACHE_DIR": cache}
    try:
        seconds, peak = in_fresh_process(
            measure.compile_treecomp, model, target, workload.rows_file(), environment=environment
        )
    except ProcessError as error:
        return Result(failure=f"compiling: {error}")
    built = Result(compile_cpu_seconds=seconds, compile_peak_bytes=peak)
    return _measured(built, measure.measure_treecomp, model, target, task, environment=environment)


def _measured(built: Result, function: Callable[..., Any], *arguments: Any, **options: Any) -> Result:
    try:
        return replace(built, **in_fresh_process(function, *arguments, cpu_cap=CPU_CAP, **options))
    except ProcessError as error:
        return replace(built, failure=f"predicting: {error}")
