"""The codes of a column that a Pipeline's encoders read.

Labels are found by the one rule. An unseen label, NaN, None and `pandas.NA` each get the code that the
feature's `LabelRule` gives them, since the encoders may treat each in its own way.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treecomp.forest import Array
from treecomp.forest.steps import MISSING, REFUSED, LabelRule
from treecomp.inputs.labels.rule import NULL, Cell, Encoding, Finding, LabelError, is_number


@dataclass(frozen=True, slots=True, kw_only=True)
class FoldedEncoding(Encoding):
    rule: LabelRule
    matches_exactly: bool  # As in `FoldedSteps`.

    @property
    def codes_are_positions(self) -> bool:
        return bool(self.codebook.labels) and not self.rule.label_codes

    def find_all(self, values: Sequence[Any]) -> Array | None:
        return None if self.rule.label_codes else Encoding.find_all(self, values)

    def exact_codes(self, value_type: type) -> Mapping[Any, int] | None:
        return None if self.rule.label_codes else Encoding.exact_codes(self, value_type)

    def _find_label(self, value: Any) -> int | None:
        if is_number(value) and not self.codebook.takes_numbers:
            raise LabelError(f"the number {value}, but its labels are words. Pass those, and not codes.")
        position = self.codebook.find(value)
        if position is None or not self.codebook.labels:
            return position
        label = self.codebook.labels[position]
        if is_number(value) and is_number(label):
            if float(value) != float(label):  # To an encoder, the float32 nearest to 0.1 is not 0.1.
                return None
        elif self.matches_exactly and not isinstance(value, Cell) and value != label:
            raise LabelError(
                f"{value!r:.60}, where training had {label!r:.60}. scikit-learn would take it for an unseen "
                "label, since its type differs. Give the column the type that it had in training."
            )
        return self.rule.label_codes[position] if self.rule.label_codes else position

    def _find_missing(self, value: Any) -> Finding:
        if value is NULL:
            code, shown = self.rule.null, "a missing value"
        elif value is None:
            code, shown = self.rule.none, "None"
        elif is_number(value):
            code, shown = self.rule.nan, "NaN"
        else:
            code, shown = self.rule.pandas_na, "pandas.NA"
        if code != REFUSED:
            return Finding(math.nan if code == MISSING else code)
        remedy = "Fill it with a label from training."
        if self.rule.null != REFUSED:
            remedy = f"It takes {'NaN' if self.rule.null == self.rule.nan else 'None'} for a missing value."
        return Finding(math.nan, error=f"{shown}, for which the Pipeline has no answer. {remedy}")

    def _find_unseen(self, value: Any) -> Finding:
        if self.unseen != "missing":
            code = self.rule.unseen
            return Finding(math.nan if code in (MISSING, REFUSED) else code, self._unseen_error(value))
        if self.rule.null != REFUSED:
            return self._find_missing(NULL)
        return Finding(
            math.nan,
            error=f"the label {value!r:.60}, which training did not see. The Pipeline has no answer for a "
            "missing value there either. Correct it.",
        )

    def _could_be_code(self, value: Any) -> bool:
        return False
