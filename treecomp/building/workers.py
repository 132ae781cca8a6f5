"""Compile many models. llvmlite and parsing hold locks, so the work goes to processes.

loky starts them: multiprocessing would run the user's script again, or fork a process that has threads.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

from treecomp.artifact.encoding import encode
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.jobs import ForestJob, SourceJob
from treecomp.building.kernels import KernelFiles, adopt_kernels, compiled_kernels, decode_with_kernels
from treecomp.cache.disk import Cache
from treecomp.cache.keys import compiler_version
from treecomp.errors import TreecompError
from treecomp.importers import read_source
from treecomp.importers.missing import missing_marker
from treecomp.process.cpus import thread_count
from treecomp.process.stack import on_large_stack
from treecomp.targets import Target

MODELS_PER_PROCESS = 24  # About what compiles in the time that a process takes to start.
_MOST_BATCH_JOBS = 8  # Sent to a process at once, since each message wakes several threads.
_IDLE_SECONDS = 60  # A process whose parent was killed ends after this.

Job = SourceJob | ForestJob
Outcome = StoredModel | TreecompError


class _Compiled(NamedTuple):
    """What a process sends back for a job."""

    header: bytearray  # Of the model without its objects, like the next.
    blobs: list[Any]
    new_kernels: KernelFiles  # A process sends each once, and its answers are read in order.


_Answer = _Compiled | TreecompError | None  # None if no process took the job, or its process died.

_sent_kernels: KernelFiles = {}  # In a worker process.


def compile_sources(
    sources: Sequence[Any],
    targets: tuple[Target, ...],
    cache: Cache,
    n_jobs: int | None,
    missing: float | None = None,
) -> list[Outcome]:
    """Return each source's model, compiled, or what is wrong with it."""
    if missing is not None:
        missing_marker(missing)  # A bad value is one error, and not one for each source.
    jobs: dict[int, Job] = {}
    outcomes: dict[int, Outcome] = {}
    for index, source in enumerate(sources):
        try:
            # A path stays one, so that all the files are never in memory at once.
            is_path = isinstance(source, str | os.PathLike)
            jobs[index] = SourceJob(source if is_path else read_source(source), targets, cache, missing)
        except TreecompError as error:
            outcomes[index] = error
    outcomes.update(zip(jobs, run_jobs(list(jobs.values()), n_jobs), strict=True))
    return [outcomes[index] for index in range(len(sources))]


@on_large_stack
def run_jobs(jobs: Sequence[Job], n_jobs: int | None) -> list[Outcome]:
    """Return each job's model, compiled, or what is wrong with it."""
    outcomes: dict[int, Outcome] = {}
    for index, job in enumerate(jobs):
        with suppress(TreecompError):  # Running the job reports it.
            if (model := job.cached()) is not None:
                outcomes[index] = model
    missed = [index for index in range(len(jobs)) if index not in outcomes]
    process_count = min(thread_count(n_jobs), len(missed) // MODELS_PER_PROCESS)

    # The first job runs here while the processes start. It also warns, once, of any trouble with the cache.
    sent = [jobs[index] for index in missed[1:]]
    with _submitted(sent, process_count) as answers, _progress(len(missed)) as advance:
        for index, answer in zip(missed, chain([None], answers), strict=False):
            outcomes[index] = _outcome(jobs[index], answer)
            advance()
    return [outcomes[index] for index in range(len(jobs))]


def _run(job: Job) -> Outcome:
    try:
        return job.run()
    except TreecompError as error:
        return error


def _outcome(job: Job, answer: _Answer) -> Outcome:
    if answer is None:
        return _run(job)
    if isinstance(answer, TreecompError):
        return answer
    adopt_kernels(answer.new_kernels)
    return decode_with_kernels(json.loads(answer.header), answer.blobs, "compiled", job.cache)


@contextmanager
def _submitted(jobs: list[Job], process_count: int) -> Iterator[Iterator[_Answer]]:
    """Yield the jobs' answers, in order."""
    batches = _in_batches(jobs, process_count)
    futures: dict[int, Future[list[_Answer]]] = {}
    pool = None
    try:
        if process_count > 1 and sys.executable and not getattr(sys, "frozen", False):
            import loky

            with suppress(Exception):  # No semaphores, a daemon process, a limit on processes, and more.
                settings = {"OPENBLAS_NUM_THREADS": "1"}
                pool = loky.ProcessPoolExecutor(
                    process_count, timeout=_IDLE_SECONDS, initializer=_start_worker, env=settings
                )
                for index, batch in enumerate(batches):
                    futures[index] = pool.submit(_run_batch, batch, compiler_version())
        yield _answers(batches, futures)
    finally:
        for future in futures.values():
            future.cancel()
        if pool is not None:
            pool.shutdown()


def _in_batches(jobs: list[Job], process_count: int) -> list[list[Job]]:
    """Cut the jobs into batches, short beside a process's share, so that all finish at about one time."""
    size = min(len(jobs) // (MODELS_PER_PROCESS * max(process_count, 1)) + 1, _MOST_BATCH_JOBS)
    return [jobs[first : first + size] for first in range(0, len(jobs), size)]


def _answers(batches: list[list[Job]], futures: dict[int, Future[list[_Answer]]]) -> Iterator[_Answer]:
    for index, batch in enumerate(batches):
        future = futures.pop(index, None)
        if future is None or future.exception() is not None:
            yield from [None] * len(batch)
        else:
            yield from future.result()


def _start_worker() -> None:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent cancels the work.


def _run_batch(jobs: list[Job], parents_version: str) -> list[_Answer]:
    if compiler_version() != parents_version:  # treecomp was upgraded after the parent imported it.
        return [None] * len(jobs)
    return [_answer(job) for job in jobs]


def _answer(job: Job) -> _Answer:
    outcome = _run(job)
    if not isinstance(outcome, StoredModel):
        return outcome
    kernels = compiled_kernels(outcome)
    new_kernels = {name: file for name, file in kernels.items() if name not in _sent_kernels}
    _sent_kernels.update(new_kernels)
    return _Compiled(*encode([outcome], with_objects=False), new_kernels)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if total < MODELS_PER_PROCESS or not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(f"Compiling {total:,} models", total=total)
        yield lambda: progress.advance(task)
