"""Check and time one engine on one workload. All of this runs in a process of the engine's own."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.checks import require
from benchmarks.datasets import Array
from benchmarks.peers.engines import BY_NAME
from benchmarks.processes import GIB, cpu_seconds, peak_bytes, reset_peak, resident_bytes
from benchmarks.timing import Predict, seconds_per_batch, timed
from benchmarks.workloads import repeated

CHECKED_ROWS = 10_000
VARIED_ROWS = 20_000
TOLERANCE = 1e-4  # Relative and absolute: room for sums in float32, but hardly for a wrong leaf.
LARGEST_INPUT = 2 * GIB


def measure_peer(name: str, model: str, folder: str, task: dict[str, Any]) -> dict[str, Any]:
    peer = BY_NAME[name]
    files = Path(model), Path(folder)
    return _measure(
        partial(peer.load, *files),
        peer.dtype,
        load_reference=peer.load_reference and partial(peer.load_reference, *files),
        own_benchmark=peer.own_benchmark and partial(peer.own_benchmark, Path(folder)),
        **task,
    )


def measure_treecomp(model: str, target: str, task: dict[str, Any]) -> dict[str, Any]:
    def load() -> Predict:
        import treecomp

        return treecomp.compile(model, target=target).predict

    return _measure(load, None, **task)


def compile_treecomp(model: str, target: str, rows_file: str) -> tuple[float, int]:
    """Return the median cost up to the first answers, on a cache that has the kernels but not the model."""
    import treecomp

    rows = repeated(np.load(rows_file, mmap_mode="r"), 100)

    def ready(source: str | bytes) -> Any:
        compiled = treecomp.compile(source, target=target)
        compiled.predict(rows[:1])
        compiled.predict(rows)
        return compiled.origin

    def new_model(number: int) -> float:
        # Other bytes make another key, with the same kernels.
        source = Path(model).read_bytes() + b"\n" * number
        start = cpu_seconds()
        require(ready(source) == "compiled", "the model came from the cache")
        return cpu_seconds() - start

    _, *warm = map(new_model, range(6))
    return statistics.median(warm), peak_bytes()


def reading_seconds(rows_file: str, sizes: list[int]) -> dict[str, float]:
    """One vectorised pass over the input's bytes, for batches large enough to hide the call."""
    rows = np.load(rows_file, mmap_mode="r")
    return {
        str(size): _seconds(np.ndarray.max, repeated(rows, max(size, VARIED_ROWS)).view(np.uint8), size)
        for size in sizes
        if size >= CHECKED_ROWS and size * rows[0].nbytes <= LARGEST_INPUT
    }


def _measure(
    load: Callable[[], Predict],
    dtype: str | None,
    rows_file: str,
    answers: str,
    sizes: list[int],
    limit: float,
    load_reference: Callable[[], Predict] | None = None,
    own_benchmark: Callable[[Array, int], float] | None = None,
) -> dict[str, Any]:
    rows = np.asarray(repeated(np.load(rows_file, mmap_mode="r"), VARIED_ROWS), dtype)
    expected = np.load(answers)
    reset_peak()
    before = resident_bytes()
    predict = load()
    found, checking = timed(lambda: predict(rows[:CHECKED_ROWS]))
    memory = peak_bytes() - before
    if load_reference:
        expected = load_reference()(rows[:CHECKED_ROWS])
    time_batch = own_benchmark or partial(_seconds, predict)
    per_row, seconds = checking / CHECKED_ROWS, {}
    for size in sorted(sizes):
        if size <= VARIED_ROWS:
            seconds[str(size)] = time_batch(rows, size)
            per_row = min(per_row, seconds[str(size)] / size)
        elif size * per_row <= limit and size * rows[0].nbytes <= LARGEST_INPUT:
            seconds[str(size)] = time_batch(repeated(rows, size), size)
    return {"wrong_share": _wrong_share(found, expected), "predict_peak_bytes": memory, "seconds": seconds}


def _seconds(predict: Predict, rows: Array, size: int) -> float:
    return seconds_per_batch({"only": predict}, rows, size, 0.2)["only"]


def _wrong_share(found: Any, expected: Array) -> float:
    expected = expected.reshape(len(expected), -1)
    found = np.asarray(found).reshape(len(expected), -1)
    if (found.shape[1], expected.shape[1]) == (2, 1):  # Both classes' probabilities.
        found = found[:, 1:]
    if found.shape != expected.shape:
        return 1.0
    return float(1 - np.isclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE).all(axis=1).mean())
