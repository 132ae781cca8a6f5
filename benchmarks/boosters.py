"""The two trainers behind one interface, each on one thread and by its fastest call."""

from pathlib import Path
from typing import Any

from benchmarks.datasets import Array


class LightGBM:
    def __init__(self, path: Path) -> None:
        import lightgbm

        self.booster: Any = lightgbm.Booster(model_file=path)

    def predict(self, rows: Array) -> Any:
        return self.booster.predict(rows, num_threads=1)

    def raw_scores(self, rows: Array) -> Any:
        return self.booster.predict(rows, num_threads=1, raw_score=True)

    def leaves(self, rows: Array) -> Any:
        return self.booster.predict(rows, num_threads=1, pred_leaf=True)

    def explain(self, rows: Array) -> Any:
        return self.booster.predict(rows, num_threads=1, pred_contrib=True)


class XGBoost:
    def __init__(self, path: Path) -> None:
        import xgboost

        self.booster: Any = xgboost.Booster({"nthread": 1}, model_file=path)
        self._matrix = xgboost.DMatrix

    def predict(self, rows: Array) -> Any:
        return self.booster.inplace_predict(rows)

    def raw_scores(self, rows: Array) -> Any:
        return self.booster.inplace_predict(rows, predict_type="margin")

    def leaves(self, rows: Array) -> Any:
        return self.booster.predict(self._matrix(rows, nthread=1), pred_leaf=True)

    def explain(self, rows: Array) -> Any:
        return self.booster.predict(self._matrix(rows, nthread=1), pred_contribs=True)


Trainer = LightGBM | XGBoost


def load_trainer(path: Path) -> Trainer:
    return LightGBM(path) if path.suffix == ".txt" else XGBoost(path)
