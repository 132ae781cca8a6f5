"""Compiled stand-ins for the fitted scikit-learn wrappers of LightGBM and XGBoost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

import treecomp
from treecomp.errors import InputError, MissingDependencyError, ModelError
from treecomp.forest import Array
from treecomp.importers.source import is_instance

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier, is_regressor
except ImportError:
    raise MissingDependencyError("treecomp.sklearn needs scikit-learn: pip install scikit-learn") from None

if TYPE_CHECKING:
    from treecomp.model import Model

__all__ = ["compile"]

_FITTED_FACTS = ("n_features_in_", "feature_names_in_", "feature_importances_", "classes_", "n_classes_")


def compile(estimator: Any, **options: Any) -> CompiledEstimator:
    """Return an estimator that predicts as this fitted one does. Options are those of `treecomp.compile`."""
    is_lightgbm = is_instance(estimator, "lightgbm", "LGBMModel")
    if not is_lightgbm and not is_instance(estimator, "xgboost", "XGBModel"):
        raise ModelError(
            f"A {type(estimator).__name__} is not one of LightGBM's or XGBoost's scikit-learn wrappers. "
            "Of a Pipeline, compile the last step; of a search, its best_estimator_; "
            "give a Booster or a file to treecomp.compile."
        )
    model = treecomp.compile(estimator, **options)
    compiled: CompiledEstimator
    if not is_classifier(estimator):
        compiled = CompiledRegressor(model) if is_regressor(estimator) else CompiledEstimator(model)
    elif is_lightgbm:
        compiled = CompiledLGBMClassifier(model, custom_objective=callable(estimator.objective_))
    else:
        compiled = CompiledXGBClassifier(model, predicts_class=estimator.objective == "multi:softmax")
    for name in _FITTED_FACTS:
        if (value := getattr(estimator, name, None)) is not None:
            setattr(compiled, name, value)
    return compiled


class CompiledEstimator(BaseEstimator):  # type: ignore[misc]
    """Holds the compiled `model` and nothing of the trainer, which need not be installed to unpickle it."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def fit(self, X: object, y: object = None, **options: object) -> NoReturn:
        # Doing nothing would let a Pipeline refit its other steps under trees that stay as they were.
        raise InputError("A compiled estimator cannot be fitted. Fit the original, and compile it again.")

    def predict(self, X: Any, **options: Any) -> Array:
        """Options are those of `Model.predict`, or XGBoost's `output_margin` and `iteration_range`."""
        return self.model.predict(X, **_translated(options))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class CompiledRegressor(RegressorMixin, CompiledEstimator):  # type: ignore[misc]
    pass


class CompiledLGBMClassifier(ClassifierMixin, CompiledEstimator):  # type: ignore[misc]
    classes_: Array

    def __init__(self, model: Model, *, custom_objective: bool) -> None:
        super().__init__(model)
        self.custom_objective = custom_objective

    def predict(self, X: Any, **options: Any) -> Array:
        scores = self.predict_proba(X, **options)
        return scores if self._gives_raw_scores(options) else self.classes_.take(scores.argmax(axis=1))

    def predict_proba(self, X: Any, **options: Any) -> Array:
        scores = CompiledEstimator.predict(self, X, **options)
        return scores if self._gives_raw_scores(options) else _per_class(scores)

    def decision_function(self, X: Any, **options: Any) -> Array:
        return CompiledEstimator.predict(self, X, raw_score=True, **options)

    def _gives_raw_scores(self, options: dict[str, Any]) -> bool:
        return self.custom_objective or _asks_for_raw_scores(options)


class CompiledXGBClassifier(ClassifierMixin, CompiledEstimator):  # type: ignore[misc]
    classes_: Array

    def __init__(self, model: Model, *, predicts_class: bool) -> None:
        super().__init__(model)
        self.predicts_class = predicts_class

    def predict(self, X: Any, **options: Any) -> Array:
        scores = CompiledEstimator.predict(self, X, **options)
        if _asks_for_raw_scores(options):
            return scores
        if self.predicts_class:
            return scores.astype(np.int32)
        if scores.ndim == 1:
            return np.where(scores > 0.5, 1, 0)
        # XGBoost takes several outputs with two classes as one yes or no for each label.
        return np.where(scores > 0.5, 1.0, 0.0) if len(self.classes_) == 2 else scores.argmax(axis=1)

    def predict_proba(self, X: Any, **options: Any) -> Array:
        if not self.predicts_class:
            return _per_class(CompiledEstimator.predict(self, X, **options))
        scores = CompiledEstimator.predict(self, X, raw_score=True, **options)
        powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
        powers /= powers.sum(axis=1, keepdims=True)
        return powers


def _per_class(probabilities: Array) -> Array:
    return np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities


def _asks_for_raw_scores(options: dict[str, Any]) -> bool:
    return bool(_translated(options).get("raw_score"))


def _translated(options: dict[str, Any]) -> dict[str, Any]:
    """Respell the options of the trainers' own `predict` for `Model.predict`."""
    options = dict(options)
    if options.pop("output_margin", False):
        options["raw_score"] = True
    if not options.pop("validate_features", True):
        options["columns"] = "position"
    start, stop = options.pop("iteration_range", None) or (0, 0)
    if stop:  # XGBoost's wrappers ignore a range that ends at 0.
        if stop <= start:
            raise InputError(f"iteration_range=({start}, {stop}) is empty. Give an end above its start.")
        options |= {"start_iteration": start, "num_iteration": stop - start}
    return options
