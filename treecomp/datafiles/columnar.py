"""Parquet and Arrow IPC, a few megabytes at a time."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO

import numpy as np
import pyarrow as pa

from treecomp.datafiles.selection import Cells, ColumnSelection, ColumnSelector
from treecomp.datafiles.source import DataFile, EmptyFileError, Format
from treecomp.errors import InputError, TreecompError

BATCH_CELLS = 1 << 20


def read_columnar(file: DataFile, selector: ColumnSelector) -> Iterator[Cells]:
    """Yield the selected columns in batches. There is always at least one, as in the other readers."""
    read = _read_parquet if file.format is Format.PARQUET else _read_ipc
    is_stream = file.format is Format.ARROW_STREAM
    try:
        # Not mapped into memory, since the pages that were read would stay resident.
        with nullcontext(file.stream) if is_stream else file.path.open("rb") as stream:
            yield from read(file, stream, selector)
    except TreecompError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{file.name} is a cut or damaged {file.format.value} file ({error}). Write it again."
        ) from error


def _read_parquet(file: DataFile, stream: IO[bytes], selector: ColumnSelector) -> Iterator[Cells]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    header = parquet.schema_arrow.names
    selection = _select(file, header, selector)
    # Arrow picks columns by name, so it must read them all if names repeat.
    columns = selection.columns if len(set(header)) == len(header) else range(len(header))
    names = [header[column] for column in columns] if len(columns) < len(header) else None
    batches = parquet.iter_batches(_batch_rows(len(columns)), columns=names, use_threads=False)
    total = parquet.metadata.num_rows
    done = 0
    for batch in batches if total else [_no_rows(parquet.schema_arrow)]:
        arrays = {column: batch.column(header[column] if names else column) for column in columns}
        row_numbers = np.arange(done, done + len(batch)) + 1
        done += len(batch)
        yield Cells(selection, arrays, row_numbers, done / max(total, 1))


def _read_ipc(file: DataFile, stream: IO[bytes], selector: ColumnSelector) -> Iterator[Cells]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    # Each batch comes with the fraction of the file that has been read.
    batches: Iterator[tuple[pa.RecordBatch, float | None]]
    if file.format is Format.ARROW_STREAM:
        reader = pa.ipc.open_stream(stream, options=options)
        batches = ((batch, file.progress()) for batch in reader)
    else:
        reader = pa.ipc.open_file(stream, options=options)
        count = reader.num_record_batches
        batches = ((reader.get_batch(index), (index + 1) / count) for index in range(count))
    selection = _select(file, reader.schema.names, selector)
    batch_rows = _batch_rows(len(selection.columns))
    done = 0
    for batch, progress in batches:
        for column in selection.columns:
            batch.column(column).validate(full=True)  # Arrow trusts the offsets and indices in a file.
        for start in range(0, len(batch), batch_rows):
            rows = batch.slice(start, batch_rows)
            yield _cells(selection, rows, done, progress)
            done += len(rows)
    if not done:
        yield _cells(selection, _no_rows(reader.schema), 0, None)
    if file.format is Format.ARROW_STREAM and file.stream.peek():
        raise InputError(
            f"{file.name} goes on after the end of its Arrow stream. Give each stream as its own file."
        )


def _cells(selection: ColumnSelection, rows: pa.RecordBatch, done: int, progress: float | None) -> Cells:
    arrays = {column: _without_views(rows.column(column)) for column in selection.columns}
    return Cells(selection, arrays, np.arange(done, done + len(rows)) + 1, progress)


def _without_views(array: pa.Array) -> pa.Array:
    """Convert string views, which polars writes and few of Arrow's functions take, to plain text."""
    if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string_view():
        return pa.DictionaryArray.from_arrays(array.indices, _without_views(array.dictionary))
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


def _select(file: DataFile, header: list[str], selector: ColumnSelector) -> ColumnSelection:
    if not header:
        raise EmptyFileError(f"{file.name} has no columns. Give a file with rows.")
    return selector.select(file, header, len(header))


def _batch_rows(column_count: int) -> int:
    return max(BATCH_CELLS // max(column_count, 1), 1)


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema.names)
