"""Stand-ins for CatBoost's classes. Compiled code gives the raw scores, and NumPy each type of prediction."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.metaestimators import available_if

from treecomp.errors import InputError
from treecomp.forest import Array, Link
from treecomp.importers import Source, read_source
from treecomp.importers.catboost import live, metadata
from treecomp.importers.wrappers import is_overridden
from treecomp.inputs.dicts import is_column
from treecomp.model import Model
from treecomp.process.float_mode import in_default_float_mode
from treecomp.sklearn.stand_in import Classifier, Regressor, StandIn, StandInMaker, copy_attributes

_PREDICTING_METHODS = ("predict", "predict_proba", "predict_log_proba")
_FITTED_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_",
    "feature_importances_",
    "classes_",
    "tree_count_",
    "best_iteration_",
    "best_score_",
    "learning_rate_",
)


class CompiledCatBoost(StandIn):
    """For the base class and the ranker. The arguments are plain values, so that pickles name nothing else.

    `has_sigmoids`: each output is a probability by itself. `class_border` is the raw score above which such
    an output says yes. `has_score`: the original's `score` is CatBoost's.
    """

    classes_: Array

    def __init__(
        self,
        model: Model,
        *,
        default_type: str,
        has_sigmoids: bool,
        is_multilabel: bool,
        class_border: float,
        has_score: bool,
    ) -> None:
        super().__init__(model)
        self.default_type = default_type
        self.has_sigmoids = has_sigmoids
        self.is_multilabel = is_multilabel
        self.class_border = class_border
        self.has_score = has_score

    def predict(self, data: Any, prediction_type: str | None = None, *arguments: int, **options: Any) -> Any:
        """`arguments` are CatBoost's next three. Options are those of `Model.predict`, in any spelling."""
        options.update(zip(("ntree_start", "ntree_end", "thread_count"), arguments, strict=False))
        scores = self.model.predict(data, raw_score=True, **options)
        prediction_type = prediction_type or self.default_type
        results = scores if prediction_type == "RawFormulaVal" else self._convert(scores, prediction_type)
        return results[0] if len(results) == 1 and _has_one_axis(data) else results

    @in_default_float_mode
    def _convert(self, scores: Array, prediction_type: str) -> Any:
        match prediction_type:
            case "Class":
                return self._classes(scores)
            case "Probability" if self.has_sigmoids:
                chances = expit(scores)
                return np.column_stack([1 - chances, chances]) if scores.ndim == 1 else chances
            case "LogProbability" if self.has_sigmoids:
                signed = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
                return -np.log(1 + np.exp(-signed))
            case "Probability" | "LogProbability":
                shifted = scores - scores.max(axis=1, keepdims=True)
                powers = np.exp(shifted)
                totals = powers.sum(axis=1, keepdims=True)
                return powers / totals if prediction_type == "Probability" else shifted - np.log(totals)
            case "Exponent":
                return np.exp(scores)
            case "RMSEWithUncertainty" if scores.shape[1:] == (2,):
                return np.column_stack([scores[:, 0], np.exp(2 * scores[:, 1])])
        raise InputError(
            f"prediction_type={prediction_type!r} does not fit this model. Use 'RawFormulaVal', 'Class', "
            "'Probability', 'LogProbability' or 'Exponent'."
        )

    def _classes(self, scores: Array) -> Array:
        if scores.ndim == 1 or self.is_multilabel:
            numbers = (scores > self.class_border).astype(np.int64)
        else:
            numbers = scores.argmax(axis=1)[:, None]
        has_names = len(self.classes_) > 0 and not self.is_multilabel
        return self.classes_.take(numbers) if has_names else numbers


def _has_score(stand_in: CompiledCatBoost) -> bool:
    return stand_in.has_score


class CompiledCatBoostRegressor(Regressor, CompiledCatBoost):
    @available_if(_has_score)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any) -> float:
        """R², with the squares of all targets pooled, as CatBoost has it."""
        predictions = self.predict(X)
        if self.default_type == "RMSEWithUncertainty":
            predictions = predictions[:, 0]
        targets = np.array(y, np.float64).reshape(predictions.shape)
        return float(1 - np.sum((targets - predictions) ** 2) / np.sum((targets - targets.mean(axis=0)) ** 2))


class CompiledCatBoostClassifier(Classifier, CompiledCatBoost):
    def predict_proba(self, X: Any, *arguments: int, **options: Any) -> Any:
        return self.predict(X, "Probability", *arguments, **options)

    def predict_log_proba(self, data: Any, *arguments: int, **options: Any) -> Any:
        return self.predict(data, "LogProbability", *arguments, **options)

    @available_if(_has_score)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any) -> float:
        """The accuracy."""
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, self.predict(X)))


class CatboostMaker(StandInMaker):
    def claims(self, value: object) -> bool:
        return live.is_model(value)

    def is_fitted(self, estimator: Any) -> bool:
        return bool(estimator.is_fitted())

    def sources(self, estimator: Any) -> list[Source]:
        for method in _PREDICTING_METHODS:
            live.refuse_override(estimator, method)
        return [read_source(estimator)]

    def make(self, estimator: Any, sources: Sequence[Source], models: Sequence[Model]) -> StandIn:
        facts = dict(estimator.get_metadata())
        threshold = float(facts.get("binclass_probability_threshold", 0.5))
        is_multilabel = metadata.loss_of(facts) in metadata.MULTILABEL_LOSSES
        stand_in = _stand_in_class(estimator)(
            models[0],
            default_type="Class" if live.is_classifier(estimator) else live.prediction_type(estimator),
            has_sigmoids=metadata.link_of(facts, models[0].n_outputs, "Probability") is Link.SIGMOID,
            is_multilabel=is_multilabel,
            class_border=_logit(threshold),
            has_score=not (is_multilabel or is_overridden(estimator, "score", live.LIBRARY)),
        )
        copy_attributes(estimator, stand_in, _FITTED_ATTRIBUTES)
        return stand_in


def _stand_in_class(estimator: object) -> type[CompiledCatBoost]:
    if live.is_classifier(estimator):
        return CompiledCatBoostClassifier
    return CompiledCatBoostRegressor if live.is_regressor(estimator) else CompiledCatBoost


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return -math.log(1 / probability - 1)


def _has_one_axis(data: Any) -> bool:
    """CatBoost answers for such a row without the axis of rows."""
    if isinstance(data, list | tuple):
        return not (is_column(data[0]) or isinstance(data[0], Mapping))
    return len(getattr(data, "shape", ())) == 1
