"""`treecomp demo`: train a small model, compile it, and compare."""

import sys
import tempfile
import time
from typing import Any

import numpy as np

import treecomp
from treecomp.cli.benching.timing import Workload, seconds_per_row
from treecomp.errors import MissingDependencyError
from treecomp.forest import Array

_ROWS = 20_000
_FEATURES = 16
_TREES = 100
_MISSING_FRACTION = 0.05
_SINGLE_ROWS = 500


def command() -> None:
    """Train a small LightGBM model, compile it, and show equal answers, the speed-up and a cache hit."""
    booster, rows = _train()
    print(f"Trained a LightGBM classifier of {_TREES} trees on {_FEATURES} features.\n")
    model = _compile_twice(booster.model_to_string())
    equal_count = int((model.predict(rows) == booster.predict(rows, num_threads=1)).sum())
    print(f"\n{equal_count:,} of {_ROWS:,} predictions are equal to LightGBM's, bit for bit.\n")
    _compare_speed(booster, model, rows)
    if equal_count != _ROWS:
        sys.exit("error: the answers differ, which is a bug in treecomp.")


def _train() -> tuple[Any, Array]:
    """Return a Booster, and rows that it was not trained on."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise MissingDependencyError(
            f"The demo needs LightGBM ({error}). Run: pip install lightgbm"
        ) from None

    random = np.random.default_rng(0)
    training_rows, test_rows = random.normal(size=(2, _ROWS, _FEATURES))
    main_effects = np.sin(training_rows) @ random.normal(size=_FEATURES)
    interaction = training_rows[:, 0] * training_rows[:, 1]
    labels = main_effects + interaction > 0
    for rows in (training_rows, test_rows):
        rows[random.random(rows.shape) < _MISSING_FRACTION] = np.nan
    settings = {"objective": "binary", "num_threads": 1, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(training_rows, labels), _TREES), test_rows


def _compile_twice(model_text: str) -> treecomp.Model:
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first compile is a real one.
        for attempt in ("First compile", "Second compile"):
            start = time.perf_counter()
            model = treecomp.compile(model_text, cache=cache)
            milliseconds = 1000 * (time.perf_counter() - start)
            outcome = "a cache hit" if model.origin == "cache" else f"compiled for {model.target}"
            print(f"{attempt:<15} {milliseconds:7.1f} ms, {outcome}")
    return model


def _compare_speed(booster: Any, model: treecomp.Model, rows: Array) -> None:
    print(f"{'One thread':<15} {'LightGBM':>12} {'treecomp':>12} {'speed-up':>9}")
    contenders = [lambda X: booster.predict(X, num_threads=1), lambda X: model.predict(X, n_jobs=1)]
    workloads = {f"{_ROWS:,} rows": [rows], "1 row": np.split(rows[:_SINGLE_ROWS], _SINGLE_ROWS)}
    for name, batches in workloads.items():
        workload = Workload(batches, len(batches))  # Each call counts as one row.
        trainer_time, compiled_time = seconds_per_row([(predict, workload) for predict in contenders])
        speed_up = trainer_time / compiled_time
        print(f"{name:<15} {1e6 * trainer_time:9,.1f} us {1e6 * compiled_time:9,.1f} us {speed_up:8.0f}x")
