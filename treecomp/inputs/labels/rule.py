"""The one rule that turns a value of a named column into a category's code, or a key into its member.

An exact match comes first. After that, a number and the text that spells it are the same label, so 412,
412.0 and "412" all find the store 412. Two texts match only if they are equal: "7" is not "007".

A text file has lost its cells' types, so a `Cell` of one is also respelled: ` Oslo ` finds "Oslo", and `7`
finds "007". A cell of any file that only nearly spells a label, as `oslo` does, is an error.
"""

from __future__ import annotations

import math
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from treecomp.forest import Array, Labels
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.process.forks import cached_property

Number = int | float
Unseen = Literal["missing", "error"] | None  # None does as the trainer does.

REFUSED = -(2.0**127) * 1.3125  # Among codes, it stands for an error.

_LARGEST_INTEGER = 2**64
_NUMERAL = re.compile(r"\s*[-+]?(\d{1,100}\.?\d*|\.\d+)([eE][-+]?\d{1,3})?\s*", re.ASCII)
_NUMBER_TYPES = float, int, Real, Decimal  # The first two are much quicker to test than Real.
_MISSING_ERROR = (
    "a missing value, for which the trainer has no answer. Fill it with the label that you used in training."
)
_TRUTH_VALUES = {"true": True, "false": False}
_INVISIBLE = str.maketrans(
    "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}",
    "   ",
    "\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}",
)
# A spreadsheet writes a number of over 11 digits with an exponent, and keeps no more than 15 digits.
_SHORTENED_NUMBER = re.compile(r"\s*-?(\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)|\d{15}0+)\s*", re.ASCII)


class _Null(float):
    """The NaN that a file's missing value is read as. A Pipeline tells NaN from None, and it is neither."""


NULL = _Null(math.nan)


class LabelError(Exception):
    """A value cannot be taken for one label. Its text continues the sentence "The column holds ..."."""


@dataclass(frozen=True, slots=True)
class Cell:
    """Text from a file, with what it may stand for besides itself."""

    text: str
    has_lost_type: bool  # Otherwise the file says that it is text, so it is never respelled.
    numbers: tuple[Number, ...] = ()  # What it spells. There are two where the decimal mark is unknown.
    may_be_missing: bool = False  # Whether it is a word for a missing value, such as "NA".
    # For the models that hash their labels: how training spelt it, or why that is in doubt.
    hashed_text: str = ""
    hash_error: str = ""

    def __repr__(self) -> str:
        return repr(self.text)


