"""How much memory a result may take. Linux grants more than it has, and kills the process that uses it."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecomp.errors import InputError
from treecomp.process.cgroups import group_folders, read_text

_UNCHECKED_BYTES = 1 << 26  # Reading the limits would be a noticeable part of making less.


def available_bytes(root: Path = Path("/")) -> float:
    """Return the least of the machine's free memory and the containers' limits, or infinity off Linux."""
    free = re.findall(r"^(?:MemAvailable|SwapFree):\s*(\d+) kB", read_text(root / "proc/meminfo"), re.M)
    limits = [1024.0 * sum(map(int, free)) if free else np.inf]
    for group in group_folders(root, "memory"):
        limit = (read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes")).strip()
        held = re.findall(r"^(?:anon|total_rss) (\d+)", read_text(group / "memory.stat"), re.M)
        if limit.isdecimal():
            limits.append(int(limit) - sum(map(int, held)))
    return min(limits)


def check_room(shape: tuple[int, ...], dtype: np.dtype[Any], remedy: str) -> None:
    """Refuse a result that is too large for the free memory."""
    size = dtype.itemsize * math.prod(shape)
    if size > _UNCHECKED_BYTES and size > (available := available_bytes()):
        raise _too_large(shape, dtype, f"only {available / 1e9:,.1f} GB of memory are free", remedy)


def empty_result(shape: tuple[int, ...], dtype: np.dtype[Any], remedy: str) -> NDArray[Any]:
    """Allocate an array, or refuse one that is too large for memory."""
    check_room(shape, dtype, remedy)
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise _too_large(shape, dtype, "the system refuses that much memory", remedy) from None


def _too_large(shape: tuple[int, ...], dtype: np.dtype[Any], cause: str, remedy: str) -> InputError:
    gigabytes = dtype.itemsize * math.prod(shape) / 1e9
    return InputError(
        f"The result for {shape[0]:,} rows would take {gigabytes:,.1f} GB, and {cause}. {remedy}"
    )
