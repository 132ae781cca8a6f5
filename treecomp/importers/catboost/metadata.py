"""What a CatBoost model's metadata says of its outputs: the loss, and the classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Classes, Link
from treecomp.forest.limits import OUTPUT_LIMIT
from treecomp.importers.classes import get_classes
from treecomp.importers.columns import numbers
from treecomp.importers.fields import Fields, get, get_count, get_list, json_object

Metadata = Mapping[str, str]

MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_SIGMOID_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll", *MULTILABEL_LOSSES)
_REGRESSION_LINKS = {"Poisson": Link.EXP, "Tweedie": Link.EXP, "RMSEWithUncertainty": Link.VARIANCE}
# By CatBoost's `prediction_type`. That of probabilities depends on the loss.
_LINKS = {"RawFormulaVal": Link.IDENTITY, "Exponent": Link.EXP, "RMSEWithUncertainty": Link.VARIANCE}


def loss_of(metadata: Metadata) -> str:
    """Name the loss. It is empty if the model does not say, as a sum of unlike models does not."""
    return _trained_loss(metadata) or get(_document(metadata, "loss_function"), "type", str, "")


def _trained_loss(metadata: Metadata) -> str:
    """Return the loss among the parameters of training. A sum of models has none."""
    return get(get(_document(metadata, "params"), "loss_function", dict, {}), "type", str, "")


def link_of(metadata: Metadata, output_count: int, prediction_type: str | None) -> Link:
    """Return the link for the type that a live model's class predicts. For a file, the loss decides."""
    loss = loss_of(metadata)
    is_classifier = loss == "MultiClass" or loss in _SIGMOID_LOSSES or bool(_class_settings(metadata))
    if prediction_type == "Probability" or (prediction_type is None and is_classifier):
        return Link.SIGMOID if output_count == 1 or loss in _SIGMOID_LOSSES else Link.SOFTMAX
    if prediction_type is None:  # CatBoostRegressor looks only there, so it gives a sum's raw scores.
        return _REGRESSION_LINKS.get(_trained_loss(metadata), Link.IDENTITY)
    return _LINKS[prediction_type]


def classes_in(metadata: Metadata) -> Classes | None:
    """Return what CatBoost's `classes_` has for the model, or None if that is empty."""
    settings = _class_settings(metadata)
    declared_count = get_count(settings, "classes_count", 0)
    OUTPUT_LIMIT.check(declared_count)
    classes = (
        get_classes(settings, "class_names")
        or tuple(range(declared_count))
        or get_classes(settings, "class_to_label")
    )
    if classes and settings.get("class_label_type") == "Float":  # Its JSON writes 1.0 as 1.
        return tuple(numbers(list(classes), "class_names", np.float64).tolist())
    return classes


def trained_outputs(metadata: Metadata, trained_count: int) -> tuple[Array, int]:
    """Return the position of each output that has leaves, and the number of all.

    Classes that were declared but never seen in training have none.
    """
    settings = _class_settings(metadata)
    declared_count = max(get_count(settings, "classes_count", 0), len(get(settings, "class_names", list, [])))
    labels: list[Any] = get_list(settings, "class_to_label", (int, float), [])  # type: ignore[arg-type]
    if trained_count == 1 or not (declared_count and labels) or loss_of(metadata) in MULTILABEL_LOSSES:
        return np.arange(trained_count), trained_count
    OUTPUT_LIMIT.check(declared_count)
    are_positions = all(0 <= label < declared_count and label == int(label) for label in labels)
    require(
        are_positions and len(set(labels)) == len(labels) == trained_count,
        "its classes do not fit its outputs",
    )
    return np.array(labels, np.int64), declared_count


def _class_settings(metadata: Metadata) -> Fields:
    return _document(metadata, "class_params") or _document(metadata, "multiclass_params")


def _document(metadata: Metadata, key: str) -> Fields:
    return json_object(metadata.get(key) or "{}", f"its {key} is not a JSON object")
