"""The rows that the benchmark models are trained and timed on.

The real data is nycflights13 (Hadley Wickham, CC0): the flights that left New York in 2013, from the US
Bureau of Transportation Statistics, joined with the hour's weather and its real missing values.
"""

import importlib.metadata
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NUMERIC = [
    *("month", "day", "sched_dep_time", "sched_arr_time", "dep_delay", "distance", "flight", "temp"),
    *("dewp", "humid", "wind_dir", "wind_speed", "wind_gust", "precip", "pressure", "visib"),
]


@dataclass(frozen=True)
class Data:
    rows: Array
    target: Array
    categorical: tuple[int, ...] = ()
    held_out: int = 100_000  # The first rows are kept for timing, and training takes those that follow.


@cache
def _flights() -> Any:
    import pandas as pd

    # Read the package's files: importing it needs pkg_resources, which setuptools has dropped.
    folder = Path(str(importlib.metadata.distribution("nycflights13").locate_file("nycflights13/data")))
    trips = pd.read_csv(next(folder.glob("flights.csv*")))
    weather = pd.read_csv(next(folder.glob("weather.csv*"))).drop(columns=["year", "month", "day", "hour"])
    table = trips.merge(weather, on=["origin", "time_hour"], how="left").dropna(subset="arr_delay")
    return table.sample(frac=1, random_state=0)


def _with_categories(data: Data, *names: str) -> Data:
    codes = [_flights()[name].astype("category").cat.codes for name in names]
    rows = np.column_stack([data.rows, *codes])
    return Data(rows, data.target, tuple(range(len(NUMERIC), rows.shape[1])))


def delay() -> Data:
    table = _flights()
    return Data(np.ascontiguousarray(table[NUMERIC].to_numpy(float)), table.arr_delay.to_numpy(float))


@cache
def delay_frame(label_columns: tuple[str, ...]) -> tuple[Any, Array]:
    table = _flights()
    return table[[*NUMERIC, *label_columns]].reset_index(drop=True), table.arr_delay.to_numpy(float)


def late() -> Data:
    data = delay()
    return replace(data, target=(data.target > 15).astype(float))


def late_by_route() -> Data:
    return _with_categories(late(), "carrier", "origin", "dest")


def delay_by_aircraft() -> Data:
    """Two columns of about 4,000 categories each."""
    return _with_categories(delay(), "tailnum", "flight")


def five_grades() -> Data:
    data = delay()
    return replace(data, target=np.digitize(data.target, [-15, 0, 15, 60]).astype(float))


def fifty_grades() -> Data:
    data = delay()
    rank = data.target.argsort(kind="stable").argsort()
    return replace(data, target=rank * 50 // len(rank))


def half_missing() -> Data:
    data = delay()
    absent = np.random.default_rng(0).random(data.rows.shape) < 0.5
    return replace(data, rows=np.where(absent, np.nan, data.rows))


def wide() -> Data:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(130_000, 200))
    signal = np.sin(rows[:, :60]) @ rng.normal(size=60) + rows[:, 60] * rows[:, 61]
    return Data(rows, signal + rng.normal(size=len(rows)))


def continuous() -> Data:
    """No two values are equal, so the trainer has any number of thresholds to choose from."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(140_000, 12))
    signal = np.sin(2 * rows) @ rng.normal(size=12) + rows[:, 0] * rows[:, 1]
    return Data(rows, signal + rng.normal(size=len(rows)))


def skewed() -> Data:
    """Like amounts and counts: long tails, many zeros and a few gaps."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(130_000, 32))
    rows = np.exp(normal * rng.uniform(0.5, 3, size=32))
    rows[:, ::4] *= normal[:, ::4] > 0
    rows[rng.random(rows.shape) < 0.03] = np.nan
    return Data(rows, np.sin(normal[:, :24]).sum(axis=1) + rng.normal(size=len(rows)))


def amounts() -> Data:
    """30 skewed, continuous columns, so that no two samples give the same threshold."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(1_100_000, 30))
    rows = np.exp(normal * rng.uniform(0.5, 3, size=30))
    return Data(rows, np.sin(normal[:, :24]).sum(axis=1) + rng.normal(size=len(rows)))


def heavy_amounts() -> Data:
    """The same with longer tails."""
    data = amounts()
    return replace(data, rows=data.rows**2)


def rare_events() -> Data:
    """Each column matters only at its very top, so each split cuts off a few rows and the rest go on."""
    rng = np.random.default_rng(0)
    rows = rng.random((140_000, 60))
    return Data(rows, (rows > 0.985) @ rng.choice([-1.0, 1.0], size=60))


def mostly_unused() -> Data:
    """2,000 columns. In training only every hundredth varies, so the trees use no other."""
    rng = np.random.default_rng(0)
    rows = np.zeros((40_000, 2000))
    rows[:20_000] = rng.normal(size=(20_000, 2000))
    rows[20_000:, ::100] = rng.normal(size=(20_000, 20))
    return Data(rows, np.sin(rows[:, ::100]) @ rng.normal(size=20), held_out=20_000)
