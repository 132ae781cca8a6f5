"""Decide which column of the input owns each of a model's lists of labels. See `forest/label_lists.py`."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.errors import InputError, listed
from treecomp.forest import Labels, Schema
from treecomp.forest.label_lists import ACCEPTED_CLAIMS, Claim, claim_of, label_lists, usual_labels
from treecomp.forest.steps import REFUSED, FoldedSteps
from treecomp.inputs.content import Content, Kind
from treecomp.inputs.labels.folded import FoldedEncoding
from treecomp.inputs.labels.open_codebooks import HASHES, OWN_VALUES
from treecomp.inputs.labels.rule import Encoding, Unseen, codebook_of

_MOST_EXAMPLES = 3  # Of lists, and of labels in each, in a message.


def encodings_by_feature(
    schema: Schema, names: Sequence[str], contents: Sequence[Content], unseen: Unseen
) -> dict[int, Encoding]:
    """Return the encoding of each feature that has labels. Columns are given in the model's order."""
    if schema.steps is not None:
        return _open_encodings(schema, contents, unseen) | _folded_encodings(schema, schema.steps, unseen)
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


def _folded_encodings(schema: Schema, steps: FoldedSteps, unseen: Unseen) -> dict[int, Encoding]:
    listed_labels = usual_labels(schema)
    return {
        feature: FoldedEncoding(
            codebook_of(listed_labels[feature]) if feature in listed_labels else HASHES,
            unseen,
            trainer_refuses_unseen=rule.unseen == REFUSED,
            rule=rule,
            matches_exactly=steps.matches_exactly,
        )
        for feature, rule in enumerate(steps.label_rules)
        if rule is not None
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


def _find_owners(
    schema: Schema, names: Sequence[str], contents: Sequence[Content]
) -> tuple[dict[int, Labels], set[int]]:
    """Return each owner's labels, and the owners that are in doubt."""
    if schema.category_labels is None:
        return {}, set()
    lists = label_lists(schema)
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
            feature: claim_of(schema, feature, labels)
            for feature, labels in usual.items()
            if not _shows_owner(contents[feature], labels) and _owner_matters(contents[feature], labels)
        }
        if set(claims.values()) <= ACCEPTED_CLAIMS:
            return usual, {feature for feature, claim in claims.items() if claim is Claim.DOUBTFUL}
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
