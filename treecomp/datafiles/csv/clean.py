"""The quick way through a CSV file, for chunks in which every line is plainly a row.

Arrow converts such a clean chunk straight to numbers and dictionaries. Any doubt leaves the whole chunk to
`records` and `rows`, which give the same values, and know the line of whatever they report.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from treecomp.datafiles.csv.layout import CsvLayout
from treecomp.datafiles.csv.records import read_table
from treecomp.datafiles.decoding import TextChunk
from treecomp.datafiles.numbers import NULL_TEXTS


class Conversion(NamedTuple):
    """What Arrow may convert by itself. The other columns stay text."""

    types: dict[int, pa.DataType]
    decimal_mark: str


def parse_clean(
    chunk: TextChunk, layout: CsvLayout, columns: list[int], doubtful_line: str, conversion: Conversion
) -> dict[int, pa.Array] | None:
    """Return the columns, with a row for each line, or None if the chunk is not clean.

    `doubtful_line` is a regular expression for the start of a line that may be no row.
    """
    if _has_line_like(chunk.data, doubtful_line):
        return None
    types = {str(column): conversion.types.get(column, pa.string()) for column in columns}
    converting = pyarrow.csv.ConvertOptions(
        include_columns=list(types),
        column_types=types,
        decimal_point=conversion.decimal_mark,
        null_values=NULL_TEXTS,
        strings_can_be_null=False,  # "NA" can be a label, or a kept cell.
        check_utf8=False,  # Python has encoded it.
    )
    # A quote that is still open swallows an added blank line, which otherwise makes one more row.
    added_lines = 1 if b'"' in chunk.data else 0
    try:
        table = read_table(chunk.data + b"\n" * added_lines, layout.delimiter, layout.width, converting)
    except pa.ArrowInvalid:  # A row has another width, or a number is not plain.
        return None
    if len(table) != chunk.line_count + added_lines:
        return None
    table = table[: chunk.line_count]
    return {column: _empty_as_null(table[str(column)].chunk(0)) for column in columns}


def _has_line_like(data: bytes, line_start: str) -> bool:
    offsets = np.array([0, len(data)], np.int64)
    text = pa.LargeStringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(data))  # No copy.
    # Apart, since RE2 jumps from newline to newline only for a pattern that starts with one.
    patterns = (f"^{line_start}", f"\n{line_start}")
    return any(pc.match_substring_regex(text, pattern)[0].as_py() for pattern in patterns)


def _empty_as_null(cells: pa.Array) -> pa.Array:
    if pa.types.is_string(cells.type):
        is_empty = pc.equal(cells, "")
        return pc.if_else(is_empty, None, cells) if is_empty.true_count else cells
    if pa.types.is_dictionary(cells.type) and (index := pc.index(cells.dictionary, "").as_py()) >= 0:
        indices = pc.if_else(pc.equal(cells.indices, index), None, cells.indices)
        return pa.DictionaryArray.from_arrays(indices, cells.dictionary)
    return cells
