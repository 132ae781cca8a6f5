"""Every batch size from one row up beside the trainer."""

from collections.abc import Iterator
from itertools import combinations

import treecomp
from benchmarks.boosters import load_trainer
from benchmarks.checks import check_models
from benchmarks.datasets import Array
from benchmarks.report import duration, number, table, times
from benchmarks.suites import Options
from benchmarks.timing import Predict, seconds_per_batch, seconds_per_input
from benchmarks.workloads import SMALL

# Dense where the kernels change over, and on both sides of a full block.
SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 65, 96, 128, 129, 192, 256, 257, 384, 512, 513, 600)
SIZES_IN_BULK = (1000, 10_000, 100_000)


def run(options: Options) -> Iterator[str]:
    for workload in options.workloads or (SMALL,):
        trainer = load_trainer(workload.model_file())
        model = treecomp.compile(workload.model_file(), target=options.target)
        lines, ratios = [], {}
        for size in (*SIZES, *SIZES_IN_BULK):
            rows = workload.rows(max(size, 20_000))
            check_models({options.target: model}, trainer, rows[:size], workload.name)
            seconds = seconds_per_batch({"theirs": trainer.predict, "ours": model.predict}, rows, size, 0.15)
            ratios[size] = seconds["theirs"] / seconds["ours"]
            per_row = number(seconds["ours"] / size * 1e9)
            lines.append([f"{size:,}", *map(duration, seconds.values()), per_row, times(ratios[size])])
        yield f"{workload.name}, target {options.target}: time per call from Python, one thread, varied rows."
        yield table(["rows", "trainer", "treecomp", "ns per row", "speed-up"], lines)
        worst = min(ratios, key=ratios.__getitem__)
        yield f"The least speed-up is {times(ratios[worst])}, at a batch size of {worst:,}."
        ratio, fewer, more = _worst_inversion(model.predict, rows)
        yield f"The most that fewer rows take is {ratio:.2f} times as long as more: {fewer} against {more}."


def _worst_inversion(predict: Predict, rows: Array) -> tuple[float, int, int]:
    """Return the greatest ratio of a size's time to a larger size's, and those two. The sizes take turns."""
    batches = {size: [rows[start : start + size] for start in range(0, 20 * size, size)] for size in SIZES}
    seconds = seconds_per_input({size: (predict, each) for size, each in batches.items()}, 0.05)
    return max((seconds[fewer] / seconds[more], fewer, more) for fewer, more in combinations(SIZES, 2))
