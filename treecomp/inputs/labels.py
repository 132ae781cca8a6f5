"""The one rule that turns a value of a named column into a category's code.

An exact match comes first. After that, a number and the text that spells it are the same label, so 412,
412.0 and "412" all find the store 412. Two texts match only if they are equal: "7" is not "007".
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from treecomp.forest import Array, Label
from treecomp.process.forks import cached_property

Labels = tuple[Label, ...]
Number = int | float
Unseen = Literal["missing", "error"] | None  # None does as the trainer does.

_NUMERAL = re.compile(r"\s*[-+]?(\d{1,100}\.?\d*|\.\d+)([eE][-+]?\d{1,3})?\s*", re.ASCII)
_NUMBER_TYPES = float, int, Real, Decimal  # The first two are much quicker to test than Real.
_MISSING_ERROR = (
    "a missing value, for which the trainer has no answer. Fill it with the label that you used in training."
)
_TRUTH_VALUES = {"true": True, "false": False}


class LabelError(Exception):
    """A value cannot be taken for one label. Its text continues the sentence "The column holds ..."."""


class Codebook:
    """A model's labels for one column, in the order of their codes."""

    refuses_missing = False

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self._code_by_label: dict[object, int] = {label: code for code, label in enumerate(labels)}

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    @cached_property
    def takes_numbers(self) -> bool:
        """Whether a number can be one of the labels. If not, a column of numbers holds codes."""
        return bool(self._codes_by_numeral) or not all(isinstance(label, str) for label in self.labels)

    @cached_property
    def labels_are_codes(self) -> bool:
        """Whether the labels are 0, 1, 2 and so on, so that it makes no difference which a column holds."""
        return self.labels == tuple(range(len(self.labels)))

    def find(self, value: Any) -> int | None:
        """Return the code of the label that a value stands for, or None if training did not see it."""
        if isinstance(value, str):
            return self._find_text(value)
        if isinstance(value, bool | np.bool_):
            return self._find_truth_value(bool(value))
        return self._find_number(value) if is_number(value) else None

    def find_all(self, values: Sequence[Any]) -> Array | None:
        """Return their codes, if that is quicker than `find` and none calls for an error or a warning."""
        return None

    def is_code(self, value: Any) -> bool:
        return is_number(value) and 0 <= value < len(self.labels) and value == int(value)

    def _find_text(self, text: str) -> int | None:
        if text in self._code_by_label:
            return self._code_by_label[text]
        number = number_spelt_by(text)
        return None if number is None else self.code_by_number.get(number)

    def _find_truth_value(self, value: bool) -> int | None:
        if value in self._code_by_label:
            return self._code_by_label[value]
        codes = self._codes_by_truth_word.get(value) or self._codes_by_numeral.get(value)
        code = self._unique_code(value, codes)
        if code is None and not (self.takes_numbers or self._codes_by_truth_word):
            raise LabelError(f"{value}, but its labels are words. Convert it to those words.")
        return code

    def _find_number(self, value: Any) -> int | None:
        self._check_precision(value)
        forms = _number_forms(value)
        for number in forms:
            if number in self.code_by_number:
                return self.code_by_number[number]
        for number in forms:
            if number in self._codes_by_numeral:
                return self._unique_code(number, self._codes_by_numeral[number])
        return None

    def _unique_code(self, value: object, codes: list[int] | None) -> int | None:
        """The code among those that match `value`, if any. Several are an error."""
        if codes and len(codes) > 1:
            first, second = (self.labels[code] for code in codes[:2])
            raise LabelError(
                f"{value}, which could be the label {first!r} or {second!r}. Keep the column as text."
            )
        return codes[0] if codes else None

    def _check_precision(self, value: Any) -> None:
        """A long identifier that has been through a float may have become its neighbour."""
        if isinstance(value, float | np.float32):
            rounded = self._rounded_in_float32 if isinstance(value, np.float32) else self._rounded_in_float64
            if (label := rounded.get(float(value))) is not None:
                raise LabelError(
                    f"floats, which cannot tell the label {label} from its neighbours. "
                    "Keep the column as integers or as text."
                )

    @cached_property
    def code_by_number(self) -> dict[Number, int]:
        """The codes of the labels that are numbers. An exact value wins over a float32's short form."""
        numbers = [(code, label) for code, label in enumerate(self.labels) if not isinstance(label, str)]
        code_by_short_form = {_number_forms(label)[-1]: code for code, label in numbers}
        return code_by_short_form | {label: code for code, label in numbers}

    @cached_property
    def _codes_by_numeral(self) -> dict[object, list[int]]:
        """By number, the codes of the text labels that spell it."""
        return _positions_by_key(
            parse_numeral(label) if isinstance(label, str) else None for label in self.labels
        )

    @cached_property
    def _codes_by_truth_word(self) -> dict[object, list[int]]:
        """By truth value, the codes of the text labels that spell it, such as "True"."""
        words = (label.strip().lower() if isinstance(label, str) else "" for label in self.labels)
        return _positions_by_key(map(_TRUTH_VALUES.get, words))

    @cached_property
    def _rounded_in_float32(self) -> dict[float, int]:
        return self._rounded_integers(np.float32)

    @cached_property
    def _rounded_in_float64(self) -> dict[float, int]:
        return self._rounded_integers(np.float64)

    def _rounded_integers(self, float_type: type[np.floating[Any]]) -> dict[float, int]:
        """The whole labels that the type cannot hold, by what they become."""
        integers = [
            number for number in (*self.code_by_number, *self._codes_by_numeral) if isinstance(number, int)
        ]
        as_floats = np.array(integers, np.float64).astype(float_type).tolist()
        return {
            rounded: exact for rounded, exact in zip(as_floats, integers, strict=True) if rounded != exact
        }


