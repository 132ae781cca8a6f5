"""Race the checkout against an earlier commit, in two processes that take turns on one core."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import racer
from benchmarks.checks import require

CHECKOUT = Path(__file__).parents[1]
TURNS = 11


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """Yield a folder that has the package as it was then."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", commit, "treecomp"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


class Racer:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._input = process.stdin
        self._output = process.stdout
        self.seconds_to_first_answer = float(self._output.readline())

    def take_turn(self, size: int) -> tuple[float, str]:
        print(size, file=self._input, flush=True)
        seconds, digest = self._output.readline().split()
        return float(seconds), digest


@contextmanager
def started(
    package_folder: Path, source: Path, rows_file: Path, target: str, settings: Mapping[str, str] = {}
) -> Iterator[Racer]:
    """`source` is a model file, or a folder of an ensemble's members."""
    search_path = os.pathsep.join(filter(None, [str(package_folder), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, "-P", racer.__file__, source, rows_file, target],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": search_path, **settings},
    ) as process:
        yield Racer(process)


def race(old: Racer, new: Racer, size: int, name: str, seconds: float) -> tuple[float, float]:
    """Return the checkout's seconds per call, and its speed-up. Slow workloads get fewer turns."""
    pairs: list[tuple[float, float]] = []
    deadline = None
    while len(pairs) < TURNS and (deadline is None or time.perf_counter() < deadline):
        old_seconds, old_digest = old.take_turn(size)
        new_seconds, new_digest = new.take_turn(size)
        require(old_digest == new_digest, f"{name}: the raw scores of {size} rows differ")
        pairs.append((old_seconds, new_seconds))
        deadline = deadline or time.perf_counter() + seconds  # The first turn may have compiled.
    return median(new for _, new in pairs), median(old / new for old, new in pairs)
