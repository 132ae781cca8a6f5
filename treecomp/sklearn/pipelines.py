"""The copy of a Pipeline whose last steps are folded into its model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from treecomp.errors import InputError, ModelError
from treecomp.importers import Source
from treecomp.importers.pipelines.folding import fold
from treecomp.importers.pipelines.structure import Step, steps_and_model
from treecomp.inputs.kinds.dicts import is_list_of_dicts
from treecomp.inputs.kinds.recognition import FRAMES, InputKind, kind_of
from treecomp.model import Model
from treecomp.sklearn.finding import find
from treecomp.sklearn.stand_in import StandIn


def _by_folded_model(name: str) -> Any:
    """Make a method that asks the folded model where it can, and otherwise runs the steps."""

    def method(self: CompiledPipeline, X: Any, *arguments: Any, **options: Any) -> Any:
        folded = self._folded
        # Options are for the steps to route, and a search scores in its own way.
        is_for_steps = (options and not _is_dicts(X)) or (name == "score" and self._tail[-1:] != [self[-1]])
        if folded is None or is_for_steps or self.steps != self._folded_for:
            return getattr(super(CompiledPipeline, self), name)(X, *arguments, **options)
        for step in self._head:
            X = step.transform(X)
        if _is_read_as_steps_do(X):
            try:
                return getattr(folded, name)(X, *arguments, **options)
            except InputError:
                if _is_dicts(X):
                    raise
        *steps, model = self._tail
        for step in steps:
            X = step.transform(X)
        return getattr(model, name)(X, *arguments, **options)

    method.__name__ = method.__qualname__ = name  # A bound method is pickled by its name.
    method.__doc__ = getattr(Pipeline, name).__doc__
    method.__wrapped__ = getattr(Pipeline, name)  # type: ignore[attr-defined]
    return available_if(lambda pipeline: hasattr(pipeline._final_estimator, name))(method)


def _is_dicts(X: Any) -> bool:
    return type(X) is dict or kind_of(X) is InputKind.MAPPING or is_list_of_dicts(X)


def _is_read_as_steps_do(X: Any) -> bool:
    """Tell whether the folded model takes it for the same rows as scikit-learn, if that takes it at all."""
    if type(X) is list and X:
        return type(X[0]) in (list, tuple) or is_list_of_dicts(X)
    return type(X) is np.ndarray or _is_dicts(X) or kind_of(X) in FRAMES


class CompiledPipeline(Pipeline):  # type: ignore[misc]
    """Has the steps of its original, and predicts without running those that were folded.

    For input that the folded model refuses it runs them, so it gives the original's answer or error. A slice
    or a clone of it has no folded model, and nor has one whose steps or parameters were changed.
    """

    # All state is of types that skops trusts, or that the steps have too.
    _folded: StandIn | None = None  # It stands for all of `_tail`.
    _folded_for: Sequence[tuple[str, Any]] = ()  # Its `steps` at that time.
    _head: Sequence[Any] = ()  # Its steps end to end, as in `flattened`: those that run, and the others.
    _tail: Sequence[Any] = ()

    predict = _by_folded_model("predict")
    predict_proba = _by_folded_model("predict_proba")
    predict_log_proba = _by_folded_model("predict_log_proba")
    decision_function = _by_folded_model("decision_function")
    score_samples = _by_folded_model("score_samples")
    score = _by_folded_model("score")

    def set_params(self, **parameters: Any) -> Self:
        self._folded = None
        super().set_params(**parameters)
        return self

    def set_output(self, **options: Any) -> Self:
        self._folded = None
        super().set_output(**options)
        return self


class Fold(NamedTuple):
    pipeline: Pipeline
    head: list[Step]
    folded_steps: list[Step]
    model: Step
    source: Source


def find_folds(root: object, ends_search: Callable[[object], bool], sources: dict[int, Source]) -> list[Fold]:
    """Fold as many last steps as can be, of each Pipeline in the root. `sources` are by their models' ids."""
    pipelines: dict[int, Pipeline] = {}
    pending = [root]
    while pending:
        for _, value in find(pending.pop(), lambda each: ends_search(each) or type(each) is Pipeline):
            if type(value) is Pipeline and id(value) not in pipelines:
                pipelines[id(value)] = value
                pending.append(value.steps)
    return [fold for each in pipelines.values() if (fold := _longest_fold(each, sources))]


def _longest_fold(pipeline: Pipeline, sources: dict[int, Source]) -> Fold | None:
    try:
        steps, model = steps_and_model(pipeline)
    except ModelError:
        return None
    if id(model.estimator) not in sources:
        return None
    for first in range(len(steps)):
        try:
            source = fold(steps[first:], model, sources[id(model.estimator)], matches_exactly=True)
        except ModelError:
            continue
        return Fold(pipeline, steps[:first], steps[first:], model, source)
    return None


def attach(fold: Fold, model: Model, copies: dict[int, Any]) -> None:
    """Make the copy of the fold's Pipeline a `CompiledPipeline`. `copies` are by their originals' ids."""
    copied = copies[id(fold.pipeline)]
    copied.__class__ = CompiledPipeline
    copied._folded = copies[id(fold.model.estimator)].behind_steps(model)
    copied._folded_for = list(copied.steps)
    copied._head = [copies.get(id(step.estimator), step.estimator) for step in fold.head]
    copied._tail = [copies[id(step.estimator)] for step in (*fold.folded_steps, fold.model)]
