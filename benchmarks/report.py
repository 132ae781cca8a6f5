"""Markdown for the docs: tables, figures with units, and the machine that they came from."""

import importlib.metadata
import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text, and the others are figures."""
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{int(abs(value) < 100) + int(abs(value) < 10)}f}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds * 1e9)} ns"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.{int(abs(count) < 1e7)}f} MB"


def times(ratio: float) -> str:
    return f"{ratio:,.{(ratio < 100) + (ratio < 2)}f}x"


def mean_times(ratios: Sequence[float]) -> str:
    return times(statistics.geometric_mean(ratios)) if ratios else ""


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in facts or "flags" not in facts:
        return f"{platform.machine()} (part {facts.get('CPU part', 'unknown')})"
    flags = facts["flags"].split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2, no AVX-512" if "avx2" in flags else "no AVX2"
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']}; {vectors})"


def setting() -> str:
    """One sentence on the hardware and the versions."""
    import treecomp

    providers = importlib.metadata.packages_distributions()
    wanted = ("llvmlite", "numpy", "lightgbm", "xgboost", "sklearn", "catboost")
    packages = [name for name in wanted if name in providers]
    versions = ", ".join(f"{name} {importlib.metadata.version(providers[name][0])}" for name in packages)
    return (
        f"{cpu_name()}, {len(os.sched_getaffinity(0))} cores, {platform.system()}; "
        f"Python {platform.python_version()}, treecomp {treecomp.__version__}, {versions}."
    )