class Codebook:
    """A model's labels for one column, in the order of their codes."""

    refuses_missing = False

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        # Members with the same text share one copy of it, which then stays in the CPU's cache.
        keys = (sys.intern(label) if type(label) is str else label for label in labels)
        self._code_by_label: dict[object, int] = {label: code for code, label in enumerate(keys)}

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    @cached_property
    def takes_numbers(self) -> bool:
        """Whether a number can be one of the labels. If not, a column of numbers holds codes."""
        return bool(self._codes_by_numeral) or not all(isinstance(label, str) for label in self.labels)

    @cached_property
    def has_truth_words(self) -> bool:
        return bool(self._codes_by_truth_word)

    @cached_property
    def labels_are_codes(self) -> bool:
        """Whether the labels are 0, 1, 2 and so on, so that it makes no difference which a column holds."""
        return self.labels == tuple(range(len(self.labels)))

    def find(self, value: Any) -> int | None:
        """Return the code of the label that a value stands for, or None if training did not see it."""
        if isinstance(value, str):
            return self._find_text(value)
        if isinstance(value, Cell):
            return self._find_respelt(value) if value.has_lost_type else self._find_text(value.text)
        if isinstance(value, bool | np.bool_):
            return self._find_truth_value(bool(value))
        if isinstance(value, bytes):
            raise LabelError(f"the bytes {value!r:.60}. Decode them to text.")
        return self._find_number(value) if is_number(value) else None

    def find_all(self, values: Sequence[Any]) -> Array | None:
        """Return the codes of values of one type, with NaN for the unseen. None if each needs `find`."""
        value_type = type(values[0])
        are_whole_floats = value_type is float and all(map(float.is_integer, values))
        known = self.exact_codes(int if are_whole_floats else value_type)
        if known is None:
            return None
        return np.fromiter(map(known.get, values, repeat(math.nan)), np.float64, len(values))

    def exact_codes(self, value_type: type) -> Mapping[Any, int] | None:
        """Return the code of each label, if a value of that type can find one only by an exact match."""
        if value_type is str and not self.code_by_number:
            return self._code_by_label
        if value_type is int and not (self.has_text or self._rounded_in_float64 or self._code_by_long_float):
            return self.code_by_number
        return None

    def is_code(self, value: Any) -> bool:
        return is_number(value) and 0 <= value < len(self.labels) and value == int(value)

    def near_miss(self, cell: Cell) -> str:
        """Return why a cell that finds no label is likely to be meant for one, or "" if it is not."""
        codes = self._codes_by_loose_text.get(loose_text(cell.text))
        for number in cell.numbers:
            codes = codes or self._codes_by_numeral.get(number)
        if codes:
            return f"which differs from {self.labels[codes[0]]!r:.60} only in how it is written"
        if self.takes_numbers and cell.has_lost_type and is_shortened_number(cell.text):
            return "which looks like a long number that a spreadsheet has rounded"
        return ""

    def _find_respelt(self, cell: Cell) -> int | None:
        if cell.text in self._code_by_label:  # First, because "NA" or " a" can be a label.
            return self._code_by_label[cell.text]
        if codes := self._codes_by_plain_text.get(plain_text(cell.text)):
            return self._unique_code(repr(cell), codes, "Write one of them exactly.")
        numbers = cell.numbers if self.takes_numbers or self.has_truth_words else ()
        found = [code for code in map(self.find, numbers) if code is not None]
        return self._unique_code(repr(cell), found, "Name the decimal mark with --decimal.")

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
        if code is None and not (self.takes_numbers or self.has_truth_words):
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
        # Where training made floats of long integers, the trainer does so again.
        return self._code_by_long_float.get(float(value)) if abs(value) < _LARGEST_INTEGER else None

    def _unique_code(
        self, value: object, codes: list[int] | None, remedy: str = "Keep the column as text."
    ) -> int | None:
        """Return the code among those that match `value`, if any. Several are an error."""
        if codes and len(codes) > 1:
            first, second = (self.labels[code] for code in codes[:2])
            raise LabelError(f"{value}, which could be the label {first!r} or {second!r}. {remedy}")
        return codes[0] if codes else None

    def _check_precision(self, value: Any) -> None:
        """Refuse a long identifier that has been through a float, and so may have become its neighbour."""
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
    def _code_by_long_float(self) -> dict[float, int]:
        floats = ((label, code) for code, label in enumerate(self.labels) if isinstance(label, float))
        return {label: code for label, code in floats if abs(label) >= EXACT_INTEGERS}

    @cached_property
    def _codes_by_numeral(self) -> dict[object, list[int]]:
        return self._codes_of_texts(parse_numeral)

    @cached_property
    def _codes_by_truth_word(self) -> dict[object, list[int]]:
        return self._codes_of_texts(lambda text: _TRUTH_VALUES.get(text.strip().lower()))

    @cached_property
    def _codes_by_plain_text(self) -> dict[object, list[int]]:
        return self._codes_of_texts(plain_text)

    @cached_property
    def _codes_by_loose_text(self) -> dict[object, list[int]]:
        return self._codes_of_texts(loose_text)

    def _codes_of_texts(self, key_of: Callable[[str], object]) -> dict[object, list[int]]:
        """Group the codes of the labels that are text by their keys. The key None is left out."""
        codes: dict[object, list[int]] = {}
        for code, label in enumerate(self.labels):
            if isinstance(label, str) and (key := key_of(label)) is not None:
                codes.setdefault(key, []).append(code)
        return codes

    @cached_property
    def _rounded_in_float32(self) -> dict[float, int]:
        return self._rounded_integers(np.float32)

    @cached_property
    def _rounded_in_float64(self) -> dict[float, int]:
        return self._rounded_integers(np.float64)

    def _rounded_integers(self, float_type: type[np.floating[Any]]) -> dict[float, int]:
        """Return the whole labels that become the same float as a neighbour, by that float."""
        first_shared = 2 ** (np.finfo(float_type).nmant + 1)
        numbers = (*self.code_by_number, *self._codes_by_numeral)
        integers = [number for number in numbers if isinstance(number, int) and abs(number) >= first_shared]
        return dict(zip(np.array(integers, np.float64).astype(float_type).tolist(), integers, strict=True))


class Finding(NamedTuple):
    """What a column's value comes to. The error continues the sentence "The column holds ..."."""

    code: float  # NaN for a missing value.
    error: str = ""


