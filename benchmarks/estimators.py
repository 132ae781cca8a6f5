"""The benchmark models of scikit-learn and CatBoost, with default settings. They are kept as pickles."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Array
from benchmarks.timing import Predict
from benchmarks.workloads import FOLDER

ROWS = 20_000  # For training, and as many others for timing.
_LABEL_COLUMNS = ("carrier", "origin", "dest", "tailnum")


def _continuous() -> tuple[Any, Array]:
    data = datasets.continuous()
    return data.rows, data.target


def _five_classes() -> tuple[Any, Array]:
    rows, target = _continuous()
    return rows, np.digitize(target, np.quantile(target, [0.2, 0.4, 0.6, 0.8]))


def _amounts() -> tuple[Any, Array]:
    data = datasets.amounts()
    return data.rows, data.target


def _flights() -> tuple[Any, Array]:
    data = datasets.delay()
    return data.rows, data.target


def _flights_with_text() -> tuple[Any, Array]:
    return datasets.delay_frame(_LABEL_COLUMNS)


def _flights_with_categories() -> tuple[Any, Array]:
    columns = _LABEL_COLUMNS[:3]  # HistGradientBoosting takes at most 255 labels.
    frame, target = datasets.delay_frame(columns)
    return frame.astype(dict.fromkeys(columns, "category")), target


@dataclass(frozen=True)
class Estimator:
    name: str
    class_path: str
    data: Callable[[], tuple[Any, Array]]

    @property
    def is_catboost(self) -> bool:
        return self.class_path.startswith("catboost")

    def file(self) -> Path:
        """A pickle of the fitted estimator, and of rows that it has not seen."""
        path = FOLDER / f"{self.name}.pickle"
        if not path.exists():
            print(f"training {self.name}", file=sys.stderr, flush=True)
            FOLDER.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(self._trained()))
        return path

    def _trained(self) -> tuple[Any, Any]:
        rows, target = self.data()
        module, _, class_name = self.class_path.rpartition(".")
        settings: dict[str, Any] = {"random_state": 0}
        if self.is_catboost:
            labels = [name for name in _LABEL_COLUMNS if name in getattr(rows, "columns", ())]
            settings |= {"verbose": False, "allow_writing_files": False, "cat_features": labels}
        estimator = getattr(import_module(module), class_name)(**settings)
        return estimator.fit(rows[ROWS : 2 * ROWS], target[ROWS : 2 * ROWS]), rows[:ROWS].copy()


ESTIMATORS = (
    Estimator("hist-boosting", "sklearn.ensemble.HistGradientBoostingRegressor", _continuous),
    Estimator("hist-boosting-flights", "sklearn.ensemble.HistGradientBoostingRegressor", _flights),
    Estimator(
        "hist-boosting-labels", "sklearn.ensemble.HistGradientBoostingRegressor", _flights_with_categories
    ),
    Estimator("gradient-boosting", "sklearn.ensemble.GradientBoostingRegressor", _continuous),
    Estimator("isolation-forest", "sklearn.ensemble.IsolationForest", _continuous),
    Estimator("random-forest", "sklearn.ensemble.RandomForestRegressor", _continuous),
    Estimator("random-forest-5class", "sklearn.ensemble.RandomForestClassifier", _five_classes),
    Estimator("random-forest-flights", "sklearn.ensemble.RandomForestRegressor", _flights),
    Estimator("extra-trees", "sklearn.ensemble.ExtraTreesRegressor", _continuous),
    Estimator("single-tree", "sklearn.tree.DecisionTreeRegressor", _continuous),
    Estimator("catboost", "catboost.CatBoostRegressor", _amounts),
    Estimator("catboost-flights", "catboost.CatBoostRegressor", _flights),
    Estimator("catboost-5class", "catboost.CatBoostClassifier", _five_classes),
    Estimator("catboost-labels", "catboost.CatBoostRegressor", _flights_with_text),
)


def load(path: Path | str) -> tuple[Any, Any]:
    estimator, rows = pickle.loads(Path(path).read_bytes())
    return estimator, rows


def trainers_call(estimator: Any) -> Predict:
    """The method that a compiled model's `predict` stands for. The caller limits OpenMP to one thread."""
    name = next(name for name in ("score_samples", "predict_proba", "predict") if hasattr(estimator, name))
    method: Predict = getattr(estimator, name)
    return partial(method, thread_count=1) if type(estimator).__module__.startswith("catboost") else method


def single_rows(rows: Any) -> list[Any]:
    return [rows[row : row + 1].copy() for row in range(200)]
