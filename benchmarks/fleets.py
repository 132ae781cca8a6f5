"""Sets of many small models, each trained on its own sample. They are kept beside the workloads."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Data
from benchmarks.workloads import FOLDER

SAMPLE_ROWS = 4000
LABEL_COLUMNS = ("carrier", "origin", "dest")


@dataclass(frozen=True)
class Fleet:
    """Models of 100 trees, 31 leaves and depth 10."""

    name: str
    data: Callable[[], Data]

    def files(self, members: int = 1000) -> list[Path]:
        def sample(seed: int) -> Any:
            import lightgbm

            data = self._data()
            chosen = np.random.default_rng(seed).integers(data.held_out, len(data.rows), SAMPLE_ROWS)
            return lightgbm.Dataset(data.rows[chosen], data.target[chosen])

        return _trained(self.name, members, sample)

    def rows_file(self) -> Path:
        path = FOLDER / f"{self.name}.npy"
        if not path.exists():
            data = self._data()
            np.save(path, data.rows[: data.held_out])
        return path

    @cache  # noqa: B019  There are only a few.
    def _data(self) -> Data:
        return self.data()


FLIGHTS = Fleet("ensemble", datasets.delay)
SKEWED = Fleet("ensemble-skewed", datasets.amounts)
HEAVY = Fleet("ensemble-heavy", datasets.heavy_amounts)


def store_files(members: int = 1000) -> list[Path]:
    """Models trained on frames, each of which lists the labels of its own sample in its own order."""

    def sample(seed: int) -> Any:
        import lightgbm
        import pandas as pd

        random = np.random.default_rng(seed)
        frame, target = datasets.delay_frame(LABEL_COLUMNS)
        chosen = random.integers(len(frame), size=SAMPLE_ROWS)
        rows = frame.iloc[chosen]
        types = {name: pd.CategoricalDtype(random.permutation(rows[name].unique())) for name in LABEL_COLUMNS}
        return lightgbm.Dataset(rows.astype(types), target[chosen])

    return _trained("ensemble-stores", members, sample)


def _trained(name: str, members: int, sample: Callable[[int], Any]) -> list[Path]:
    paths = [FOLDER / name / f"{member:04}.txt" for member in range(members)]
    if absent := [path for path in paths if not path.exists()]:
        import lightgbm

        print(f"training {len(absent)} members of {name}", file=sys.stderr, flush=True)
        absent[0].parent.mkdir(parents=True, exist_ok=True)
        for path in absent:
            booster = lightgbm.train(
                {"max_depth": 10, "num_threads": 1, "verbose": -1}, sample(int(path.stem)), 100
            )
            booster.save_model(partial := path.parent.with_suffix(".partial"))
            partial.replace(path)
    return paths


if __name__ == "__main__":
    FLIGHTS.files()
    SKEWED.files()
    HEAVY.files()
    store_files()
