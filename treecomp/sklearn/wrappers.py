"""Stand-ins for the scikit-learn wrappers of LightGBM and XGBoost.

How a wrapper reads input is in its library's `WrapperRules`, under `importers/`. The methods have the
wrappers' parameters, and also take the options of `Model.predict` in any spelling. They hand on only the
arguments that differ from the defaults, since a call without options is the quickest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from treecomp.calls.trainer_options import Options
from treecomp.errors import InputError
from treecomp.forest import Array, Schema
from treecomp.importers import Source, family_table, import_forest, read_source
from treecomp.importers.wrappers import InputSettings, WrapperRules, is_overridden
from treecomp.model import Model
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.libraries import is_instance
from treecomp.sklearn.stand_in import (
    Classifier,
    Regressor,
    StandIn,
    StandInMaker,
    copy_attributes,
    if_original_has_it,
    per_class,
    schema_of,
    softmax,
)

_PREDICTING_METHODS = ("predict", "predict_proba", "decision_function")
_FITTED_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "classes_", "n_classes_")
_RAW_SCORE_SPELLINGS = ("raw_score", "output_margin", "predict_type")
_MODEL_RESULT_FLAGS = (
    "raw_score",
    "output_margin",
    "pred_leaf",
    "pred_contrib",
    "pred_contribs",
    "pred_interactions",
)


class WrapperMaker(StandInMaker):
    """Makes the stand-ins for one library's wrappers."""

    def __init__(self, rules: WrapperRules) -> None:
        self._rules = rules

    def claims(self, value: object) -> bool:
        return self._rules.is_wrapper(value)

    def is_fitted(self, estimator: Any) -> bool:
        return self._rules.is_fitted(estimator)

    def sources(self, estimator: Any) -> list[Source]:
        source = read_source(estimator)
        for method in _PREDICTING_METHODS:
            self._rules.refuse_override(estimator, method)
        fallback_options = self._rules.fallback_options(estimator)
        if fallback_options is None:
            return [source]
        return [source, replace(source, options=source.options | fallback_options)]

    def make(self, estimator: Any, sources: Sequence[Source], models: Sequence[Model]) -> StandIn:
        rules = self._rules
        stand_in = _stand_in(estimator, rules, models[0])
        if len(models) > 1:
            stand_in._dmatrix_model = models[1]
        settings = rules.input_settings(estimator)
        stand_in._reads_tables = settings.reads_tables
        stand_in._drops_qid = settings.drops_qid

        copy_attributes(estimator, stand_in, [*_FITTED_ATTRIBUTES, *rules.fitted_attributes])
        if not rules.importances_would_crash(lambda: import_forest(sources[0])):
            # There are none for vector leaves in XGBoost 3.0 and 3.1, or for an unknown importance_type.
            with suppress(Exception):
                stand_in.feature_importances_ = estimator.feature_importances_
        if is_overridden(estimator, "apply", rules.library):
            stand_in._absent_methods = {"apply"}
        return stand_in


def _stand_in(estimator: Any, rules: WrapperRules, model: Model) -> CompiledEstimator:
    classifier, regressor, other = _CLASSES[rules.classifier_stand_in]
    if rules.is_classifier(estimator):
        return classifier(model, **rules.classifier_parameters(estimator))
    if isinstance(estimator, RegressorMixin):
        return regressor(model)
    if rules.input_settings(estimator).drops_qid:
        has_own_score = is_overridden(estimator, "score", rules.library) or callable(estimator.eval_metric)
        configuration = None if has_own_score else estimator.get_booster().save_config()
        return CompiledXGBRanker(model, configuration=configuration)
    return other(model)


