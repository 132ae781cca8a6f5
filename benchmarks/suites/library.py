"""Export many models as one shared library, and race that against Python's own calls."""

import ctypes
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import treecomp
from benchmarks import datasets
from benchmarks.checks import require, same_bits
from benchmarks.datasets import Array
from benchmarks.fleets import FLIGHTS, LABEL_COLUMNS, store_files
from benchmarks.processes import in_fresh_process, peak_bytes
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds, timed

BATCH_ROWS = 10_000
ROUTED_ROWS = 50_000


def run(options: Options) -> Iterator[str]:
    count = options.models or 1000
    fleets = {"numbers": FLIGHTS.files(count), "own labels": store_files(count)}
    frame = datasets.delay_frame(LABEL_COLUMNS)[0][:ROUTED_ROWS]
    inputs = {
        "numbers": np.load(FLIGHTS.rows_file())[:ROUTED_ROWS].astype(np.float64),
        "own labels": frame.astype(dict.fromkeys(LABEL_COLUMNS, "category")),
    }
    exports = []
    races = []
    for name, paths in fleets.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            labelled = LABEL_COLUMNS if name == "own labels" else ()
            all_cores = {"TREECOMP_NUM_THREADS": None}
            seconds, peak = in_fresh_process(
                _export, paths, folder / "all", options.target, labelled, environment=all_cores
            )
            size = (folder / "all/libmodel.so").stat().st_size
            exports.append([name, *map(duration, seconds), megabytes(peak), megabytes(size)])

            ensemble = treecomp.compile_many(paths, target=options.target, n_jobs=-1)
            treecomp.export(ensemble[0], folder / "one", shared=True, category_columns=labelled)
            races += _race(name, folder, ensemble, inputs[name])

    yield f"{count:,} models of 100 trees, for {options.target}, from their files and an empty cache:"
    yield table(["members take", "compiling", "then exporting", "peak memory", "library"], exports)
    yield "A row, on one thread. Python takes an array of numbers, or a frame of category columns:"
    yield table(["members take, and call", "Python", "library", "library's speed"], races)


def _export(paths: list[str], out: str, target: str, labelled: list[str]) -> tuple[list[float], int]:
    ensemble, compiling = timed(partial(treecomp.compile_many, paths, target=target))
    _, exporting = timed(partial(treecomp.export, ensemble, out, shared=True, category_columns=labelled))
    return [compiling, exporting], peak_bytes()


def _race(name: str, folder: Path, ensemble: treecomp.Ensemble, data: Any) -> Iterator[list[str]]:
    one = ctypes.CDLL(str(folder / "one/libmodel.so"))
    library = ctypes.CDLL(str(folder / "all/libmodel.so"))
    rows = _encoded(library, data)
    members = np.random.default_rng(0).integers(len(ensemble), size=len(rows), dtype=np.int32)
    batch = data[:BATCH_ROWS]
    contenders = {
        "one member": (
            partial(ensemble[0].predict, data),
            partial(_call, one.model_predict, _encoded(one, data)),
        ),
        "mean": (
            partial(ensemble.predict_mean, batch),
            partial(_call, library.model_predict_mean, rows[:BATCH_ROWS], None),
        ),
        "routed": (
            partial(ensemble.predict_routed, data, members),
            partial(_call, library.model_predict_routed, rows, members.ctypes),
        ),
    }
    for call, (in_python, in_c) in contenders.items():
        wanted = in_python()
        require(same_bits(in_c(), wanted), f"{name}, {call}: the library's answers differ")
        seconds = best_seconds({"python": in_python, "c": in_c}, budget=1.4)
        per_row = [duration(each / len(wanted)) for each in seconds.values()]
        yield [f"{name}, {call}", *per_row, times(seconds["python"] / seconds["c"])]


def _call(function: Callable[..., int], rows: Array, *extra: Any) -> Array:
    out = np.empty(len(rows))
    require(function(rows.ctypes, ctypes.c_size_t(len(rows)), *extra, 0, out.ctypes) == 0, "a call failed")
    return out


def _encoded(library: ctypes.CDLL, data: Any) -> Array:
    if isinstance(data, np.ndarray):
        return data
    library.model_code.restype = ctypes.c_double
    library.model_code.argtypes = [ctypes.c_size_t, ctypes.c_char_p]
    rows = np.full(data.shape, math.nan)
    for feature, (_, column) in enumerate(data.items()):
        if column.dtype == "category":
            column = [library.model_code(feature, label.encode()) for label in column]
        rows[:, feature] = column
    return rows
