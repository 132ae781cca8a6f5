"""What ten times the rows, the trees or the models costs."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import check_models, require, same_bits
from benchmarks.processes import in_fresh_process, peak_bytes, reset_peak, resident_bytes
from benchmarks.report import duration, megabytes, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds, timed
from benchmarks.workloads import HUGE, SMALL, ensemble_files

ROW_COUNTS = (100_000, 1_000_000, 10_000_000)
ROWS = 5120


def run(options: Options) -> Iterator[str]:
    by_rows = {count: in_fresh_process(score_rows, count, options.target) for count in ROW_COUNTS}
    lines = [
        _line(f"predict: {count // 10:,} to {count:,} rows", by_rows[count // 10][0], by_rows[count][0])
        for count in ROW_COUNTS[1:]
    ]
    with tempfile.TemporaryDirectory() as folder:
        tenth = Path(folder, "tenth.txt")
        LightGBM(HUGE.model_file()).booster.save_model(tenth, num_iteration=HUGE.rounds // 10)
        step = f"{HUGE.rounds // 10:,} to {HUGE.rounds:,} trees"
        lines += _compare(step, score_trees, tenth, HUGE.model_file(), options.target)
    paths = ensemble_files(options.models or 1000)
    few = paths[: len(paths) // 10]
    lines += _compare(f"{len(few):,} to {len(paths):,} models", score_models, few, paths, options.target)
    yield f"Target {options.target}. Predictions take one thread, and {ROWS:,} rows unless stated."
    yield table(["step", "before", "after", "ratio"], lines)
    yield f"Peak memory of a call to {SMALL.name}, beyond its input and output."
    yield table(["rows", "memory"], [[f"{count:,}", megabytes(cost[1])] for count, cost in by_rows.items()])


def _line(step: str, before: float, after: float) -> list[str]:
    return [step, duration(before), duration(after), times(after / before)]


def _compare(
    step: str, score: Callable[..., object], few: object, many: object, target: str
) -> list[list[str]]:
    all_cores = {"TREECOMP_NUM_THREADS": None}
    before, after = (in_fresh_process(score, source, target, environment=all_cores) for source in (few, many))
    stages = zip(("compile", "predict"), before, after, strict=True)
    return [_line(f"{stage}: {step}", *seconds) for stage, *seconds in stages]


def _warm_model(target: str) -> treecomp.Model:
    """Pay the costs that come once a process, which would flatter every ratio."""
    model = treecomp.compile(SMALL.model_file(), target=target)
    model.predict(SMALL.rows(ROWS), n_jobs=1)
    return model


def _predict_seconds(model: treecomp.Model | treecomp.Ensemble, rows: object) -> float:
    return best_seconds({"predict": partial(model.predict, rows, n_jobs=1)})["predict"]


def score_rows(count: int, target: str) -> tuple[float, int]:
    model, rows = _warm_model(target), SMALL.rows(count)
    reset_peak()
    before = resident_bytes()
    answers = model.predict(rows)
    extra = max(0, peak_bytes() - before - answers.nbytes)
    expected = LightGBM(SMALL.model_file()).predict(rows[-ROWS:])
    require(same_bits(answers[-ROWS:], expected), f"answers for {count:,} rows differ from LightGBM's")
    return _predict_seconds(model, rows), extra


def score_trees(path: str, target: str) -> tuple[float, float]:
    _warm_model(target)
    model, compiling = timed(partial(treecomp.compile, path, target=target))
    check_models({target: model}, LightGBM(Path(path)), HUGE.rows(600), path)
    return compiling, _predict_seconds(model, HUGE.rows(ROWS))


def score_models(paths: list[str], target: str) -> tuple[float, float]:
    _warm_model(target)
    ensemble, compiling = timed(partial(treecomp.compile_many, paths, target=target))
    rows = SMALL.rows(ROWS)
    last = ensemble.predict(rows)[:, -1]
    require(same_bits(last, LightGBM(Path(paths[-1])).predict(rows)), "the last member differs from LightGBM")
    return compiling, _predict_seconds(ensemble, rows)
