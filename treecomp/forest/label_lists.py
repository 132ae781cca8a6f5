"""Tell from a model alone which feature owns each of its lists of labels.

XGBoost stores a list for each feature. LightGBM stores one for each category column of the training frame,
and does not say which columns those were. They are usually its categorical features, but not always: an
ordered category is split as a number, and a column of integers can be declared categorical. The range of
each feature's training values shows whether another column could be the owner.
"""

from __future__ import annotations

from enum import Enum, auto

from treecomp.forest.schema import Labels, Schema

_HIGHEST_FLAG_CODE = 1  # Most tables have a column of 0 and 1, which says nothing about who owns a list.


class Claim(Enum):
    """How well a categorical feature's training values show that a list is its own."""

    CLEAR = auto()
    DOUBTFUL = auto()  # A numeric feature took on the codes of half the labels or more.
    CONTESTED = auto()  # A numeric feature's values fit the list at least as well.
    REFUTED = auto()  # It has categories past the list's end.


ACCEPTED_CLAIMS = frozenset({Claim.CLEAR, Claim.DOUBTFUL})


def usual_labels(schema: Schema) -> dict[int, Labels]:
    """Return each feature's labels if the lists have their usual owners; none if the counts rule that out."""
    lists = schema.category_labels or ()
    if schema.conventions.labels_listed_by == "feature":
        return {feature: labels for feature, labels in enumerate(lists) if labels}
    if len(lists) != len(schema.categorical_features):
        return {}
    return dict(zip(sorted(schema.categorical_features), label_lists(schema), strict=True))


def known_labels(schema: Schema) -> dict[int, Labels] | None:
    """Return each feature's labels; None if the model alone does not show whose they are."""
    usual = usual_labels(schema)
    if schema.conventions.labels_listed_by == "feature" or not schema.category_labels:
        return usual
    claims = {claim_of(schema, feature, labels) for feature, labels in usual.items()}
    return usual if usual and claims <= ACCEPTED_CLAIMS else None


def label_lists(schema: Schema) -> list[Labels]:
    return [labels or () for labels in schema.category_labels or ()]


def claim_of(schema: Schema, feature: int, labels: Labels) -> Claim:
    """Weigh the feature against its rivals: numeric features whose training values could be the codes."""
    highest_codes = dict(schema.highest_codes or ())
    last_code = len(labels) - 1
    owners_highest = highest_codes.get(feature, last_code)
    if owners_highest > last_code:
        return Claim.REFUTED
    rivals = highest_codes.keys() - set(schema.categorical_features)
    fitting_codes = [highest_codes[rival] for rival in rivals if highest_codes[rival] <= last_code]
    if not fitting_codes:
        return Claim.CLEAR
    rivals_highest = max(fitting_codes)
    if rivals_highest >= owners_highest:
        return Claim.CONTESTED
    rival_is_flag = rivals_highest <= _HIGHEST_FLAG_CODE
    rival_spans_half = rivals_highest + 1 >= len(labels) / 2
    return Claim.DOUBTFUL if rival_spans_half and not rival_is_flag else Claim.CLEAR
