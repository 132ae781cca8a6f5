"""Connect to Ray, and ask how busy it is."""

from __future__ import annotations

from typing import Any

import ray

from treecomp.errors import ClusterError


def connect(**options: Any) -> None:
    """Use the caller's connection. Without one, Ray joins the cluster that it finds, or starts one."""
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


def free_cpus() -> dict[str, float]:
    """Return the CPUs that no task holds, by node. It is empty where Ray cannot tell."""
    try:
        free = ray._private.state.available_resources_per_node()  # type: ignore[no-untyped-call]
    except Exception:  # Ray has no public way to ask, and Ray Client none at all.
        return {}
    return {node_id: resources.get("CPU", 0) for node_id, resources in free.items()}
