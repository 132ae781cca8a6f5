"""Decide which records of a text file are rows.

Each row gets one score. Any other line that is not blank is reported with its number, or stops the command.
Each check runs on all of a chunk's records at once, and gives a mask with an entry for each record.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treecomp.datafiles.csv.layout import CsvLayout
from treecomp.datafiles.csv.records import Records
from treecomp.datafiles.numbers import is_value
from treecomp.datafiles.options import ReadOptions, warn
from treecomp.errors import InputError, listed

Mask = NDArray[np.bool_]
LineNumbers = NDArray[np.int64]

_MOST_LISTED_LINES = 20
_COMPARED_HEADER_CHARACTERS = 100
_TOTAL = "(?i:(grand )?(totals?|sum))"
_DASHES = "-=\N{EN DASH}\N{EM DASH}"


class RowFilter:
    def __init__(
        self, name: str, layout: CsvLayout, features: set[int], labels: set[str], options: ReadOptions
    ) -> None:
        """Prepare to filter one file. `features` are the columns that the models read."""
        self.has_rows = False
        self._name = name
        self._layout = layout
        self._features = features
        self._labels = labels
        self._is_background = options.is_background
        self._multiline = options.multiline
        self._empty_rows = options.empty_rows
        if options.empty_rows is None and len(features) < layout.width:
            self._empty_rows = "skip"  # A real row would have something in its other columns.
        self._header_text = "\n"  # Equal to no line, until a header is met.
        self._header_has_words = not all(is_value(cell, labels) for cell in layout.header or ())

    def select(self, records: Records, first_line: int) -> tuple[pa.Table, LineNumbers]:
        """Return the rows among the next records, and the line of each."""
        layout = self._layout
        lines = first_line + records.offsets[:-1]
        self._check_quotes(records, lines)
        texts = records.lines.take(records.offsets[:-1])  # The first line of each record.
        fits = records.widths == layout.width
        is_title = lines < layout.table_line
        is_bare = pc.equal(pc.ascii_ltrim(texts, f'{layout.delimiter}" \t\f'), "")
        is_empty = _matches(texts, rf'^\s*("\s*")?(\s*[{layout.delimiter}]\s*("\s*")?)*$', among=is_bare)
        unquoted = pc.ascii_rtrim(texts, f'{layout.delimiter}" ')
        if records.has_quotes:
            unquoted = pc.replace_substring(unquoted, '"', "")
        is_remark = _matches(unquoted, f"^#[^{layout.delimiter}]*$", among=pc.starts_with(unquoted, "#"))
        is_comment = (is_remark | np.asarray(pc.starts_with(texts, "# "))) & (np.diff(records.offsets) == 1)

        # A blank line can be a row only in a table of one column.
        is_row = np.asarray(pc.not_equal(texts, "")) | (~is_title & (layout.width == 1))
        is_underline = np.zeros_like(is_row)
        if layout.header:
            is_row &= lines != layout.table_line
            for index in np.flatnonzero(lines == layout.table_line):
                self._header_text = unquoted[index].as_py().lstrip("# ")
            for index in np.flatnonzero(lines == layout.table_line + 1):
                is_underline[index] = self._is_underline(unquoted[index].as_py())
        equals_header = np.asarray(pc.equal(pc.ascii_ltrim(unquoted, "# "), self._header_text))
        for reason, applies in {
            "a title above the table": is_title,
            "empty": is_empty & (~fits | (self._empty_rows == "skip")),
            "an underline of the header": is_underline,
            "a comment": is_comment & ~fits,
            "a repeat of the header": equals_header & self._header_has_words,
        }.items():
            self._report(lines[is_row & applies], f"left out as {reason}.")
            is_row &= ~applies
        if self._empty_rows is None and (empty_lines := lines[is_row & is_empty].tolist()):
            raise InputError(
                f"{self._name}, line {empty_lines[0]}: this empty row could be a gap, or a row of missing "
                "values. Say which: --empty-rows skip or --empty-rows score."
            )
        if misfits := np.flatnonzero(is_row & ~fits).tolist():
            raise InputError(
                f"{self._name}, line {lines[misfits[0]]}: the table has {layout.width} columns, but the row "
                f"has {records.widths[misfits[0]]}. Give it a cell for each column and quote values that "
                "hold the delimiter, or remove it if it is not data."
            )

        rows = records.table.filter(is_row[fits])
        self._report_doubts(rows, lines[is_row], equals_header[is_row], is_remark[is_row])
        self.has_rows = self.has_rows or len(rows) > 0
        return rows, lines[is_row]

    def doubtful_line(self) -> str:
        """Return a pattern for the start of any line below the first row that `select` could report.

        It may match other lines too. Other widths, and cells of several lines, are for Arrow to show.
        """
        delimiter = self._layout.delimiter
        empty = rf'[\s"{delimiter}]*\n'
        comment = '[" ]*#'
        total = rf'[" ]*{_TOTAL}[:" ]*[\n{delimiter}]'
        header_start = self._header_text[:_COMPARED_HEADER_CHARACTERS]
        header = "".join(f'[" ]*{re.escape(character)}' for character in header_start)
        return f"(?:{empty}|{comment}|{total}|{header})"

    def _report(self, lines: LineNumbers, message: str) -> None:
        if listing := listed(lines, str, most=_MOST_LISTED_LINES):
            warn(f"{self._name}, {'line' if len(lines) == 1 else 'lines'} {listing}: {message}")

    def _is_underline(self, text: str) -> bool:
        """Return whether a line underlines the header. A dash or two can also be a missing value."""
        has_only_dashes = bool(text) and not text.strip(f"{_DASHES}+ {self._layout.delimiter}")
        return has_only_dashes and (self._empty_rows == "skip" or "---" in text or "=" in text)

    def _report_doubts(self, rows: pa.Table, lines: LineNumbers, is_repeat: Mask, is_remark: Mask) -> None:
        """Report the rows that are scored, though they could be something else."""
        first_cells = rows.column(0).fill_null("")
        is_no_label = ~np.asarray(pc.is_in(first_cells, pa.array([*self._labels, "#N/A"])))
        is_units = np.zeros(len(rows), bool)
        if self._layout.header and len(rows) and not self.has_rows:
            text = "".join(rows[str(column)][0].as_py() or "" for column in self._features).strip()
            is_units[0] = bool(text) and not text.strip(f"{_DASHES} ")
        is_word = pc.greater_equal(pc.ascii_ltrim(first_cells, " "), "A")  # Digits and signs sort lower.
        is_total = _matches(first_cells, f"^ *{_TOTAL}:? *$", among=is_word)
        for resemblance, applies in {
            "a repeat of the header": is_repeat,
            "a comment": is_no_label & is_remark,
            "totals": is_no_label & is_total,
            "an underline or a line of units": is_units,
        }.items():
            if self._is_background and applies.any():
                raise InputError(
                    f"{self._name}, line {lines[applies][0]}: it looks like {resemblance}, which in a "
                    "background changes every result. Remove it, or if it is a row, give the file as Parquet."
                )
            self._report(lines[applies], f"scored, though it looks like {resemblance}. If so, remove it.")

    def _check_quotes(self, records: Records, lines: LineNumbers) -> None:
        """Refuse a stray quote, which would make one cell of all the rows up to the next quote."""
        if records.offsets[-1] == len(lines):  # Each record is one line.
            return
        delimiter = self._layout.delimiter
        is_like_a_row = pc.count_substring(records.lines, delimiter).to_numpy() >= self._layout.width - 1
        rows_above = np.append(0, is_like_a_row.cumsum())
        spans_rows = np.diff(rows_above[records.offsets]) > 1
        # Arrow lets text follow a closing quote, but no program writes a cell so.
        last_lines = records.lines.take(records.offsets[1:] - 1)
        is_closed = _matches(last_lines, rf'" *([{delimiter}]|$)', among=spans_rows)
        if unclosed := lines[spans_rows & ~is_closed].tolist():
            raise InputError(f"{self._name}, line {unclosed[0]}: a quote is not closed. Mend that row.")
        # Two stray quotes stand in two whole rows.
        spans_rows &= is_like_a_row[records.offsets[:-1]] & is_like_a_row[records.offsets[1:] - 1]
        if spans_rows.any() and not self._multiline:
            raise InputError(
                f"{self._name}, line {lines[spans_rows][0]}: a quoted cell runs on over lines that look like "
                "rows. If they are rows, remove the quotes. If they are one cell, pass --multiline."
            )


def _matches(texts: pa.Array, pattern: str, *, among: pa.Array | Mask) -> Mask:
    """Return which texts match. That is slow, so only those `among` a quicker test's hits are tried."""
    matches = np.array(among)
    matches[matches] = np.asarray(pc.match_substring_regex(texts.filter(among), pattern))
    return matches
