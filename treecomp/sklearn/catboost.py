"""Stand-ins for CatBoost's classes. Compiled code gives the raw scores, and NumPy each type of prediction."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.metaestimators import available_if

from treecomp.calls.trainer_options import Options
from treecomp.errors import InputError
from treecomp.forest import Array, Link
from treecomp.importers import Source, read_source
from treecomp.importers.catboost import live, metadata
from treecomp.importers.wrappers import is_overridden
from treecomp.inputs.kinds.dicts import is_column
from treecomp.model import Model
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.libraries import is_instance
from treecomp.sklearn import columns, finite
from treecomp.sklearn.stand_in import (
    Classifier,
    Regressor,
    StandIn,
    StandInMaker,
    copy_attributes,
    per_class,
    softmax,
)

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
_TYPES_READ_IN_BULK = "?fd" + np.typecodes["AllInteger"]
# What CatBoost takes for a missing number, besides "nan" itself. The last is how pandas.NA is written.
_WORDS_FOR_NAN = {
    *("", "-", "NA", "Na", "na", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "NULL", "Null", "null"),
    *("None", "none", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN", "<NA>"),
}


@dataclass(eq=False, repr=False, kw_only=True)
class CompiledCatBoost(StandIn):
    """For the base class. The arguments are plain values, so that pickles name nothing else."""

    default_type: str
    has_sigmoids: bool  # Each output is a probability by itself.
    is_multilabel: bool
    class_border: float  # The raw score above which such an output says yes.
    has_score: bool  # The original's `score` is CatBoost's.
    classes_: Array = field(init=False)
    _ignores_masks = True  # Older pickles lack it, and so get the default.

    def predict(
        self,
        data: Any,
        prediction_type: str | None = None,
        ntree_start: int = 0,
        ntree_end: int = 0,
        thread_count: int = -1,
        verbose: object = None,
        task_type: str = "CPU",
        **options: Any,
    ) -> Any:
        """Return what CatBoost does. `options` are those of `Model.predict`, in any spelling."""
        if prediction_type is None:
            prediction_type = self.default_type
        # Only what differs from the defaults is handed on, since a call without options is the quickest.
        if ntree_start or ntree_end:
            options.update(ntree_start=ntree_start, ntree_end=ntree_end)
        if thread_count != -1:
            options["thread_count"] = thread_count
        if task_type != "CPU":
            options["task_type"] = task_type
        if isinstance(data, np.ma.MaskedArray):
            data = self._as_catboost_reads(data)
        try:
            scores = self.model.predict(data, raw_score=True, **options)
        except InputError:
            # It may be for text in a numeric column, which CatBoost parses. Looking first would be slow.
            parsed = None if self._is_behind_steps else _with_text_parsed(data, self.model, options)
            if parsed is None:
                raise
            scores = self.model.predict(parsed, raw_score=True, **options)
        results = scores if prediction_type == "RawFormulaVal" else self._convert(scores, prediction_type)
        return results[0] if len(results) == 1 and _has_one_axis(data) else results

    def _as_catboost_reads(self, data: np.ma.MaskedArray[Any, Any]) -> Any:
        """Drop the mask, as CatBoost does unless it reads value by value. Masked values are then NaN."""
        if data.ndim == 2 and not (data.dtype.isnative and data.dtype.char in _TYPES_READ_IN_BULK):
            return data
        if not self._ignores_masks and data.mask.any():
            raise InputError(
                "This model is from a release of CatBoost that heeds a mask only in some layouts of memory. "
                "Pass the array's filled(numpy.nan), or its data."
            )
        return data.data

    @in_default_float_mode
    def _convert(self, scores: Array, prediction_type: str) -> Any:
        match prediction_type:
            case "Class":
                return self._classes(scores)
            case "Probability" if self.has_sigmoids:
                return per_class(expit(scores))
            case "LogProbability" if self.has_sigmoids:
                signed = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
                return -np.log(1 + np.exp(-signed))
            case "Probability":
                return softmax(scores)
            case "LogProbability":
                shifted = scores - scores.max(axis=1, keepdims=True)
                return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
            case "Exponent":
                return np.exp(scores if scores.ndim == 1 else scores[:, :1])  # CatBoost drops the others.
            case "RMSEWithUncertainty" if scores.shape[1:] == (2,):
                return np.column_stack([scores[:, 0], np.exp(2 * scores[:, 1])])
        raise InputError(
            f"prediction_type={prediction_type!r} does not fit this model. Use 'RawFormulaVal', 'Class', "
            "'Probability', 'LogProbability' or 'Exponent'."
        )

    def _classes(self, scores: Array) -> Array:
        if scores.ndim == 1 or self.is_multilabel:
            indices = (scores > self.class_border).astype(np.int64)
        else:
            indices = scores.argmax(axis=1)[:, None]
        has_names = len(self.classes_) > 0 and not self.is_multilabel
        return self.classes_.take(indices) if has_names else indices


class CompiledCatBoostRegressor(Regressor, CompiledCatBoost):
    @available_if(attrgetter("has_score"))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any = None) -> float:
        """Return R², with the squares of all targets pooled, as CatBoost has it."""
        predictions = self.predict(X)
        if self.default_type == "RMSEWithUncertainty":
            predictions = predictions[:, 0]
        targets = _targets(y, predictions).astype(np.float64)
        return float(1 - np.sum((targets - predictions) ** 2) / np.sum((targets - targets.mean(axis=0)) ** 2))


class CompiledCatBoostClassifier(Classifier, CompiledCatBoost):
    def predict_proba(
        self,
        X: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        thread_count: int = -1,
        verbose: object = None,
        task_type: str = "CPU",
        **options: Any,
    ) -> Any:
        return self.predict(
            X, "Probability", ntree_start, ntree_end, thread_count, verbose, task_type, **options
        )

    def predict_log_proba(
        self,
        data: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        thread_count: int = -1,
        verbose: object = None,
        task_type: str = "CPU",
        **options: Any,
    ) -> Any:
        return self.predict(
            data, "LogProbability", ntree_start, ntree_end, thread_count, verbose, task_type, **options
        )

    @available_if(attrgetter("has_score"))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any = None) -> float:
        """Return the accuracy. scikit-learn's method would refuse classes such as 2.5."""
        predictions = np.asarray(self.predict(X))
        targets = _targets(y, predictions)
        if targets.dtype != object and (targets.dtype.kind in "biuf") != (predictions.dtype.kind in "biuf"):
            raise InputError(
                f"y holds {targets.dtype}, but the classes are {self.classes_}. Convert y to those classes."
            )
        return float(np.mean(predictions == targets))