class CompiledEstimator(StandIn):
    """What the wrappers' stand-ins share. Older pickles hold a ranker as this class."""

    methods_when_alone = frozenset({"decision_function"})

    # Older pickles lack these attributes, and so get the defaults. The first two are `InputSettings`.
    _reads_tables = True
    _drops_qid = False
    _dmatrix_model: Model | None = None  # For the input of `WrapperRules.takes_fallback`.

    def predict(self, X: Any, **options: Any) -> Array:
        return self._scores(X, options)

    @if_original_has_it
    def apply(self, X: Any, iteration_range: Any = None) -> Array:
        """Return the leaf that each row reaches in each tree."""
        return self._scores(X, {"pred_leaf": True, "iteration_range": iteration_range})

    def _scores(self, X: Any, options: Options) -> Array:
        """Return the model's result for the rows as the wrapper reads them."""
        model = self.model
        # For the usual input, looking for a conversion would take longer than a prediction.
        is_usual = self._is_behind_steps or (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind != "O")
        if not is_usual:
            if self._dmatrix_model is not None and self._takes_fallback(X):
                model = self._dmatrix_model
            X = self._as_the_wrapper_reads(X)
        if not options:
            return model.predict(X)
        if "iteration_range" in options and _ends_at_zero(options["iteration_range"]):
            del options["iteration_range"]  # XGBoost's wrappers ignore it, whatever its start.
        return model.predict(X, **options)

    def _takes_fallback(self, X: Any) -> bool:
        is_unknown_table = not self._reads_tables and is_instance(X, "polars", "DataFrame")
        return is_unknown_table or _rules_of(schema_of(self.model)).takes_fallback(X)

    @in_default_float_mode
    def _as_the_wrapper_reads(self, X: Any) -> Any:
        """Convert the input that the wrapper reads differently from `Booster.predict` or `Model.predict`."""
        if isinstance(X, np.ma.MaskedArray):
            X = X.data  # Both trainers ignore the mask.
        schema = schema_of(self.model)
        settings = InputSettings(reads_tables=self._reads_tables, drops_qid=self._drops_qid)
        return _rules_of(schema).convert_input(X, schema, settings)


class CompiledRegressor(Regressor, CompiledEstimator):
    """Older pickles hold a regressor of either library as this class."""


def _lightgbm_method(name: str, score: Callable[[Any, Any, Options], Array]) -> Callable[..., Array]:
    """Make a method with LightGBM's parameters, which it gives to `score` as options.

    `validate_features` is None by default, since False asks for the columns in order and not by name.
    """

    def method(
        self: CompiledEstimator,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool | None = None,
        **options: Any,
    ) -> Array:
        if raw_score:
            options["raw_score"] = raw_score
        if start_iteration:
            options["start_iteration"] = start_iteration
        if num_iteration is not None:
            options["num_iteration"] = num_iteration
        if pred_leaf:
            options["pred_leaf"] = pred_leaf
        if pred_contrib:
            options["pred_contrib"] = pred_contrib
        if validate_features is not None:
            options["validate_features"] = validate_features
        return score(self, X, options)

    method.__name__ = method.__qualname__ = name  # A bound method is pickled by its name.
    return method


class CompiledLGBMModel(CompiledEstimator):
    predict = _lightgbm_method("predict", CompiledEstimator._scores)


class CompiledLGBMRegressor(Regressor, CompiledLGBMModel):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class CompiledLGBMClassifier(Classifier, CompiledLGBMModel):
    """As in `LGBMClassifier`, every method gives raw scores if the objective is a custom one."""

    custom_objective: bool
    classes_: Array = field(init=False)

    def _labels(self, X: Any, options: Options) -> Array:
        scores = self._probabilities(X, options)
        if self.custom_objective or _wants_model_result(options):
            return scores
        labels: Array = self.classes_.take(scores.argmax(axis=1))
        return labels

    @in_default_float_mode
    def _probabilities(self, X: Any, options: Options) -> Array:
        scores = self._scores(X, options)
        return scores if self.custom_objective or _wants_model_result(options) else per_class(scores)

    predict = _lightgbm_method("predict", _labels)
    predict_proba = _lightgbm_method("predict_proba", _probabilities)

    @if_original_has_it  # Older releases of LightGBM have none.
    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool | None = None,
        **options: Any,
    ) -> Array:
        return CompiledLGBMModel.predict(
            self, X, True, start_iteration, num_iteration, validate_features=validate_features, **options
        )