class Finding(NamedTuple):
    """What a column's value comes to. The texts continue the sentence "The column holds ..."."""

    code: float  # NaN for a missing value.
    error: str = ""
    warning: str = ""


@dataclass(frozen=True, slots=True)
class Encoding:
    """A codebook, and what to do about values that are not in it."""

    codebook: Codebook
    unseen: Unseen = None
    trainer_refuses_unseen: bool = False
    # The labels may belong to another column, in which case this one holds codes. See `label_owners`.
    owner_is_doubtful: bool = False

    def find(self, value: Any) -> Finding:
        if not isinstance(value, str) and is_missing(value):  # Text is the commonest, and the quickest test.
            return Finding(math.nan, error=_MISSING_ERROR if self.codebook.refuses_missing else "")
        try:
            code = self.codebook.find(value)
        except LabelError as error:
            return Finding(math.nan, error=str(error))
        return self._find_unseen(value) if code is None else Finding(code)

    def _find_unseen(self, value: Any) -> Finding:
        if self.unseen == "missing":
            return Finding(math.nan)
        shown = value.item() if isinstance(value, np.generic) else value
        problem = f"the label {shown!r:.60}, which training did not see."
        remedy = "Correct it, or set unseen to 'missing' to score it as a missing value."
        could_be_code = self.codebook.is_code(value)
        if could_be_code:
            remedy += " If the column holds codes, pass an array."
        if self.unseen == "error":
            return Finding(math.nan, error=f"{problem} {remedy}")
        if self.trainer_refuses_unseen:
            return Finding(math.nan, error=f"{problem} The trainer has no answer for it. {remedy}")
        if could_be_code and self.owner_is_doubtful:
            doubt = (
                "The model does not say that the labels are this column's: "
                "give the columns their types from training."
            )
            return Finding(math.nan, error=f"{problem} {doubt} {remedy}")
        if could_be_code and self.codebook.has_text:
            warning = "numbers that are not among its labels, and count as missing. Pass codes in an array."
            return Finding(math.nan, warning=warning)
        return Finding(math.nan)


@lru_cache(maxsize=4096)
def codebook_of(labels: Labels) -> Codebook:
    """Equal labels share one codebook, so that models with those labels share the work of recoding."""
    return Codebook(labels)


def same_coding(lists: Sequence[Labels]) -> bool:
    """Whether each code means one label in all the lists. Some may lack the last labels."""
    longest = codebook_of(max(lists, key=len))
    try:
        return all(longest.find(label) == code for labels in lists for code, label in enumerate(labels))
    except LabelError:
        return False


def is_number(value: object) -> bool:
    return isinstance(value, _NUMBER_TYPES) and not isinstance(value, bool)


def is_missing(value: Any) -> bool:
    if value is None or value is pandas_missing_value():
        return True
    return is_number(value) and bool(value != value)  # Only NaN differs from itself.


def pandas_missing_value() -> object:
    """`pandas.NA`, or None if pandas is not imported."""
    return getattr(sys.modules.get("pandas"), "NA", None)


def parse_numeral(text: str) -> Number | None:
    """The number that a text spells, if any. Whole numbers stay exact, however long."""
    return _exact_value(Decimal(text)) if _NUMERAL.fullmatch(text) else None


def number_spelt_by(text: str) -> Number | None:
    """The same, where "true" is 1 and "false" is 0."""
    return _TRUTH_VALUES.get(text.strip().lower(), parse_numeral(text))


def _exact_value(number: Decimal) -> Number:
    fits_a_float = math.isfinite(float(number))
    return int(number) if fits_a_float and number == int(number) else float(number)


def _number_forms(value: Any) -> list[Number]:
    """A number's own value; then, if it is a float32, the short decimal that it is written as.

    The float32 nearest to 0.1 is 0.10000000149011612 to Python, and "0.1" in a file.
    """
    if isinstance(value, int | Integral):
        return [int(value)]
    if isinstance(value, Decimal):
        return [_exact_value(value)]
    number = float(value)
    if number.is_integer() or float(np.float32(number)) != number:
        return [number]
    return [number, float(np.format_float_scientific(np.float32(number), unique=True))]


def _positions_by_key(keys: Iterable[object]) -> dict[object, list[int]]:
    """The positions of each key, but for None."""
    positions: dict[object, list[int]] = {}
    for position, key in enumerate(keys):
        if key is not None:
            positions.setdefault(key, []).append(position)
    return positions
