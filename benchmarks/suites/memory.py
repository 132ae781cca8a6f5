"""Thousands of models kept or dropped, and an input of over 2^31 cells. Nothing here is timed."""

import gc
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import require, same_bits
from benchmarks.fleets import FLIGHTS
from benchmarks.processes import in_fresh_process, peak_bytes, resident_bytes, thread_count
from benchmarks.report import megabytes, table
from benchmarks.suites import Options
from benchmarks.workloads import BY_NAME, SMALL

CHECKED_ROWS = 4
STAT_BLOCK_BYTES = 512


def run(options: Options) -> Iterator[str]:
    yield _huge_input(options.target)
    total = options.models or 5000
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        cases = Path(folder, "cases.jsonl")
        cases.write_text("".join(f"{json.dumps(case)}\n" for case in islice(_small_models(total), total)))
        fresh = partial(in_fresh_process, environment={"TREECOMP_NUM_THREADS": None}, cpu_cap=3600)
        runs = [pool.submit(fresh, compile_all, cases, total, options.target, keep) for keep in (True, False)]
        kept, dropped = (each.result() for each in runs)
    yield "Distinct models of one to five trees, each compiled and checked by itself: resident memory."
    lines = [
        [f"{done:,}", megabytes(live), str(threads), megabytes(flat)]
        for (done, live, threads), (_, flat, _) in zip(kept, dropped, strict=True)
    ]
    yield table(["models compiled", "all kept", "threads", "each dropped"], lines)
    yield from _tiny_members(options.models or 10_000, options.target)


def _tiny_members(total: int, target: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        models, cache, artifact = Path(folder, "models"), Path(folder, "cache"), Path(folder, "all.tcm")
        models.mkdir()
        expected = []
        for number, (text, answers) in enumerate(islice(_small_models(total), total)):
            (models / f"{number:06}.txt").write_text(text)
            expected.append(answers)
        np.save(Path(folder, "rows.npy"), SMALL.rows(CHECKED_ROWS))
        np.save(Path(folder, "expected.npy"), np.transpose(expected))
        settings = {"TREECOMP_NUM_THREADS": None, "TREECOMP_CACHE_DIR": str(cache)}
        peaks = [
            in_fresh_process(build_together, folder, target, environment=settings, cpu_cap=3600)
            for _ in ("empty cache", "full cache")
        ]
        statuses = [path.stat() for path in cache.iterdir()]
        sizes = [
            artifact.stat().st_size,
            sum(status.st_size for status in statuses),
            sum(status.st_blocks for status in statuses) * STAT_BLOCK_BYTES,
        ]
    yield f"{total:,} such models as one ensemble, which is built, gives a first answer and is saved."
    headings = ["peak, empty cache", "peak, full cache", "artifact", "cache", "cache in disk blocks"]
    yield table(headings, [[megabytes(size) for size in (*peaks, *sizes)]])


def build_together(folder: str, target: str) -> int:
    """Return the peak of the largest process."""
    ensemble = treecomp.compile_many(Path(folder, "models"), target=target)
    found = ensemble.predict(np.load(Path(folder, "rows.npy")))
    require(same_bits(found, np.load(Path(folder, "expected.npy"))), "a member differs from LightGBM")
    ensemble.save(Path(folder, "all.tcm"))
    return peak_bytes()


def _small_models(total: int) -> Iterator[tuple[str, list[float]]]:
    """Yield the text and the answers of runs of one to five trees of the ensemble's members."""
    rows, paths = SMALL.rows(CHECKED_ROWS), FLIGHTS.files(min(1000, -(-total // 5)))
    for start in count(0, 5):
        for path in paths:
            booster = LightGBM(path).booster
            for trees in range(1, 6):
                span = {"start_iteration": start, "num_iteration": trees}
                yield booster.model_to_string(**span), booster.predict(rows, num_threads=1, **span).tolist()


def compile_all(cases: str, total: int, target: str, keep: bool) -> list[tuple[int, int, int]]:
    rows, models = SMALL.rows(CHECKED_ROWS), []
    samples = [(0, resident_bytes(), thread_count())]  # NumPy's BLAS has threads of its own.
    with Path(cases).open() as lines:
        for done, (text, expected) in enumerate(map(json.loads, lines), 1):
            model = treecomp.compile(text, target=target)
            require(model.predict(rows).tolist() == expected, f"model {done} differs from LightGBM")
            if keep:
                models.append((model, expected))
            if done in (1, total // 10, total // 2, total):
                gc.collect()
                samples.append((done, resident_bytes(), thread_count()))
    intact = all(model.predict(rows).tolist() == expected for model, expected in models)
    require(intact, "a model's answers changed while others were compiled")
    return samples


def _huge_input(target: str) -> str:
    """Pages of zeros take no memory until written, so only the ends of the input hold real rows."""
    workload = BY_NAME["lgb-wide200"]
    real, trainer = workload.rows(4000).astype("f4"), LightGBM(workload.model_file())
    rows = np.zeros((2**31 // real.shape[1] + len(real) // 2, real.shape[1]), "f4")
    expected = np.full(len(rows), trainer.predict(rows[:1])[0])
    for end in (slice(len(real)), slice(-len(real), None)):
        rows[end], expected[end] = real, trainer.predict(real)
    found = treecomp.compile(workload.model_file(), target=target).predict(rows, n_jobs=-1)
    require(same_bits(found, expected), "answers differ from LightGBM's on an input of over 2^31 cells")
    return f"{workload.name} on {len(rows):,} rows, {rows.size:,} cells: every answer has LightGBM's bits."
