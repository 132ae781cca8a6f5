"""Decide which column owns each of a model's lists of labels.

XGBoost stores a list for each feature. LightGBM stores one for each category column of the training frame,
and does not say which columns those were. They are usually its categorical features, but not always: an
ordered category is split as a number, and a column of integers can be declared categorical. The range of
each feature's training values shows whether another column could be the owner.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from treecomp.errors import InputError, listed
from treecomp.forest import Schema
from treecomp.inputs.content import Content, Kind
from treecomp.inputs.labels.open_codebooks import HASHES, OWN_VALUES
from treecomp.inputs.labels.rule import Encoding, Labels, Unseen, codebook_of

_HIGHEST_FLAG_CODE = 1  # Most tables have a column of 0 and 1, which says nothing about who owns a list.
_MOST_EXAMPLES = 3  # Of lists, and of labels in each, in a message.


class _Claim(Enum):
    """How well a categorical feature's training values show that a list is its own."""

    CLEAR = auto()
    DOUBTFUL = auto()  # A numeric feature took on the codes of half the labels or more.
    CONTESTED = auto()  # A numeric feature's values fit the list at least as well.
    REFUTED = auto()  # It has categories past the list's end.


_ACCEPTED_CLAIMS = frozenset({_Claim.CLEAR, _Claim.DOUBTFUL})


def encodings_by_feature(
    schema: Schema, names: Sequence[str], contents: Sequence[Content], unseen: Unseen
) -> dict[int, Encoding]:
    """Return the encoding of each feature that has labels. Columns are given in the model's order."""
    doubtful_owners: set[int] = set()
    if schema.conventions.labels_listed_by == "feature":
        _check_feature_types(schema, names, contents)
        owners = usual_labels(schema)
    else:
        owners, doubtful_owners = _find_owners(schema, names, contents)
    refuses_unseen = schema.conventions.refuses_unseen_labels
    return _open_encodings(schema, contents, unseen) | {
        feature: Encoding(
            codebook_of(labels),
            unseen,
            refuses_unseen,
            owner_is_doubtful=feature in doubtful_owners,
            has_null_category=feature in schema.features_with_null_category,
        )
        for feature, labels in owners.items()
    }


def _open_encodings(schema: Schema, contents: Sequence[Content], unseen: Unseen) -> dict[int, Encoding]:
    """Return those of the features that have labels but no list of them."""
    if not schema.conventions.arrays_hold_labels:
        return {}
    if schema.hashed_features and unseen == "error":
        raise InputError(
            f"unseen='error' needs the labels from training, and a {schema.conventions.title} model does not "
            "store them. Leave the option out, or check the labels yourself."
        )
    # Such a trainer never sees a category column's codes.
    category_features = [feature for feature, content in enumerate(contents) if content is Kind.CATEGORY]
    encodings = dict.fromkeys(category_features, Encoding(OWN_VALUES))
    return encodings | dict.fromkeys(schema.hashed_features, Encoding(HASHES))


def usual_labels(schema: Schema) -> dict[int, Labels]:
    """Return each feature's labels if the lists have their usual owners; none if the counts rule that out."""
    lists = schema.category_labels or ()
    if schema.conventions.labels_listed_by == "feature":
        return {feature: labels for feature, labels in enumerate(lists) if labels}
    if len(lists) != len(schema.categorical_features):
        return {}
    return dict(zip(sorted(schema.categorical_features), _label_lists(schema), strict=True))


def known_labels(schema: Schema) -> dict[int, Labels] | None:
    """Return each feature's labels; None if the model alone does not show whose they are."""
    usual = usual_labels(schema)
    if schema.conventions.labels_listed_by == "feature" or not schema.category_labels:
        return usual
    claims = {_claim(schema, feature, labels) for feature, labels in usual.items()}
    return usual if usual and claims <= _ACCEPTED_CLAIMS else None


def _label_lists(schema: Schema) -> list[Labels]:
    return [labels or () for labels in schema.category_labels or ()]


