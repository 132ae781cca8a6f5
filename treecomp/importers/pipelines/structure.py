"""Take a Pipeline apart into its steps and its model, through nested Pipelines and searches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from treecomp.errors import ModelError, TreecompError, UnsupportedModelError
from treecomp.importers.later_releases import PREDICTING_METHODS
from treecomp.importers.wrappers import is_overridden, not_fitted
from treecomp.process.libraries import is_instance

_METHODS_THAT_RUN_STEPS = (*PREDICTING_METHODS, "predict_log_proba", "transform", "_iter")


class Step(NamedTuple):
    path: str  # As `set_params` spells it, such as "prepare__numbers__scale".
    estimator: Any

    def inner(self, name: str, estimator: Any) -> Step:
        """Return one of the steps that this one holds."""
        while is_instance(estimator, "sklearn.frozen", "FrozenEstimator"):
            estimator = estimator.estimator
        return Step(f"{self.path}__{name}" if self.path else name, estimator)

    def unfoldable(self, cause: str) -> UnfoldableError:
        kind = type(self.estimator).__name__
        subject = f"The step {self.path!r} ({kind})" if self.path else f"This {kind}"
        return UnfoldableError(
            f"{subject} cannot be folded into the splits: {cause}. "
            "Give the Pipeline to treecomp.sklearn.compile, which runs such steps as they are."
        )

    @contextmanager
    def asked(self) -> Iterator[None]:
        """Name this step if it fails on the values that folding gives it."""
        try:
            yield
        except TreecompError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise self.unfoldable(
                f"it fails when it is tried ({type(error).__name__}: {cause:.200})"
            ) from error


class UnfoldableError(UnsupportedModelError):
    """A Pipeline has a step that no split can stand for."""


def is_pipeline(value: object) -> bool:
    return is_instance(value, "sklearn.pipeline", "Pipeline")


def is_search(value: object) -> bool:
    return is_instance(value, "sklearn.model_selection._search", "BaseSearchCV")


def is_passthrough(estimator: object) -> bool:
    return estimator is None or (isinstance(estimator, str) and estimator == "passthrough")


def flattened(step: Step) -> list[Step]:
    """Return the steps that a Pipeline or a search runs, in order, but for those that do nothing."""
    estimator = step.estimator
    if not (is_pipeline(estimator) or is_search(estimator)):
        return [] if is_passthrough(estimator) else [step]
    for method in _METHODS_THAT_RUN_STEPS:
        if is_overridden(estimator, method, "sklearn"):
            raise step.unfoldable(f"it has its own {method}")
    if is_pipeline(estimator):
        return [each for name, inner in estimator.steps for each in flattened(step.inner(name, inner))]
    if not estimator.refit:
        raise ModelError(f"This {type(estimator).__name__} kept no model. Fit it with refit=True.")
    if not hasattr(estimator, "best_estimator_"):
        raise not_fitted(estimator)
    return flattened(step.inner("best_estimator_", estimator.best_estimator_))


def steps_and_model(estimator: object) -> tuple[list[Step], Step]:
    """Return the steps of a Pipeline or a search, and the model that they end in."""
    *steps, model = flattened(Step("", estimator)) or [Step("", None)]
    return steps, model


def first_reader(step: Step) -> Any:
    """Return the estimator in a step that knows the step's input columns, or None."""
    estimator = step.estimator
    if is_instance(estimator, "sklearn.pipeline", "FeatureUnion"):
        branches = (flattened(step.inner(name, branch)) for name, branch in estimator.transformer_list)
        readers = (first_reader(steps[0]) for steps in branches if steps)
        return next((reader for reader in readers if reader is not None), None)
    return estimator if hasattr(estimator, "n_features_in_") else None
