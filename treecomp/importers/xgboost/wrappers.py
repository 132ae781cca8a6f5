"""Where `XGBClassifier`, `XGBRegressor` and `XGBRanker` differ from their Booster.

A wrapper predicts through `inplace_predict`. For input that this cannot read, it falls back to a `DMatrix`
and `Booster.predict`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from treecomp.errors import ModelError, UnsupportedModelError
from treecomp.forest import Forest, Schema
from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.wrappers import InputSettings, Saved, WrapperRules, installed_release
from treecomp.importers.xgboost.booster import save_booster
from treecomp.importers.xgboost.releases import rounds_dart_in_place
from treecomp.process.libraries import class_among, is_instance

# Besides lists, tuples and arrays.
_CLASSES_READ_IN_PLACE = (
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
    ("polars", "DataFrame"),
    ("polars", "LazyFrame"),
    ("polars", "Series"),
    ("pyarrow", "Table"),
    ("scipy.sparse", "csr_matrix"),
)


class XgboostWrappers(WrapperRules):
    library = "xgboost"
    base_class = "XGBModel"
    booster_accessor = "get_booster(), which ignores best_iteration and missing"
    classifier_stand_in = "CompiledXGBClassifier"
    fitted_attributes = ("best_iteration", "best_score", "evals_result_")

    def save(self, wrapper: Any) -> Saved:
        if installed_release("xgboost") < (1, 6):  # Each of those has its own rules for trees and labels.
            raise UnsupportedModelError(
                f"This {type(wrapper).__name__} is from an XGBoost before 1.6, whose wrappers treecomp "
                "does not reproduce. Call its save_model('model.json'), and compile that file."
            )
        data, options = save_booster(wrapper.get_booster())
        options["in_place"] = True
        best_iteration = getattr(wrapper, "best_iteration", None)
        if best_iteration is not None and best_iteration >= 0:
            options["best_iteration_count"] = int(best_iteration) + 1  # XGBoost counts from 0.
        missing_value = _missing_value(wrapper)
        if not math.isnan(missing_value):
            options["missing"] = missing_value
        return data, options

    def classifier_parameters(self, wrapper: Any) -> dict[str, Any]:
        return {"predicts_class": getattr(wrapper, "objective", None) == "multi:softmax"}

    def input_settings(self, wrapper: Any) -> InputSettings:
        return InputSettings(
            drops_qid=is_instance(wrapper, "xgboost", "XGBRanker"),
            reads_tables=installed_release("xgboost") >= (3, 0),
        )

    def convert_input(self, X: Any, schema: Schema, settings: InputSettings) -> Any:
        if settings.drops_qid and is_instance(X, "pandas", "DataFrame") and "qid" in X:
            X = X.drop(columns="qid")
        if is_instance(X, "polars", "LazyFrame"):
            return X.collect()
        if isinstance(X, Sequence) and not isinstance(X, list | tuple | str | bytes):
            from scipy.sparse import csr_matrix

            # XGBoost makes a sparse matrix of a container that it does not know, so its zeros are missing.
            with suppress(TypeError, ValueError):
                return csr_matrix(X)
        return _as_column(X, schema) if schema.feature_count == 1 else X

    def fallback_options(self, wrapper: Any) -> dict[str, Any] | None:
        """Return the options for DART before 3.3, which rounds differently through a DMatrix."""
        is_dart = getattr(wrapper, "booster", None) == "dart"
        return {"in_place": False} if is_dart and rounds_dart_in_place(installed_release("xgboost")) else None

    def takes_fallback(self, X: object) -> bool:
        if class_among(X, _CLASSES_READ_IN_PLACE):
            return False
        return not (isinstance(X, list | tuple) or hasattr(X, "__array_interface__"))

    def importances_would_crash(self, get_forest: Callable[[], Forest]) -> bool:
        """Tell whether the model has vector leaves, whose importances crash XGBoost before 3.0."""
        return installed_release("xgboost") < (3, 0) and get_forest().leaf_width > 1


def _missing_value(wrapper: Any) -> float:
    try:
        return math.nan if wrapper.missing is None else float(wrapper.missing)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(
            f"This {type(wrapper).__name__} has missing={wrapper.missing!r:.60}, which is not a number. "
            "Set it to the number that marks a missing value, or to numpy.nan."
        ) from None


def _as_column(X: Any, schema: Schema) -> Any:
    """Make one-dimensional input a column, as XGBoost does. `Model.predict` would take it as a row."""
    if is_instance(X, "pandas", "Series"):
        is_row = schema.feature_names is not None and schema.feature_names[0] in X.index
        return X if is_row else X.to_frame()
    if is_instance(X, "polars", "Series"):
        return X.to_frame()
    if isinstance(X, list | tuple) and all(value is None or np.isscalar(value) for value in X):
        X = np.array(X)
    return X[:, None] if isinstance(X, np.ndarray) and X.ndim == 1 else X


WRAPPERS = XgboostWrappers()


def _predict(model: Any, rows: Any, raw_score: bool) -> Any:
    xgboost = sys.modules["xgboost"]
    if not WRAPPERS.is_wrapper(model):
        return model.predict(xgboost.DMatrix(rows), output_margin=raw_score, validate_features=False)
    # A model of multi:softmax gives the class, and a classifier has raw scores only in its base class.
    if WRAPPERS.is_classifier(model) and (raw_score or model.objective == "multi:softmax"):
        return xgboost.XGBModel.predict(model, rows, output_margin=raw_score, validate_features=False)
    options = {"output_margin": True} if raw_score else {}
    return getattr(model, WRAPPERS.compiled_method(model))(rows, validate_features=False, **options)


LATER_RELEASES = LaterReleases(
    newest_tested=(3, 4, 1),
    attributes="""
        handle
        _Booster booster objective missing n_classes_ enable_categorical feature_types n_jobs verbosity
    """,
    predict=_predict,
    parts=lambda model: [model.get_booster()] if WRAPPERS.is_wrapper(model) else [],
)
