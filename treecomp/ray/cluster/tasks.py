"""Start, await and cancel Ray tasks, and read their errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from treecomp.errors import TreecompError

Future: TypeAlias = "ray.ObjectRef[Any]"  # The result of a task, which may not have ended.

_GRACE_SECONDS = 0.2


def start_on_node(node_id: str, function: Any, *arguments: Any) -> Future:
    """Start a remote function there. It asks for no CPU, so a busy node runs it too."""
    affinity = NodeAffinitySchedulingStrategy(node_id, soft=False)
    future: Future = function.options(num_cpus=0, scheduling_strategy=affinity).remote(*arguments)
    return future


def request_cpu(selector: dict[str, str]) -> Future:
    """Start a task that does nothing. An autoscaler adds a node only for work that waits."""
    future: Future = _do_nothing.options(num_cpus=1, label_selector=selector).remote()
    return future


def finished_within(futures: Sequence[Future], seconds: float) -> list[Future]:
    """Wait for all the tasks, and return those that ended in time. Ctrl-C cancels them."""
    if not futures:
        return []
    try:
        finished, _ = ray.wait(list(futures), num_returns=len(futures), timeout=float(seconds))
    except BaseException:
        cancel(futures)
        raise
    return finished


def cancel(futures: Iterable[Future]) -> None:
    """Have the tasks that wait dropped, and those that run interrupted. This returns before they are.

    A task of its own does the cancelling. Called by the driver, `ray.cancel` races with Ray's thread that
    receives results, and if the task is just ending, Ray 2.61 aborts the driver: "Tried to complete task that
    was not pending". A request from another process is handled by that same thread, so it cannot race.
    """
    futures = list(futures)
    if not futures or not ray.is_initialized():  # After a shutdown, any call of Ray would connect again.
        return
    # Most shards are about to end anyway, which saves starting a worker.
    _, unfinished = ray.wait(futures, num_returns=len(futures), timeout=_GRACE_SECONDS, fetch_local=False)
    if unfinished:
        # Inside a list, Ray passes the references themselves, and does not wait for their values.
        start_on_node(ray.get_runtime_context().get_node_id(), _canceller, unfinished)


def _make_canceller() -> Callable[[list[Any]], None]:
    # A nested function is pickled by value, so it also runs where the workers lack treecomp.
    def cancel_tasks(futures: list[Any]) -> None:
        for _attempt in range(3):  # Ray can miss a task that is just starting.
            for future in futures:
                ray.cancel(future)
            _, futures = ray.wait(futures, num_returns=len(futures), timeout=2, fetch_local=False)
            if not futures:
                return

    return cancel_tasks


_canceller = ray.remote(_make_canceller())
_do_nothing = ray.remote(lambda: None)  # A lambda, too, is pickled by value.


def reraise_treecomp_error(error: BaseException) -> None:
    """Raise a task's error, if it is one of ours, as the model itself would: without Ray's wrapping."""
    if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, TreecompError):
        raise error.cause from None


def error_summary(error: BaseException) -> str:
    """Return one line of an error from Ray, which wraps those of tasks in their tracebacks."""
    if isinstance(error, ray.exceptions.RayTaskError):
        last_line = str(error.cause).strip().rpartition("\n")[2]
        return last_line or type(error.cause).__name__
    first_line = str(error).strip().partition("\n")[0]
    return first_line or type(error).__name__
