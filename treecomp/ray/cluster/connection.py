"""Connect to Ray, and list its nodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import ray

from treecomp.errors import ClusterError
from treecomp.ray.cluster.node_labels import Labels, matches


class LiveNode(NamedTuple):
    """What Ray itself knows of a node, without running a task there."""

    id: str
    address: str
    labels: Labels
    cpus: int


def connect(**options: Any) -> None:
    """Use the caller's connection. Without one, Ray joins the cluster that it finds, or starts its own."""
    if ray.is_initialized():
        return
    try:
        ray.init(**options)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ClusterError(
            f"Cannot connect to Ray: {error}\nCheck RAY_ADDRESS, or call ray.init yourself first."
        ) from error


def connection_id() -> tuple[str, str] | None:
    """Return what tells this connection from those of other calls of `ray.init`, or None without one."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()  # Each cluster numbers its jobs from 1.


def live_nodes(selector: Labels) -> list[LiveNode]:
    return [
        LiveNode(
            id=record["NodeID"],
            address=record["NodeManagerAddress"],
            labels=record["Labels"],
            cpus=int(record["Resources"].get("CPU", 0)),
        )
        for record in _records(selector)
        if record["Alive"]
    ]


def has_ever_matched(selector: Labels) -> bool:
    """Whether a node has these labels, or had them before it left."""
    return bool(_records(selector))


def no_match_message(selector: Labels) -> str:
    nodes = live_nodes({})
    seen = {f"{key}={node.labels[key]}" for node in nodes for key in selector if key in node.labels}
    hint = f"The nodes have {', '.join(sorted(seen))}." if seen else "Set them with `ray start --labels`."
    return f"No live node matches the labels {dict(selector)}. {hint}"


def busy_node_ids() -> set[str]:
    """The nodes with no CPU free. It is only for display, so it is empty where Ray cannot tell."""
    try:
        free = ray._private.state.available_resources_per_node()  # type: ignore[no-untyped-call]
    except Exception:  # Ray has no public way to ask, and Ray Client none at all.
        return set()
    return {node_id for node_id, resources in free.items() if resources.get("CPU", 0) < 1}


def _records(selector: Labels) -> list[dict[str, Any]]:
    records = ray.nodes()  # type: ignore[no-untyped-call]
    return [record for record in records if matches(record["Labels"], selector)]
