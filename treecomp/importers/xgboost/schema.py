"""An XGBoost model's features: their names, their types and their category labels."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Label, Schema
from treecomp.importers.classes import get_classes
from treecomp.importers.columns import numbers
from treecomp.importers.fields import Fields, get_count, get_list, refuse_unknown
from treecomp.importers.xgboost.sections import Version, get_section

_MAX_UINT32 = (1 << 32) - 1
_CATEGORICAL_TYPE = "c"
# XGBoost stores unsigned labels in signed arrays. These are the codes of those types, with their widths.
_UNSIGNED_LABEL_BITS = {10: 8, 12: 16, 14: 32, 16: 64}


def read_schema(
    learner: Fields, model: Fields, features_split_by_category: Array, saved_by: Version, options: Fields
) -> Schema:
    count = get_count(learner["learner_model_param"], "num_feature", limit=_MAX_UINT32)
    types = get_list(learner, "feature_types", str, [])
    encoders = get_list(get_section(model, "cats", {}), "enc", dict, [])
    require(len(types) in (0, count), f"it has {count:,} features and {len(types):,} feature types")
    require(len(encoders) in (0, count), f"it has {count:,} features and {len(encoders):,} category lists")
    label_lists = tuple(_labels(encoder, saved_by) for encoder in encoders)
    categorical = {feature for feature, type_code in enumerate(types) if type_code == _CATEGORICAL_TYPE}
    categorical.update(features_split_by_category.tolist())
    return Schema(
        library="xgboost",
        feature_count=count,
        feature_names=tuple(get_list(learner, "feature_names", str, [])) or None,
        category_labels=label_lists if any(labels != () for labels in label_lists) else None,
        categorical_features=tuple(sorted(categorical)),
        missing_value=options.get("missing"),
        classes=get_classes(options),
    )


def _labels(encoder: Fields, saved_by: Version) -> tuple[Label, ...] | None:
    """Return one feature's labels in code order, or None if the file has lost them."""
    refuse_unknown(encoder, {"offsets", "type", "values"})
    values = numbers(encoder.get("values"), "a category list")
    if "offsets" in encoder:
        offsets = numbers(encoder["offsets"], "offsets").tolist() or [0]
        return _text_labels(values.astype(np.uint8).tobytes(), offsets, saved_by)
    if bits := _UNSIGNED_LABEL_BITS.get(get_count(encoder, "type")):
        return tuple(value % (1 << bits) for value in values.tolist())
    return tuple(values.tolist())


def _text_labels(text: bytes, offsets: list[int], saved_by: Version) -> tuple[str, ...] | None:
    """Cut labels that lie end to end, as in an Arrow string array. Return None if they are damaged."""
    # Before 3.4 offsets counted characters and the bytes were cut to match, which loses labels.
    if saved_by < (3, 4) and not text.isascii():
        return None
    if offsets != sorted(offsets) or offsets[0] != 0 or offsets[-1] != len(text):
        return None
    try:
        return tuple(text[start:end].decode() for start, end in pairwise(offsets))
    except UnicodeError:
        return None
