"""Run a function in a fresh interpreter, under caps, and account for CPU time and memory."""

import contextlib
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.workloads import FOLDER

ROOT = Path(__file__).parent.parent
GIB = 1 << 30


class ProcessError(Exception):
    """The function raised, or its process died."""


class CapError(ProcessError):
    """The function was stopped for taking too much CPU time or memory."""


def cpu_seconds() -> float:
    """Of this process and the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def resident_bytes() -> int:
    return _status("VmRSS") * 1024


def peak_bytes() -> int:
    """Of this process or its largest child. Our own ru_maxrss would include that of our parent."""
    return max(_status("VmHWM"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def thread_count() -> int:
    return _status("Threads")


def in_fresh_process(
    function: Callable[..., Any],
    *arguments: Any,
    python: Path = Path(sys.executable),
    environment: Mapping[str, str | None] | None = None,
    cpu_cap: float = 600,
    memory_cap: float = 8 * GIB,
) -> Any:
    """Return what a module-level function returns. Values travel as JSON, and paths as text.

    The caps are on the sum over the process and all that it starts, such as a C compiler. treecomp's
    cache starts empty, unless `environment` names one; a variable given as None is unset.
    """
    with tempfile.TemporaryDirectory() as folder:
        answer, log = Path(folder, "answer.json"), Path(folder, "log")
        call = json.dumps([function.__module__, function.__name__, arguments], default=str)
        own = {"TMPDIR": folder, "TREECOMP_CACHE_DIR": f"{folder}/cache", "TREECOMP_WORKLOADS": str(FOLDER)}
        variables = {**os.environ, **own, **(environment or {})}
        with log.open("w") as output:
            process = subprocess.Popen(
                [python, "-m", __name__, call, answer],
                cwd=ROOT,
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        try:
            _watch(process, cpu_cap, memory_cap)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode < 0:
            raise ProcessError(f"killed by {signal.Signals(-process.returncode).name}")
        if process.returncode:
            raise ProcessError(answer.read_text() if answer.exists() else log.read_text()[-500:])
        return json.loads(answer.read_text())


def _watch(process: subprocess.Popen[bytes], cpu_cap: float, memory_cap: float) -> None:
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
            return
        seconds, resident = _group_usage(process.pid)
        if seconds > cpu_cap:
            raise CapError(f"over the cap of {cpu_cap:g} s of CPU time")
        if resident > memory_cap:
            raise CapError(f"over the cap of {memory_cap / GIB:g} GiB")


def _group_usage(group: int) -> tuple[float, int]:
    ticks = pages = 0
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = (path / "stat").read_text().rpartition(")")[2].split()  # From field 3 of proc(5).
            if int(fields[2]) == group:
                ticks += sum(map(int, fields[11:15]))
                pages += int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize()


def _serve(call: str, answer: str) -> None:
    module, name, arguments = json.loads(call)
    try:
        result = getattr(importlib.import_module(module), name)(*arguments)
    except Exception as error:
        Path(answer).write_text(f"{type(error).__name__}: {error}")
        raise
    Path(answer).write_text(json.dumps(result))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
