"""Which rows of a call go to which CPU, and when. Nothing here talks to Ray or reads a clock.

A kind of node is a CPU model with a target. One whose cost is unknown first gets short trial shards. The
others get shards from their shares. At the end, an idle CPU gets a copy of a shard that is late.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.ray.cluster.nodes import Node
from treecomp.ray.deployment.shard_costs import CostHistory, ShardCost
from treecomp.ray.deployment.shares import (
    MOST_BYTES_IN_FLIGHT,
    SHARDS_IN_FLIGHT_PER_CPU,
    Share,
    share_out,
    with_travel,
)

# Ray's own costs between two nodes, roughly.
_ROUND_TRIP_SECONDS = 5e-3
_BYTES_PER_SECOND = 5e8

_TRIALS_IN_FLIGHT = 4  # For each kind. Each may start a worker, and a small call needs few.
_MOST_GROWTH = 16  # Over the longest shard that has been timed, since a cost from short ones is rough.
_LEAST_PATIENCE_SECONDS = 0.5
_LONG_CALL_SECONDS = 4.0


class Experience:
    """What one kind of call has shown so far."""

    def __init__(self) -> None:
        self.result_row_bytes = 0.0
        self._histories: defaultdict[Hashable, CostHistory] = defaultdict(CostHistory)

    def on(self, node: Node) -> CostHistory:
        """Return the history of that node's kind."""
        return self._histories[node.cpu, node.target]


@dataclass(eq=False)
class _Cpu:
    node: Node
    history: CostHistory
    shards: list[Shard] = field(default_factory=list)  # Those in flight.


@dataclass(eq=False)
class Shard:
    rows: range
    cpu: _Cpu
    seconds: float  # As expected.
    due: float
    may_run_anywhere: bool = False  # Otherwise its length suits only its own node.


