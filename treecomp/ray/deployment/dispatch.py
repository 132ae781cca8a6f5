"""Send the shards of one call as its schedule says, and receive their results. Ray retries after a crash."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import ray

from treecomp.errors import ClusterError, warn
from treecomp.ray.cluster.nodes import Node
from treecomp.ray.cluster.tasks import (
    Future,
    cancel,
    error_summary,
    finished_within,
    reraise_treecomp_error,
)
from treecomp.ray.deployment import worker
from treecomp.ray.deployment.placing import ANY_NODE, ShardPlacer
from treecomp.ray.deployment.pool import NodePool
from treecomp.ray.deployment.report import NodeTally
from treecomp.ray.deployment.results import byte_count
from treecomp.ray.deployment.schedule import Experience, Schedule, Shard
from treecomp.ray.deployment.shards import ShardableInput

_COUNT_SECONDS = 1.0  # Between counts of the cluster's CPUs.


class _SentShard(NamedTuple):
    shard: Shard
    selector: dict[str, str]  # The nodes that were allowed to take it.


class ShardDispatcher:
    """The tasks of one call of a deployment. Closing it cancels those that are unfinished."""

    def __init__(
        self,
        pool: NodePool,
        placer: ShardPlacer,
        tally: NodeTally,
        experience: Experience,
        data: ShardableInput,
        *,
        score_arguments: Callable[[range], tuple[Any, ...]],
        score_on_driver: Callable[[range], worker.ShardResult],
        shard_rows: int | None,
        most_cpus: int | None,
    ) -> None:
        """Wait for a CPU. `score_arguments` gives the arguments of `worker.score` for a range of rows."""
        self._pool = pool
        self._placer = placer
        self._tally = tally
        self._experience = experience
        self._score_arguments = score_arguments
        self._score_on_driver = score_on_driver
        self._shard_rows = shard_rows
        self._most_cpus = most_cpus

        self._schedule = Schedule(data.rows.count, data.row_bytes, experience, shard_rows)
        self._in_flight: dict[Future, _SentShard] = {}
        self._use_nodes(pool.wait_for_nodes())

    def close(self) -> None:
        # Not a `finally` in `results`: an error in its consumer would leave that generator suspended.
        if not self._schedule.is_done:
            cancel(self._in_flight)
            return
        for future, (shard, _) in self._in_flight.items():
            learn = partial(_learn_from_overtaken, self._experience, self._nodes_by_id, shard.rows)
            self._placer.leave_running(future, shard.cpu.node.id, learn)

    def results(self) -> Iterator[tuple[int, Any]]:
        """Yield each shard's first row and its values, once, in the order in which they come."""
        self._send_next()
        while not self._schedule.is_done:
            finished, others = ray.wait(list(self._in_flight), timeout=_COUNT_SECONDS)
            finished += finished_within(others, 0)
            received = [part for future in finished for part in self._receive(future)]
            self._recount_cpus(is_stalled=not finished)
            self._send_next()  # Before the results are copied, while CPUs would idle.
            yield from received

    def _receive(self, future: Future) -> Iterator[tuple[int, Any]]:
        """Yield the shard's first row and its values, unless it is sent again or a copy came first."""
        sent = self._in_flight.pop(future)
        rows = sent.shard.rows
        try:
            answer = ray.get(future)
        except ray.exceptions.RayError as error:
            self._resend_or_raise(sent, error)
            return
        if isinstance(answer, worker.Unreadable):
            warn(
                f"Node {answer.node_id[:8]} cannot read this input ({answer.reason}), so the driver scores "
                "its shards, which takes longer. Give it the driver's libraries, or leave it out by `labels`."
            )
            result = self._score_on_driver(rows)
            _learn(self._experience, self._nodes_by_id.get(answer.node_id), rows, result)
        else:
            result = answer.open()
            _learn(self._experience, self._nodes_by_id.get(result.node.id), rows, result)
        if self._schedule.finish(sent.shard, time.monotonic()):
            self._tally.add(result.node, len(rows))
            yield rows.start, result.values

    def _recount_cpus(self, *, is_stalled: bool) -> None:
        if is_stalled:  # If the last node has left and none follows, this raises. Ray would wait for ever.
            self._use_nodes(self._pool.wait_for_nodes())
        elif time.monotonic() - self._counted_at >= _COUNT_SECONDS:
            self._use_nodes(self._pool.usable_nodes() or [Node(id=ANY_NODE, cores=1)])

    def _use_nodes(self, nodes: list[Node]) -> None:
        cpu_count = sum(node.cores for node in nodes)
        most_cpus = min(self._most_cpus or cpu_count, cpu_count)
        if self._shard_rows is None and most_cpus == cpu_count:
            self._nodes_by_id = {node.id: node for node in nodes}
            self._schedule.use_nodes(self._placer.refresh(nodes))
        else:  # The user's limit decides, and Ray chooses the nodes.
            self._nodes_by_id = {}
            self._schedule.use_nodes([Node(id=ANY_NODE, cores=most_cpus)], may_queue=most_cpus == cpu_count)
        self._counted_at = time.monotonic()

    def _send_next(self) -> None:
        for shard in self._schedule.next_shards(time.monotonic()):
            self._send(shard, ANY_NODE if shard.may_run_anywhere else shard.cpu.node.id)

    def _send(self, shard: Shard, node_id: str) -> None:
        selector = self._pool.selector()
        future = self._placer.start(node_id, selector, self._score_arguments(shard.rows))
        self._in_flight[future] = _SentShard(shard, selector)

    def _resend_or_raise(self, sent: _SentShard, error: Exception) -> None:
        """Send a failed shard again if a new node was at fault. Ray does not retry a task that raised."""
        self._pool.examine_newcomers()
        rows = sent.shard.rows
        if self._pool.selector() == sent.selector:  # No node has been excluded since, so it would recur.
            reraise_treecomp_error(error)
            raise ClusterError(
                f"Rows {rows.start:,} to {rows.stop:,} could not be scored: {error_summary(error)}\n"
                "Ray's logs tell more, and `treecomp cluster` shows the state of the nodes."
            ) from error
        self._use_nodes(self._pool.wait_for_nodes())
        self._send(sent.shard, ANY_NODE)


def _learn(experience: Experience, node: Node | None, rows: range, result: worker.ShardResult) -> None:
    """Note what a shard cost. Without a node, it counts for the kind of those that have not been probed."""
    if rows:
        experience.result_row_bytes = byte_count(result.values) / len(rows)
    if result.seconds is not None:
        experience.on(node or Node(id=ANY_NODE)).add(len(rows), result.seconds)


def _learn_from_overtaken(
    experience: Experience, nodes_by_id: dict[str, Node], rows: range, future: Future
) -> None:
    with suppress(ray.exceptions.RayError):  # Its rows have been scored, and a lasting fault will recur.
        if not isinstance(answer := ray.get(future), worker.Unreadable):
            result = answer.open()
            _learn(experience, nodes_by_id.get(result.node.id), rows, result)
