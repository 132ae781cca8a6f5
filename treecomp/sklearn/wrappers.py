"""Stand-ins for the scikit-learn wrappers of LightGBM and XGBoost.

How a wrapper reads input is in its library's `WrapperRules`, under `importers/`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from treecomp.errors import InputError
from treecomp.forest import Array, Schema
from treecomp.importers import Source, family_table, import_forest, read_source
from treecomp.importers.families import wrapper_rules_for
from treecomp.importers.wrappers import InputSettings, WrapperRules, is_overridden
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.process.float_mode import in_default_float_mode
from treecomp.sklearn.stand_in import (
    Classifier,
    Regressor,
    StandIn,
    StandInMaker,
    copy_attributes,
    if_original_has_it,
)

_PREDICTING_METHODS = ("predict", "predict_proba", "decision_function")
_FITTED_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "classes_", "n_classes_")
_RAW_SCORE_SPELLINGS = ("raw_score", "output_margin", "predict_type")
_MODEL_RESULT_FLAGS = ("raw_score", "output_margin", "pred_leaf", "pred_contrib", "pred_contribs")


class WrapperMaker(StandInMaker):
    def claims(self, value: object) -> bool:
        return wrapper_rules_for(value) is not None

    def is_fitted(self, estimator: Any) -> bool:
        return _rules_for(estimator).is_fitted(estimator)

    def sources(self, estimator: Any) -> list[Source]:
        rules = _rules_for(estimator)
        source = read_source(estimator)
        for method in _PREDICTING_METHODS:
            rules.refuse_override(estimator, method)
        fallback_options = rules.fallback_options(estimator)
        if fallback_options is None:
            return [source]
        return [source, replace(source, options=source.options | fallback_options)]

    def make(self, estimator: Any, sources: Sequence[Source], models: Sequence[Model]) -> StandIn:
        rules = _rules_for(estimator)
        stand_in = _stand_in(estimator, rules, models[0])
        if len(models) > 1:
            stand_in._dmatrix_model = models[1]
        settings = rules.input_settings(estimator)
        stand_in._reads_tables = settings.reads_tables
        stand_in._drops_qid = settings.drops_qid

        copy_attributes(estimator, stand_in, [*_FITTED_ATTRIBUTES, *rules.fitted_attributes])
        if (importances := _feature_importances(estimator, rules, sources[0])) is not None:
            stand_in.feature_importances_ = importances
        if is_overridden(estimator, "apply", rules.library):
            stand_in._absent_methods |= {"apply"}
        return stand_in


def _rules_for(wrapper: object) -> WrapperRules:
    rules = wrapper_rules_for(wrapper)
    assert rules is not None
    return rules


def _stand_in(estimator: Any, rules: WrapperRules, model: Model) -> CompiledEstimator:
    if rules.is_classifier(estimator):
        classifier_class = _CLASSIFIERS[rules.classifier_stand_in]
        return classifier_class(model, **rules.classifier_parameters(estimator))
    if isinstance(estimator, RegressorMixin):
        return CompiledRegressor(model)
    return CompiledEstimator(model)


def _feature_importances(estimator: Any, rules: WrapperRules, source: Source) -> Any:
    """Return None where the trainer has none. Predictions do not need them."""
    if rules.importances_would_crash(lambda: import_forest(source)):
        return None
    try:
        return estimator.feature_importances_
    except Exception:  # For vector leaves in XGBoost 3.0 and 3.1, and for an unknown importance_type.
        return None


class CompiledEstimator(StandIn):
    """For a wrapper that is neither a classifier nor a regressor, such as a ranker."""

    methods_when_alone = frozenset({"decision_function", "score"})

    # Older pickles lack these attributes, and so get the defaults. The first two are `InputSettings`.
    _reads_tables = True
    _drops_qid = False
    _dmatrix_model: Model | None = None  # For the input of `WrapperRules.takes_fallback`.

    def predict(self, X: Any, **options: Any) -> Array:
        """Options are those of `Model.predict`, in our spelling or a trainer's."""
        if "iteration_range" in options and _ends_at_zero(options["iteration_range"]):
            del options["iteration_range"]  # XGBoost's wrappers ignore it, whatever its start.
        model = self.model
        if self._dmatrix_model is not None and _rules_of(self._schema()).takes_fallback(X):
            model = self._dmatrix_model
        # For the usual input, looking for a conversion would take longer than a prediction.
        is_plain_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind != "O"
        rows = X if is_plain_matrix else self._as_the_wrapper_reads(X)
        return model.predict(rows, **options)

    @if_original_has_it
    def apply(self, X: Any, iteration_range: Any = None) -> Array:
        """Return the leaf that each row reaches in each tree."""
        return CompiledEstimator.predict(self, X, pred_leaf=True, iteration_range=iteration_range)

    @in_default_float_mode
    def _as_the_wrapper_reads(self, X: Any) -> Any:
        """Convert the input that the wrapper reads differently from `Booster.predict` or `Model.predict`."""
        if isinstance(X, np.ma.MaskedArray):
            X = X.data  # Both trainers ignore the mask.
        schema = self._schema()
        settings = InputSettings(reads_tables=self._reads_tables, drops_qid=self._drops_qid)
        return _rules_of(schema).convert_input(X, schema, settings)

    def _schema(self) -> Schema:
        (schema,) = members_of(self.model).schemas
        return schema


