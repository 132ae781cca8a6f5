"""A model spread over a cluster, with the scoring methods of the model itself."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing, suppress
from numbers import Integral
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload

import numpy as np
import ray

from treecomp.calls.description import all_feature_names
from treecomp.calls.explanation import make_explanation
from treecomp.calls.trainer_options import Options, check_names
from treecomp.compiler import Task
from treecomp.ensemble import Ensemble
from treecomp.errors import ClusterError, IncompatibleTargetError, InputError
from treecomp.inputs import Matching, Unseen
from treecomp.model import Model
from treecomp.portable import check_compiled, members_of
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.cpus import thread_count
from treecomp.ray.cluster.connection import connect
from treecomp.ray.cluster.node_labels import NodeLabels, checked_selector
from treecomp.ray.cluster.nodes import Survey, check_timeout, usable
from treecomp.ray.cluster.tasks import cancel, finished_within, reraise_treecomp_error, start_on_node
from treecomp.ray.deployment import worker
from treecomp.ray.deployment.calls import open_call
from treecomp.ray.deployment.dispatch import ShardDispatcher
from treecomp.ray.deployment.parcel import Parcel
from treecomp.ray.deployment.placing import ShardPlacer
from treecomp.ray.deployment.pool import NodePool
from treecomp.ray.deployment.report import NodeTally, Report
from treecomp.ray.deployment.results import join
from treecomp.ray.deployment.schedule import Experience
from treecomp.ray.deployment.strategies import (
    CompiledType,
    Strategy,
    check_strategy,
    choose_strategy,
    model_to_ship,
)
from treecomp.ray.methods import checked_values, in_our_spelling
from treecomp.runtime.background import Background, make_background
from treecomp.runtime.linked_kernel import memory_remedy

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MOST_KINDS_OF_CALL = 64
_CLUSTER_NOTE = "On a deployment, the nodes score the rows, and `n_jobs` is the most CPUs to use at a time."


class Deployment(Generic[CompiledType]):
    """From `deploy`. In its methods, `n_jobs` is the most CPUs of the cluster to use at a time."""

    def __init__(
        self, model: CompiledType, strategy: Strategy, pool: NodePool, shard_rows: int | None
    ) -> None:
        self._model = model
        self._members = members_of(model)
        self._pool = pool
        self._shard_rows = shard_rows
        survey = usable(pool.examined.values())
        self._chosen = choose_strategy(strategy, model, survey)
        self._tally = NodeTally()
        self._placer = ShardPlacer()
        self._experience = BoundedCache[Hashable, Experience](_MOST_KINDS_OF_CALL, lambda kind: Experience())
        # References to the model in the object store, with the code for each task. None once closed.
        self._shipped: dict[Task, Any] | None = {}
        self._shipping_lock = threading.Lock()
        self._prepare_nodes(survey)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns that the model or the ensemble needs. None if it has no names for them."""
        return all_feature_names(self._members.schemas)

    def background(
        self, rows: Any, *, weights: Any = None, columns: Matching = "name", unseen: Unseen = None
    ) -> Background:
        """Return what `Model.background` does. Each worker reduces the rows when it first needs them."""
        return make_background(rows, weights, self._members, columns, unseen)

    def report(self) -> Report:
        """Return the strategy, and for each node the code in use and the rows that it has scored so far."""
        return Report(self._chosen.strategy, self._chosen.reason, self._tally.reports())

    def close(self) -> None:
        """Refuse further calls, and give up the driver's hold on the model in Ray's object store.

        Each worker that has run the model keeps it, and so its node's copy, until newer models displace it
        or the worker ends. The cluster keeps running, and `report` still works.
        """
        self._shipped = None
        self._pool.close()
        if self._pool.is_connected():
            self._placer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<treecomp deployment of {self._model!r}, strategy {self._chosen.strategy!r}>"

    def _score(self, method: str, task: Task, /, X: Any, n_jobs: int | None, **options: Any) -> Any:
        options = checked_values(method, options, self._members)
        if options.get("background") is not None:
            task = "background"
        try:
            return self._score_shards(method, task, X, n_jobs, options)
        except InputError as error:
            fault = error
        # An error about Python objects gives a row's index, which a worker counts from its shard's start.
        # So the ensemble finds the fault again here. A model's were checked before they were sent.
        holds_objects = isinstance(X, Sequence | Mapping) or (isinstance(X, np.ndarray) and X.dtype == object)
        if isinstance(self._model, Ensemble) and holds_objects:
            with suppress(IncompatibleTargetError):
                getattr(self._model, method)(X, n_jobs=n_jobs, **options)
        raise fault

    def _score_shards(self, method: str, task: Task, X: Any, n_jobs: int | None, options: Options) -> Any:
        most_cpus = _cpu_limit(n_jobs)
        data, shard_options = open_call(self._members, X, options)
        model = self._ship(task)

        def parcel_of(rows: range) -> Parcel:
            return Parcel.of((data.cut(rows.start, rows.stop), shard_options.for_rows(rows)))

        dispatcher = ShardDispatcher(
            self._pool,
            self._placer,
            self._tally,
            self._experience[_kind_of_call(method, task, X, options)],
            data,
            score_arguments=lambda rows: (model, task, method, parcel_of(rows)),
            score_on_driver=lambda rows: worker.score_here(
                self._model, task, method, *parcel_of(rows).open()
            ),
            shard_rows=self._shard_rows,
            most_cpus=most_cpus,
        )
        with closing(dispatcher):
            return join(dispatcher.results(), data.rows.count, memory_remedy(task))

    def _prepare_nodes(self, survey: Survey) -> None:
        """Have the nodes link or compile side by side. A slow one carries on, and its first shard waits."""
        model = self._ship("scores")
        futures = [start_on_node(node.id, worker.prepare, model, "scores") for node in survey.nodes]
        finished = finished_within(futures, self._pool.timeout)
        try:
            for future in finished:
                try:
                    self._tally.add(ray.get(future), row_count=0)
                except ray.exceptions.RayError as error:
                    reraise_treecomp_error(error)  # Other trouble, such as a dead node, is left to the calls.
        except BaseException:
            cancel(futures)
            raise

    def _ship(self, task: Task) -> Any:
        """Return a reference to the model with code for this task. It is put in the object store once."""
        with self._shipping_lock:
            shipped = self._shipped
            if shipped is None or not self._pool.is_connected():
                raise ClusterError(
                    "The deployment is closed, or Ray has since been shut down. Deploy the model again."
                )
            if task not in shipped:
                shipped[task] = ray.put(model_to_ship(self._model, self._chosen.targets, task))
            return shipped[task]


