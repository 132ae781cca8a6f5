"""Numbers as people and programs write them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.cli.tables.cells import CellError

# In lower case: the spellings of pandas, R, SQL dumps, Weka and spreadsheets, and the dashes people type.
MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "#n/a n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil", "\\n")
) | {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
TRUTH = {"true": True, "false": False}

_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}


def looks_numeric(text: str) -> bool:
    """Whether a cell could be a number under some convention."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    return text in TRUTH or bool(re.match(_PLAIN, re.sub(rf"(?<=\d)[,.{_SPACES}]|^,", "", text)))


class NumberReader:
    """Reads the numbers of one file, which has one decimal mark."""

    def __init__(self, mark: str | None, *, expects_point: bool = True) -> None:
        self._mark = mark
        self._expects_point = expects_point

    def learn_mark(self, columns: Mapping[int, pa.Array]) -> None:
        """Settle the mark once some value shows it: 1,5 does, but 1,500 does not."""
        if self._mark is not None or not columns:
            return
        cells = pa.chunked_array(columns.values())
        present = [mark for mark in _OTHER if pc.any(pc.match_substring(cells, mark)).as_py()]
        if present == ["."] and self._expects_point:
            self._mark = "."
        elif present:
            cells = pc.utf8_trim_whitespace(cells)
            votes = {mark: _votes(cells, mark) for mark in present}
            likeliest = max(votes, key=votes.__getitem__)
            self._mark = likeliest if votes[likeliest] else None

    def read(self, cells: pa.Array) -> pa.Array:
        """Text as float64."""
        if self._mark == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
            with suppress(pa.ArrowInvalid):  # Then some cell needs more care.
                plain = pc.replace_substring(cells, ",", ".") if self._mark == "," else cells
                return plain.cast(pa.float64())
        text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "\N{MINUS SIGN}", "-")
        text = pc.if_else(pc.is_in(text, pa.array(MISSING, pa.string())), None, text)
        for word, truth in TRUTH.items():
            text = pc.if_else(pc.equal(text, word), str(int(truth)), text)
        text = self._with_points(text)
        row = pc.index(pc.match_substring_regex(text, _PLAIN), False).as_py()
        if row >= 0:
            raise CellError(row, self._problem(cells[row].as_py()))
        return text.cast(pa.float64())

    def _with_points(self, text: pa.Array) -> pa.Array:
        """Well-formed numbers in plain form; other cells in a form that is not a number."""
        grouping = f"[{_SPACES}{_OTHER.get(self._mark or '', '')}]"
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([.,]\d*)?$")
        if pc.any(grouped).as_py():
            fraction = pc.match_substring_regex(text, rf"{grouping}\d{{0,2}}$|{grouping}\d{{4,}}$")
            text = pc.if_else(
                pc.and_not(grouped, fraction), pc.replace_substring_regex(text, grouping, ""), text
            )
        if self._mark != ".":
            text = pc.replace_substring(text, ".", "?")
        return pc.replace_substring(text, ",", ".") if self._mark == "," else text

    def _problem(self, cell: str) -> str:
        if looks_numeric(cell) and self._mark is None and set(cell) & set(_OTHER):
            return (
                f"{cell!r} could hold a decimal mark or a thousands separator. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        if looks_numeric(cell) and self._mark and _OTHER[self._mark] in cell:
            return (
                f"{cell!r} is not a number in a file that uses the decimal {_NAMES[self._mark]}. "
                "Write all numbers in one way, or name the mark with --decimal."
            )
        return (
            f"{cell!r:.60} is not a number. Write a plain number, or leave the cell empty if it is missing."
        )


def _votes(cells: pa.ChunkedArray, mark: str) -> int:
    """How many cells can be read only with that decimal mark."""
    decimal = pc.match_substring_regex(cells, rf"^[^{mark}]*[{mark}]\d+([eE][-+]?\d+)?$")
    grouped = pc.match_substring_regex(cells, rf"^\D?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
    return int(pc.sum(pc.and_not(decimal, grouped)).as_py() or 0)
