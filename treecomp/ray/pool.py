"""The nodes that a deployment may use, as they come and go. Ray chooses among them."""

from __future__ import annotations

import warnings

from treecomp.errors import ClusterError, TreecompWarning
from treecomp.ray.cluster import Entry, Labels, cpus_of, live_nodes
from treecomp.ray.nodes import Node, examine

_NODE_ID = "ray.io/node-id"


class Pool:
    def __init__(self, labels: Labels, timeout: float) -> None:
        self._labels, self.timeout = labels, timeout
        self.examined: dict[str, Node] = {}

    def examine_newcomers(self) -> None:
        newcomers = examine(
            [each for each in self.members() if each["NodeID"] not in self.examined], self.timeout
        )
        self.examined = self.examined | {node.id: node for node in newcomers}
        self.members()  # If none is left, that is an error, not a warning.
        if faults := _faults(newcomers):
            warnings.warn(f"Some nodes will not score. {faults}", TreecompWarning, stacklevel=3)

    def members(self) -> list[Entry]:
        """A node that has joined since the last look is taken to be sound, until a task fails."""
        matching, unfit = live_nodes(self._labels), self._unfit()
        if members := [entry for entry in matching if cpus_of(entry) and entry["NodeID"] not in unfit]:
            return members
        which = f" with the labels {self._labels}" if self._labels else ""
        faults = _faults(tuple(self.examined[each["NodeID"]] for each in matching if each["NodeID"] in unfit))
        raise ClusterError(
            f"No live node{which} can score. {faults or 'Ray has no CPUs there.'} "
            "Add a node that has CPUs and this release of treecomp."
        )

    def cpus(self) -> int:
        return sum(map(cpus_of, self.members()))

    def selector(self) -> dict[str, str]:
        """Ray's `label_selector` for the members, present and future."""
        if not (unfit := self._unfit()):
            return dict(self._labels)
        if _NODE_ID in self._labels:  # A label takes one condition, so the two are merged.
            return {**self._labels, _NODE_ID: f"in({','.join(each['NodeID'] for each in self.members())})"}
        return {**self._labels, _NODE_ID: f"!in({','.join(unfit)})"}

    def _unfit(self) -> list[str]:
        return [node.id for node in self.examined.values() if node.problem]


def _faults(nodes: tuple[Node, ...]) -> str:
    return " ".join(
        f"Node {node.id[:8]} at {node.address}: {node.problem}." for node in nodes if node.problem
    )
