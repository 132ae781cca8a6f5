"""Keep a bounded number of shards in flight. Where each runs, and again after a crash, is up to Ray."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ray

from treecomp.errors import ClusterError, TreecompError
from treecomp.ray import worker
from treecomp.ray.cluster import gist
from treecomp.ray.pool import Pool
from treecomp.ray.results import size_of
from treecomp.ray.shards import BLOCK_ROWS, IN_FLIGHT_PER_CPU, Input, shard_length

_PILOTS = 4  # Short shards that show what a row costs, before any more are cut.
_PATIENCE = 2.0  # Seconds between looks at which nodes are alive, while no answer comes.


class _Shard(NamedTuple):
    start: int
    stop: int
    selector: dict[str, str]


class Job:
    """One call of a deployment. `arguments` gives those of `worker.score` for a range of rows."""

    def __init__(
        self,
        pool: Pool,
        data: Input,
        arguments: Callable[[int, int], tuple[Any, ...]],
        shard_rows: int | None,
        most_in_flight: int | None,
    ) -> None:
        self._pool, self._data, self._arguments = pool, data, arguments
        self._shard_rows, self._most_in_flight = shard_rows, most_in_flight or math.inf
        self._cpus = pool.cpus()
        self._in_flight: dict[Any, _Shard] = {}
        self._sent = 0
        self._row_seconds, self._result_bytes = math.inf, 0.0

    def answers(self) -> Iterator[tuple[range, worker.Answer]]:
        """Yield each shard's rows and its answer, once, in the order in which they come."""
        self._send_next()  # Even for no rows: the model knows the shape of the result.
        while True:
            while self._sent < self._data.rows and len(self._in_flight) < self._window():
                self._send_next()
            if not self._in_flight:
                return
            done = self._next_done()
            shard = self._in_flight.pop(done)
            if answer := self._receive(done, shard):
                rows = max(1, shard.stop - shard.start)
                self._row_seconds = min(self._row_seconds, answer.seconds / rows)
                self._result_bytes = size_of(answer.values) / rows
                yield range(shard.start, shard.stop), answer

    def _window(self) -> float:
        window = min(IN_FLIGHT_PER_CPU * self._cpus, self._most_in_flight)
        return min(window, _PILOTS) if self._is_piloting() else window

    def _is_piloting(self) -> bool:
        return self._shard_rows is None and self._row_seconds == math.inf

    def _send_next(self) -> None:
        rows, row_bytes = self._data.rows, self._data.row_bytes + self._result_bytes
        if self._is_piloting():
            length = BLOCK_ROWS
        else:
            length = self._shard_rows or shard_length(rows, self._cpus, self._row_seconds, row_bytes)
        start, self._sent = self._sent, min(rows, self._sent + length)
        self._send(start, self._sent)

    def _send(self, start: int, stop: int) -> None:
        selector = self._pool.selector()
        # By default Ray prefers the node that holds a task's arguments, which is the driver's.
        task = worker.score.options(num_cpus=1, scheduling_strategy="SPREAD", label_selector=selector)
        self._in_flight[task.remote(*self._arguments(start, stop))] = _Shard(start, stop, selector)

    def _next_done(self) -> Any:
        while not (done := ray.wait(list(self._in_flight), timeout=_PATIENCE)[0]):
            try:
                self._cpus = self._pool.cpus()
            except ClusterError:
                for waiting in self._in_flight:
                    ray.cancel(waiting)
                raise
        return done[0]

    def _receive(self, done: Any, shard: _Shard) -> worker.Answer | None:
        """None if the shard has been sent again."""
        try:
            answer: worker.Answer = ray.get(done)
        except ray.exceptions.RayError as error:
            reraise_own(error)
            # Ray does not retry a task that raised, as it does on a new node that lacks treecomp.
            self._pool.examine_newcomers()
            if self._pool.selector() == shard.selector:
                raise ClusterError(
                    f"Rows {shard.start:,} to {shard.stop:,} could not be scored: {gist(error)}\n"
                    "Ray's logs tell more, and `treecomp cluster` shows the state of the nodes."
                ) from error
            self._send(shard.start, shard.stop)
            return None
        return answer


def reraise_own(error: BaseException) -> None:
    """Raise a treecomp error from a task as the model itself would, without Ray's wrapping."""
    if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, TreecompError):
        raise error.cause from None
