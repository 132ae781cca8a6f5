"""Save a live CatBoost model, and tell what its class predicts."""

from __future__ import annotations

from typing import Any

from treecomp.errors import UnsupportedModelError
from treecomp.importers.wrappers import Saved, is_overridden, not_fitted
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
    """What a compiled model stands for. The file has the loss, but it is the class that decides."""
    if is_classifier(model):
        return "Probability"
    return str(model._get_default_prediction_type()) if is_regressor(model) else "RawFormulaVal"


def refuse_override(model: object, method: str) -> None:
    if is_overridden(model, method, LIBRARY):
        raise UnsupportedModelError(
            f"This {type(model).__name__} has its own {method}, which compiled code would not run, so the "
            "answers would differ. Compile the file from its save_model, and apply your steps around that."
        )
