"""Batch prediction beside LightGBM and XGBoost, per target."""

from collections.abc import Iterator

import treecomp
from benchmarks.boosters import load_trainer
from benchmarks.checks import check_models
from benchmarks.report import mean_times, number, table, times
from benchmarks.suites import Options
from benchmarks.targets import distinct_targets
from benchmarks.timing import seconds_per_batch
from benchmarks.workloads import MAIN

ROWS = 20_000


def run(options: Options) -> Iterator[str]:
    targets = distinct_targets(options.targets or ("native", "haswell", "x86-64"))
    lines, ratios = [], {label: list[float]() for label in targets}
    for workload in options.workloads or MAIN:
        path, rows = workload.model_file(), workload.rows(ROWS)
        trainer = load_trainer(path)
        models = {label: treecomp.compile(path, target=target) for label, target in targets.items()}
        check_models(models, trainer, rows, workload.name)
        predicts = {"trainer": trainer.predict} | {label: model.predict for label, model in models.items()}
        seconds = seconds_per_batch(predicts, rows, ROWS)
        line = [workload.name, number(seconds["trainer"] / ROWS * 1e9)]
        for label in targets:
            ratios[label].append(seconds["trainer"] / seconds[label])
            line += [number(seconds[label] / ROWS * 1e9), times(ratios[label][-1])]
        lines.append(line)
    means = ["geometric mean", "", *(cell for label in targets for cell in ("", mean_times(ratios[label])))]
    yield f"Nanoseconds per row: one thread, {ROWS:,} rows, final predictions. Raw scores are bit-identical."
    header = ["workload", "trainer", *(cell for label in targets for cell in (label, "speed-up"))]
    yield table(header, [*lines, means])