@dataclass(frozen=True, slots=True)
class Encoding:
    """A codebook, and what to do about values that are not in it."""

    codebook: Codebook
    unseen: Unseen = None
    trainer_refuses_unseen: bool = False
    # The labels may belong to another column, in which case this one holds codes. See `label_owners`.
    owner_is_doubtful: bool = False
    has_null_category: bool = False  # See `Schema.features_with_null_category`.

    def find(self, value: Any) -> Finding:
        """Return the value's code, or why it has none."""
        if not isinstance(value, str) and is_missing(value):  # Text is the commonest, and the quickest test.
            return self._find_missing(value)
        try:
            code = self._find_label(value)
        except LabelError as error:
            return Finding(math.nan, error=str(error))
        if code is not None:
            return Finding(code)
        if isinstance(value, Cell) and value.may_be_missing:
            return self._find_missing(NULL)
        return self._find_unseen(value)

    @property
    def codes_are_positions(self) -> bool:
        """Whether it lists its labels, and their codes count from 0."""
        return bool(self.codebook.labels)

    def _find_label(self, value: Any) -> int | None:
        return self.codebook.find(value)

    def _find_missing(self, value: Any) -> Finding:
        return Finding(math.nan, error=_MISSING_ERROR if self.codebook.refuses_missing else "")

    def _find_unseen(self, value: Any) -> Finding:
        if self.unseen == "missing":
            return Finding(math.nan)
        unseen_code = len(self.codebook.labels) if self.has_null_category else math.nan
        return Finding(unseen_code, error=self._unseen_error(value))

    def _could_be_code(self, value: Any) -> bool:
        numbers = value.numbers if isinstance(value, Cell) and value.has_lost_type else (value,)
        return any(map(self.codebook.is_code, numbers))

    def find_all(self, values: Sequence[Any]) -> Array | None:
        """Return the codes of values of one type, with REFUSED for errors. None if each needs `find`."""
        # For a doubtful owner, one unseen label does not stand for all.
        codes = None if self.owner_is_doubtful else self.codebook.find_all(values)
        if codes is not None and (is_unseen := np.isnan(codes)).any():
            code, error = self.find(values[int(is_unseen.argmax())])
            codes[is_unseen] = REFUSED if error else code
        return codes

    def exact_codes(self, value_type: type) -> Mapping[Any, int] | None:
        """Return the codebook's `exact_codes`, if every other value of that type is unseen in one way."""
        return None if self.owner_is_doubtful else self.codebook.exact_codes(value_type)

    def label_of(self, value: Any) -> Any:
        """Return the value as the trainer takes it, which for a `Cell` is the label that it finds."""
        if not isinstance(value, Cell):
            return value
        if not self.codebook.labels:
            return value.hashed_text
        code = self.find(value).code
        if code == len(self.codebook.labels):  # An unseen label that is no missing value.
            return value.text
        return math.nan if math.isnan(code) else self.codebook.labels[int(code)]

    def _unseen_error(self, value: Any) -> str:
        """Return why a label that training did not see is refused, or "" if it is a missing value."""
        shown = value.item() if isinstance(value, np.generic) else value
        problem = f"the label {shown!r:.60}, which training did not see."
        remedy = "Correct it, or set unseen to 'missing' to score it as a missing value."
        if isinstance(value, Cell) and (near_miss := self.codebook.near_miss(value)):
            return f"{shown!r:.60}, which training did not see, and {near_miss}. {remedy}"
        could_be_code = self._could_be_code(value)
        if could_be_code:
            remedy += " If the column holds codes, pass an array."
        if self.unseen == "error" or (could_be_code and self.codebook.has_text):
            return f"{problem} {remedy}"
        if self.trainer_refuses_unseen:
            return f"{problem} The trainer has no answer for it. {remedy}"
        if could_be_code and self.owner_is_doubtful:
            doubt = (
                "The model does not say that the labels are this column's: "
                "give the columns their types from training."
            )
            return f"{problem} {doubt} {remedy}"
        return ""


@lru_cache(maxsize=4096)
def codebook_of(labels: Labels) -> Codebook:
    """Return the one codebook of those labels, so that the models with them share the work of recoding."""
    return Codebook(labels)


def same_coding(lists: Sequence[tuple[Any, ...]]) -> bool:
    """Return whether each code means one label in all the lists. Some may lack the last labels."""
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
    """Return `pandas.NA`, or None if pandas is not imported."""
    return getattr(sys.modules.get("pandas"), "NA", None)


def plain_text(text: str) -> str:
    """Return it without what the eye cannot see: padding, odd spaces, and accents as separate characters."""
    return (
        text.strip() if text.isascii() else unicodedata.normalize("NFC", text.translate(_INVISIBLE).strip())
    )


def loose_text(text: str) -> str:
    """Return it without letter case too, and with one space for several."""
    return " ".join(plain_text(text).casefold().split())


def is_shortened_number(text: str) -> bool:
    return bool(_SHORTENED_NUMBER.fullmatch(text))


def parse_numeral(text: str) -> Number | None:
    """Return the number that a text spells, if any. Whole numbers stay exact, however long."""
    return _exact_value(Decimal(text)) if _NUMERAL.fullmatch(text) else None


def number_spelt_by(text: str) -> Number | None:
    """Return the same, where "true" is 1 and "false" is 0."""
    return _TRUTH_VALUES.get(text.strip().lower(), parse_numeral(text))


def _exact_value(number: Decimal) -> Number:
    fits_a_float = math.isfinite(float(number))
    return int(number) if fits_a_float and number == int(number) else float(number)


def _number_forms(value: Any) -> list[Number]:
    """Return a number's own value; then, if it is a float32, the short decimal that it is written as.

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
