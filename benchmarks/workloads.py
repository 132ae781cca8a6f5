"""The benchmark models. Each is trained when first needed, and kept with its rows in a scratch folder.

`python -m benchmarks.workloads` trains them all ahead of time, and `benchmarks.fleets` the ensembles'.
TREECOMP_WORKLOADS moves the folder.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Array, Data

_DEFAULT_FOLDER = Path(tempfile.gettempdir()) / "treecomp-workloads"
FOLDER = Path(os.environ.get("TREECOMP_WORKLOADS", _DEFAULT_FOLDER)).absolute()


@dataclass(frozen=True)
class Workload:
    name: str
    data: Callable[[], Data]
    rounds: int
    params: dict[str, Any]
    training_rows: int = 150_000

    @property
    def is_lightgbm(self) -> bool:
        return self.name.startswith("lgb")

    def model_file(self) -> Path:
        return self._trained()[0]

    def rows(self, count: int) -> Array:
        return repeated(np.load(self.rows_file(), mmap_mode="r"), count)

    def rows_file(self) -> Path:
        return self._trained()[1]

    def _trained(self) -> tuple[Path, Path]:
        folder = FOLDER if self in MAIN else FOLDER / "further"
        model = folder / (self.name + (".txt" if self.is_lightgbm else ".json"))
        rows = model.with_suffix(".npy")
        if not rows.exists():
            print(f"training {self.name}", file=sys.stderr, flush=True)
            folder.mkdir(parents=True, exist_ok=True)
            partial = rows.with_suffix(".partial")
            with partial.open("wb") as file:
                np.save(file, self._train(model))
            partial.replace(rows)  # Last, as it marks the workload as complete.
        return model, rows

    def _train(self, path: Path) -> Array:
        """Save the model, and return the rows that it has not seen."""
        data = self.data()
        rows = data.rows if self.is_lightgbm else data.rows.astype("f4")
        seen = slice(data.held_out, data.held_out + self.training_rows)
        if self.is_lightgbm:
            import lightgbm

            table = lightgbm.Dataset(rows[seen], data.target[seen], categorical_feature=[*data.categorical])
            lightgbm.train({**self.params, "verbose": -1, "seed": 0}, table, self.rounds).save_model(path)
        else:
            import xgboost

            matrix = xgboost.DMatrix(rows[seen], data.target[seen])
            xgboost.train(self.params, matrix, self.rounds).save_model(path)
        return rows[: data.held_out]


MAIN = (
    Workload("lgb-100x31", datasets.delay, 100, {"max_depth": 10}),
    Workload("lgb-500x63-cat", datasets.late_by_route, 500, {"objective": "binary", "num_leaves": 63}),
    Workload("lgb-300x255", datasets.delay, 300, {"num_leaves": 255}),
    Workload("lgb-5class", datasets.five_grades, 100, {"objective": "multiclass", "num_class": 5}),
    Workload("lgb-wide200", datasets.wide, 300, {}),
    Workload("lgb-skewed", datasets.skewed, 200, {}),
    Workload("xgb-500xd6", datasets.late, 500, {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1}),
    Workload("xgb-200xd10", datasets.delay, 200, {"max_depth": 10, "eta": 0.1}),
    Workload("xgb-skewed", datasets.skewed, 200, {"max_depth": 6, "eta": 0.1}),
)

_LOPSIDED = {"num_leaves": 41, "learning_rate": 0.01}
_FOREST = {"boosting": "rf", "num_leaves": 255, "subsample": 0.6, "subsample_freq": 1, "sub_feature": 0.7}
_CLASSES = {"objective": "multiclass", "num_class": 50, "lambda_l2": 1}
_CATEGORIES = {"max_cat_threshold": 512, "min_data_per_group": 20, "cat_smooth": 5}
_VECTORS = {"objective": "multi:softprob", "num_class": 5, "multi_strategy": "multi_output_tree"}
# A random forest in which every tree is grown until its leaves are pure, as scikit-learn's are by default.
_GROWN = {
    "tree_method": "exact",
    "num_parallel_tree": 100,
    "max_depth": 60,
    "subsample": 0.63,
    "eta": 1,
    "lambda": 0,
}
FURTHER = (
    Workload("lgb-stumps", datasets.delay, 1000, {"num_leaves": 2}),
    Workload("lgb-10000-trees", datasets.delay, 10_000, {"num_leaves": 8}, 20_000),
    Workload("lgb-4096-leaves", datasets.delay, 20, {"num_leaves": 4096, "min_data_in_leaf": 5}),
    Workload("lgb-depth40", datasets.rare_events, 100, _LOPSIDED),
    Workload("lgb-forest", datasets.delay, 100, _FOREST),
    Workload("lgb-50class", datasets.fifty_grades, 20, _CLASSES, 50_000),
    Workload("lgb-2000-columns", datasets.mostly_unused, 100, {}),
    Workload("lgb-4000-categories", datasets.delay_by_aircraft, 100, _CATEGORIES),
    Workload("lgb-1023-bins", datasets.continuous, 300, {"num_leaves": 63, "max_bin": 1023}),
    Workload("xgb-exact", datasets.continuous, 200, {"tree_method": "exact", "max_depth": 6, "eta": 0.1}),
    Workload("lgb-half-missing", datasets.half_missing, 300, {}),
    Workload("xgb-vector-leaves", datasets.five_grades, 100, _VECTORS, 50_000),
    Workload("xgb-grown-forest", datasets.continuous, 1, _GROWN, 20_000),
)

SMALL = MAIN[0]
HUGE = Workload("lgb-3000x255", datasets.delay, 3000, {"num_leaves": 255, "learning_rate": 0.02}, 20_000)

BY_NAME = {workload.name: workload for workload in (*MAIN, *FURTHER, HUGE)}
GROUPS = {"main": MAIN, "further": FURTHER, "all": (*MAIN, *FURTHER)}


def add_option(parser: argparse.ArgumentParser) -> None:
    names = [*GROUPS, *BY_NAME]
    described = f"a workload or a group; may be repeated: {', '.join(names)}"
    parser.add_argument("-w", "--workload", action="append", choices=names, metavar="NAME", help=described)


def select(names: Iterable[str]) -> list[Workload]:
    """Return the workloads of these names and groups, each once."""
    chosen = {each.name: each for name in names for each in GROUPS.get(name) or [BY_NAME[name]]}
    return list(chosen.values())


def repeated(rows: Array, count: int) -> Array:
    """Return `count` rows in memory of their own, starting over where `rows` end."""
    return np.asarray(rows).take(np.arange(count), axis=0, mode="wrap")


if __name__ == "__main__":
    for each in (*MAIN, *FURTHER, HUGE):
        each.model_file()
