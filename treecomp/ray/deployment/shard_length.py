"""How many rows to give one task.

Short shards let faster nodes take more of the work. Long ones spare the driver, which pays for every task.
"""

from __future__ import annotations

from treecomp.compiler.config import WIDEST_BLOCK_ROWS

IN_FLIGHT_PER_CPU = 2  # One shard is scored while the next is on its way.
_SHARDS_PER_CPU = 16
_DRIVER_SECONDS_PER_TASK = 3e-3
_SHORTEST_SECONDS = 0.02
_LONGEST_SECONDS = 2.0
_MOST_SHARD_BYTES = 1 << 24
_MOST_BYTES_IN_FLIGHT = 1 << 30


def shard_length(row_count: int, cpu_count: int, row_seconds: float, row_bytes: float) -> int:
    """Return whole blocks of rows. `row_bytes` counts both a row's input and its result."""
    seconds_per_cpu = row_count * row_seconds / cpu_count
    balanced_seconds = min(seconds_per_cpu / _SHARDS_PER_CPU, _LONGEST_SECONDS)
    # A CPU would idle if its shard ended before the driver had served all the others.
    driver_round_seconds = min(cpu_count * _DRIVER_SECONDS_PER_TASK, seconds_per_cpu)
    shard_seconds = max(balanced_seconds, driver_round_seconds, _SHORTEST_SECONDS)
    rows_by_time = shard_seconds / max(row_seconds, 1e-12)

    shard_bytes = min(_MOST_SHARD_BYTES, _MOST_BYTES_IN_FLIGHT / (IN_FLIGHT_PER_CPU * cpu_count))
    rows_by_size = shard_bytes / max(row_bytes, 1)

    block_count = round(min(rows_by_time, rows_by_size) / WIDEST_BLOCK_ROWS)
    return WIDEST_BLOCK_ROWS * max(1, block_count)
