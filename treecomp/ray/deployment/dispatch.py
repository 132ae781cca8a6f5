"""Keep a bounded number of shards in flight. Where each runs, and again after a crash, is up to Ray."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ray

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.errors import ClusterError, warn
from treecomp.ray.cluster.tasks import Future, cancel, error_summary, reraise_treecomp_error
from treecomp.ray.deployment import worker
from treecomp.ray.deployment.pool import NodePool
from treecomp.ray.deployment.report import NodeTally
from treecomp.ray.deployment.results import byte_count
from treecomp.ray.deployment.shard_length import IN_FLIGHT_PER_CPU, shard_length
from treecomp.ray.deployment.shards import ShardableInput

_TRIAL_SHARDS = 4  # Short shards that show what a row costs, before any more are cut.
_COUNT_SECONDS = 1.0  # Between counts of the cluster's CPUs.


class _SentShard(NamedTuple):
    rows: range
    selector: dict[str, str]  # The nodes that were allowed to take it.


class ShardDispatcher:
    """The tasks of one call of a deployment. Closing it cancels those that are unfinished."""

    def __init__(
        self,
        pool: NodePool,
        tally: NodeTally,
        data: ShardableInput,
        *,
        score_arguments: Callable[[range], tuple[Any, ...]],
        score_on_driver: Callable[[range], worker.ShardResult],
        shard_rows: int | None,
        most_in_flight: int | None,
    ) -> None:
        """Wait for a CPU. `score_arguments` gives the arguments of `worker.score` for a range of rows."""
        self._pool = pool
        self._tally = tally
        self._row_count = data.rows.count
        self._input_row_bytes = data.row_bytes
        self._score_arguments = score_arguments
        self._score_on_driver = score_on_driver
        self._shard_rows = shard_rows
        self._most_in_flight = most_in_flight

        self._cpu_count = pool.wait_for_cpus()
        self._counted_at = time.monotonic()
        self._in_flight: dict[Future, _SentShard] = {}
        self._next_row = 0
        # What a row costs, as the results show it.
        self._row_seconds: float | None = None
        self._result_row_bytes = 0.0

    def close(self) -> None:
        # Not a `finally` in `results`: an error in its consumer would leave that generator suspended.
        cancel(self._in_flight)

    def results(self) -> Iterator[tuple[int, Any]]:
        """Yield each shard's first row and its values, once, in the order in which they come."""
        self._send_next()  # Even for no rows: the model knows the shape of the result.
        self._fill_window()
        while self._in_flight:
            finished, _ = ray.wait(list(self._in_flight), timeout=_COUNT_SECONDS)
            for future in finished:
                yield from self._receive(future)
            self._recount_cpus(is_stalled=not finished)
            self._fill_window()

    def _receive(self, future: Future) -> Iterator[tuple[int, Any]]:
        """Yield the shard's first row and its values, unless it has to be sent again."""
        shard = self._in_flight.pop(future)
        try:
            answer = ray.get(future)
        except ray.exceptions.RayError as error:
            self._resend_or_raise(shard, error)
            return
        if isinstance(answer, worker.Unreadable):
            warn(
                f"Node {answer.node_id[:8]} cannot read this input ({answer.reason}), so the driver scores "
                "its shards, which takes longer. Give it the driver's libraries, or leave it out by `labels`."
            )
            result = self._score_on_driver(shard.rows)
        else:
            result = answer.open()
        self._record_cost(shard.rows, result)
        self._tally.add(result.node, len(shard.rows))
        yield shard.rows.start, result.values

    def _recount_cpus(self, *, is_stalled: bool) -> None:
        if is_stalled:  # If the last node has left and none follows, this raises. Ray would wait for ever.
            self._cpu_count = self._pool.wait_for_cpus()
        elif time.monotonic() - self._counted_at >= _COUNT_SECONDS:
            self._cpu_count = max(1, self._pool.cpu_count())
        else:
            return
        self._counted_at = time.monotonic()

    def _fill_window(self) -> None:
        while self._next_row < self._row_count and len(self._in_flight) < self._window():
            self._send_next()

    def _window(self) -> int:
        """Return the most shards to have in flight now."""
        window = IN_FLIGHT_PER_CPU * self._cpu_count
        if self._most_in_flight is not None:
            window = min(window, self._most_in_flight)
        if self._shard_rows is None and self._row_seconds is None:
            window = min(window, _TRIAL_SHARDS)
        return window

    def _next_length(self) -> int:
        if self._shard_rows is not None:
            return self._shard_rows
        if self._row_seconds is None:
            return WIDEST_BLOCK_ROWS  # A trial shard.
        row_bytes = self._input_row_bytes + self._result_row_bytes
        return shard_length(self._row_count, self._cpu_count, self._row_seconds, row_bytes)

    def _send_next(self) -> None:
        stop = min(self._row_count, self._next_row + self._next_length())
        self._send(range(self._next_row, stop))
        self._next_row = stop

    def _send(self, rows: range) -> None:
        selector = self._pool.selector()
        # By default Ray prefers the node that holds a task's arguments, which is the driver's.
        score = worker.score.options(num_cpus=1, scheduling_strategy="SPREAD", label_selector=selector)
        future = score.remote(*self._score_arguments(rows))
        self._in_flight[future] = _SentShard(rows, selector)

    def _resend_or_raise(self, shard: _SentShard, error: Exception) -> None:
        """Send a failed shard again if a new node was at fault. Ray does not retry a task that raised."""
        self._pool.examine_newcomers()
        if self._pool.selector() == shard.selector:  # No node has been excluded since, so it would recur.
            reraise_treecomp_error(error)
            raise ClusterError(
                f"Rows {shard.rows.start:,} to {shard.rows.stop:,} could not be scored: "
                f"{error_summary(error)}\n"
                "Ray's logs tell more, and `treecomp cluster` shows the state of the nodes."
            ) from error
        self._send(shard.rows)

    def _record_cost(self, rows: range, result: worker.ShardResult) -> None:
        row_count = max(1, len(rows))
        row_seconds = result.seconds / row_count
        # The quickest counts, since a worker's first shards are slowed by cold caches.
        if self._row_seconds is None or row_seconds < self._row_seconds:
            self._row_seconds = row_seconds
        self._result_row_bytes = byte_count(result.values) / row_count
