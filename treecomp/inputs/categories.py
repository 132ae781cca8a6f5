"""Decide which columns of a frame hold labels, and which training-time map recodes each."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.errors import InputError
from treecomp.inputs.columns import Content, Kind
from treecomp.inputs.names import listed
from treecomp.schema import Label, Schema

Labels = tuple[Label, ...]


def labels_by_feature(schema: Schema, names: Sequence[str], contents: Sequence[Content]) -> dict[int, Labels]:
    """The map of each feature whose column must be recoded. Columns are given in the model's order."""
    if schema.library == "lightgbm":
        stored = _lightgbm_labels(schema, names, contents)
    else:
        stored = _xgboost_labels(schema, names, contents)
    recoded = {}
    for feature, (name, content) in enumerate(zip(names, contents, strict=True)):
        labels = stored.get(feature)
        if isinstance(content, str) or (content is Kind.TEXT and labels is None):
            held = content if isinstance(content, str) else content.value
            raise InputError(
                f"Column {name!r} holds {held}, but the model takes numbers there. "
                "Convert it as you did for training."
            )
        if labels is None:
            continue
        if content in (Kind.CATEGORY, Kind.TEXT) or (
            content is Kind.BARE_NUMBER and _look_like_codes(labels)
        ):
            recoded[feature] = labels
        elif schema.library == "lightgbm" and _look_like_codes(labels):
            raise InputError(
                f"Column {name!r} holds plain numbers, but was a category column in training, with the "
                f"labels {listed(labels)}. Make it a category column; or, if it holds codes, pass an array."
            )
    return recoded


def known_labels(schema: Schema) -> dict[int, Labels] | None:
    """Each feature's labels; None if the model stores lists without saying whose they are."""
    lists = schema.category_labels or ()
    if schema.library == "xgboost":
        return {feature: labels for feature, labels in enumerate(lists) if labels}
    if not lists:
        return {}
    if len(lists) != len(schema.categorical_features):  # An ordered category counts as a number.
        return None
    return {
        feature: labels or ()
        for feature, labels in zip(sorted(schema.categorical_features), lists, strict=True)
    }


def _look_like_codes(labels: Labels) -> bool:
    """Whether a number could be one of these labels, and then means something else as a code."""
    return any(not isinstance(label, str) and label != code for code, label in enumerate(labels))


def _lightgbm_labels(schema: Schema, names: Sequence[str], contents: Sequence[Content]) -> dict[int, Labels]:
    if schema.category_labels is None:
        return {}
    lists = [labels or () for labels in schema.category_labels]
    typed = [feature for feature, content in enumerate(contents) if content is Kind.CATEGORY]
    if lists and len(typed) == len(lists):  # LightGBM's own rule.
        return dict(zip(typed, lists, strict=True))

    known = known_labels(schema)
    if known is not None and known.keys() >= set(typed):
        return known
    labelled = [feature for feature, content in enumerate(contents) if content in (Kind.CATEGORY, Kind.TEXT)]
    if known is None and len(labelled) == len(lists):
        return dict(zip(labelled, lists, strict=True))
    if not labelled and not any(map(_look_like_codes, lists)):
        return {}
    found = f" ({listed([names[feature] for feature in labelled])})" if labelled else ""
    raise InputError(
        f"The model was trained on {len(lists)} category columns, but the data has {len(labelled)}{found}. "
        "Give each column the type that it had in training, or pass an array of codes."
    )


def _xgboost_labels(schema: Schema, names: Sequence[str], contents: Sequence[Content]) -> dict[int, Labels]:
    known = known_labels(schema) or {}
    for feature, labels in enumerate(schema.category_labels or ()):
        if labels is None and contents[feature] in (Kind.CATEGORY, Kind.TEXT):
            raise InputError(
                f"The model's labels for column {names[feature]!r} are damaged: XGBoost before 3.4 cuts "
                "non-ASCII labels short. Pass the column as its training-time codes, or train again with 3.4."
            )
        if known and labels == () and contents[feature] is Kind.CATEGORY:
            raise InputError(
                f"Column {names[feature]!r} holds categories, but held numbers in training. "
                "Convert it to numbers."
            )
    return known
