"""Choose the delimiter, the header and the first row of data, from the first lines of a text file."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from treecomp.datafiles.csv.records import cells_by_line
from treecomp.datafiles.numbers import is_value, looks_numeric
from treecomp.datafiles.options import ReadOptions
from treecomp.datafiles.selection import folded, wanted_names
from treecomp.datafiles.source import EmptyFileError
from treecomp.errors import InputError
from treecomp.forest import Schema

Sample = dict[int, list[str]]  # The cells of the first records, by line number.

_DELIMITERS = "\t;|, "  # In order of preference. The comma comes late, since it is also a decimal mark.
_MOST_DOUBTFUL_NUMBERS = 5  # A row is unlikely to hold more by chance.
_EXCEL_HINT = re.compile(r"sep=.\n")  # A first line that names the delimiter.
_FIRST_LINES = re.compile(r"(?:[\s,;|]*.*\n){,60}")  # Empty lines do not count.


@dataclass(frozen=True, slots=True)
class CsvLayout:
    delimiter: str
    width: int
    header: list[str] | None
    table_line: int  # Of the header, or else of the first row. The lines above it are titles.


def find_layout(
    name: str, text: str, schemas: Sequence[Schema], labels: set[str], options: ReadOptions
) -> CsvLayout:
    text = next(_FIRST_LINES.finditer(text)).group()
    if not text.strip(" \n"):
        raise EmptyFileError(f"{name} is empty. Give a file with a header or with rows.")
    samples = {delimiter: cells_by_line(text, delimiter) for delimiter in _DELIMITERS}
    if not any(samples.values()):
        raise InputError(f"{name}: a quote in its first line is not closed. Mend that line.")
    extra_counts = (0, len(options.keep), len({*options.keep, options.route} - {None}))
    expected_widths = {schema.feature_count + extra for schema in schemas for extra in extra_counts}
    delimiter, width = _delimiter_and_width(samples, expected_widths)
    layout = CsvLayout(delimiter, width, None, 2 if _EXCEL_HINT.match(text) else 1)
    if options.header is False:
        return layout
    named_layout = _find_by_names(samples, wanted_names(schemas), labels)
    has_labels = any(schema.has_labels for schema in schemas)  # A model may have some and list none.
    layout = named_layout or _find_by_content(
        samples[delimiter], layout, labels, has_labels=has_labels, has_header=bool(options.header)
    )
    # With another width the line could be no row, and --keep needs the header's names.
    could_be_row = layout.width in {schema.feature_count for schema in schemas} and not options.keep
    if layout.header and could_be_row and not options.header:
        sample = samples[layout.delimiter]
        # In a table with no numbers, a header looks like a row of labels that training did not see.
        has_numbers = any(
            looks_numeric(cell) for row in sample.values() for cell in row if cell not in labels
        )
        could_be_labels = set(layout.header) <= labels if named_layout else has_labels and not has_numbers
        if could_be_labels or _could_be_numbers(layout, sample, labels):
            raise InputError(
                f"{name}, line {layout.table_line}: this could be a header or a row. "
                "Say which: --header or --no-header."
            )
    return layout


def _could_be_numbers(layout: CsvLayout, sample: Sample, labels: set[str]) -> bool:
    """Return whether the header numbers its columns, and nothing shows that it is no row."""
    values = [cell for cell in _filled(layout.header or ()) if is_value(cell, labels)]
    next_row = sample.get(layout.table_line + 1, ())
    has_fractions_below = any("." in cell or "," in cell for cell in next_row)
    return _is_numbering(values) and not (len(values) > _MOST_DOUBTFUL_NUMBERS and has_fractions_below)


def _is_numbering(cells: Sequence[str]) -> bool:
    """Return whether they are 0, 1, 2 and so on in some order, as pandas names an array's columns."""
    return len(cells) > 1 and set(cells) == set(map(str, range(len(cells))))


def _delimiter_and_width(samples: dict[str, Sample], expected_widths: set[int]) -> tuple[str, int]:
    """Prefer a delimiter that gives an expected number of columns, and then any that splits the lines."""
    widths = {}
    for delimiter, sample in samples.items():
        rows = [cells for cells in sample.values() if _filled(cells) and not cells[0].startswith("#")]
        rows = rows or list(sample.values())
        # Reversed, so that on a tie the rows win over the titles above them.
        width = statistics.mode([len(cells) for cells in reversed(rows)] or [1])
        if width == 1:
            continue
        rows = [cells for cells in rows if len(cells) == width]
        while width > 1 and width not in expected_widths and not any(row[width - 1].strip() for row in rows):
            width -= 1  # Every line ends with a delimiter.
        if width > 1 and width in expected_widths and delimiter != " ":
            return delimiter, width
        widths[delimiter] = width
    return next(iter(widths.items()), (",", 1))


def _find_by_names(samples: dict[str, Sample], names: Sequence[str], labels: set[str]) -> CsvLayout | None:
    """Take for the header the first line that names most of the models' columns."""
    wanted = {folded(name) for name in names}
    best = None
    most_found = 0
    for delimiter, sample in samples.items():
        for line, cells in sample.items():
            layout = _with_header(cells, delimiter, line)
            found = {folded(cell): cell for cell in layout.header or () if folded(cell) in wanted}
            if len(found) == len(wanted):
                return layout if wanted else None
            # A title can have a name among its words, and a row can hold a value that is also a name.
            is_telling = delimiter != " " and not all(is_value(cell, labels) for cell in found.values())
            if is_telling and len(found) > most_found:
                best = layout
                most_found = len(found)
    return best


def _find_by_content(
    sample: Sample, plain: CsvLayout, labels: set[str], *, has_labels: bool, has_header: bool
) -> CsvLayout:
    """Go down past the titles to the header or the first row. `plain` is the layout if there are neither."""
    lines = [line for line, cells in sample.items() if _filled(cells) and line >= plain.table_line]
    table_line = plain.table_line
    for line, next_line in pairwise([*lines, max(sample, default=0) + 1]):
        filled = _filled(sample[line])
        values = [cell for cell in filled if is_value(cell, labels)]
        # A header names every column, but pandas leaves the name of its index empty.
        is_wide = len(filled) >= max(plain.width - 1, min(plain.width, 2))
        # A word could be a label that training did not see, unless there is a number under it.
        pairs = zip(sample[line], sample.get(next_line, ()), strict=False)
        under_words = {below for cell, below in pairs if not is_value(cell, labels)} - labels
        could_be_row = (
            has_labels and len(sample[line]) >= plain.width and not any(map(looks_numeric, under_words))
        )
        has_gaps = "" in sample[line][1 : plain.width]
        has_only_names = (_is_numbering(values) and not has_gaps) or not (
            values or (could_be_row and has_gaps)
        )
        if is_wide and (has_header or has_only_names):
            return _with_header(sample[line], plain.delimiter, line)
        if is_wide or (not has_header and 2 * len(values) > len(filled)):
            break  # Too much data for a title.
        if not could_be_row or (not values and next_line > line + 1):  # Words above an empty line.
            table_line = next_line
    return CsvLayout(plain.delimiter, plain.width, None, table_line)


def _with_header(cells: list[str], delimiter: str, line: int) -> CsvLayout:
    header = [cells[0].removeprefix("# "), *cells[1:]]  # numpy.savetxt writes its header as a comment.
    if header[0] == "#" and delimiter == " ":
        del header[0]
    while len(header) > 1 and not header[-1].strip():
        header.pop()
    return CsvLayout(delimiter, len(header), header, line)


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
