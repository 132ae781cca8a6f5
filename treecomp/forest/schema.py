"""What a model expects of its input: all that is needed to read rows without the trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from treecomp.errors import UnsupportedModelError
from treecomp.forest.conventions import CONVENTIONS, PIPELINE_CONVENTIONS, Conventions
from treecomp.forest.steps import FoldedSteps, LabelRule

Label = str | int | float | bool
Labels = tuple[Label, ...]
Classes = tuple[Label | tuple[Label, ...], ...]  # With several targets, a tuple for each.


@dataclass(frozen=True, slots=True, kw_only=True)
class Schema:
    library: str  # A key of CONVENTIONS.
    feature_count: int
    # None where the trainer generated the names; columns then go by position.
    feature_names: tuple[str, ...] | None = None
    # The labels of categories, in code order; None where a frame's own codes are used.
    # LightGBM: one entry per category column of the training frame, in column order.
    # The others: one entry per feature; empty for a numeric one, None where the file's list is damaged.
    category_labels: tuple[tuple[Label, ...] | None, ...] | None = None
    # The features known to be categorical, whether or not a tree uses them.
    categorical_features: tuple[int, ...] = ()
    # Those where training had nulls as a category of their own, which is now the missing value.
    # An unseen label differs from that, and has the code after the last label's.
    features_with_null_category: tuple[int, ...] = ()
    # For LightGBM's lists of labels: each feature whose training values could be codes, with the highest.
    # It is evidence of which columns own the lists. None where there are no lists.
    highest_codes: tuple[tuple[int, int], ...] | None = None
    # A value that means "missing" besides NaN: the `missing=` of XGBoost's scikit-learn wrappers.
    missing_value: float | None = None
    # Every input becomes float64, whatever the library's other models round: HistGradientBoosting.
    reads_float64: bool = False
    # The trainer has no score for a row with a missing value: GradientBoosting.
    refuses_missing_values: bool = False
    # A classifier's classes in the order of its outputs, where the source has them.
    classes: Classes | None = None
    # For a Pipeline, whose input columns are then the features, and whose last step is from `library`.
    steps: FoldedSteps | None = None

    def __post_init__(self) -> None:
        if self.library not in CONVENTIONS:
            raise UnsupportedModelError(f"This release knows no library {self.library!r}. Upgrade treecomp.")

    @property
    def conventions(self) -> Conventions:
        return (CONVENTIONS if self.steps is None else PIPELINE_CONVENTIONS)[self.library]

    @property
    def rounds_wide_integers_once(self) -> bool:
        return self.conventions.rounds_wide_integers_once and not self.reads_float64

    @property
    def hashed_features(self) -> tuple[int, ...]:
        """Return the features whose labels the model knows only by their hashes."""
        if not self.conventions.hashes_labels:
            return ()
        lists = self.category_labels  # A Pipeline's encoder lists them.
        return tuple(feature for feature in self.categorical_features if not (lists and lists[feature]))

    @property
    def dropped_features(self) -> tuple[int, ...]:
        return self.steps.dropped_features if self.steps else ()

    @property
    def column_owners(self) -> Sequence[int]:
        """Return the feature whose column each feature is given. A dropped one gets another's."""
        if not (dropped := set(self.dropped_features)):
            return range(self.feature_count)
        first_kept = next(feature for feature in range(self.feature_count) if feature not in dropped)
        return [first_kept if feature in dropped else feature for feature in range(self.feature_count)]

    def label_rule(self, feature: int) -> LabelRule | None:
        return self.steps.label_rules[feature] if self.steps else None

    @property
    def has_labels(self) -> bool:
        return any(self.category_labels or ()) or bool(self.hashed_features)

    @property
    def reads_labels(self) -> bool:
        """Tell whether it reads a category column by its labels, and not by the column's own codes."""
        return self.has_labels or self.conventions.arrays_hold_labels

    @property
    def takes_labels_in_arrays(self) -> bool:
        return self.conventions.arrays_hold_labels and self.has_labels

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Schema:
        values = {name: _frozen(value) for name, value in fields.items()}
        if values.get("steps"):
            values["steps"] = FoldedSteps.from_json(values["steps"])
        return cls(**values)


def stored_name(name: str, schema: Schema) -> str:
    """Return the name that the trainer stores for a column so called."""
    return name.replace(" ", schema.conventions.space_in_names)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