class CompiledRegressor(Regressor, CompiledEstimator):
    pass


class CompiledLGBMClassifier(Classifier, CompiledEstimator):
    """As in `LGBMClassifier`, every method gives raw scores if the objective is a custom one."""

    classes_: Array

    def __init__(self, model: Model, *, custom_objective: bool) -> None:
        super().__init__(model)
        self.custom_objective = custom_objective

    def predict(self, X: Any, **options: Any) -> Array:
        scores = self.predict_proba(X, **options)
        return scores if self._gives_model_result(options) else self.classes_.take(scores.argmax(axis=1))

    @in_default_float_mode
    def predict_proba(self, X: Any, **options: Any) -> Array:
        scores = CompiledEstimator.predict(self, X, **options)
        return scores if self._gives_model_result(options) else _per_class(scores)

    @if_original_has_it  # Older releases of LightGBM have none.
    def decision_function(self, X: Any, **options: Any) -> Array:
        return CompiledEstimator.predict(self, X, raw_score=True, **options)

    def _gives_model_result(self, options: dict[str, Any]) -> bool:
        return self.custom_objective or _wants_model_result(options)


class CompiledXGBClassifier(Classifier, CompiledEstimator):
    """`predicts_class` is true for multi:softmax, whose model gives a class and not probabilities."""

    classes_: Array
    n_classes_: int

    def __init__(self, model: Model, *, predicts_class: bool) -> None:
        super().__init__(model)
        self.predicts_class = predicts_class

    def predict(self, X: Any, **options: Any) -> Array:
        scores = CompiledEstimator.predict(self, X, **options)
        if _wants_model_result(options):
            return scores
        if scores.ndim == 1:
            return scores.astype(np.int32) if self.predicts_class else np.where(scores > 0.5, 1, 0)
        # XGBoost takes several outputs with two classes as one yes or no for each label.
        return np.where(scores > 0.5, 1.0, 0.0) if self.n_classes_ == 2 else scores.argmax(axis=1)

    @in_default_float_mode
    def predict_proba(self, X: Any, **options: Any) -> Array:
        if _wants_model_result(options):
            return CompiledEstimator.predict(self, X, **options)
        if not self.predicts_class:
            return _per_class(CompiledEstimator.predict(self, X, **options))
        # XGBoost's wrapper takes SciPy's softmax of the raw scores. These are its steps.
        others = {name: value for name, value in options.items() if name not in _RAW_SCORE_SPELLINGS}
        scores = CompiledEstimator.predict(self, X, raw_score=True, **others)
        powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
        powers /= powers.sum(axis=1, keepdims=True)
        return powers


# By `WrapperRules.classifier_stand_in`.
_CLASSIFIERS: dict[str, type[CompiledEstimator]] = {
    classifier.__name__: classifier for classifier in (CompiledLGBMClassifier, CompiledXGBClassifier)
}


def _rules_of(schema: Schema) -> WrapperRules:
    rules = family_table()[schema.library].wrappers
    assert rules is not None  # A stand-in is made only from a wrapper.
    return rules


def _per_class(probabilities: Array) -> Array:
    """A binary model gives only the probability of the second class."""
    return np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities


def _wants_model_result(options: dict[str, Any]) -> bool:
    """Whether a classifier is asked for raw scores, leaf numbers or SHAP values, and so for no classes."""
    if not options:
        return False
    if options.get("predict_type") == "margin" or any(map(options.get, _MODEL_RESULT_FLAGS)):
        return True
    if options.get("strict_shape"):
        raise InputError(
            "A classifier's classes and probabilities have no strict_shape. Leave it out, "
            "or give it to the predict of this estimator's `model`."
        )
    return False


def _ends_at_zero(bounds: Any) -> bool:
    try:
        return bool(bounds[1] == 0)
    except (TypeError, LookupError):
        return False  # The model says what is wrong with it.
