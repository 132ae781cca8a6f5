"""What a deployment runs on the nodes. Unpickling a model finds it linked already, if it has been here."""

from __future__ import annotations

import time
import weakref
from typing import Any, NamedTuple

import ray

from treecomp.compiler import Task
from treecomp.portable import CompiledBase, members_of
from treecomp.ray.deployment.parcel import Parcel
from treecomp.ray.deployment.report import NodeReport
from treecomp.ray.methods import weighted_members
from treecomp.runtime.ensemble.shap import link_for_explaining
from treecomp.runtime.members import Members


class ShardResult(NamedTuple):
    values: Any  # What the model's method returned.
    seconds: float | None  # None for the first such shard in a process, which also links and plans.
    node: NodeReport


class Unreadable(NamedTuple):
    """A node's answer to a shard that it cannot unpickle."""

    node_id: str
    reason: str


_methods_called: weakref.WeakKeyDictionary[Members, set[tuple[Task, str]]] = weakref.WeakKeyDictionary()


def _prepare(model: CompiledBase, task: Task) -> NodeReport:
    return _link(members_of(model), task)


def _link(members: Members, task: Task) -> NodeReport:
    """Link the code for a task, and report it. The driver counts the rows."""
    members.link(task)
    node_id = ray.get_runtime_context().get_node_id()
    return NodeReport(node_id, members.target_in_use(task), members.origin(task), rows=0)


def _score(model: CompiledBase, task: Task, method: str, parcel: Parcel) -> Parcel | Unreadable:
    try:
        shard, options = parcel.open()
    except Exception as error:  # A library is missing, or is of another release: any error may follow.
        return Unreadable(ray.get_runtime_context().get_node_id(), f"{type(error).__name__}: {error}")
    return Parcel.of(score_here(model, task, method, shard, options))


def score_here(
    model: CompiledBase, task: Task, method: str, shard: Any, options: dict[str, Any]
) -> ShardResult:
    started = time.perf_counter()
    members = members_of(model)
    called = _methods_called.setdefault(members, set())
    is_warm = (task, method) in called
    if method == "explain" and members.names is not None:
        members = weighted_members(members, options)
        link_for_explaining(members, task, None)
    # A member that gets no row needs no SHAP values.
    node = _link(members, "scores" if method == "explain_routed" else task)
    values = getattr(model, method)(shard, n_jobs=1, **options)  # The task holds one CPU.
    called.add((task, method))
    return ShardResult(values, time.perf_counter() - started if is_warm else None, node)


prepare: Any = ray.remote(_prepare)
score: Any = ray.remote(_score)