class CompiledCatBoostRanker(CompiledCatBoost):
    def predict(  # type: ignore[override]
        self,
        X: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        thread_count: int = -1,
        verbose: object = None,
        **options: Any,
    ) -> Any:
        prediction_type = options.pop("prediction_type", None)
        return CompiledCatBoost.predict(
            self, X, prediction_type, ntree_start, ntree_end, thread_count, verbose, **options
        )

    @available_if(attrgetter("has_score"))  # type: ignore[untyped-decorator]
    def score(
        self,
        X: Any,
        y: Any = None,
        group_id: Any = None,
        top: int | None = None,
        type: str | None = None,
        denominator: str | None = None,
        group_weight: Any = None,
        thread_count: int = -1,
    ) -> Any:
        """Return the NDCG. CatBoost's own method computes it, and needs only `predict` of its ranker."""
        from catboost import CatBoostRanker  # type: ignore[import-untyped]

        return CatBoostRanker.score(self, X, y, group_id, top, type, denominator, group_weight, thread_count)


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
            has_score=not is_overridden(estimator, "score", live.LIBRARY),
        )
        stand_in._ignores_masks = _ignores_masks()
        copy_attributes(estimator, stand_in, _FITTED_ATTRIBUTES)
        return stand_in


def _stand_in_class(estimator: object) -> type[CompiledCatBoost]:
    if live.is_classifier(estimator):
        return CompiledCatBoostClassifier
    if live.is_regressor(estimator):
        return CompiledCatBoostRegressor
    is_ranker = is_instance(estimator, live.LIBRARY, "CatBoostRanker")
    return CompiledCatBoostRanker if is_ranker else CompiledCatBoost


def _ignores_masks() -> bool:
    """Return whether the installed CatBoost does so for any layout of a matrix of floats."""
    from catboost import Pool

    return not np.isnan(Pool(np.ma.array(np.zeros((2, 2)), mask=True), thread_count=1).get_features()).any()


def _targets(y: Any, predictions: Array) -> Array:
    """Return `y` in the shape of the predictions."""
    if y is None or np.size(y) != predictions.size:
        raise InputError(f"score needs {predictions.size} true values in y, one for each prediction.")
    return np.array(y).reshape(predictions.shape)


def _with_text_parsed(data: Any, model: Model, options: Options) -> Any:
    """Return the columns, with numbers for the numeric features' text. Return None if it is no table."""
    if isinstance(data, np.ma.MaskedArray):
        return None
    if is_instance(data, "pandas", "Series"):
        data = data.to_frame().T
    elif isinstance(data, list | np.ndarray) and len(data) and _has_one_axis(data):
        data = [data]
    table = columns.as_table(data, model, options)
    if table is None:
        return None
    numeric_columns = (columns.column_of(table, feature) for feature in columns.numeric_features(model))
    return columns.with_numbers(table, model, map(_parsed, numeric_columns))


def _parsed(column: Any) -> Array:
    values = np.asarray(column)
    if values.dtype.kind not in "OSUT":
        return values
    return finite.as_numbers([math.nan if str(each) in _WORDS_FOR_NAN else each for each in values.tolist()])


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return -math.log(1 / probability - 1)


def _has_one_axis(data: Any) -> bool:
    """Return whether the data is one bare row, for which CatBoost answers without the axis of rows."""
    if isinstance(data, list | tuple):
        return not (is_column(data[0]) or isinstance(data[0], Mapping))
    return len(getattr(data, "shape", ())) == 1
