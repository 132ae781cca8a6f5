"""Time some contenders in turns, and print the table."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

_ROUNDS = 3
_TURN_SECONDS = 0.05  # How long one contender runs in a round.
_LONG_PASS_SECONDS = 1.0  # So long a pass evens out slow spells by itself, and is not repeated.
_MICROSECONDS = 1e6
_NANOSECONDS = 1e9


class Workload(NamedTuple):
    inputs: Sequence[Any]  # Each is the argument of one call.
    row_count: int  # Of them all.


class Contender(NamedTuple):
    """In a list of them, the trainer comes first at each thread count."""

    name: str
    threads: int
    predict: Callable[[Any], object]
    single_rows: Workload
    batch: Workload


def time_and_print(contenders: list[Contender], *, has_trainer: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table("engine", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("threads", justify="right")
    columns = [
        [contender.name for contender in contenders],
        [str(contender.threads) for contender in contenders],
    ]
    races = (
        ("one row\nµs", [contender.single_rows for contender in contenders], _MICROSECONDS),
        ("batch\nns a row", [contender.batch for contender in contenders], _NANOSECONDS),
    )
    for heading, workloads, units_per_second in races:
        times = _seconds_per_row(contenders, workloads)
        table.add_column(heading, justify="right")
        columns.append([f"{seconds * units_per_second:,.1f}" for seconds in times])
        if has_trainer:
            table.add_column("speed-up", justify="right")
            columns.append([f"{speed_up:,.1f}x" for speed_up in _speed_ups(contenders, times)])
    for cells in zip(*columns, strict=True):
        table.add_row(*cells)
    Console().print(table)


def _seconds_per_row(contenders: list[Contender], workloads: list[Workload]) -> list[float]:
    """Return each contender's best time. They take turns, so that a slow spell falls on all of them."""
    best_seconds = [math.inf] * len(contenders)
    for _ in range(_ROUNDS):
        for index, (contender, workload) in enumerate(zip(contenders, workloads, strict=True)):
            if not _LONG_PASS_SECONDS < best_seconds[index] < math.inf:
                seconds = _best_of_turn(contender.predict, workload.inputs)
                best_seconds[index] = min(best_seconds[index], seconds)
    return [seconds / workload.row_count for seconds, workload in zip(best_seconds, workloads, strict=True)]


def _best_of_turn(predict: Callable[[Any], object], batches: Sequence[Any]) -> float:
    """Score the batches again and again for one turn, and return the seconds of the quickest pass."""
    best_seconds = math.inf
    deadline = time.perf_counter() + _TURN_SECONDS
    while True:
        start = time.perf_counter()
        for batch in batches:
            predict(batch)
        end = time.perf_counter()
        best_seconds = min(best_seconds, end - start)
        if end >= deadline:
            return best_seconds


def _speed_ups(contenders: list[Contender], times: list[float]) -> Iterator[float]:
    """Yield how many times faster each contender is than the trainer with as many threads."""
    trainer_seconds: dict[int, float] = {}
    for contender, seconds in zip(contenders, times, strict=True):
        trainer_seconds.setdefault(contender.threads, seconds)
        yield trainer_seconds[contender.threads] / seconds
