"""A file that a scikit-learn wrapper saved answers as that wrapper, and not as its Booster.

The wrapper's `save_model` adds the attribute `scikit_learn`, a JSON object. Up to 1.7 that holds the
wrapper's parameters and classes, and later only whether it is a classifier.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treecomp.forest import Array
from treecomp.importers.fields import Fields, get, get_count, json_object
from treecomp.importers.xgboost.sections import Version

WRAPPER_ATTRIBUTE = "scikit_learn"
_NO_ITERATION = "-1"  # The best of none.


def wrapper_settings(learner: Fields) -> Fields | None:
    """Return what the file holds of the wrapper that saved it, or None if a Booster did."""
    attributes = get(learner, "attributes", dict, {})
    if WRAPPER_ATTRIBUTE not in attributes:
        return None
    fault = f"its attribute {WRAPPER_ATTRIBUTE} is not a JSON object"
    return json_object(attributes[WRAPPER_ATTRIBUTE], fault) | attributes


def wrapper_options(
    learner: Fields, saved_by: Version, iteration_start: Array, output_count: int
) -> dict[str, Any]:
    """Return the `Source.options` that the live wrapper would have given. A Booster's file has none."""
    settings = wrapper_settings(learner)
    if settings is None:
        return {}
    options = {
        "in_place": predicts_in_place(settings, saved_by),
        "best_iteration_count": _best_iteration_count(settings, saved_by, iteration_start, output_count),
        "classes": settings.get("classes_"),
    }
    if not options["classes"] and settings.get("_estimator_type") == "classifier":
        class_count = get_count(learner["learner_model_param"], "num_class", 0)
        options["classes"] = list(range(max(2, class_count)))
    missing = settings.get("missing")
    if isinstance(missing, int | float) and not math.isnan(missing):
        options["missing"] = float(missing)
    return options


def predicts_in_place(settings: Fields, saved_by: Version) -> bool:
    """Tell whether the wrapper calls `inplace_predict`."""
    return saved_by >= (1, 4) and settings.get("predictor") in (None, "auto")


def _best_iteration_count(
    settings: Fields, saved_by: Version, iteration_start: Array, output_count: int
) -> int | None:
    if saved_by < (1, 6):  # The file does not count its parallel trees, but this limit includes them.
        tree_count = get_count(settings, "best_ntree_limit", 0) * output_count
        return int(np.searchsorted(iteration_start, tree_count)) or None
    if settings.get("best_iteration", _NO_ITERATION) == _NO_ITERATION:
        return None
    return get_count(settings, "best_iteration") + 1  # XGBoost counts from 0.
