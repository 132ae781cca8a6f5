"""The numbers that stand for the values of a column with labels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from treecomp.artifact.stored_model import StoredModel
from treecomp.forest import Labels
from treecomp.forest.steps import MISSING, REFUSED, LabelRule


class Coding(NamedTuple):
    """A code that is None stands for NaN."""

    labels: Labels = ()
    label_codes: tuple[int, ...] = ()  # Without these, a label's code is its position.
    unseen: float | None = None
    adds_hash: bool = False  # That of the text, to either of those codes.
    # A Pipeline's encoders tell missing values apart. See `LabelRule`.
    null: float | None = None
    none: float | None = None
    nan: float | None = None
    # The last two change no code.
    refuses_unseen: bool = False
    arrays_hold_labels: bool = False

    @property
    def codes(self) -> Sequence[int]:
        return self.label_codes or range(len(self.labels))

    @property
    def missing_codes(self) -> tuple[float | None, ...]:
        return self.null, self.none, self.nan

    @property
    def has_hashes(self) -> bool:
        """Tell whether its codes are hashes, which a float32 cannot hold."""
        return self.adds_hash or bool(self.label_codes)


def own_codings(model: StoredModel, labels: Mapping[int, Labels]) -> dict[int, Coding]:
    """Return the model's own coding of each feature that is hashed, or that has those lists of labels."""
    hashed = dict.fromkeys(model.schema.hashed_features, ())
    return {feature: _coding(model, feature, each) for feature, each in {**labels, **hashed}.items()}


def _coding(model: StoredModel, feature: int, labels: Labels) -> Coding:
    schema = model.schema
    is_hashed = feature in schema.hashed_features
    has_unseen_code = is_hashed or feature in schema.features_with_null_category
    coding = Coding(
        labels,
        unseen=len(labels) if has_unseen_code else None,
        adds_hash=is_hashed,
        arrays_hold_labels=schema.conventions.arrays_hold_labels,
    )
    if rule := schema.label_rule(feature):
        return _with_rule(coding._replace(label_codes=rule.label_codes), rule, model, feature)
    return coding._replace(refuses_unseen=schema.conventions.refuses_unseen_labels)


def _with_rule(coding: Coding, rule: LabelRule, model: StoredModel, feature: int) -> Coding:
    """Add the codes that a Pipeline gives missing values and unseen labels."""

    def code_of(code: float) -> float | None:
        if code == REFUSED and not coding.has_hashes:  # Among hashes, NaN is always refused.
            return _refused_code(model, feature) if code != rule.null else None
        return None if code in (MISSING, REFUSED) else code

    coding = coding._replace(null=code_of(rule.null), none=code_of(rule.none), nan=code_of(rule.nan))
    if coding.adds_hash:
        return coding
    is_refused = rule.unseen == REFUSED
    unseen = len(coding.labels) if is_refused and not coding.has_hashes else code_of(rule.unseen)
    return coding._replace(unseen=unseen, refuses_unseen=is_refused)


def _refused_code(model: StoredModel, feature: int) -> float:
    """Return a number for which scoring gives REFUSED_VALUE."""
    features, _, highs = model.forest.refusals
    return float(next(high for high in highs[features == feature] if not math.isnan(high)))
