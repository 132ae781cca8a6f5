"""Time the Python module of an exported library: a whole process, a dict, and a row from Numba."""

import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numba
import numpy as np

import treecomp
from benchmarks import datasets
from benchmarks.checks import require, same_bits
from benchmarks.datasets import Array
from benchmarks.fleets import FLIGHTS, LABEL_COLUMNS, store_files
from benchmarks.peers.environments import environment
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds, seconds_per_input, timed
from benchmarks.workloads import SMALL

TARGETS = ("x86-64-v2", "x86-64-v3", "x86-64-v4")
PROCESSES = 15
REQUESTS = 2000
# A child's `ru_maxrss` would include its parent's.
PRINT_PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def run(options: Options) -> Iterator[str]:
    count = options.models or 1000
    frame, target = datasets.delay_frame(LABEL_COLUMNS)
    frame = frame.iloc[:, -12:].astype(dict.fromkeys(LABEL_COLUMNS, "category"))
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(frame, target), 100)
    models = {
        "flights": treecomp.compile(SMALL.model_file(), target=options.target),
        "fleet": treecomp.compile_many(FLIGHTS.files(count), target=options.target, n_jobs=-1),
        "labelled": treecomp.compile(booster, target=options.target),
        "stores": treecomp.compile_many(store_files(count), target=options.target, n_jobs=-1),
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, model in models.items():
            targets = TARGETS if name == "flights" and not options.targets else None
            labelled = LABEL_COLUMNS if name in ("labelled", "stores") else ()
            treecomp.export(model, folder, name=name, shared=True, target=targets, category_columns=labelled)
        yield f"A whole process that scores one row, as the median of {PROCESSES}:"
        yield table(["with", "time", "peak memory", "files"], _cold_starts(folder, models, count))

        sys.path.append(temporary)
        modules = {name: importlib.import_module(name) for name in models}
        yield "A row, in a warm process:"
        races = [*_requests(booster, models["labelled"], modules["labelled"], frame[:REQUESTS])]
        races += _from_numba(models, modules, SMALL.rows(REQUESTS))
        yield table(["call", "time", "beside", "its time", "speed"], races)


def _cold_starts(folder: Path, models: dict[str, Any], count: int) -> Iterator[list[str]]:
    """LightGBM has an environment without pandas and scikit-learn, which it would take long to import."""
    python = environment("lightgbm-alone", (f"lightgbm=={lightgbm.__version__}",))
    row = np.nan_to_num(SMALL.rows(1))[0].tolist()
    request = datasets.delay_frame(LABEL_COLUMNS)[0].dropna().iloc[0].to_dict()
    score = models["flights"].predict(row).item()
    trainer = (
        f"import lightgbm; scores = lightgbm.Booster(model_file='{SMALL.model_file()}').predict([{row}])"
    )
    scripts = {
        "Python alone": ("scores = [0]", 0, []),
        "LightGBM": (trainer, score, _installed_files(python)),
        "the module": (f"import flights; scores = flights.predict({row})", score, _files(folder, "flights")),
        f"the module, routed among {count:,} members": (
            f"import stores; scores = stores.predict_routed({request}, [7])",
            models["stores"].predict_routed(request, [7]).item(),
            _files(folder, "stores"),
        ),
    }
    runs: dict[str, list[tuple[float, int]]] = {name: [] for name in scripts}
    for _ in range(PROCESSES):
        for name, (script, wanted, _) in scripts.items():
            command = [python, "-B", "-c", f"{script}; print(float(scores[0])); {PRINT_PEAK}"]
            printed, seconds = timed(partial(subprocess.check_output, command, cwd=folder))
            found, kilobytes = map(json.loads, printed.split())
            require(found == wanted, f"{name}: the answer differs")
            runs[name].append((seconds, kilobytes * 1024))
    for name, (_, _, files) in scripts.items():
        seconds, peak = map(statistics.median, zip(*runs[name], strict=True))
        size = sum(file.stat().st_size for file in files if file.is_file())
        yield [name, duration(seconds), megabytes(peak), megabytes(size) if size else ""]


def _installed_files(python: Path) -> list[Path]:
    [packages] = python.parents[1].glob("lib/*/site-packages")
    folders = [each for each in packages.iterdir() if not each.name.startswith(("pip", "setuptools"))]
    return [file for folder in folders for file in folder.rglob("*")]


def _files(folder: Path, name: str) -> list[Path]:
    return [folder / f"{name}.py", folder / f"lib{name}.so"]


def _requests(booster: Any, model: treecomp.Model, module: Any, frame: Any) -> Iterator[list[str]]:
    requests = frame.to_dict("records")
    require(module.predict(requests) == booster.predict(frame).tolist(), "the module's answers differ")
    trainer = partial(booster.predict, num_threads=1)
    one_row = {
        "ours": (module.predict, requests),
        "theirs": (trainer, [frame[row : row + 1] for row in range(100)]),
    }
    yield _line("a dict of 12 features", "LightGBM, a frame of one row", seconds_per_input(one_row, 1))
    batch = {"ours": partial(module.predict, requests), "theirs": partial(trainer, frame)}
    yield _line("in a list of such dicts", "LightGBM, in a frame", best_seconds(batch, 1), len(frame))
    rows = np.array([[module.code(*cell) for cell in request.items()] for request in requests] * 20)
    batch = {"ours": partial(module.predict, rows), "theirs": partial(model.predict, rows)}
    yield _line("in an array", "`Model.predict`", best_seconds(batch, 1), len(rows))


@numba.njit
def _score_rows(predict: Any, rows: Array, out: Array) -> None:
    for row in range(len(rows)):
        predict(rows[row].ctypes.data, 1, 0, out[row:].ctypes.data)


@numba.njit
def _route_rows(predict: Any, rows: Array, members: Array, out: Array) -> None:
    for row in range(len(rows)):
        predict(rows[row].ctypes.data, 1, members[row:].ctypes.data, 0, out[row:].ctypes.data)


def _from_numba(models: dict[str, Any], modules: dict[str, Any], rows: Array) -> Iterator[list[str]]:
    out = np.empty(len(rows))
    single_rows = list(rows)
    members = np.random.default_rng(0).integers(len(models["fleet"]), size=len(rows), dtype=np.int32)
    member_models = [models["fleet"][member] for member in members.tolist()]
    contenders = {
        "a row from Numba": (
            partial(_score_rows, modules["flights"].library.flights_predict, rows, out),
            lambda: list(map(models["flights"].predict, single_rows)),
        ),
        "a routed row from Numba": (
            partial(_route_rows, modules["fleet"].library.fleet_predict_routed, rows, members, out),
            lambda: list(map(treecomp.Model.predict, member_models, single_rows)),
        ),
    }
    for call, (ours, theirs) in contenders.items():
        ours()
        require(same_bits(out, np.concatenate(theirs())), f"{call}: the answers differ")
        seconds = best_seconds({"ours": ours, "theirs": theirs}, 1)
        yield _line(call, "`Model.predict`, a NumPy row", seconds, len(rows))


def _line(call: str, other: str, seconds: dict[str, float], rows: int = 1) -> list[str]:
    ours, theirs = seconds["ours"] / rows, seconds["theirs"] / rows
    return [call, duration(ours), other, duration(theirs), times(theirs / ours)]
