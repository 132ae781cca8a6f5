"""Compiled Pipelines beside the Pipelines themselves, and how long folding takes."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import treecomp
from benchmarks.checks import require, same_bits
from benchmarks.processes import in_fresh_process, peak_bytes, reset_peak, resident_bytes
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds, seconds_per_input, timed

ROWS = 20_000
NUMBERS = [f"number {index}" for index in range(18)]
MANY_LABELS = 10_000
_REQUESTS = 50


def run(options: Options) -> Iterator[str]:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        lines = [[name, *_race(make(), options.target)] for name, make in _pipelines().items()]
    yield (
        f"Target {options.target}, one thread. Each Pipeline imputes and scales 18 numbers, and encodes "
        "columns of 40 and 300 labels. Its time, and the speed-ups over it. Predictions are bit-identical."
    )
    header = ["Pipeline", "one request", "as a dict", "as a frame, by the copy", f"{ROWS:,} rows", "speed-up"]
    yield table([*header, "folding"], lines)
    seconds, before, peak = in_fresh_process(compile_many_labels)
    yield (
        f"A dense one-hot column of {MANY_LABELS:,} labels before 100 trees compiles in {duration(seconds)} "
        f"on an empty cache. The process grows from {megabytes(before)} to {megabytes(peak)}."
    )


def _pipelines() -> dict[str, Callable[[], Any]]:
    import catboost
    import lightgbm
    import xgboost
    from sklearn import ensemble, preprocessing
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline

    def behind_steps(model: Any, scaler: Any = None, *, sparse: bool = False) -> Any:
        one_hot = partial(preprocessing.OneHotEncoder, handle_unknown="ignore", sparse_output=sparse)
        steps = make_column_transformer(
            (
                make_pipeline(SimpleImputer(strategy="median"), scaler or preprocessing.StandardScaler()),
                NUMBERS,
            ),
            (one_hot(), ["city"]),
            (one_hot() if sparse else preprocessing.TargetEncoder(), ["shop"]),
        )
        return make_pipeline(steps, model)

    lgb = partial(lightgbm.LGBMRegressor, verbose=-1, n_jobs=1)
    xgb = partial(xgboost.XGBRegressor, n_jobs=1)
    cat = partial(catboost.CatBoostRegressor, verbose=0, thread_count=1, allow_writing_files=False)
    return {
        "LightGBM": lambda: behind_steps(lgb()),
        "LightGBM, sparse": lambda: behind_steps(lgb(), sparse=True),
        "LightGBM, `PowerTransformer`": lambda: behind_steps(lgb(), preprocessing.PowerTransformer()),
        "LightGBM, one-hot bins": lambda: behind_steps(
            lgb(), preprocessing.KBinsDiscretizer(10, encode="onehot-dense")
        ),
        "`HistGradientBoosting`": lambda: behind_steps(ensemble.HistGradientBoostingRegressor()),
        "XGBoost": lambda: behind_steps(xgb()),
        "XGBoost, sparse": lambda: behind_steps(xgb(), sparse=True),
        "CatBoost, 300 trees": lambda: behind_steps(cat(300)),
        "30 fully grown trees": lambda: behind_steps(ensemble.RandomForestRegressor(30, max_features=0.3)),
    }


def _table(seed: int) -> tuple[Any, Any]:
    import pandas as pd

    random = np.random.default_rng(seed)
    numbers = random.lognormal(size=(ROWS, len(NUMBERS)))
    numbers[:, :5] = np.round(10 * numbers[:, :5])
    city, shop = random.integers(40, size=ROWS), random.integers(300, size=ROWS)
    target = np.sin(numbers).sum(axis=1) + city % 3 + shop % 5
    numbers[random.random(numbers.shape) < 0.1] = np.nan
    labels = {"city": [f"city {code}" for code in city], "shop": [f"shop {code}" for code in shop]}
    return pd.DataFrame(numbers, columns=NUMBERS).assign(**labels), target


def _race(pipeline: Any, target: str) -> list[str]:
    from treecomp.importers import read_source

    pipeline.fit(*_table(0))
    rows, _ = _table(1)
    model = treecomp.compile(pipeline, target=target)
    copy = treecomp.sklearn.compile(pipeline, target=target)
    expected = pipeline.predict(rows)
    require(
        same_bits(model.predict(rows), expected) and same_bits(copy.predict(rows), expected), "other bits"
    )

    frames = [rows[row : row + 1].copy() for row in range(_REQUESTS)]
    requests = rows[:_REQUESTS].to_dict("records")
    one = seconds_per_input(
        {
            "theirs": (pipeline.predict, frames),
            "dict": (model.predict, requests),
            "copy": (copy.predict, frames),
        }
    )
    calls = {"theirs": pipeline.predict, "ours": model.predict}
    batch = best_seconds({side: partial(predict, rows) for side, predict in calls.items()}, budget=1)
    folding = best_seconds({"fold": partial(read_source, pipeline)})["fold"]
    return [
        duration(one["theirs"]),
        times(one["theirs"] / one["dict"]),
        times(one["theirs"] / one["copy"]),
        duration(batch["theirs"]),
        times(batch["theirs"] / batch["ours"]),
        duration(folding),
    ]


def compile_many_labels() -> tuple[float, int, int]:
    """Return the seconds, and the memory before and at most. It is fitted sparse, which takes less."""
    import lightgbm
    import pandas as pd
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    codes = np.tile(np.arange(MANY_LABELS), 6)
    rows = pd.DataFrame({"item": [f"item {code}" for code in codes]})
    model = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1, min_child_samples=2)
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), model).fit(rows, np.sin(codes))
    pipeline[0].sparse_output = False
    reset_peak()
    before = resident_bytes()
    _, seconds = timed(partial(treecomp.compile, pipeline, cache=False))
    return seconds, before, peak_bytes()
