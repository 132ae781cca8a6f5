"""Reach Ray, and find its nodes by label."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from treecomp.errors import ClusterError, InputError

Labels = Mapping[str, str]
Entry = dict[str, Any]  # Of `ray.nodes()`.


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


def checked_labels(labels: Labels | None) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or not all(
        isinstance(text, str) for text in (*labels, *labels.values())
    ):
        raise InputError(f"labels must be a dict of text, such as {{'pool': 'cpu'}}, not {labels!r}.")
    try:
        ray.remote(label_selector=dict(labels))(lambda: None)  # Ray checks their syntax, and starts nothing.
    except ValueError as error:
        raise InputError(f"Ray refuses the labels {dict(labels)}: {error}") from None
    return dict(labels)


def live_nodes(labels: Labels) -> list[Entry]:
    """Ray lets a task wait for ever for labels that no node has, so that is an error here."""
    alive: list[Entry] = [entry for entry in ray.nodes() if entry["Alive"]]  # type: ignore[no-untyped-call]
    if chosen := [entry for entry in alive if matches(entry["Labels"], labels)]:
        return chosen
    seen = sorted(
        {f"{key}={own[key]}" for entry in alive for key in labels if key in (own := entry["Labels"])}
    )
    hint = f"The nodes have {', '.join(seen)}." if seen else "Set them with `ray start --labels`."
    raise ClusterError(f"No live node matches the labels {dict(labels)}. {hint}")


def matches(own: Labels, selector: Labels) -> bool:
    """Ray's rule for "a", "!a", "in(a,b)" and "!in(a,b)". A node without the label passes a negation."""

    def holds(key: str, condition: str) -> bool:
        wanted = condition.removeprefix("!")
        listed = re.fullmatch(r"in\((.*)\)", wanted)
        return (own.get(key) in (listed[1].split(",") if listed else [wanted])) != condition.startswith("!")

    return all(holds(key, condition) for key, condition in selector.items())


def cpus_of(entry: Entry) -> int:
    return int(entry["Resources"].get("CPU", 0))


def pinned(function: Any, node: str) -> Any:
    """A remote function that runs on this node. It asks for no CPU, so a busy node runs it too."""
    return function.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))


def gist(error: BaseException) -> str:
    """One line of an error from Ray, which wraps those of tasks in their tracebacks."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return str(error.cause).strip().rpartition("\n")[2] or type(error.cause).__name__
    return str(error).strip().partition("\n")[0] or type(error).__name__
