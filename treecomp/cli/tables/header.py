"""Find the delimiter, the header and the first row of data in the start of a text file."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from treecomp.cli.tables.choice import folded, wanted_names
from treecomp.cli.tables.numbers import MISSING, looks_numeric
from treecomp.cli.tables.options import ReadOptions, warn
from treecomp.errors import InputError
from treecomp.schema import Label, Schema

_DELIMITERS = "\t;|, "  # The comma comes late, since it is also a decimal mark.
_SAMPLED_RECORDS = 60


class Record(NamedTuple):
    line: int  # Where it starts.
    next_line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


@dataclass(frozen=True, slots=True)
class Shape:
    delimiter: str
    width: int
    header: Record | None
    first_line: int  # Of the data.


def records(text: str, delimiter: str, first_line: int = 1) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for cells in reader:
        yield Record(line, first_line + reader.line_num, cells)
        line = first_line + reader.line_num


def is_comment(record: Record) -> bool:
    filled = record.filled
    return len(filled) == 1 and filled[0].startswith("#") and filled[0].lower() not in MISSING


def find_shape(name: str, text: str, schemas: Sequence[Schema], options: ReadOptions) -> Shape:
    samples = {delimiter: _sample(text, delimiter) for delimiter in _DELIMITERS}
    if not samples[","]:
        raise InputError(f"{name} is empty. Give a file with a header or with rows.")
    if options.header is not False and (shape := _by_names(samples, wanted_names(schemas))):
        return shape

    expected = {schema.feature_count for schema in schemas}
    widths = {delimiter: _usual_width(sample, expected) for delimiter, sample in samples.items()}
    fitting = (delimiter for delimiter in _DELIMITERS[:-1] if widths[delimiter] in expected - {1})
    splitting = (delimiter for delimiter in _DELIMITERS if widths[delimiter] > 1)
    delimiter = next(fitting, None) or next(splitting, ",")
    labels = {label for schema in schemas for own in schema.category_labels or () for label in own or ()}
    return _by_content(name, samples[delimiter], delimiter, widths[delimiter], labels, options.header)


def _by_content(
    name: str, sample: list[Record], delimiter: str, width: int, labels: set[Label], has_header: bool | None
) -> Shape:
    """Go down past the titles to the first line that is a header or a row."""
    fewest = max(width - 1, min(width, 2))  # pandas leaves the name of its index empty.
    for at, record in enumerate(sample):
        filled = record.filled
        is_wide = len(filled) >= fewest
        values = [cell for cell in filled if looks_numeric(cell) or cell.lower() in MISSING or cell in labels]
        if not is_wide and (has_header or 2 * len(values) <= len(filled)):
            continue
        if has_header is None and len(values) > 1 and values == [str(place) for place in range(len(values))]:
            warn(f"{name}, line {record.line} is taken for a header. If it is a row, pass --no-header.")
            return _headed(delimiter, record)
        if has_header or (has_header is None and not values):
            return _headed(delimiter, record)
        return Shape(delimiter, width, None, record.line if at else 1)
    return Shape(delimiter, width, None, 1)


def _sample(text: str, delimiter: str) -> list[Record]:
    sample: list[Record] = []
    with suppress(csv.Error):  # With the wrong delimiter, anything can happen.
        sample += islice((record for record in records(text, delimiter) if record.filled), _SAMPLED_RECORDS)
    return sample


def _by_names(samples: dict[str, list[Record]], wanted: list[str]) -> Shape | None:
    """Take for the header the line that names most of the models' columns."""
    names = {folded(name) for name in wanted}
    best, most = None, 0
    for delimiter, sample in samples.items():
        for record in sample:
            shape = _headed(delimiter, record)
            assert shape.header is not None
            found = names & {folded(cell) for cell in shape.header.cells}
            # Data can equal some numeric names, and a title can have a name among its words.
            is_weak = delimiter == " " or all(map(looks_numeric, found))
            if len(found) > most and (found == names or not is_weak):
                best, most = shape, len(found)
                if found == names:
                    return best
    return best


def _headed(delimiter: str, header: Record) -> Shape:
    cells = list(header.cells)
    if cells[0].startswith("# "):  # numpy.savetxt writes its header as a comment.
        cells[0] = cells[0][2:]
    elif cells[0] == "#" and delimiter == " ":
        del cells[0]
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return Shape(delimiter, len(cells), header._replace(cells=cells), header.next_line)


def _usual_width(sample: list[Record], expected: set[int]) -> int:
    widths = Counter(len(record.cells) for record in reversed(sample) if not is_comment(record))
    width = widths.most_common(1)[0][0] if widths else 1
    rows = [record.cells for record in sample if len(record.cells) == width]
    ends_with_delimiter = width > 1 and width not in expected and not any(cells[-1].strip() for cells in rows)
    return width - ends_with_delimiter
