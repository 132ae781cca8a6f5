"""YDF's part in the race. It reads no LightGBM or XGBoost file, so it trains a model of the same shape.

That model has the workload's columns, task and rounds, and as many leaves as the workload's average tree.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.boosters import load_trainer
from benchmarks.datasets import Array
from benchmarks.timing import ROUNDS, Predict

TRAINING_ROWS = 20_000  # YDF tries every threshold, which takes long.
_SHORTEST_PASS_ROWS = 500


def train(model: Path, folder: Path, sample: Array) -> None:
    import ydf

    workload = workloads.BY_NAME[model.stem]
    data = workload.data()
    seen = slice(data.held_out, data.held_out + min(workload.training_rows, TRAINING_ROWS))
    target = data.target[seen]
    is_classifier = workload.params.get("objective", "").startswith(("binary", "multi"))
    learner = ydf.GradientBoostedTreesLearner(
        label="target",
        task=ydf.Task.CLASSIFICATION if is_classifier else ydf.Task.REGRESSION,
        features=[(f"c{column}", ydf.Semantic.CATEGORICAL) for column in data.categorical],
        include_all_columns=True,
        num_trees=workload.rounds * workload.params.get("num_parallel_tree", 1),
        growing_strategy="BEST_FIRST_GLOBAL",
        max_num_nodes=_mean_leaf_count(model),  # With this strategy, it counts the leaves.
        max_depth=workload.params["max_depth"] + 1 if "max_depth" in workload.params else -1,
        validation_ratio=0.0,
        early_stopping="NONE",
        num_threads=1,
    )
    columns = _columns(data.rows[seen], data.categorical)
    trained = learner.train(columns | {"target": target.astype(int) if is_classifier else target}, verbose=0)
    trained.save(str(folder / "model"))


def load(model: Path, folder: Path, *, use_slow_engine: bool = False) -> Predict:
    """Return its predict function. The slow engine walks the trees as they are, and checks the others."""
    trained, columns_of = _open(folder)
    return lambda rows: trained.predict(columns_of(rows), use_slow_engine=use_slow_engine, num_threads=1)


def seconds_per_batch(folder: Path, rows: Array, size: int) -> float:
    """Return the time of its fastest engine, by its own C++ benchmark.

    Its Python `predict` adds a third of a millisecond to every call, which would hide the engine.
    """
    trained, columns_of = _open(folder)

    def row_seconds(engine: str, row_count: int) -> float:
        trained.force_engine(engine)
        result = trained.benchmark(
            columns_of(rows[:row_count]),
            benchmark_duration=0.01,
            warmup_duration=0.001,
            batch_size=min(size, row_count),
            num_threads=1,
        )
        return float(result.duration_per_example)

    fastest = min(trained.list_compatible_engines(), key=partial(row_seconds, row_count=_SHORTEST_PASS_ROWS))
    rounds = ROUNDS if size < _SHORTEST_PASS_ROWS else 2
    return size * min(row_seconds(fastest, max(size, _SHORTEST_PASS_ROWS)) for _ in range(rounds))


def _open(folder: Path) -> tuple[Any, Predict]:
    """Return the saved model, and a function that makes its input from a matrix."""
    import ydf

    trained = ydf.load_model(str(folder / "model"))
    names = [each.name for each in trained.input_features() if each.semantic == ydf.Semantic.CATEGORICAL]
    return trained, partial(_columns, categorical=tuple(int(name[1:]) for name in names))


def _columns(rows: Array, categorical: tuple[int, ...]) -> dict[str, Array]:
    return {
        f"c{column}": values.astype(np.int32 if column in categorical else np.float32)
        for column, values in enumerate(rows.T)
    }


def _mean_leaf_count(model: Path) -> int:
    if model.suffix == ".txt":
        counts = [int(count) for count in re.findall(r"^num_leaves=(\d+)", model.read_text(), re.MULTILINE)]
    else:
        counts = [tree.count("leaf=") for tree in load_trainer(model).booster.get_dump()]
    return round(sum(counts) / len(counts))
