"""The nodes that a deployment may use, as they come and go."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import NoReturn

from treecomp.errors import ClusterError, warn
from treecomp.ray.cluster import nodes
from treecomp.ray.cluster.connection import connection_id
from treecomp.ray.cluster.node_labels import NodeLabels
from treecomp.ray.cluster.nodes import Node, is_unanswered, live_nodes, no_match_message
from treecomp.ray.cluster.tasks import Future, cancel, finished_within, request_cpu

_NODE_ID_LABEL = "ray.io/node-id"  # Ray gives it to every node.
_POLL_SECONDS = 0.5  # Between looks for a node, while there is none.


class NodePool:
    """The live nodes that match the user's labels and have CPUs, less those found to have a problem."""

    def __init__(self, labels: NodeLabels, timeout: float) -> None:
        self._labels = labels
        self.timeout = timeout
        self.examined: dict[str, Node] = {}  # By id. It is replaced, not changed, so reading needs no lock.
        self._second_probes: dict[str, Future] = {}  # By the id of a node that was slow to answer.
        self._lock = threading.Lock()
        self._connection_id = connection_id()

    def is_connected(self) -> bool:
        """Return whether its connection still stands. To a later one, its references mean nothing."""
        return connection_id() == self._connection_id

    def examine_newcomers(self) -> None:
        """Probe the nodes that have not been probed yet, and warn of those that cannot score."""
        unexamined = [node for node in self._candidates() if node.id not in self.examined]
        newcomers = nodes.examine(unexamined, self.timeout)
        with self._lock:
            self.examined = self.examined | {node.id: node for node in newcomers}
        if problems := _describe_problems(newcomers):
            if not self._candidates():
                self._raise_no_node()
            warn(f"Some nodes will not score. {problems}")

    def usable_nodes(self) -> list[Node]:
        """Return the nodes that can score, without waiting. There may be none."""
        self._follow_slow_nodes()
        # Ray's count of the CPUs decides how many tasks run there, whatever the probe found.
        return [replace(self.examined.get(node.id, node), cores=node.cores) for node in self._candidates()]

    def wait_for_nodes(self) -> list[Node]:
        """Return the nodes that can score. If there is none, ask for a CPU and wait up to `timeout`."""
        if found := self.usable_nodes():
            return found
        excluded = self._live_excluded()
        if excluded and not any(map(is_unanswered, excluded)):
            self._raise_no_node()  # An autoscaler would only start more of the same.
        if not nodes.node_records(self._labels):
            warn(f"{no_match_message(self._labels)} Waiting up to {self.timeout:g} s for one to join.")
        deadline = time.monotonic() + self.timeout
        request = request_cpu(self.selector())
        try:
            while not (found := self.usable_nodes()):
                if time.monotonic() > deadline:
                    self._raise_no_node(has_waited=True)
                time.sleep(_POLL_SECONDS)
        except BaseException:
            cancel([request])
            raise
        return found

    def selector(self) -> dict[str, str]:
        """Return Ray's `label_selector` for the pool's nodes, present and future."""
        selector = dict(self._labels)
        excluded_ids = self._excluded_ids()
        if not excluded_ids:
            return selector
        if _NODE_ID_LABEL not in selector:
            selector[_NODE_ID_LABEL] = f"!in({','.join(excluded_ids)})"
        elif candidates := self._candidates():  # A label takes one condition, so the two are merged.
            selector[_NODE_ID_LABEL] = f"in({','.join(node.id for node in candidates)})"
        return selector

    def close(self) -> None:
        with self._lock:
            probes, self._second_probes = self._second_probes, {}
        if self.is_connected():
            cancel(probes.values())

    def _follow_slow_nodes(self) -> None:
        """Ask again those that gave no answer, now with no time limit. Take the answers that have come."""
        with self._lock:
            for node in filter(is_unanswered, self.examined.values()):
                if node.id not in self._second_probes:
                    self._second_probes[node.id] = nodes.start_probe(node.id)
            finished = finished_within(list(self._second_probes.values()), 0)
            for node_id, probe in list(self._second_probes.items()):
                if probe in finished:
                    answered = nodes.with_answer(self.examined[node_id], probe)
                    self.examined = self.examined | {node_id: answered}
                    del self._second_probes[node_id]

    def _candidates(self) -> list[Node]:
        """Return the usable nodes. One that has joined since the last probe counts, until a task fails."""
        excluded_ids = self._excluded_ids()
        return [node for node in live_nodes(self._labels) if node.cores > 0 and node.id not in excluded_ids]

    def _excluded_ids(self) -> list[str]:
        return [node.id for node in self.examined.values() if node.problem]

    def _live_excluded(self) -> list[Node]:
        excluded_ids = self._excluded_ids()
        return [self.examined[node.id] for node in live_nodes(self._labels) if node.id in excluded_ids]

    def _raise_no_node(self, *, has_waited: bool = False) -> NoReturn:
        waited = f" None joined in {self.timeout:g} s." if has_waited else ""
        if not live_nodes(self._labels):
            raise ClusterError(
                f"{no_match_message(self._labels)}{waited} "
                "Correct the labels, or raise `timeout` if an autoscaler needs longer."
            )
        which = f" with the labels {self._labels}" if self._labels else ""
        problems = _describe_problems(self._live_excluded())
        raise ClusterError(
            f"No live node{which} can score. {problems or 'Ray has no CPUs there.'}{waited} "
            "Add a node that has CPUs and this release of treecomp, or raise `timeout` if one is starting."
        )


def _describe_problems(examined: Iterable[Node]) -> str:
    return " ".join(
        f"Node {node.id[:8]} at {node.address}: {node.problem}." for node in examined if node.problem
    )
