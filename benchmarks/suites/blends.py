"""Ensembles of a few members: requests beside a Python loop over the members, and a weight of 0."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import treecomp
from benchmarks import datasets
from benchmarks.checks import require, same_bits
from benchmarks.fleets import LABEL_COLUMNS, store_files
from benchmarks.report import duration, table, times
from benchmarks.suites import Options
from benchmarks.timing import seconds_per_input

MEMBERS = 10
WEIGHTED_MEMBERS = 60
REQUESTS = 200


def run(options: Options) -> Iterator[str]:
    paths = store_files(WEIGHTED_MEMBERS)
    ensemble = treecomp.compile_many({path.stem: path for path in paths}, target=options.target)
    frame = datasets.delay_frame(LABEL_COLUMNS)[0][:20_000]
    yield f"Target {options.target}, one thread. {MEMBERS} members, each with labels of its own:"
    few = ensemble[ensemble.names[:MEMBERS]]
    yield table(["call", "a loop over the members", "the ensemble", "speed-up"], list(_requests(few, frame)))
    yield f"The mean of {WEIGHTED_MEMBERS} such members, with weights:"
    yield table(["input", "none is 0", "one is 0", "all but three are 0"], list(_weights(ensemble, frame)))


def _requests(ensemble: Any, frame: Any) -> Iterator[list[str]]:
    models = {name: ensemble[name] for name in ensemble}
    keys = np.random.default_rng(0).choice(ensemble.names, REQUESTS * MEMBERS)
    rows = frame[: len(keys)].assign(store=keys).to_dict("records")
    lists = [rows[start : start + MEMBERS] for start in range(0, len(rows), MEMBERS)]
    races: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any], list[Any]]] = {
        "the mean of one dict": (
            lambda row: sum([model.predict(row) for model in models.values()]) / len(models),
            ensemble.predict_mean,
            rows[:REQUESTS],
        ),
        f"{MEMBERS} routed dicts": (
            lambda request: [models[row["store"]].predict(row) for row in request],
            partial(ensemble.predict_routed, keys="store"),
            lists,
        ),
    }
    for name, (loop, call, inputs) in races.items():
        require(
            all(same_bits(call(each), np.ravel(loop(each))) for each in inputs), f"{name}: answers differ"
        )
        seconds = seconds_per_input({"loop": (loop, inputs), "ensemble": (call, inputs)}, budget=1)
        yield [name, *map(duration, seconds.values()), times(seconds["loop"] / seconds["ensemble"])]


def _weights(ensemble: Any, frame: Any) -> Iterator[list[str]]:
    categories = frame.astype(dict.fromkeys(LABEL_COLUMNS, "category"))
    inputs = {
        "one dict": frame[:REQUESTS].to_dict("records"),
        "a frame of 100 rows": [categories[start : start + 100] for start in range(0, 2000, 100)],
        f"a frame of {len(frame):,} rows": [categories],
    }
    positions = np.arange(len(ensemble))
    calls = [
        partial(ensemble.predict_mean, weights=(positions < count).astype(float))
        for count in (len(ensemble), len(ensemble) - 1, 3)
    ]
    for name, batches in inputs.items():
        for call in calls:  # The first calls learn the layout.
            call(batches[0])
        seconds = seconds_per_input({call: (call, batches) for call in calls}, budget=1)
        yield [name, *map(duration, seconds.values())]
