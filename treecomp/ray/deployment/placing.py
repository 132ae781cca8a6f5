"""Start a shard's task on the node that it was cut for, unless other work may hold that node's CPUs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from treecomp.ray.cluster.connection import free_cpus
from treecomp.ray.cluster.nodes import Node
from treecomp.ray.cluster.tasks import Future, cancel, finished_within
from treecomp.ray.deployment import worker

ANY_NODE = ""  # In place of a node's id.


class ShardPlacer:
    """It remembers, from call to call, which nodes keep shards waiting. Any number of threads may share it.

    A named node is quickest, since Ray's own view of free CPUs is up to 0.1 s old. But a task waits there
    for as long as other work holds the CPUs. So on a shared node, Ray chooses.
    """

    def __init__(self) -> None:
        self._unshared_ids: set[str] = set()
        # The tasks that a copy has overtaken, each with its node and what takes its result.
        self._overtaken: dict[Future, tuple[str, Callable[[Future], object]]] = {}
        self._lock = threading.Lock()

    def refresh(self, nodes: Sequence[Node]) -> list[Node]:
        """Look again at the shared nodes. Return the nodes, less the CPUs that overtaken tasks hold."""
        with self._lock:
            for future in finished_within(list(self._overtaken), 0):
                _, take_result = self._overtaken.pop(future)
                take_result(future)
            held_ids = [node_id for node_id, _ in self._overtaken.values()]
        if shared := [node for node in nodes if node.id not in self._unshared_ids]:
            free = free_cpus()
            self._unshared_ids.update(node.id for node in shared if free.get(node.id, 0) >= node.cores)
        remaining = [replace(node, cores=node.cores - held_ids.count(node.id)) for node in nodes]
        return [node for node in remaining if node.cores > 0] or list(nodes)

    def start(self, node_id: str, selector: dict[str, str], arguments: tuple[Any, ...]) -> Future:
        # By default Ray prefers the node that holds a task's arguments, which is the driver's.
        strategy: Any = "SPREAD"
        if node_id in self._unshared_ids:
            strategy = NodeAffinitySchedulingStrategy(node_id, soft=True)  # It moves if the node dies.
        score = worker.score.options(num_cpus=1, scheduling_strategy=strategy, label_selector=selector)
        future: Future = score.remote(*arguments)
        return future

    def leave_running(self, future: Future, node_id: str, take_result: Callable[[Future], object]) -> None:
        """Keep a task that a copy has overtaken. Cancelled, a slow worker would never get the model ready."""
        self._unshared_ids.discard(node_id)
        with self._lock:
            self._overtaken[future] = node_id, take_result

    def close(self) -> None:
        with self._lock:
            overtaken, self._overtaken = self._overtaken, {}
        cancel(overtaken)