class Schedule:
    """Hands out the rows of one call. `shard_rows` fixes the shards' length."""

    def __init__(
        self, row_count: int, input_row_bytes: float, experience: Experience, shard_rows: int | None = None
    ) -> None:
        self._row_count = row_count
        self._input_row_bytes = input_row_bytes
        self._experience = experience
        self._shard_rows = shard_rows
        self._cpus: dict[tuple[str, int], _Cpu] = {}
        self._shards_per_cpu = SHARDS_IN_FLIGHT_PER_CPU
        self._next_row = 0
        self._has_started = False
        self._unfinished: dict[range, Shard] = {}  # Each shard in flight, or its latest copy.
        self._rows_in_flight = 0
        self._patience_seconds = _LEAST_PATIENCE_SECONDS

    @property
    def is_done(self) -> bool:
        return not self._has_unsent_rows and not self._unfinished

    @property
    def _has_unsent_rows(self) -> bool:
        # Even no rows make a shard: the model knows the shape of the result.
        return self._next_row < self._row_count or not self._has_started

    @property
    def _row_bytes(self) -> float:
        return self._input_row_bytes + self._experience.result_row_bytes

    def use_nodes(self, nodes: Sequence[Node], *, may_queue: bool = True) -> None:
        """Give later shards to these nodes. With `may_queue`, a CPU may get one while it scores another."""
        self._shards_per_cpu = SHARDS_IN_FLIGHT_PER_CPU if may_queue else 1
        # Each node's first CPU comes before any second one, so that few shards spread over the nodes.
        places = sorted(((core, node) for node in nodes for core in range(node.cores)), key=lambda at: at[0])
        self._cpus = {
            (node.id, core): self._cpus.get((node.id, core)) or _Cpu(node, self._experience.on(node))
            for core, node in places
        }

    def next_shards(self, now: float) -> list[Shard]:
        """Return the shards to send now."""
        shards = []
        while self._has_unsent_rows and (new := self._fill_cpus(now)):
            shards += new
        return shards if self._has_unsent_rows else shards + self._copy_late_shards(now)

    def finish(self, shard: Shard, now: float) -> bool:
        """Note that its result has come. Return whether it is the first for those rows."""
        shard.cpu.shards.remove(shard)
        for queued in shard.cpu.shards:
            queued.due = now + queued.seconds
        if self._unfinished.pop(shard.rows, None) is None:
            return False
        self._rows_in_flight -= len(shard.rows)
        # Where a slow network or a cold start delays every shard, a copy would be as late.
        self._patience_seconds = max(_LEAST_PATIENCE_SECONDS, 2 * (now - shard.due))
        return True

    def _fill_cpus(self, now: float) -> list[Shard]:
        """Give at most one more shard to each CPU."""
        if self._shard_rows is None:
            return self._start_trials(now) + self._start_from_shares(now)
        with_room = (cpu for cpu in self._cpus.values() if len(cpu.shards) < self._shards_per_cpu)
        return [self._start(cpu, self._shard_rows, now) for cpu in with_room if self._has_unsent_rows]

    def _start_trials(self, now: float) -> list[Shard]:
        untimed = [cpu for cpu in self._cpus.values() if cpu.history.cost is None]
        trial_counts = Counter(
            cpu.history for cpu in untimed if cpu.shards and not self._is_late(cpu.shards[0], now)
        )
        shards = []
        for cpu in untimed:
            if self._has_unsent_rows and not cpu.shards and trial_counts[cpu.history] < _TRIALS_IN_FLIGHT:
                trial_counts[cpu.history] += 1
                shards.append(self._start(cpu, WIDEST_BLOCK_ROWS, now))
        return shards

    def _start_from_shares(self, now: float) -> list[Shard]:
        offers = [
            (cpu, _free_in(cpu, now), self._cost(cpu)) for cpu in self._cpus.values() if cpu.history.cost
        ]
        if not offers:
            return []
        offers.sort(key=lambda offer: offer[1] + offer[2].seconds(WIDEST_BLOCK_ROWS))
        unsent_count = self._row_count - self._next_row
        shares = share_out(unsent_count, self._row_bytes, (offer[1:] for offer in offers))
        slowest_row_seconds = max(cost.row_seconds for _, _, cost in offers)
        shards = []
        for (cpu, _, cost), share in zip(offers, shares, strict=False):
            if not self._has_room(cpu, share):
                continue
            wanted_rows = min(share.next_shard(), _MOST_GROWTH * cpu.history.longest_rows)
            row_count = max(math.ceil(wanted_rows), WIDEST_BLOCK_ROWS)
            if self._row_count - self._next_row - row_count < WIDEST_BLOCK_ROWS:
                row_count += WIDEST_BLOCK_ROWS  # The last few rows are not worth a shard.
            shard = self._start(cpu, row_count, now)
            # An autoscaler sees only the tasks that name no node, and a long call can use more nodes.
            is_long_call = cost.seconds(share.rows) > _LONG_CALL_SECONDS
            shard.may_run_anywhere = is_long_call and cost.row_seconds == slowest_row_seconds
            shards.append(shard)
        return shards

    def _has_room(self, cpu: _Cpu, share: Share) -> bool:
        # Near the end, a shard is cut as late as can be, when the most is known.
        most_shards = self._shards_per_cpu if share.is_far_from_end else 1
        fits_memory = self._rows_in_flight * self._row_bytes < MOST_BYTES_IN_FLIGHT
        return self._has_unsent_rows and len(cpu.shards) < most_shards and fits_memory

    def _copy_late_shards(self, now: float) -> list[Shard]:
        """Have idle CPUs of other nodes score late shards too. The first result counts."""
        in_flight = [shard for cpu in self._cpus.values() for shard in cpu.shards]
        late_node_ids = {shard.cpu.node.id for shard in in_flight if self._is_late(shard, now)}
        idle = [cpu for cpu in self._cpus.values() if not cpu.shards and cpu.node.id not in late_node_ids]
        idle.sort(key=lambda cpu: self._cost(cpu).row_seconds)
        late = [shard for shard in self._unfinished.values() if self._is_late(shard, now)]
        copies = []
        for shard, cpu in zip(late, idle, strict=False):
            if now - shard.due > self._cost(cpu).seconds(len(shard.rows)):
                copies.append(self._assign(shard.rows, cpu, now))
        return copies

    def _is_late(self, shard: Shard, now: float) -> bool:
        return now - shard.due > self._patience_seconds

    def _cost(self, cpu: _Cpu) -> ShardCost:
        cost = cpu.history.cost or ShardCost(0, 0)
        return with_travel(cost, _ROUND_TRIP_SECONDS, self._row_bytes / _BYTES_PER_SECOND)

    def _start(self, cpu: _Cpu, row_count: int, now: float) -> Shard:
        rows = range(self._next_row, min(self._next_row + row_count, self._row_count))
        self._next_row = rows.stop
        self._has_started = True
        self._rows_in_flight += len(rows)
        return self._assign(rows, cpu, now)

    def _assign(self, rows: range, cpu: _Cpu, now: float) -> Shard:
        seconds = self._cost(cpu).seconds(len(rows))
        shard = Shard(rows, cpu, seconds, due=now + _free_in(cpu, now) + seconds)
        cpu.shards.append(shard)
        self._unfinished[rows] = shard
        return shard


def _free_in(cpu: _Cpu, now: float) -> float:
    """Return the seconds until its shards end. One that is overdue is taken to need as long again."""
    if not cpu.shards:
        return 0.0
    running, *queued = cpu.shards
    return abs(running.due - now) + sum(shard.seconds for shard in queued)
