"""What a deployment has done, node by node."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from treecomp.artifact.stored_model import Origin, costliest
from treecomp.targets import Target


@dataclass(frozen=True, slots=True)
class NodeReport:
    id: str
    target: Target  # Of the code in use.
    origin: Origin  # "artifact" if the driver shipped it.
    rows: int


@dataclass(frozen=True, slots=True)
class Report:
    strategy: str
    reason: str
    nodes: tuple[NodeReport, ...]

    def __str__(self) -> str:
        lines = [f"{node.id[:8]}  {node.target}  {node.origin}  {node.rows:,} rows" for node in self.nodes]
        return "\n".join([f"Strategy {self.strategy!r}. {self.reason}", *lines])


class NodeTally:
    """Adds up the results that arrive. Any number of threads may share it."""

    def __init__(self) -> None:
        self._reports: dict[str, NodeReport] = {}
        self._lock = threading.Lock()

    def add(self, node: NodeReport, row_count: int) -> None:
        with self._lock:
            earlier = self._reports.get(node.id, node)
            # One of a node's workers compiles, and the others then find the code in its cache.
            origin = costliest([earlier.origin, node.origin])
            self._reports[node.id] = NodeReport(node.id, node.target, origin, earlier.rows + row_count)

    def reports(self) -> tuple[NodeReport, ...]:
        with self._lock:
            return tuple(self._reports.values())