class CompiledXGBModel(CompiledEstimator):
    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
        **options: Any,
    ) -> Array:
        if output_margin:
            options["output_margin"] = output_margin
        if not validate_features:
            options["validate_features"] = validate_features
        if base_margin is not None:
            options["base_margin"] = base_margin
        if iteration_range is not None:
            options["iteration_range"] = iteration_range
        return self._scores(X, options)


class CompiledXGBRegressor(Regressor, CompiledXGBModel):
    pass


class CompiledXGBRanker(CompiledXGBModel):
    """`configuration` is the Booster's, and names the metric. It is None if the user's own code scores."""

    def __init__(self, model: Model, *, configuration: str | None) -> None:
        super().__init__(model)
        self._configuration = configuration

    @available_if(lambda ranker: ranker._configuration is not None)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any) -> float:
        """Return the last of the ranker's metrics, for all its trees. XGBoost computes it."""
        import xgboost

        if not (is_instance(X, "pandas", "DataFrame") and "qid" in X):
            raise InputError("A ranker's score needs the queries. Pass a pandas frame with a column 'qid'.")
        model = self._dmatrix_model or self.model
        margins = model.predict(X.drop(columns="qid"), raw_score=True, num_iteration=model.n_iterations)
        # A Booster without trees predicts the base margins.
        matrix = xgboost.DMatrix(np.zeros((len(X), 1)), y, qid=X["qid"], base_margin=margins)
        booster = xgboost.Booster(cache=[matrix])
        booster.load_config(self._configuration)  # type: ignore[arg-type]
        return float(booster.eval(matrix).rpartition(":")[2])


@dataclass(eq=False, repr=False, kw_only=True)
class CompiledXGBClassifier(Classifier, CompiledXGBModel):
    """`predicts_class` is true for multi:softmax, whose model gives a class and not probabilities."""

    predicts_class: bool
    classes_: Array = field(init=False)
    n_classes_: int = field(init=False)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
        **options: Any,
    ) -> Array:
        scores = CompiledXGBModel.predict(
            self, X, output_margin, validate_features, base_margin, iteration_range, **options
        )
        if output_margin or _wants_model_result(options):
            return scores
        if scores.ndim == 1:
            return scores.astype(np.int32) if self.predicts_class else np.where(scores > 0.5, 1, 0)
        # XGBoost takes several outputs with two classes as one yes or no for each label.
        return np.where(scores > 0.5, 1.0, 0.0) if self.n_classes_ == 2 else scores.argmax(axis=1)

    @in_default_float_mode
    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
        **options: Any,
    ) -> Array:
        wants_model_result = _wants_model_result(options)
        needs_softmax = self.predicts_class and not wants_model_result
        if needs_softmax:
            options = {name: value for name, value in options.items() if name not in _RAW_SCORE_SPELLINGS}
        output_margin = options.pop("output_margin", needs_softmax)
        scores = CompiledXGBModel.predict(
            self, X, output_margin, validate_features, base_margin, iteration_range, **options
        )
        if needs_softmax:
            return softmax(scores)  # As XGBoost's wrapper does.
        return scores if wants_model_result else per_class(scores)


# By `WrapperRules.classifier_stand_in`: the classes for a classifier, a regressor, and any other wrapper.
_CLASSES: dict[str, tuple[type[CompiledEstimator], ...]] = {
    "CompiledLGBMClassifier": (CompiledLGBMClassifier, CompiledLGBMRegressor, CompiledLGBMModel),
    "CompiledXGBClassifier": (CompiledXGBClassifier, CompiledXGBRegressor, CompiledXGBModel),
}


def _rules_of(schema: Schema) -> WrapperRules:
    rules = family_table()[schema.library].wrappers
    assert rules is not None  # A stand-in is made only from a wrapper.
    return rules


def _wants_model_result(options: Options) -> bool:
    """Return whether a classifier is asked for raw scores, leaves or SHAP values, and so for no classes."""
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