def _find_owners(
    schema: Schema, names: Sequence[str], contents: Sequence[Content]
) -> tuple[dict[int, Labels], set[int]]:
    """Return each owner's labels, and the owners that are in doubt."""
    if schema.category_labels is None:
        return {}, set()
    lists = _label_lists(schema)
    # LightGBM's rule: the category columns take the lists in order.
    category_features = [feature for feature, content in enumerate(contents) if content is Kind.CATEGORY]
    if len(category_features) == len(lists):
        return dict(zip(category_features, lists, strict=True)), set()

    # Columns of text may stand in for some of them.
    labelled = [feature for feature, content in enumerate(contents) if content in (Kind.CATEGORY, Kind.TEXT)]
    if len(labelled) == len(lists):
        owners = dict(zip(labelled, lists, strict=True))
        if all(_shows_owner(contents[feature], labels) for feature, labels in owners.items()):
            return owners, set()

    # Otherwise the categorical features own them, unless the training values suggest another column.
    usual = usual_labels(schema)
    if usual and usual.keys() >= set(category_features):
        claims = {
            feature: _claim(schema, feature, labels)
            for feature, labels in usual.items()
            if not _shows_owner(contents[feature], labels) and _owner_matters(contents[feature], labels)
        }
        if set(claims.values()) <= _ACCEPTED_CLAIMS:
            return usual, {feature for feature, claim in claims.items() if claim is _Claim.DOUBTFUL}
    elif not labelled and not any(_any_owner_matters(contents, labels) for labels in lists):
        return {}, set()  # Every column holds codes, whichever owns the lists.
    raise InputError(_unknown_owners_message(lists, [names[feature] for feature in labelled]))


def _shows_owner(content: Content, labels: Labels) -> bool:
    """Return whether a column of this kind can only have been a category column in training."""
    return content is Kind.CATEGORY or (content is Kind.TEXT and codebook_of(labels).has_text)


def _owner_matters(content: Content, labels: Labels) -> bool:
    """Return whether numbers in the owner's column would be read differently from those in any other."""
    codebook = codebook_of(labels)
    return not codebook.labels_are_codes and (codebook.takes_numbers or content is Kind.BOOLEAN)


def _any_owner_matters(contents: Sequence[Content], labels: Labels) -> bool:
    """Return whether one of these columns of numbers and booleans could hold the labels."""
    could_hold_truth_words = Kind.BOOLEAN in contents and codebook_of(labels).has_truth_words
    return could_hold_truth_words or _owner_matters(Kind.NUMBER, labels)


def _claim(schema: Schema, feature: int, labels: Labels) -> _Claim:
    """Weigh the feature against its rivals: numeric features whose training values could be the codes."""
    highest_codes = dict(schema.highest_codes or ())
    last_code = len(labels) - 1
    owners_highest = highest_codes.get(feature, last_code)
    if owners_highest > last_code:
        return _Claim.REFUTED
    rivals = highest_codes.keys() - set(schema.categorical_features)
    fitting_codes = [highest_codes[rival] for rival in rivals if highest_codes[rival] <= last_code]
    if not fitting_codes:
        return _Claim.CLEAR
    rivals_highest = max(fitting_codes)
    if rivals_highest >= owners_highest:
        return _Claim.CONTESTED
    rival_is_flag = rivals_highest <= _HIGHEST_FLAG_CODE
    rival_spans_half = rivals_highest + 1 >= len(labels) / 2
    return _Claim.DOUBTFUL if rival_spans_half and not rival_is_flag else _Claim.CLEAR


def _unknown_owners_message(lists: Sequence[Labels], labelled_names: Sequence[str]) -> str:
    names = f" ({listed(labelled_names)})" if labelled_names else ""
    cause = f"The model was trained on {len(lists)} category columns, but the data has {len(labelled_names)}"
    examples = "; ".join(listed(labels[:_MOST_EXAMPLES]) for labels in lists[:_MOST_EXAMPLES])
    unknown = f" The model does not say which columns its labels ({examples}) belong to." if lists else ""
    return (
        f"{cause}{names}.{unknown} "
        "Pass a data frame whose columns have the types that they had in training, or an array of codes."
    )


def _check_feature_types(schema: Schema, names: Sequence[str], contents: Sequence[Content]) -> None:
    stores_labels = any(schema.category_labels or ())
    takes_categories_as_numbers = schema.conventions.arrays_hold_labels
    for feature, labels in enumerate(schema.category_labels or ()):
        if labels is None and contents[feature] in (Kind.CATEGORY, Kind.TEXT):
            raise InputError(
                f"The model's labels for column {names[feature]!r} are damaged: XGBoost before 3.4 cuts "
                "non-ASCII labels short. Pass the column as its training-time codes, or train again with 3.4."
            )
        if (
            stores_labels
            and labels == ()
            and contents[feature] is Kind.CATEGORY
            and not takes_categories_as_numbers
        ):
            raise InputError(
                f"Column {names[feature]!r} holds categories, but held numbers in training. "
                "Convert it to numbers."
            )