def _on_cluster(
    method: Callable[Concatenate[Any, Parameters], Result], task: Task = "scores"
) -> Callable[Concatenate[Deployment[Any], Parameters], Result]:
    """Make a deployment's method from that of the model, with the same signature and documentation."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(self: Deployment[Any], /, *arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        try:
            bound = signature.bind(self, *arguments, **options)
            bound.apply_defaults()
            trainer_options = bound.arguments.pop("trainer_options", {})
            check_names(trainer_options)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}.{method.__name__}(): {error}") from None
        del bound.arguments["self"]
        if not trainer_options:
            return self._score(method.__name__, task, **bound.arguments)
        asked_task, translated = in_our_spelling(self._members, bound.arguments, trainer_options)
        return self._score(method.__name__, asked_task, **translated)

    call.__doc__ = f"{inspect.getdoc(method)}\n\n{_CLUSTER_NOTE}"
    return call


def _from_model(attribute: Callable[[Model], Result]) -> Result:
    """Make a deployment's property from that of the model. To mypy, a class's property is its getter."""
    original = cast(property, attribute)
    return cast(Result, property(lambda self: original.__get__(self._model), doc=original.__doc__))


class ModelDeployment(Deployment[Model]):
    """A `Model` on a cluster, from `deploy`."""

    categories = _from_model(Model.categories)
    classes = _from_model(Model.classes)
    metadata = _from_model(Model.metadata)
    n_features = _from_model(Model.n_features)
    n_outputs = _from_model(Model.n_outputs)
    n_iterations = _from_model(Model.n_iterations)

    predict = _on_cluster(Model.predict)
    predict_leaves = _on_cluster(Model.predict_leaves, task="leaves")
    explain = _on_cluster(Model.explain, task="explain")
    explain_interactions = _on_cluster(Model.explain_interactions, task="interactions")

    def explanation(
        self, X: Any, *, columns: Matching = "name", unseen: Unseen = None, **options: Any
    ) -> Any:
        """Return the result of `explain`, whose options it takes, as a `shap.Explanation`."""
        explain = functools.partial(self.explain, **options)
        return make_explanation(explain, self._members.schemas[0], X, columns, unseen)


class EnsembleDeployment(Deployment[Ensemble]):
    """An `Ensemble` on a cluster, from `deploy`.

    `predict` sends every member's result over the network. The other methods combine them on the workers.
    """

    predict = _on_cluster(Ensemble.predict)
    predict_sum = _on_cluster(Ensemble.predict_sum)
    predict_mean = _on_cluster(Ensemble.predict_mean)
    predict_quantiles = _on_cluster(Ensemble.predict_quantiles)
    predict_std = _on_cluster(Ensemble.predict_std)
    predict_routed = _on_cluster(Ensemble.predict_routed)
    explain = _on_cluster(Ensemble.explain, task="explain")
    explain_routed = _on_cluster(Ensemble.explain_routed, task="explain")


def _kind_of_call(method: str, task: Task, X: Any, options: Options) -> tuple[object, ...]:
    """Return what tells apart the calls whose rows cost much more or less than one another's."""
    member_count = int(np.count_nonzero(options.get("weights", ())))
    return method, task, type(X), member_count, str(options.get("num_iteration"))


