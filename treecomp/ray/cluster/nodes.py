"""What each node of a cluster can run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import ray

from treecomp import __version__
from treecomp.errors import ClusterError, InputError, TargetError
from treecomp.ray.cluster.connection import connect, free_cpus
from treecomp.ray.cluster.node_labels import NodeLabels, checked_selector, matches
from treecomp.ray.cluster.probe import make_probe
from treecomp.ray.cluster.tasks import Future, cancel, error_summary, finished_within, start_on_node
from treecomp.targets import Target

_probe = ray.remote(make_probe())
_NO_ANSWER = "it gave no answer"


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """Ray itself knows the `id`, `address`, `labels` and `cores`. The rest is from the probe."""

    id: str
    address: str = ""
    labels: NodeLabels = field(default_factory=dict)
    cpu: str | None = None  # LLVM's name for it.
    system: str | None = None
    target: Target | None = None
    cores: int = 0  # Those that Ray offers, within the node's affinity and quota.
    busy: bool = False  # Other work held all of them.
    version: str | None = None  # Of treecomp.
    problem: str | None = None  # Why treecomp cannot be used there.


@dataclass(frozen=True, slots=True)
class NodeGroup:
    """Nodes with one fingerprint, which get the same code."""

    target: Target
    nodes: tuple[Node, ...]

    @property
    def cores(self) -> int:
        return sum(node.cores for node in self.nodes)


@dataclass(frozen=True, slots=True)
class Survey:
    nodes: tuple[Node, ...]

    @property
    def targets(self) -> tuple[Target, ...]:
        """Each group's target."""
        return tuple(sorted({node.target for node in self.nodes if node.target}, key=str))

    @property
    def groups(self) -> tuple[NodeGroup, ...]:
        return tuple(
            NodeGroup(target, tuple(node for node in self.nodes if node.target == target))
            for target in self.targets
        )

    @property
    def common(self) -> tuple[Target, ...]:
        """The lowest common target of each architecture and operating system."""
        by_triple: dict[str, list[Target]] = {}
        for target in self.targets:
            by_triple.setdefault(target.triple, []).append(target)
        return tuple(Target.common(targets) for targets in by_triple.values())


def survey(*, labels: NodeLabels | None = None, timeout: float = 60) -> Survey:
    """Ask every live node, or those with these labels, what it can run.

    A node that lacks treecomp, or gives no answer in `timeout` seconds, is listed with its `problem`.
    """
    selector = checked_selector(labels)
    check_timeout(timeout)
    connect()
    if not (candidates := live_nodes(selector)):
        raise ClusterError(no_match_message(selector))
    return Survey(examine(candidates, timeout))


def live_nodes(selector: NodeLabels) -> list[Node]:
    """Return what Ray knows of the live nodes with these labels, without running a task there."""
    return [
        Node(
            id=record["NodeID"],
            address=record["NodeManagerAddress"],
            labels=record["Labels"],
            cores=int(record["Resources"].get("CPU", 0)),
        )
        for record in node_records(selector)
        if record["Alive"]
    ]


def node_records(selector: NodeLabels) -> list[dict[str, Any]]:
    """Return Ray's record of each node that has these labels, or had them before it left."""
    records = ray.nodes()  # type: ignore[no-untyped-call]
    return [record for record in records if matches(record["Labels"], selector)]


def no_match_message(selector: NodeLabels) -> str:
    nodes = live_nodes({})
    seen = {f"{key}={node.labels[key]}" for node in nodes for key in selector if key in node.labels}
    hint = f"The nodes have {', '.join(sorted(seen))}." if seen else "Set them with `ray start --labels`."
    return f"No live node matches the labels {dict(selector)}. {hint}"


def check_timeout(timeout: float) -> None:
    if not (isinstance(timeout, Real) and 0 < timeout < math.inf):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")


def usable(nodes: Iterable[Node]) -> Survey:
    """Return a survey of the nodes that can score."""
    return Survey(tuple(node for node in nodes if node.cores > 0 and not node.problem))


def examine(candidates: Sequence[Node], timeout: float) -> tuple[Node, ...]:
    """Run the probe on all the nodes at once."""
    busy_ids = {node_id for node_id, count in free_cpus().items() if count < 1}
    probes = [start_probe(candidate.id) for candidate in candidates]
    answered = set(finished_within(probes, timeout))
    cancel(probe for probe in probes if probe not in answered)

    nodes = []
    for candidate, probe in zip(candidates, probes, strict=True):
        node = replace(candidate, busy=candidate.cores > 0 and candidate.id in busy_ids)
        if probe in answered:
            nodes.append(with_answer(node, probe))
        else:
            nodes.append(replace(node, problem=f"{_NO_ANSWER} in {timeout:g} s"))
    return tuple(nodes)


def start_probe(node_id: str) -> Future:
    return start_on_node(node_id, _probe)


def is_unanswered(node: Node) -> bool:
    return node.problem is not None and node.problem.startswith(_NO_ANSWER)


def with_answer(node: Node, probe: Future) -> Node:
    """Return the node with what a probe, which has ended, found there."""
    try:
        facts = ray.get(probe)
    except ray.exceptions.RayError as error:
        return replace(node, problem=f"it cannot run a task ({error_summary(error)})")
    return with_facts(node, facts)


def with_facts(node: Node, facts: Mapping[str, Any]) -> Node:
    """Add what the probe found there."""
    version = facts.get("version")
    target = None
    problem = None
    if "target" in facts:
        try:
            target = Target.from_json(facts["target"])
        except TargetError as error:
            problem = str(error)

    if version is not None and version != __version__:
        # This explains any other trouble, such as a module that the probe could not find.
        problem = f"it has treecomp {version}, and the driver has {__version__}"
    elif "fault" in facts:
        target = None
        problem = f"treecomp does not work there ({facts['fault']})"

    return replace(
        node,
        cpu=facts["cpu"],
        system=facts["system"],
        target=target,
        cores=min(node.cores, facts.get("cores", node.cores)),
        version=version,
        problem=problem,
    )
