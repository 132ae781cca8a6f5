"""Save a live CatBoost model, and tell what its class predicts."""

from __future__ import annotations

import sys
from typing import Any

from treecomp.importers import wrappers
from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.wrappers import Saved, not_fitted
from treecomp.process.libraries import is_instance

LIBRARY = "catboost"


def is_model(value: object) -> bool:
    return is_instance(value, LIBRARY, "CatBoost")


def is_classifier(model: object) -> bool:
    return is_instance(model, LIBRARY, "CatBoostClassifier")


def is_regressor(model: object) -> bool:
    return is_instance(model, LIBRARY, "CatBoostRegressor")


def check_and_save(model: Any) -> Saved:
    if not model.is_fitted():
        raise not_fitted(model)
    refuse_override(model, "predict_proba" if is_classifier(model) else "predict")
    return bytes(model._serialize_model()), {"prediction_type": prediction_type(model)}


def prediction_type(model: Any) -> str:
    """Name the prediction that a compiled model stands for. The class decides, and not the file's loss."""
    if is_classifier(model):
        return "Probability"
    return str(model._get_default_prediction_type()) if is_regressor(model) else "RawFormulaVal"


def refuse_override(model: object, method: str) -> None:
    wrappers.refuse_override(model, method, LIBRARY, "Compile the file from its save_model")


def _predict(model: Any, rows: Any, raw_score: bool) -> Any:
    if raw_score:  # Not every class takes a type of prediction.
        return sys.modules["catboost"].CatBoost.predict(model, rows, "RawFormulaVal")
    return model.predict_proba(rows) if is_classifier(model) else model.predict(rows)


LATER_RELEASES = LaterReleases(
    newest_tested=(1, 2, 10),
    attributes="_object _init_params _canonized_params _random_seed _tree_count",
    predict=_predict,
)