def _cpu_limit(n_jobs: int | None) -> int | None:
    """Return the most CPUs to use, or None for all. -1 means all of the cluster's, not of the driver's."""
    if n_jobs is None:
        return None
    count = thread_count(n_jobs)  # Refuses what a model would.
    return None if n_jobs == -1 else count


@overload
def deploy(
    model: Model,
    *,
    strategy: Strategy = ...,
    labels: NodeLabels | None = ...,
    shard_rows: int | None = ...,
    timeout: float = ...,
) -> ModelDeployment: ...
@overload
def deploy(
    model: Ensemble,
    *,
    strategy: Strategy = ...,
    labels: NodeLabels | None = ...,
    shard_rows: int | None = ...,
    timeout: float = ...,
) -> EnsembleDeployment: ...
def deploy(
    model: Model | Ensemble,
    *,
    strategy: Strategy = "auto",
    labels: NodeLabels | None = None,
    shard_rows: int | None = None,
    timeout: float = 60,
) -> ModelDeployment | EnsembleDeployment:
    """Make a model or an ensemble ready on the cluster's nodes, or on those with these labels.

    "common" compiles once per architecture, for the lowest common target; "local" compiles on each node
    for its own CPU; "auto" chooses. `shard_rows` fixes the rows of a task, which otherwise follow from
    what shards cost on each kind of node. A node that gives no answer in `timeout` seconds is left out, with
    a warning, until it does. Where no node has CPUs, this and each call wait that long for one to join.
    """
    check_compiled(model, "deploy takes a Model or an Ensemble")
    if not (shard_rows is None or (isinstance(shard_rows, Integral) and shard_rows > 0)):
        raise InputError(f"shard_rows must be a positive whole number or None, not {shard_rows!r}.")
    check_strategy(strategy, model)
    check_timeout(timeout)
    selector = checked_selector(labels)
    connect()
    pool = NodePool(selector, timeout)
    pool.wait_for_nodes()
    pool.examine_newcomers()
    if isinstance(model, Model):
        return ModelDeployment(model, strategy, pool, shard_rows)
    return EnsembleDeployment(model, strategy, pool, shard_rows)
