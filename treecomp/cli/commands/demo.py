"""`treecomp demo`: train a small model, compile it, and compare."""

import sys
import tempfile
import time
import timeit
from typing import Any

import numpy as np

import treecomp
from treecomp.errors import MissingDependencyError

_ROWS, _FEATURES, _TREES = 20_000, 16, 100


def command() -> None:
    """Train a small LightGBM model, compile it, and show equal answers, the speed-up and a cache hit."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise MissingDependencyError(
            f"The demo needs LightGBM ({error}). Run: pip install lightgbm"
        ) from None

    random = np.random.default_rng(0)
    train, rows = random.normal(size=(2, _ROWS, _FEATURES))
    label = np.sin(train) @ random.normal(size=_FEATURES) + train[:, 0] * train[:, 1] > 0
    for table in (train, rows):
        table[random.random(table.shape) < 0.05] = np.nan
    settings = {"objective": "binary", "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(train, label), _TREES)
    print(f"Trained a LightGBM classifier of {_TREES} trees on {_FEATURES} features.\n")

    text = booster.model_to_string()
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first compile is a real one.
        for attempt in ("First compile", "Second compile"):
            start = time.perf_counter()
            model = treecomp.compile(text, cache=cache)
            took = 1000 * (time.perf_counter() - start)
            how = "a cache hit" if model.origin == "cache" else f"compiled for {model.target}"
            print(f"{attempt:<15} {took:7.1f} ms, {how}")

    equal = int((model.predict(rows) == booster.predict(rows, num_threads=1)).sum())
    print(f"\n{equal:,} of {_ROWS:,} predictions are equal to LightGBM's, bit for bit.\n")
    print(f"{'One thread':<15} {'LightGBM':>12} {'treecomp':>12} {'speed-up':>9}")
    for name, batches in ((f"{_ROWS:,} rows", [rows]), ("1 row", np.split(rows[:500], 500))):
        theirs = _seconds(lambda batch: booster.predict(batch, num_threads=1), batches)
        ours = _seconds(lambda batch: model.predict(batch, n_jobs=1), batches)
        print(f"{name:<15} {theirs * 1e6:9,.1f} us {ours * 1e6:9,.1f} us {theirs / ours:8.0f}x")
    if equal != _ROWS:
        sys.exit("error: the answers differ, which is a bug in treecomp.")


def _seconds(predict: Any, batches: list[Any]) -> float:
    return min(timeit.repeat(lambda: [predict(batch) for batch in batches], number=1, repeat=7)) / len(
        batches
    )
