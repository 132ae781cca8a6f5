"""Measure how fast a model scores on the driver and on each kind of node, and how fast rows get there."""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import ray

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.ensemble import Ensemble
from treecomp.errors import ClusterError
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.process.cpus import thread_count
from treecomp.ray.cluster.nodes import Node, Survey, usable
from treecomp.ray.cluster.tasks import error_summary, reraise_treecomp_error, start_on_node
from treecomp.ray.deployment import worker
from treecomp.ray.deployment.parcel import Parcel
from treecomp.ray.deployment.shard_costs import CostHistory, ShardCost
from treecomp.ray.deployment.strategies import model_to_ship
from treecomp.runtime.sample_input import sample_input
from treecomp.targets import Target

_SAMPLE_BYTES = 1 << 23
_LARGE_PAYLOAD_BYTES = 1 << 24
_SMALL_PAYLOAD_BYTES = 1 << 20  # Like a shard, it goes through the object store, which takes some messages.
_SHORTEST_TIMING_SECONDS = 0.05
_REPEATS = 4
_BLOCKS_PER_THREAD = 4  # With fewer rows, threads would idle and tables would be read for little.


class NetworkLink(NamedTuple):
    """From the driver to a worker. The names of the fields are keys of `treecomp cluster --json`."""

    bytes_per_second: float
    round_trip_seconds: float
    driver_seconds: float  # The driver's own CPU time for one task.


@dataclass(frozen=True, slots=True, kw_only=True)
class Rates:
    driver_node_id: str
    driver_rows_per_second: float  # On all of its threads.
    shard_costs: Mapping[Target, ShardCost]  # On one core of each group.
    local_link: NetworkLink | None  # To the driver's own node, if that can score.
    remote_links: Mapping[Target, NetworkLink]  # To another node of each group that has one.
    input_bytes: int  # Of a row.
    result_bytes: Mapping[str, int]  # Of a row, by method.


def measure(model: Model | Ensemble, survey: Survey, timeout: float) -> Rates:
    """Time one node of each group, one after another, each with code for its own CPU."""
    groups = usable(survey.nodes).groups
    if not groups:
        raise ClusterError("No node can score. Add one that has CPUs and this release of treecomp.")
    driver_node_id = ray.get_runtime_context().get_node_id()
    rows = timing_rows(model)
    # An ensemble's methods score at much the same rate, and differ in the size of their results.
    methods = ["predict_mean", "predict"] if isinstance(model, Ensemble) else ["predict"]
    timed_method = methods[0]
    driver_rate = _driver_rows_per_second(model, timed_method, rows)

    members = members_of(model)
    nodes_compile = members.jit and not set(survey.targets) <= set(members.targets)
    shipped_targets = () if nodes_compile else survey.targets
    shipped = ray.put(model_to_ship(model, shipped_targets))
    parcel = Parcel.of(rows)
    shard_costs = {}
    local_link = None
    remote_links = {}
    for group in groups:
        # An idle node is best, and then one that does not run the driver too.
        nodes = sorted(group.nodes, key=lambda node: (node.busy, node.id == driver_node_id))
        shard_costs[group.target] = _run_on(nodes[0], timeout, _time_one_core, shipped, timed_method, parcel)
        for node in nodes:
            if node.id == driver_node_id:
                local_link = _measure_link(node, timeout)
            elif group.target not in remote_links:
                remote_links[group.target] = _measure_link(node, timeout)
    return Rates(
        driver_node_id=driver_node_id,
        driver_rows_per_second=driver_rate,
        shard_costs=shard_costs,
        local_link=local_link,
        remote_links=remote_links,
        input_bytes=rows.nbytes // len(rows),
        result_bytes={method: getattr(model, method)(rows[:1]).nbytes for method in methods},
    )


def timing_rows(model: Model | Ensemble) -> Any:
    """Return some megabytes of rows that fit every member."""
    members = members_of(model)
    row_bytes = sample_input(members, WIDEST_BLOCK_ROWS).nbytes // WIDEST_BLOCK_ROWS
    return sample_input(members, max(WIDEST_BLOCK_ROWS, _SAMPLE_BYTES // row_bytes))


def _driver_rows_per_second(model: Model | Ensemble, method: str, rows: Any) -> float:
    def seconds_for(row_count: int) -> float:
        return timeit.timeit(lambda: getattr(model, method)(rows[:row_count]), number=1)

    fewest_rows = _BLOCKS_PER_THREAD * WIDEST_BLOCK_ROWS * thread_count(None)
    row_count = _rows_worth_timing(seconds_for, fewest_rows, len(rows))
    return row_count / min(seconds_for(row_count) for _ in range(_REPEATS))


def _shard_cost(model: Model | Ensemble, method: str, rows: Any) -> ShardCost:
    """Time short and long shards as a deployment's worker does, and fit their cost as its driver does."""

    def seconds_for(row_count: int) -> float:
        return timeit.timeit(
            partial(worker.score_here, model, "scores", method, rows[:row_count], {}), number=1
        )

    long_rows = _rows_worth_timing(seconds_for, _BLOCKS_PER_THREAD * WIDEST_BLOCK_ROWS, len(rows))
    history = CostHistory()
    for row_count in (WIDEST_BLOCK_ROWS, long_rows):
        history.add(row_count, min(seconds_for(row_count) for _ in range(_REPEATS)))
    assert history.cost is not None
    return history.cost


def _rows_worth_timing(seconds_for: Callable[[int], float], fewest_rows: int, most_rows: int) -> int:
    row_count = min(fewest_rows, most_rows)
    seconds_for(row_count)  # Compiles and links.
    while row_count < most_rows and seconds_for(row_count) < _SHORTEST_TIMING_SECONDS:
        row_count = min(4 * row_count, most_rows)
    return row_count


def _measure_link(node: Node, timeout: float) -> NetworkLink:
    """Compare a task that is sent a large array with one that is sent a small one."""

    def seconds_to_send(byte_count: int) -> float:
        payload = Parcel.of(np.ones(byte_count, np.uint8))
        send = partial(_run_on, node, timeout, _receive, payload)
        return min(timeit.repeat(send, number=1, repeat=_REPEATS))

    large_seconds = seconds_to_send(_LARGE_PAYLOAD_BYTES)
    cpu_seconds_before = time.process_time()
    small_seconds = seconds_to_send(_SMALL_PAYLOAD_BYTES)
    driver_seconds = (time.process_time() - cpu_seconds_before) / _REPEATS
    # Noise can make either difference tiny or negative.
    transfer_seconds = max(large_seconds - small_seconds, large_seconds / 10)
    bytes_per_second = (_LARGE_PAYLOAD_BYTES - _SMALL_PAYLOAD_BYTES) / transfer_seconds
    round_trip_seconds = max(small_seconds - _SMALL_PAYLOAD_BYTES / bytes_per_second, small_seconds / 10)
    return NetworkLink(bytes_per_second, round_trip_seconds, driver_seconds)


def _run_on(node: Node, timeout: float, function: Any, *arguments: Any) -> Any:
    try:
        return ray.get(start_on_node(node.id, function, *arguments), timeout=timeout)
    except ray.exceptions.RayError as error:
        reraise_treecomp_error(error)
        raise ClusterError(
            f"Node {node.id[:8]} could not be measured: {error_summary(error)} "
            "Try again, with a longer --timeout."
        ) from error


_time_one_core: Any = ray.remote(lambda model, method, rows: _shard_cost(model, method, rows.open()))
_receive: Any = ray.remote(lambda payload: payload.open().size)
