"""CSR rows of 100,000 features, about 40 of them stored, beside LightGBM given the same matrices."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import check_models
from benchmarks.report import duration, table, times
from benchmarks.suites import Options
from benchmarks.timing import seconds_per_input
from benchmarks.workloads import FOLDER

FEATURES = 100_000
ENTRIES_PER_ROW = 40
SIZES = (1, 32, 4000)
# By name: the rounds, the leaves, and how steeply a feature's frequency falls with its rank, as words' does.
MODELS = {
    "words-100x31": (100, 31, 1.0),
    "words-300x63": (300, 63, 1.0),
    "hashed-100x31": (100, 31, 0.0),
}
_TRAINING_ROWS = 30_000
_MOST_MATRICES = 200  # Of one size. Calls take turns through them.


def run(options: Options) -> Iterator[str]:
    lines = []
    for name, (_, _, steepness) in MODELS.items():
        path = model_file(name)
        trainer = LightGBM(path)
        model = treecomp.compile(path, target=options.target)
        rows = matrix(max(SIZES), steepness, seed=1)
        line = [name, f"{np.count_nonzero(trainer.booster.feature_importance()):,}"]
        for size in SIZES:
            starts = range(0, rows.shape[0], size)[:_MOST_MATRICES]
            matrices = [rows[start : start + size] for start in starts]
            check_models({options.target: model}, trainer, matrices[0], name)
            contenders = {"theirs": (trainer.predict, matrices), "ours": (model.predict, matrices)}
            theirs, ours = seconds_per_input(contenders, budget=0.5).values()
            line += [duration(ours), times(theirs / ours)]
        lines.append(line)
    yield f"Target {options.target}, one thread: treecomp's time per call, and its speed-up."
    by_size = [title for size in SIZES for title in (f"{size:,} row{'s' * (size > 1)}", "speed-up")]
    yield table(["model", "features used", *by_size], lines)


def matrix(row_count: int, steepness: float, seed: int) -> Any:
    from scipy import sparse

    frequency = 1 / np.arange(10, FEATURES + 10) ** steepness
    np.random.default_rng(0).shuffle(frequency)
    random = np.random.default_rng(seed)
    entry_count = row_count * ENTRIES_PER_ROW
    rows = random.integers(0, row_count, entry_count)
    features = random.choice(FEATURES, entry_count, p=frequency / frequency.sum())
    return sparse.csr_matrix((random.random(entry_count), (rows, features)), (row_count, FEATURES))


def model_file(name: str) -> Path:
    import lightgbm

    path = FOLDER / "sparse" / f"{name}.txt"
    if not path.exists():
        rounds, leaves, steepness = MODELS[name]
        rows = matrix(_TRAINING_ROWS, steepness, seed=0)
        target = rows @ np.random.default_rng(0).normal(size=FEATURES)
        settings = {
            "verbose": -1,
            "seed": 0,
            "num_leaves": leaves,
            "min_data_in_leaf": 5,
            # With so many features, LightGBM's defaults take many minutes and tens of gigabytes.
            "enable_bundle": False,
            "force_row_wise": True,
            "feature_fraction": 0.1,
            "max_bin": 15,
            "histogram_pool_size": 1024,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        lightgbm.train(settings, lightgbm.Dataset(rows, target, params=settings), rounds).save_model(path)
    return path
