"""CSV and TSV, a few megabytes of whole lines at a time."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treecomp.datafiles.ahead import map_ahead
from treecomp.datafiles.csv.clean import Conversion, parse_clean
from treecomp.datafiles.csv.layout import find_layout
from treecomp.datafiles.csv.records import has_padding, parse_table, strip_padding
from treecomp.datafiles.csv.rows import LineNumbers, RowFilter
from treecomp.datafiles.decoding import LONGEST_RECORD, TextChunk, read_chunks
from treecomp.datafiles.selection import Cells, ColumnSelector
from treecomp.datafiles.source import DataFile
from treecomp.errors import InputError


class DelimitedReader:
    def __init__(self, file: DataFile, selector: ColumnSelector) -> None:
        options = selector.options
        label_lists = [labels or () for schema in selector.schemas for labels in schema.category_labels or ()]
        labels = {str(label) for label_list in label_lists for label in label_list}
        hides_labels = any(schema.hashed_features for schema in selector.schemas)
        self._has_padded_labels = hides_labels or any(label.startswith(" ") for label in labels)
        self._has_empty_label = hides_labels or "" in labels
        labels = {label.strip() for label in labels}

        chunks = read_chunks(file, options.encoding)
        first_chunk = next(chunks, TextChunk(b"", 0))
        layout = find_layout(file.name, first_chunk.data.decode(), selector.schemas, labels, options)
        self._selection = selector.select(file, layout.header, layout.width, line=layout.table_line)
        features = set(self._selection.inputs.values()).intersection(self._selection.columns)
        self._row_filter = RowFilter(file.name, layout, features, labels, options)
        self._file = file
        self._quotes_empty_text = first_chunk.data.startswith(b'"')  # As the writers do that quote all text.
        self._layout = layout
        self._chunks = chain([first_chunk], chunks)
        self._n_jobs = options.n_jobs
        self._line = 1  # The first that is not read yet.
        self._unfinished = ""  # The start of a record whose quote closes in a later chunk.

    def read(self, get_conversion: Callable[[], Conversion]) -> Iterator[Cells]:
        """Yield at least one batch. The cells are text, except as `get_conversion` allows."""
        # The first rows are read carefully, since they show how to convert each column.
        for chunk in self._chunks:
            cells = self._read_carefully(chunk)
            if len(cells.row_numbers):
                yield cells
                break

        jobs = ((chunk, get_conversion()) for chunk in self._chunks)
        for chunk, columns in map_ahead(self._parse_clean, jobs, self._n_jobs):
            if columns is None or self._unfinished:
                cells = self._read_carefully(chunk)
            else:
                cells = self._cells(columns, np.arange(self._line, self._line + chunk.line_count))
                self._line += chunk.line_count
            if len(cells.row_numbers):
                yield cells

        if self._unfinished:
            raise self._open_quote_error()
        if not self._row_filter.has_rows:
            yield cells

    def _parse_clean(self, job: tuple[TextChunk, Conversion]) -> tuple[TextChunk, dict[int, pa.Array] | None]:
        """Return the chunk, and its columns if it is clean. This runs in other threads."""
        chunk, conversion = job
        data = chunk.data
        if self._has_empty_label and b'""' in data:
            return chunk, None
        if has_padding(data, self._layout.delimiter):
            data = self._strip_padding(data.decode()).encode()
        stripped = TextChunk(data, chunk.line_count)
        doubtful_line = self._row_filter.doubtful_line()
        return chunk, parse_clean(stripped, self._layout, self._selection.columns, doubtful_line, conversion)

    def _read_carefully(self, chunk: TextChunk) -> Cells:
        text = self._strip_padding(self._unfinished + chunk.data.decode())
        layout = self._layout
        records = parse_table(
            text,
            layout.delimiter,
            layout.width,
            self._selection.columns,
            keeps_empty_text=self._has_empty_label,
        )
        rows, line_numbers = self._row_filter.select(records, self._line)
        self._line += records.offsets[-1]
        self._unfinished = "\n".join(records.lines[records.offsets[-1] :].to_pylist())
        if len(self._unfinished) > LONGEST_RECORD:
            raise self._open_quote_error()
        columns = {column: rows[str(column)].combine_chunks() for column in self._selection.columns}
        if self._has_empty_label and not self._quotes_empty_text:
            self._quotes_empty_text = any(pc.index(cells, "").as_py() >= 0 for cells in columns.values())
        return self._cells(columns, line_numbers)

    def _strip_padding(self, text: str) -> str:
        return strip_padding(text, self._layout.delimiter, before_quotes_only=self._has_padded_labels)

    def _cells(self, columns: dict[int, pa.Array], line_numbers: LineNumbers) -> Cells:
        progress = self._file.progress()
        return Cells(
            self._selection,
            columns,
            line_numbers,
            progress,
            row_unit="line",
            delimiter=self._layout.delimiter,
            null_may_be_text=not self._quotes_empty_text,
        )

    def _open_quote_error(self) -> InputError:
        return InputError(f"{self._file.name}, line {self._line}: a quote is not closed. Mend that row.")
