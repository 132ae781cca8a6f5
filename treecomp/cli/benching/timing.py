"""Time some contenders in turns, and print the table."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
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
    from rich.table import Column, Table

    table = Table("engine", Column("threads", justify="right"), box=box.SIMPLE_HEAD, pad_edge=False)
    rows = [[contender.name, str(contender.threads)] for contender in contenders]
    races = (
        ("one row\nµs", [(each.predict, each.single_rows) for each in contenders], _MICROSECONDS),
        ("batch\nns a row", [(each.predict, each.batch) for each in contenders], _NANOSECONDS),
    )
    for heading, calls, units_per_second in races:
        table.add_column(heading, justify="right")
        if has_trainer:
            table.add_column("speed-up", justify="right")
        trainer_seconds: dict[int, float] = {}  # By thread count.
        for row, contender, seconds in zip(rows, contenders, seconds_per_row(calls), strict=True):
            row.append(f"{seconds * units_per_second:,.1f}")
            if has_trainer:
                trainer_seconds.setdefault(contender.threads, seconds)
                row.append(f"{trainer_seconds[contender.threads] / seconds:,.1f}x")
    for row in rows:
        table.add_row(*row)
    Console().print(table)


def seconds_per_row(calls: Sequence[tuple[Callable[[Any], object], Workload]]) -> list[float]:
    """Return each function's best time on its workload. They take turns, so a slow spell falls on all."""
    best_seconds = [math.inf] * len(calls)
    for _ in range(_ROUNDS):
        for index, (predict, workload) in enumerate(calls):
            if not _LONG_PASS_SECONDS < best_seconds[index] < math.inf:
                best_seconds[index] = min(best_seconds[index], _best_of_turn(predict, workload.inputs))
    return [seconds / workload.row_count for seconds, (_, workload) in zip(best_seconds, calls, strict=True)]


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
