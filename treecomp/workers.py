"""Compile many models. llvmlite and parsing hold locks, so the work goes to processes.

They are started as `python -m treecomp.workers`: multiprocessing would run the user's script again.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from treecomp import pipeline
from treecomp.bundle import Bundle, decode, encode
from treecomp.errors import TreecompError
from treecomp.importers import read_source
from treecomp.runtime.threads import run_spans, thread_count
from treecomp.store import container
from treecomp.store.cache import Cache
from treecomp.targets import Target

MODELS_PER_PROCESS = 24  # About what compiles in the time that a process takes to start.

Outcome = Bundle | TreecompError


def compile_all(
    sources: Sequence[Any], targets: Sequence[Target], cache: Cache, n_jobs: int | None
) -> list[Outcome]:
    """Return each source's bundle, or what is wrong with it."""
    outcomes: dict[int, Outcome] = {}
    missed: list[tuple[int, Any]] = []
    for number, given in enumerate(sources):
        try:
            source = read_source(given)
            if found := pipeline.cached_source(source, targets, cache):
                outcomes[number] = found
            else:  # A path is read again later, so that all the files are never in memory at once.
                missed.append((number, given if isinstance(given, str | os.PathLike) else source))
        except TreecompError as error:
            outcomes[number] = error

    threads = min(thread_count(n_jobs), 1 + len(missed) // MODELS_PER_PROCESS)
    with ExitStack() as stack:
        advance = stack.enter_context(_progress(len(missed)))
        helpers: dict[int, _Helper | None] = {threading.get_ident(): None}  # The caller compiles in-process.

        def work(place: int, _stop: int) -> None:
            thread, (number, source) = threading.get_ident(), missed[place]
            if thread not in helpers:
                helpers[thread] = stack.enter_context(_helper())
            helper = helpers[thread]
            outcome = helper(source, targets, cache) if helper else None
            outcomes[number] = _compile(source, targets, cache) if outcome is None else outcome
            advance()

        run_spans(work, ((place, place + 1) for place in range(len(missed))), threads)
    return [outcomes[number] for number in range(len(sources))]


def _compile(source: Any, targets: Sequence[Target], cache: Cache) -> Outcome:
    try:
        return pipeline.compile_source(read_source(source), targets, cache)
    except TreecompError as error:
        return error


_Helper = Callable[[Any, Sequence[Target], Cache], Outcome | None]


@contextmanager
def _helper() -> Iterator[_Helper | None]:
    """Yield a function that compiles in a new process. It returns None once that process is gone."""
    process = None
    if sys.executable and not getattr(sys, "frozen", False):
        with suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            )
    if process is None:
        yield None
        return

    def ask(*job: Any) -> Outcome | None:
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.PickleError):
            process.kill()
            return None
        return answer if isinstance(answer, TreecompError) else decode(answer, "compiled")[0]

    with suppress(BrokenPipeError), process:
        try:
            yield ask
        finally:
            process.kill()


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


def _serve() -> None:
    warnings.simplefilter("ignore")  # The parent meets the same troubles with the cache, and warns once.
    with suppress(EOFError):
        while True:
            outcome = _compile(*pickle.load(sys.stdin.buffer))
            answer = container.pack(*encode([outcome])) if isinstance(outcome, Bundle) else outcome
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
