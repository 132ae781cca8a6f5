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
from benchmarks.processes import in_fresh_process, resident_bytes, thread_count
from benchmarks.report import megabytes, table
from benchmarks.suites import Options
from benchmarks.workloads import BY_NAME, SMALL, ensemble_files

CHECKED_ROWS = 4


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


def _small_models(total: int) -> Iterator[tuple[str, list[float]]]:
    """Yield the text and the answers of the first few trees of the ensemble's members."""
    rows, paths = SMALL.rows(CHECKED_ROWS), ensemble_files(min(1000, -(-total // 5)))
    for start in count(0, 5):
        for path in paths:
            booster = LightGBM(path).booster
            for trees in range(start + 1, start + 6):
                answers = booster.predict(rows, num_iteration=trees, num_threads=1)
                yield booster.model_to_string(num_iteration=trees), answers.tolist()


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
