"""Save a live CatBoost model."""

from __future__ import annotations

from typing import Any

from treecomp.importers.wrappers import Saved
from treecomp.process.libraries import is_instance


def save_model(model: Any) -> Saved:
    """The file has the loss, but it is the class that decides what `predict` gives."""
    if is_instance(model, "catboost", "CatBoostClassifier"):
        prediction_type = "Probability"
    elif is_instance(model, "catboost", "CatBoostRegressor"):
        prediction_type = model._get_default_prediction_type()
    else:
        prediction_type = "RawFormulaVal"
    return bytes(model._serialize_model()), {"prediction_type": prediction_type}
