"""The cost model of a call on a cluster. The dispatcher follows it, and `treecomp cluster --plan` adds it up.

A CPU's share is the rows that it must score for all the CPUs to end together. A shard is most of a share, as
in guided self-scheduling: long ones spread the fixed cost, and the later, shorter ones even out the errors.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.ray.deployment.shard_costs import ShardCost

DRIVER_SECONDS_PER_SHARD = 2e-3
MOST_BYTES_IN_FLIGHT = 1 << 30
SHARDS_IN_FLIGHT_PER_CPU = 2  # Far from the end, one shard is scored while the next is on its way.
_MOST_SHARD_BYTES = 1 << 24
_LONGEST_SECONDS = 1.0
_PART_HELD_BACK = 1 / 3  # Of a share. So a CPU may take half as long again as expected, and delay nothing.
_LEAST_WORK_PER_FIXED_COST = 10  # A part is held back only if it takes this many times the fixed cost.


class Share(NamedTuple):
    rows: float
    longest_shard: float  # In rows.
    least_held_back: float  # The same.

    @property
    def is_far_from_end(self) -> bool:
        """Whether the next shard is as long as a shard may be, with as much again to follow."""
        return self.rows > 2 * self.longest_shard

    def next_shard(self) -> float:
        """Return the rows of the next shard."""
        held_back = self.rows * _PART_HELD_BACK
        if held_back < self.least_held_back:
            held_back = 0
        return min(self.rows - held_back, self.longest_shard)


def with_travel(cost: ShardCost, round_trip_seconds: float, row_transfer_seconds: float) -> ShardCost:
    """Return the cost from sending a shard to having its result."""
    return ShardCost(cost.fixed_seconds + round_trip_seconds, cost.row_seconds + row_transfer_seconds)


def share_out(row_count: int, row_bytes: float, cpus: Iterable[tuple[float, ShardCost]]) -> list[Share]:
    """Return a share for each of the first CPUs, as far as they help. The first always has one.

    A CPU is given as the seconds until it is free, and its cost. The one that could first finish a block
    comes first. `row_bytes` counts both a row's input and its result.
    """
    taken: list[tuple[float, ShardCost]] = []  # Each with the time at which its rows start to be scored.
    total_speed = 0.0
    missed_rows = 0.0  # That the CPUs would have scored before those times.
    end = 0.0
    for free_in, cost in cpus:
        served_in = len(taken) * DRIVER_SECONDS_PER_SHARD  # The driver sends to one CPU after another.
        start = max(free_in, served_in) + cost.fixed_seconds
        if taken:
            is_too_late = start + WIDEST_BLOCK_ROWS * cost.row_seconds > end
            is_driver_full = served_in > cost.seconds(_most_rows_by_size(row_bytes, len(taken) + 1))
            if is_too_late or is_driver_full:
                break
        taken.append((start, cost))
        total_speed += 1 / cost.row_seconds
        missed_rows += start / cost.row_seconds
        end = (row_count + missed_rows) / total_speed

    # A CPU would idle if its shard ended before the driver had served all the others.
    round_seconds = len(taken) * DRIVER_SECONDS_PER_SHARD
    rows_by_size = _most_rows_by_size(row_bytes, len(taken))
    shares = []
    for start, cost in taken:
        shortest_seconds = max(_LEAST_WORK_PER_FIXED_COST * cost.fixed_seconds, round_seconds)
        rows_by_time = max(_LONGEST_SECONDS, shortest_seconds) / cost.row_seconds
        longest_shard = max(min(rows_by_time, rows_by_size), WIDEST_BLOCK_ROWS)
        least_held_back = max(shortest_seconds / cost.row_seconds, WIDEST_BLOCK_ROWS)
        if len(taken) == 1:  # A CPU that works alone has no errors to even out.
            least_held_back = longest_shard
        shares.append(Share(max(end - start, 0) / cost.row_seconds, longest_shard, least_held_back))
    return shares


def _most_rows_by_size(row_bytes: float, cpu_count: int) -> float:
    shard_bytes = min(_MOST_SHARD_BYTES, MOST_BYTES_IN_FLIGHT / (SHARDS_IN_FLIGHT_PER_CPU * cpu_count))
    return shard_bytes / max(row_bytes, 1)
