"""What threads gain for a single model, by the kind and length of a call, and how much of it is serial."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import treecomp
from benchmarks.checks import require, same_bits
from benchmarks.report import duration, table, times
from benchmarks.suites import Options, sparse
from benchmarks.timing import best_seconds, timed
from benchmarks.workloads import BY_NAME, SMALL
from treecomp.runtime import linked_kernel, scorer

CALL_SECONDS = (0.2e-3, 0.5e-3, 2e-3, 20e-3)  # On one thread.
ESTIMATED_CORES = (16, 64)
_ESTIMATED_CALL_SECONDS = (2e-3, 20e-3, 0.2)


class Case(NamedTuple):
    name: str
    model_file: Any
    make_rows: Callable[[int], Any]
    method: str = "predict"

    def new_call(self, target: str) -> Callable[..., Any]:
        return getattr(treecomp.compile(self.model_file, target=target), self.method)


def gains(options: Options, cores: int) -> Iterator[str]:
    lines = []
    for case in _cases(options):
        call = case.new_call(options.target)
        line = [case.name]
        for seconds in CALL_SECONDS:
            rows = _rows_that_take(seconds, call, case.make_rows)
            require(same_bits(call(rows, n_jobs=1), call(rows, n_jobs=cores)), f"{case.name}: other bits")
            one, many = _seconds_by_threads(call, rows, cores)
            line.append(times(one / many))
        lines.append(line)
    yield f"Target {options.target}: the speed-up on {cores} threads, by the time of the call on one."
    yield table(["call", *map(duration, CALL_SECONDS)], lines)


def serial_shares(options: Options) -> Iterator[str]:
    array_case, *other_cases = _cases(options)
    call = array_case.new_call(options.target)
    one, two = _seconds_by_threads(call, _rows_that_take(0.5e-3, call, array_case.make_rows), 2)
    waking = max(two - one / 2, 0)

    lines = []
    for case in [array_case, *(case for case in other_cases if case.method == "predict")]:
        with _timing_kernels() as kernel_seconds:
            call = case.new_call(options.target)
            for seconds in _ESTIMATED_CALL_SECONDS:
                rows = _rows_that_take(seconds, call, case.make_rows)
                shares = []
                for _ in range(max(3, int(0.1 / seconds))):
                    kernel_seconds.clear()
                    total = timed(partial(call, rows, n_jobs=1))[1]
                    shares.append(1 - sum(kernel_seconds) / total)
                share = statistics.median(shares)
                estimates = [times(_estimated_gain(seconds, share, waking, each)) for each in ESTIMATED_CORES]
                lines.append([case.name, duration(seconds), f"{share:.1%}", *estimates])
    yield (
        f"The share of a call that is spent outside the kernels. A second thread adds {duration(waking)}. "
        "The speed-ups are estimates by Amdahl's law, with that time added for each doubling of the threads."
    )
    yield table(["call", "one thread", "serial", *(f"{cores} cores" for cores in ESTIMATED_CORES)], lines)


def _estimated_gain(seconds: float, serial_share: float, waking: float, cores: int) -> float:
    threads = linked_kernel.useful_threads(seconds, cores)
    shared = seconds * (1 - serial_share) / threads
    return seconds / (seconds * serial_share + waking * math.log2(threads) + shared)


def _cases(options: Options) -> list[Case]:
    from benchmarks import named_models

    workloads = options.workloads or (SMALL, BY_NAME["lgb-300x255"])
    cases = [Case(f"{each.name}, array", each.model_file(), each.rows) for each in workloads]
    for has_labels in (False, True):
        booster = named_models.trainer("lgb", 12, has_labels=has_labels).booster
        make_frame = partial(named_models.frame, width=12, has_labels=has_labels)
        cases.append(Case(f"pandas, 12 columns{' with labels' * has_labels}", booster, make_frame))
    first = workloads[0]
    return [
        *cases,
        Case(
            "words-100x31, sparse",
            sparse.model_file("words-100x31"),
            partial(sparse.matrix, steepness=1, seed=1),
        ),
        Case(f"{first.name}, leaves", first.model_file(), first.rows, "predict_leaves"),
        Case(f"{first.name}, SHAP values", first.model_file(), first.rows, "explain"),
    ]


def _rows_that_take(seconds: float, call: Callable[..., Any], make_rows: Callable[[int], Any]) -> Any:
    """Return rows for which the call takes about that long on one thread."""
    count = 1000
    for _ in range(3):
        rows = make_rows(count)
        taken = min(timed(partial(call, rows, n_jobs=1))[1] for _ in range(3))
        count = math.ceil(count * seconds / taken)
    return make_rows(count)


def _seconds_by_threads(call: Callable[..., Any], rows: Any, cores: int) -> list[float]:
    return list(
        best_seconds({count: partial(call, rows, n_jobs=count) for count in (1, cores)}, 0.15).values()
    )


@contextmanager
def _timing_kernels() -> Iterator[list[float]]:
    """Yield a list to which models that are compiled meanwhile add the time of each native call."""
    spent: list[float] = []

    def timing(make_native: Callable[..., Any]) -> Callable[..., Any]:
        def make(*arguments: Any, **options: Any) -> Any:
            return partial(call_native, make_native(*arguments, **options))

        return make

    def call_native(native: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = native(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return result

    with (
        patch.object(linked_kernel, "_bind_driver", timing(linked_kernel._bind_driver)),
        patch.object(scorer, "make_python_entry", timing(scorer.make_python_entry)),
    ):
        yield spent
