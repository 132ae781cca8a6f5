"""Where `LGBMClassifier`, `LGBMRegressor` and `LGBMRanker` differ from their Booster."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Schema
from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.lightgbm.booster import save_booster
from treecomp.importers.wrappers import InputSettings, Saved, WrapperRules, installed_release
from treecomp.process.dependencies import explaining_pyarrow
from treecomp.process.libraries import is_instance

_SPELLINGS_OF_TRUE = ("true", "+")  # In LightGBM's parameters.


class LightgbmWrappers(WrapperRules):
    library = "lightgbm"
    base_class = "LGBMModel"
    booster_accessor = "booster_"
    classifier_stand_in = "CompiledLGBMClassifier"
    fitted_attributes = (
        "best_iteration_",
        "best_score_",
        "evals_result_",
        "feature_name_",
        "n_estimators_",
        "n_features_",
        "n_iter_",
    )

    def save(self, wrapper: Any) -> Saved:
        if str(wrapper.get_params().get("pred_early_stop")).lower() in _SPELLINGS_OF_TRUE:
            raise UnsupportedModelError(
                f"This {type(wrapper).__name__} has pred_early_stop, so its predictions skip trees, and "
                "treecomp's do not. Call set_params(pred_early_stop=False) first."
            )
        return save_booster(wrapper.booster_)

    def classifier_parameters(self, wrapper: Any) -> dict[str, Any]:
        return {"custom_objective": callable(getattr(wrapper, "objective_", None))}

    def input_settings(self, wrapper: Any) -> InputSettings:
        return InputSettings(reads_tables=installed_release("lightgbm") >= (4, 7))

    def convert_input(self, X: Any, schema: Schema, settings: InputSettings) -> Any:
        """Convert all but frames as scikit-learn's `check_array` does for the wrappers: to an array.

        That reads an array of objects as float64. A list has no dtype, so one that holds None stays as
        objects, which LightGBM rounds to float32, as it does integers.
        """
        is_table = is_instance(X, "pyarrow", "Table") or is_instance(X, "polars", "DataFrame")
        if (is_table and not settings.reads_tables) or is_instance(X, "pyarrow", "RecordBatch"):
            return _with_integers_rounded(X)
        holds_objects = getattr(getattr(X, "dtype", None), "kind", None) == "O"
        if holds_objects and not is_instance(X, "pandas", "Series"):
            return _objects_as_float64(X)
        return X


def _objects_as_float64(X: Any) -> Any:
    objects = np.asarray(X)
    with suppress(TypeError, ValueError, OverflowError):
        return objects.astype(np.float64)
    if pandas := sys.modules.get("pandas"):  # NumPy takes None as NaN, but not pandas.NA.
        with suppress(TypeError, ValueError, OverflowError):
            return np.where(pandas.isna(objects), np.nan, objects).astype(np.float64)
    return X  # The model's error names the value that is not a number.


def _with_integers_rounded(table: Any) -> Any:
    """Round an Arrow or polars table to float32 if NumPy would make an array of integers of it."""
    with explaining_pyarrow():
        import pyarrow as pa

    if np.asarray(table[:1]).dtype.kind not in "iu":
        return table
    arrow = pa.table(table)
    if any(column.null_count or pa.types.is_dictionary(column.type) for column in arrow.columns):
        return table
    return pa.table([column.cast(pa.float32(), safe=False) for column in arrow.columns], arrow.column_names)


WRAPPERS = LightgbmWrappers()


def _predict(model: Any, rows: Any, raw_score: bool) -> Any:
    return getattr(model, WRAPPERS.compiled_method(model))(rows, raw_score=raw_score)


LATER_RELEASES = LaterReleases(
    newest_tested=(4, 7, 0),
    attributes="""
        _handle best_iteration pandas_categorical
        _Booster fitted_ _n_features _n_classes _le _objective _other_params _eval_at n_jobs
    """,
    predict=_predict,
    parts=lambda model: [model.booster_] if WRAPPERS.is_wrapper(model) else [],
)
