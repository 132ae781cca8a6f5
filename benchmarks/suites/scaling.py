"""What ten times the rows, the trees or the models costs."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import check_models, require, same_bits
from benchmarks.fleets import FLIGHTS
from benchmarks.processes import in_fresh_process, peak_bytes, reset_peak, resident_bytes
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import timed
from benchmarks.workloads import HUGE, SMALL

ROW_COUNTS = (100_000, 1_000_000, 10_000_000)
ROWS = 5120
PREDICT_ROUNDS, COMPILE_ROUNDS = 15, 3

Call = Callable[[], object]
Costs = dict[str, list[float]]


def run(options: Options) -> Iterator[str]:
    target, models = options.target, options.models or 1000
    steps = {f"{n // 10:,} to {n:,} rows": (scale_rows, n) for n in ROW_COUNTS[1:]}
    steps[f"{HUGE.rounds // 10:,} to {HUGE.rounds:,} trees"] = scale_trees, str(HUGE.model_file())
    steps[f"{models // 10:,} to {models:,} models"] = scale_models, FLIGHTS.files(models)
    lines, all_cores = [], {"TREECOMP_NUM_THREADS": None}
    for step, (scale, whole) in steps.items():
        costs = in_fresh_process(scale, whole, target, environment=all_cores)
        for stage, (tenth, all_at_once, *ratios) in costs.items():
            lines.append([f"{stage}: {step}", duration(tenth), duration(all_at_once), *map(times, ratios)])
    yield (
        f"Target {target}. Predictions take one thread, and {ROWS:,} rows unless stated. "
        "The whole takes turns with its ten tenths, and figures are medians. A repeated tenth stays in cache."
    )
    yield table(["step", "a tenth", "the whole", "ratio", "to a repeated tenth"], lines)
    yield f"Peak memory of a call to {SMALL.name}, beyond its input and output."
    memory = [[f"{n:,}", megabytes(in_fresh_process(extra_memory, n, target))] for n in ROW_COUNTS]
    yield table(["rows", "memory"], memory)


def _compared(whole: Call, tenths: Sequence[Call], rounds: int) -> list[float]:
    """Return the seconds of a tenth and of the whole, and the whole's ratio to each kind of tenth."""

    def mean_seconds(calls: Sequence[Call]) -> float:
        return sum(timed(call)[1] for call in calls) / len(calls)

    turns = tenths, [whole], [tenths[0]] * len(tenths)
    tenth, all_at_once, repeated = np.array([list(map(mean_seconds, turns)) for _ in range(rounds)]).T
    return np.median([tenth, all_at_once, all_at_once / tenth, all_at_once / repeated], axis=1).tolist()


def _warm_model(target: str) -> treecomp.Model:
    """Pay the costs that come once a process, which would flatter every ratio."""
    model = treecomp.compile(SMALL.model_file(), target=target)
    model.predict(SMALL.rows(ROWS), n_jobs=1)
    return model


def extra_memory(count: int, target: str) -> int:
    model, rows = _warm_model(target), SMALL.rows(count)
    reset_peak()
    before = resident_bytes()
    answers = model.predict(rows)
    extra = max(0, peak_bytes() - before - answers.nbytes)
    expected = LightGBM(SMALL.model_file()).predict(rows[-ROWS:])
    require(same_bits(answers[-ROWS:], expected), f"answers for {count:,} rows differ from LightGBM's")
    return extra


def scale_rows(count: int, target: str) -> Costs:
    model, rows = _warm_model(target), SMALL.rows(count)
    whole, *tenths = (partial(model.predict, part, n_jobs=1) for part in (rows, *np.split(rows, 10)))
    return {"predict": _compared(whole, tenths, PREDICT_ROUNDS)}


def scale_trees(path: str, target: str) -> Costs:
    booster, size, rows = LightGBM(Path(path)).booster, HUGE.rounds // 10, HUGE.rows(ROWS)
    texts = [booster.model_to_string(size, first) for first in range(0, HUGE.rounds, size)]
    sources = [Path(path).read_bytes(), *(text.encode() for text in texts)]
    model, costs = _scale(treecomp.compile, sources, rows, target)
    check_models({target: model}, LightGBM(Path(path)), rows[:600], path)
    return costs


def scale_models(paths: list[str], target: str) -> Costs:
    rows, tenths = SMALL.rows(ROWS), [part.tolist() for part in np.array_split(paths, 10)]
    ensemble, costs = _scale(treecomp.compile_many, [paths, *tenths], rows, target)
    last = ensemble.predict(rows)[:, -1]
    require(same_bits(last, LightGBM(Path(paths[-1])).predict(rows)), "the last member differs from LightGBM")
    return costs


def _scale(compile: Callable[..., object], sources: Sequence[object], rows: object, target: str) -> tuple:
    """`sources` has the whole and then its tenths. Return the whole, compiled, and the costs."""

    def on_an_empty_cache(source: object) -> object:
        with tempfile.TemporaryDirectory() as cache:
            return compile(source, target=target, cache=cache)

    _warm_model(target)
    compiling = [partial(on_an_empty_cache, source) for source in sources]
    compiled = [call() for call in compiling]
    predicting = [partial(each.predict, rows, n_jobs=1) for each in compiled]
    return compiled[0], {
        "compile": _compared(compiling[0], compiling[1:], COMPILE_ROUNDS),
        "predict": _compared(predicting[0], predicting[1:], PREDICT_ROUNDS),
    }
