"""Each row to its own member, beside what one member takes for the same rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import treecomp
from benchmarks import datasets
from benchmarks.checks import require, same_bits
from benchmarks.fleets import FLIGHTS, LABEL_COLUMNS, store_files
from benchmarks.report import duration, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds, seconds_per_input

ROWS = 50_000
ROUTED_MEMBERS = 300
SINGLE_ROWS = 200


def run(options: Options) -> Iterator[str]:
    import lightgbm
    import polars as pl

    paths = store_files(options.models or 1000)
    stores = treecomp.compile_many({path.stem: path for path in paths}, target=options.target, n_jobs=-1)
    numbers = np.random.default_rng(0).integers(min(ROUTED_MEMBERS, len(paths)), size=ROWS)
    frame = datasets.delay_frame(LABEL_COLUMNS)[0][:ROWS].assign(store=np.array(stores.names)[numbers])
    categories = frame.astype(dict.fromkeys([*LABEL_COLUMNS, "store"], "category"))
    own_rows = categories[numbers == 0].drop(columns="store")
    expected = lightgbm.Booster(model_file=paths[0]).predict(own_rows)
    require(same_bits(stores.predict_routed(frame, "store")[numbers == 0], expected), "answers differ")
    forms = {
        "pandas, categories": categories,
        "pandas, text": frame,
        "polars, text": pl.from_pandas(frame),
        "dicts": frame.to_dict("records"),
    }

    yield (
        f"Target {options.target}, one thread. Each of {len(stores):,} members has labels of its own in "
        "three columns. One row, whose key is in a column, beside its member's own call:"
    )
    lines = [_one_row(name, stores, rows, frame.store.tolist()) for name, rows in forms.items()]
    yield table(["input", "the member", "routed", "ratio"], lines)

    lines = [_batch(name, stores, rows, "store") for name, rows in forms.items()]
    plain = treecomp.compile_many(FLIGHTS.files(numbers.max() + 1), target=options.target, n_jobs=-1)
    matrix = np.load(FLIGHTS.rows_file())[:ROWS]
    lines.append(_batch("array without labels, keys as numbers", plain, matrix, numbers))
    named = treecomp.compile_many({f"store {name}": plain[name] for name in plain})
    keys = np.array(named.names)[numbers]
    lines.append(_batch("the same, keys in a list of text", named, matrix, keys.tolist()))
    lines.append(_batch("the same, keys in an array of text", named, matrix, keys))
    yield f"{ROWS:,} rows routed over {len(plain):,} members, beside one member on all of them:"
    yield table(["input", "one member", "routed", "ratio"], lines)


def _one_row(name: str, ensemble: treecomp.Ensemble, rows: Any, keys: list[str]) -> list[str]:
    singles = [rows[row] if isinstance(rows, list) else rows[row : row + 1] for row in range(SINGLE_ROWS)]
    pairs = [(ensemble[key], single) for key, single in zip(keys, singles, strict=False)]
    contenders: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
        "own": (lambda pair: pair[0].predict(pair[1]), pairs),
        "routed": (lambda pair: ensemble.predict_routed(pair[1], "store"), pairs),
    }
    own, routed = (np.concatenate(list(map(call, pairs))) for call, _ in contenders.values())
    require(same_bits(routed, own), f"{name}: a routed row differs from its member's answer")
    return _line(name, seconds_per_input(contenders))


def _batch(name: str, ensemble: treecomp.Ensemble, rows: Any, keys: Any) -> list[str]:
    member = ensemble[ensemble.names[0]]
    calls = {"own": partial(member.predict, rows), "routed": partial(ensemble.predict_routed, rows, keys)}
    for call in calls.values():  # Each member learns the layout of its first input.
        call()
    return _line(name, best_seconds(calls, budget=1))


def _line(name: str, seconds: dict[str, float]) -> list[str]:
    return [
        name,
        duration(seconds["own"]),
        duration(seconds["routed"]),
        times(seconds["routed"] / seconds["own"]),
    ]
