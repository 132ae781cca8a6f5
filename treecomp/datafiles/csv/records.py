"""Have Arrow parse CSV text, and keep track of the line on which each record starts.

A record is one line, or several if a quoted cell holds line breaks. It may turn out to be a row of data,
a header, a title or a comment. Its width is its number of cells.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray


class Records(NamedTuple):
    """The records of some whole lines, up to any whose quote is still open."""

    table: pa.Table  # The records of the expected width, as text. An empty cell is null.
    widths: NDArray[np.int64]  # Of every record. A blank line has the expected width.
    lines: pa.Array
    offsets: NDArray[np.int64]  # Record i is lines[offsets[i] : offsets[i + 1]].
    has_quotes: bool


def parse_table(
    text: str, delimiter: str, width: int, columns: Sequence[int], *, keeps_empty_text: bool = False
) -> Records:
    """Return records with at least those columns and the first. Blank cells past the width are dropped.

    With `keeps_empty_text`, a cell of just two quotes is text, and not null.
    """
    # With quotes, any column can hold line breaks, which must be counted.
    columns = () if '"' in text else sorted({0, *columns})
    records = _parse(text, delimiter, width, columns, keeps_empty_text)
    if not (records.widths > width).any():
        return records
    lines = text.split("\n")
    for index in np.flatnonzero(records.widths > width):
        last_line = records.offsets[index + 1] - 1
        shortened, *extra_cells = lines[last_line].rsplit(delimiter, records.widths[index] - width)
        if all(cell.strip() in ("", '""') for cell in extra_cells):
            lines[last_line] = shortened
    return _parse("\n".join(lines), delimiter, width, columns, keeps_empty_text)


def _parse(
    text: str, delimiter: str, width: int, columns: Sequence[int] = (), keeps_empty_text: bool = False
) -> Records:
    misfits: list[pyarrow.csv.InvalidRow] = []

    def skip(record: pyarrow.csv.InvalidRow) -> str:
        misfits.append(record)
        return "skip"

    converting = pyarrow.csv.ConvertOptions(
        include_columns=list(map(str, columns)),
        column_types=dict.fromkeys(map(str, range(width)), pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=not keeps_empty_text,
    )
    # The last record is dropped. It is this added blank line, or the one whose open quote swallows it.
    table = read_table(f"{text}\n".encode(), delimiter, width, converting, invalid_row_handler=skip)
    widths = np.full(len(table) + len(misfits), width)
    line_counts = np.ones_like(widths)
    for record in misfits:
        widths[record.number - 1] = record.actual_columns
        line_counts[record.number - 1] += record.text.count("\n")
    lines = pc.split_pattern(text, "\n").values
    if len(widths) < len(lines):
        joined_cells = pc.binary_join_element_wise(*table.columns, "", null_handling="replace")
        line_counts[widths == width] += pc.count_substring(joined_cells, "\n").to_numpy()
    offsets = np.cumsum(line_counts) - line_counts
    return Records(table[: np.count_nonzero(widths[:-1] == width)], widths[:-1], lines, offsets, '"' in text)


def read_table(
    data: bytes, delimiter: str, width: int, converting: pyarrow.csv.ConvertOptions, **parsing: object
) -> pa.Table:
    """Parse every record, blank ones too. The columns are named by their indices."""
    names = [str(column) for column in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        # With threads, Arrow does not number the records of another width.
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, **parsing
        ),
        converting,
    )


def cells_by_line(text: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of a few records of any widths, by their first line. Blank lines are left out."""
    text = strip_padding(text, delimiter)
    cells = {}
    for width in set(_parse(text, delimiter, 1).widths.tolist()):
        records = _parse(text, delimiter, width)
        rows = zip(*records.table.to_pydict().values(), strict=True)
        for offset, row in zip(records.offsets[:-1][records.widths == width].tolist(), rows, strict=True):
            if records.lines[offset].as_py():
                cells[offset + 1] = [cell or "" for cell in row]
    return dict(sorted(cells.items()))


def has_padding(data: bytes, delimiter: str) -> bool:
    """Return whether a space starts a line or follows a delimiter."""
    if b" " not in data:
        return False
    # Python's search for two characters is slow where the first is common.
    codes = np.frombuffer(data, np.uint8)
    before_spaces = codes[np.flatnonzero(codes[1:] == ord(" "))].tobytes()
    return data.startswith(b" ") or b"\n" in before_spaces or delimiter.encode() in before_spaces


def strip_padding(text: str, delimiter: str, *, before_quotes_only: bool = False) -> str:
    """Remove the spaces that start a cell, for which Arrow has no option.

    It would take two spaces for two delimiters, and a quote after a space for text.
    """
    if not has_padding(text.encode(), delimiter):
        return text
    # A quoted cell is matched whole and put back, so that the spaces in it stay.
    pattern = ' *((?:"[^"]*"?)+)' if before_quotes_only and delimiter != " " else ' *((?:"[^"]*"?)+)| +'
    return re.sub(f"(?<![^{delimiter}\n])(?:{pattern})", r"\1", text)
