"""How many CPUs this process may use: affinity, container quota, OpenMP's setting and a Ray task's share."""

import contextlib
import functools
import numbers
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from treecomp.errors import InputError
from treecomp.process.cgroups import group_folders, read_text


class Throttling(NamedTuple):
    periods: int
    throttled_periods: int
    seconds: float


def thread_count(n_jobs: int | None) -> int:
    """Return the threads to use. -1 is all that the limits allow, as is None without TREECOMP_NUM_THREADS."""
    count = _setting() if n_jobs is None else n_jobs
    check_thread_count(count)
    # Rounded down: a thread beyond the quota gets the whole process throttled.
    return max(1, int(min(cpu_limits().values()))) if count == -1 else int(count)


def check_thread_count(n_jobs: int) -> None:
    """Raise an InputError unless it is a count of threads, or -1."""
    whole = type(n_jobs) is int or (isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool))
    if not whole or (n_jobs < 1 and n_jobs != -1):
        raise InputError(f"n_jobs must be a positive whole number, -1 for all CPUs, or None, not {n_jobs!r}.")


def cpu_limits() -> dict[str, float]:
    """Return the CPUs that each limit in force allows, by the limit's name."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = {
        "CPU affinity": affinity,
        "cgroup quota": _recent_quota(int(time.monotonic())),
        "OMP_NUM_THREADS": _openmp_threads(),
        "Ray task": _ray_cpus(),
    }
    return {name: cpus for name, cpus in limits.items() if cpus}


def cgroup_quota(root: Path = Path("/")) -> float | None:
    """Return the tightest quota of this process's cgroup and those above it, in CPUs."""
    return min(_quotas(root).values(), default=None)


def cgroup_throttling(root: Path = Path("/")) -> Throttling | None:
    """Return how often the tightest quota has stopped its group."""
    if not (quotas := _quotas(root)):
        return None
    words = read_text(min(quotas, key=quotas.__getitem__) / "cpu.stat").split()
    try:
        counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        seconds = (
            counts["throttled_usec"] / 1e6 if "throttled_usec" in counts else counts["throttled_time"] / 1e9
        )
        return Throttling(counts["nr_periods"], counts["nr_throttled"], seconds)
    except (KeyError, ValueError):
        return None


def _setting() -> int:
    text = os.environ.get("TREECOMP_NUM_THREADS", "").strip() or "-1"
    if text != "-1" and not (text.isdecimal() and int(text)):
        raise InputError(
            f"TREECOMP_NUM_THREADS must be a positive whole number, or -1 for all CPUs, not {text!r}."
        )
    return int(text)


def _openmp_threads() -> int | None:
    # A list gives the counts of nested levels. The variable is not ours, so nonsense in it is ignored.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


def _ray_cpus() -> float | None:
    if (ray := sys.modules.get("ray")) is None:
        return None
    try:
        # The public `is_initialized` is true in a driver too, and a network call under Ray Client.
        if ray._private.worker.global_worker.mode != ray.WORKER_MODE:
            return None
        # An actor has no CPUs of its own by default, and many may share a node.
        return float(ray.get_runtime_context().get_assigned_resources().get("CPU", 1))
    except Exception:  # Ray is half imported, or shutting down. It sets OMP_NUM_THREADS as well.
        return None


@functools.lru_cache(maxsize=1)
def _recent_quota(second: int) -> float | None:
    """Return the quota, read once a second: a container can be resized, but reading outlasts a small call."""
    return cgroup_quota()


def _quotas(root: Path) -> dict[Path, float]:
    quotas = {}
    for group in group_folders(root, "cpu"):
        version_2 = read_text(group / "cpu.max").split()
        quota = version_2 or [read_text(group / "cpu.cfs_quota_us"), read_text(group / "cpu.cfs_period_us")]
        with contextlib.suppress(ValueError, ZeroDivisionError):  # No quota is "max", -1 or no file.
            allowed, period = map(int, quota)
            if allowed > 0:
                quotas[group] = allowed / period
    return quotas
