"""Numbers as people and programs write them. Arrow parses them, once they are in its plain form."""

import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.errors import InputError
from treecomp.inputs.labels.rule import Number, parse_numeral

# In lower case: the spellings of pandas, R, SQL dumps, Weka and spreadsheets, and the dashes people type.
MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "#n/a n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil", "\\n")
) | {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
# Those that Arrow's CSV reader matches by itself. One that starts like a number would slow every cell down.
NULL_TEXTS = sorted(
    spelling
    for text in MISSING
    if not text.startswith(("-", ".", "1"))
    for spelling in {text, text.upper(), text.title()}
)
TRUTH_WORDS = ("true", "false")

_PLAIN_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_NUMBER_START = re.compile(r"[-+]?[.,]?[0-9]")
# These separate thousands whatever the decimal mark.
_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}


def looks_numeric(text: str) -> bool:
    """Return whether a cell could be a number under some convention."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    digits = re.sub(rf"(?<=\d)[,.{_SEPARATORS}]|^,", "", text)
    return text in TRUTH_WORDS or bool(re.match(_PLAIN_NUMBER, digits))


def is_value(cell: str, labels: Container[str] = ()) -> bool:
    """Return whether a cell is a number, a missing value or one of the labels."""
    return looks_numeric(cell) or cell.strip().lower() in MISSING or cell.strip() in labels


class NumberReader:
    """Reads the numbers of one file, which has one decimal mark."""

    def __init__(self, mark: str | None, *, expects_point: bool = True) -> None:
        """Start with a mark, if known. With `expects_point`, 1.500 is 1.5 unless a number has a comma."""
        self._mark = mark
        self._expects_point = expects_point

    @property
    def arrow_mark(self) -> str:
        """Return the decimal mark for Arrow's CSV reader, or while it is unknown one that no number has."""
        return self._mark or "\r"

    def learn_mark(self, columns: Sequence[pa.Array]) -> None:
        """Settle the decimal mark once some value shows it: 1,5 does, but 1,500 does not."""
        if self._mark is not None or not columns:
            return
        marks = [mark for mark in _OTHER_MARK if any(_contains(cells, mark) for cells in columns)]
        if marks == ["."] and self._expects_point:
            self._mark = "."
        elif marks:
            cells = pc.utf8_trim_whitespace(pa.chunked_array(columns))
            votes = {mark: _votes(cells, mark) for mark in marks}
            likeliest = max(votes, key=votes.__getitem__)
            self._mark = likeliest if votes[likeliest] else None

    def read(self, cells: pa.Array, where: Callable[[int], str] = str) -> pa.Array:
        """Convert text to float64. Each step is tried only if Arrow refuses a cell after the one before."""
        with suppress(pa.ArrowInvalid):
            return self._with_points(cells).cast(pa.float64())
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        text = pc.if_else(pc.is_in(text, pa.array(MISSING, pa.string())), None, text)
        with suppress(pa.ArrowInvalid):
            return self._with_points(text).cast(pa.float64())
        text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
        text = self._with_points(self._without_thousands(pc.replace_substring(text, "\N{MINUS SIGN}", "-")))
        row = pc.index(pc.match_substring_regex(text, _PLAIN_NUMBER), False).as_py()
        if row >= 0:
            raise InputError(f"{where(row)}: {self._problem(cells[row].as_py().strip())}")
        return text.cast(pa.float64())

    def readings(self, text: str) -> tuple[Number, ...]:
        """Return exactly what number a label spells: none, or two if that depends on an unknown mark."""
        text = text.strip().replace("\N{MINUS SIGN}", "-")
        if text.lower() in TRUTH_WORDS:
            return (text.lower() == "true",)
        if not _NUMBER_START.match(text):
            return ()
        by_mark = {mark: _exact_number(text, mark) for mark in _OTHER_MARK}
        likeliest = self._mark or ("." if self._expects_point and "," not in text else None)
        if likeliest and (number := by_mark[likeliest]) is not None:
            return (number,)
        return tuple(dict.fromkeys(number for number in by_mark.values() if number is not None))

    def are_plain(self, cells: pa.Array) -> bool:
        """Return whether Arrow's CSV reader could have converted these cells by itself."""
        present = cells.filter(pc.invert(pc.is_in(cells, pa.array(NULL_TEXTS))))
        try:
            self._with_points(pc.ascii_trim(present, " \t")).cast(pa.float64())
        except pa.ArrowInvalid:
            return False
        return True

    def _with_points(self, text: pa.Array) -> pa.Array:
        """Make the decimal mark a point, and spoil any point that is not known to be one."""
        if self._mark != "." and _contains(text, "."):
            text = pc.replace_substring(text, ".", "?")
        return pc.replace_substring(text, ",", ".") if self._mark == "," else text

    def _without_thousands(self, text: pa.Array) -> pa.Array:
        separator, grouped_number = _grouping(self._mark)
        is_grouped = pc.match_substring_regex(text, grouped_number)
        return pc.if_else(is_grouped, pc.replace_substring_regex(text, separator, ""), text)

    def _problem(self, cell: str) -> str:
        if looks_numeric(cell) and self._mark is None and ("." in cell or "," in cell):
            return (
                f"{cell!r} could hold a decimal mark or a thousands separator. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        if looks_numeric(cell) and self._mark and _OTHER_MARK[self._mark] in cell:
            return (
                f"{cell!r} is not a number in a file that uses the decimal {_MARK_NAMES[self._mark]}. "
                "Write all numbers in one way, or name the mark with --decimal."
            )
        return (
            f"{cell!r:.60} is not a number. Write a plain number, leave the cell empty if it is missing, "
            "or remove the line if it is not data."
        )


@cache
def _grouping(mark: str | None) -> tuple[str, str]:
    """Return the regular expressions for a separator of thousands, and for a number that has some."""
    separator = f"[{_SEPARATORS}{_OTHER_MARK[mark]}]" if mark else f"[{_SEPARATORS}]"
    fraction = rf"([{mark}]\d*)?" if mark else ""
    return separator, rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+{fraction}$"


def _exact_number(text: str, mark: str) -> Number | None:
    separator, grouped_number = _grouping(mark)
    if re.match(grouped_number, text):
        text = re.sub(separator, "", text)
    return None if _OTHER_MARK[mark] in text else parse_numeral(text.replace(",", "."))


def characters_of(cells: pa.Array) -> bytes:
    """Return the text of all the cells. Searching that is many times quicker than searching each cell."""
    characters = pa.concat_arrays([cells]).buffers()[-1]  # The copy drops what lies outside a slice.
    return b"" if characters is None else bytes(characters)


def _contains(cells: pa.Array, mark: str) -> bool:
    return mark.encode() in characters_of(cells)


def _votes(cells: pa.ChunkedArray, mark: str) -> int:
    """Count the cells that can be read only with that decimal mark."""
    is_decimal = pc.match_substring_regex(cells, rf"^[^{mark}]*[{mark}]\d+([eE][-+]?\d+)?$")
    is_grouped = pc.match_substring_regex(cells, rf"^\D?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
    return int(pc.sum(pc.and_not(is_decimal, is_grouped)).as_py() or 0)
