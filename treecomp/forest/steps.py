"""What a model keeps of the steps of a Pipeline, once they have been folded into its splits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from treecomp.forest.number_types import DType, TypeNode, is_float32

# In place of a code.
MISSING = -1  # The value is read as NaN.
REFUSED = -2

# A *case* lists some steps' type nodes, each with whether it is float32.
Case = tuple[tuple[int, bool], ...]


class LabelRule(NamedTuple):
    """The codes that one feature gives the values that are none of its labels. Encoders tell them apart."""

    unseen: float  # A fraction, where the codes are compared with thresholds. So may the others be.
    nan: float
    none: float
    pandas_na: float
    null: float  # In a file, whose missing values have no type. It is the same as `nan`, or as `none`.
    label_codes: tuple[int, ...] = ()  # For a model that hashes its labels. Otherwise they count from 0.


class FoldedSteps(NamedTuple):
    label_rules: tuple[LabelRule | None, ...]  # By feature.
    dropped_features: tuple[int, ...]  # No step reads them, so they may hold anything, or be absent.
    type_nodes: tuple[TypeNode, ...]
    cases: tuple[Case, ...]  # Those in which some split or refusal differs. See `variants.py`.
    # A value finds only a label that it equals, as in scikit-learn. One that finds another is refused.
    matches_exactly: bool

    def cases_for(self, types: Sequence[DType | None]) -> tuple[int, ...]:
        """Return the indices of the cases that hold, given the types from `all_types`."""
        return tuple(
            index
            for index, case in enumerate(self.cases)
            if all(is_float32(types[node]) == narrow for node, narrow in case)
        )

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> FoldedSteps:
        """Take the fields in order, as JSON lists them, with tuples for its lists."""
        steps = cls(*fields)
        return steps._replace(
            label_rules=tuple(rule and LabelRule(*rule) for rule in steps.label_rules),
            type_nodes=tuple(TypeNode(*node) for node in steps.type_nodes),
        )
