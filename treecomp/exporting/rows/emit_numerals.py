"""Read the number that a text spells, as `labels.number_spelt_by` does.

The result is the numeral's normal form, which tables.py defines. That has no decimal point, so `strtod` reads
it alike in every locale:

    " 412.50"   "+4125e-00001"            "4.2E3"   "+42e+00002"
"""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I8, I64, PointerTo
from treecomp.compiler.llvm.values import Value, union
from treecomp.exporting.interface import TEXT
from treecomp.exporting.rows.plan_names import normal_form
from treecomp.exporting.rows.tables import EXPONENT_DIGITS

_MOST_DIGITS = 800  # Significant ones. No float64 has more than 767.
_NUMERAL_BYTES = _MOST_DIGITS + 16
_MOST_EXPONENT_DIGITS = 3  # In the text.
_SPACES = " \t\n\v\f\r"
_BEYOND_ANY_FLOAT = 10**400
_WORDS = {"true": 1, "false": 0} | {
    sign + word: -_BEYOND_ANY_FLOAT if sign == "-" else _BEYOND_ANY_FLOAT
    for sign in ("", "+", "-")
    for word in ("inf", "infinity")
}


class Numeral:
    """The normal form of a text, in the function that is being emitted."""

    def __init__(self, f: Function, text: Pointer) -> None:
        self._f = f
        self.characters = f.stack(I8, _NUMERAL_BYTES)
        self.length = _normalize(f, text=text, numeral=self.characters)

    def exists(self) -> Value:
        return self.length != 0

    def is_whole(self) -> Value:
        return self.characters[self.length - EXPONENT_DIGITS - 1] == ord("+")

    def to_float(self) -> Value:
        number: Value = self._f.call_external("strtod", F64, self.characters, self._f.null())
        return number


@subroutine(Signature(I64, text=TEXT, numeral=PointerTo(I8)))
def _normalize(f: Function) -> None:
    """Store the text's normal form. Return its length, or 0 if the text spells no number."""
    numeral = f.arguments.numeral
    text = _Cursor(f, f.arguments.text)
    text.skip_spaces()
    start = text.position.value
    is_negative = text.take_sign()
    mantissa = _Mantissa(f, numeral + 1)
    mantissa.take_digits(text)
    whole_digits = mantissa.digits_read.value
    with f.when(text.take(".")):
        mantissa.take_digits(text)
    with f.when(mantissa.digits_read.value == 0):
        _finish_if_word(f, text, start)
        f.finish(0)

    decimals = mantissa.digits_read.value - whole_digits
    length = mantissa.significant_digits.value
    trailing_zeros = mantissa.digits_stored.value - length
    exponent = _take_exponent(f, text) + trailing_zeros - decimals
    text.skip_spaces()
    f.finish_if(~text.is_at_end() | (length > _MOST_DIGITS), 0)
    with f.when(length == 0):
        _finish_with(f, 0)
    numeral[0] = _sign(f, is_negative)
    f.finish(_store_exponent(f, numeral, length + 1, exponent))


class _Cursor:
    """It never moves past the NUL."""

    def __init__(self, f: Function, text: Pointer) -> None:
        self._f = f
        self._text = text
        self.position = f.variable(0)

    def peek(self) -> Value:
        return self._text[self.position.value]

    def is_at_end(self) -> Value:
        return self.peek() == 0

    def take(self, characters: str) -> Value:
        """Move past the next character if it is one of these, and return whether it was."""
        return self._move_if(union([self.peek() == ord(each) for each in characters]))

    def take_digit(self) -> tuple[Value, Value]:
        """Return whether there was one, and the character."""
        character = self.peek()
        return self._move_if((character >= ord("0")) & (character <= ord("9"))), character

    def take_sign(self) -> Value:
        """Return whether it was a minus."""
        is_minus = self.peek() == ord("-")
        self.take("+-")
        return is_minus

    def skip_spaces(self) -> None:
        with self._f.loop() as loop:
            loop.break_unless(self.take(_SPACES))

    def _move_if(self, condition: Value) -> Value:
        self.position.value += condition.to(I64)
        return condition


class _Mantissa:
    """Stores the digits from the first that is not 0."""

    def __init__(self, f: Function, digits: Pointer) -> None:
        self._f = f
        self._digits = digits
        self.digits_read = f.variable(0)
        self.digits_stored = f.variable(0)
        self.significant_digits = f.variable(0)

    def take_digits(self, text: _Cursor) -> None:
        f = self._f
        with f.loop() as loop:
            is_digit, character = text.take_digit()
            loop.break_unless(is_digit)
            self.digits_read.value += 1
            is_zero = character == ord("0")
            with f.when(~is_zero | (self.digits_stored.value > 0)):
                self._digits[self.digits_stored.value.at_most(_MOST_DIGITS)] = character
                self.digits_stored.value += 1
            with f.when(~is_zero):
                self.significant_digits.value = self.digits_stored.value


def _take_exponent(f: Function, text: _Cursor) -> Value:
    exponent = f.variable(0)
    with f.when(text.take("eE")):
        is_negative = text.take_sign()
        start = text.position.value
        for _ in range(_MOST_EXPONENT_DIGITS):
            is_digit, character = text.take_digit()
            with f.when(is_digit):
                exponent.value = exponent.value * 10 + (character - ord("0")).to(I64)
        f.finish_if(text.position.value == start, 0)
        exponent.value = is_negative.select(-exponent.value, exponent.value)
    return exponent.value


def _store_exponent(f: Function, numeral: Pointer, start: Index, exponent: Value) -> Value:
    """Return the numeral's length."""
    tail = numeral + start
    tail[0] = ord("e")
    tail[1] = _sign(f, exponent < 0)
    rest = exponent.at_least(-exponent).at_most(10**EXPONENT_DIGITS - 1)
    for place in reversed(range(EXPONENT_DIGITS)):
        tail[2 + place] = (rest - rest / 10 * 10 + ord("0")).to(I8)
        rest = rest / 10
    tail[2 + EXPONENT_DIGITS] = 0
    return f.constant(2 + EXPONENT_DIGITS) + start


def _sign(f: Function, is_negative: Value) -> Value:
    return is_negative.select(f.constant(ord("-"), I8), ord("+"))


def _finish_if_word(f: Function, text: _Cursor, start: Value) -> None:
    for word, number in _WORDS.items():
        text.position.value = start
        differs = union([~text.take(letter + letter.upper()) for letter in word])
        text.skip_spaces()
        with f.when(~differs & text.is_at_end()):
            _finish_with(f, number)


def _finish_with(f: Function, number: int) -> None:
    form = normal_form(number)
    for index, character in enumerate(form + "\0"):
        f.arguments.numeral[index] = ord(character)
    f.finish(len(form))
