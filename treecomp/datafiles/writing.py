"""Write results as CSV, TSV, Parquet or npy. A file appears only once it is whole."""

import gzip
import io
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy
from numpy.typing import NDArray

from treecomp.artifact.atomic import atomic_write
from treecomp.datafiles.ahead import map_ahead
from treecomp.datafiles.common_types import with_common_types
from treecomp.datafiles.numbers import characters_of
from treecomp.errors import FileError, InputError
from treecomp.inputs.content import Kind
from treecomp.inputs.kinds.arrow import arrow_content

_ROW_GROUP_BYTES = 1 << 25
_UNSUPPORTED = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".npz", ".zip", ".tcm")
_STARTS_A_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_IS_A_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*$"


class Results(NamedTuple):
    values: NDArray[Any]  # In the shape that the model returns.
    names: list[str]  # Of a row's values, flattened.
    kept: dict[str, pa.Array]

    def table(self) -> pa.Table:
        if clashes := self.kept.keys() & set(self.names):
            raise InputError(
                f"The output has its own column {min(clashes)!r}, and a kept column has that name too. "
                "Rename the results with --prefix, such as --prefix new_."
            )
        columns = np.ascontiguousarray(self.values.reshape(len(self.values), len(self.names)).T)
        return pa.Table.from_arrays([*self.kept.values(), *columns], [*self.kept, *self.names])


def write_results(
    results: Iterable[Results], path: Path | None, *, types_can_vary: bool = False, n_jobs: int | None = None
) -> None:
    """Write the results in the format of the path's suffix, or with no path as CSV to standard output.

    `types_can_vary` says that a kept column may have another type in a later batch.
    """
    if path is None:
        try:
            _write_text(results, sys.stdout.buffer, ",", n_jobs)
            sys.stdout.buffer.flush()
        except OSError as error:
            if isinstance(error, BrokenPipeError | FileError):
                raise
            raise FileError(f"Cannot write to standard output: {error.strerror}.") from error
        return
    is_compressed = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if is_compressed else path).suffix.lower()
    if suffix in _UNSUPPORTED or (is_compressed and suffix == ".npy"):
        raise InputError(
            f"Cannot write {path} in that format. End its name with .csv, .tsv, .parquet or .npy."
        )
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(atomic_write(path))
        if is_compressed:
            file = stack.enter_context(io.BufferedWriter(gzip.GzipFile("", "wb", 1, file)))
        if suffix in (".parquet", ".pq"):
            tables: Iterable[pa.Table] = (batch.table() for batch in results)
            if types_can_vary:
                # Beside the output, since the system's temporary folder may be held in memory.
                scratch = stack.enter_context(tempfile.TemporaryFile(prefix=".", dir=path.parent))
                tables = with_common_types(tables, scratch)
            _write_parquet(tables, file)
        elif suffix == ".npy":
            _write_npy(results, file)
        else:
            _write_text(results, file, "\t" if suffix in (".tsv", ".tab") else ",", n_jobs)


def _write_text(results: Iterable[Results], file: IO[bytes], delimiter: str, n_jobs: int | None) -> None:
    tables = (batch.table() for batch in results)
    for index, (names, lines) in enumerate(map_ahead(partial(_as_text, delimiter=delimiter), tables, n_jobs)):
        if index == 0:
            header = _as_cells("header", pa.array(names), delimiter)
            file.write(f"{delimiter.join(header.to_pylist())}\n".encode())
        if lines is not None:
            file.write(lines)
            file.write(b"\n")


def _as_text(table: pa.Table, delimiter: str) -> tuple[list[str], pa.Buffer | None]:
    """Return the names, and the lines without the last newline. Arrow's writer would quote all text."""
    if not len(table):
        return table.column_names, None
    columns = zip(table.column_names, table.columns, strict=True)
    cells = [_as_cells(name, column.combine_chunks(), delimiter) for name, column in columns]
    lines = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
    return table.column_names, text.as_buffer()


def _as_cells(name: str, column: pa.Array, delimiter: str) -> pa.Array:
    try:
        text = column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"The kept column {name!r} is {column.type}, which has no form as text. Write Parquet instead."
        ) from None
    if arrow_content(column.type) in (Kind.NUMBER, Kind.WIDE_NUMBER, Kind.BOOLEAN):
        return text
    # Regular expressions are slow, so each is tried only on a column that has one of its characters.
    characters = characters_of(text)
    if any(character in characters for character in b"-+=@\t\r"):
        # A spreadsheet would run such a cell; after an apostrophe it is text.
        is_formula = pc.and_not(
            pc.match_substring_regex(text, _STARTS_A_FORMULA), pc.match_substring_regex(text, _IS_A_NUMBER)
        )
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    # Semicolons and tabs too: a spreadsheet may split on them whatever the delimiter.
    need_quotes = f'"\r\n\t;{delimiter}'
    if any(character in characters for character in need_quotes.encode()):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f"[{need_quotes}]"), quoted, text)
    return text


def _write_parquet(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    import pyarrow.parquet

    with ExitStack() as stack:
        writer = None
        for group in _row_groups(tables):
            try:
                writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(file, group.schema))
            except pa.ArrowNotImplementedError as error:
                raise InputError(f"Parquet cannot hold a kept column ({error}). Keep only others.") from None
            writer.write_table(group)


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group = []
    size = 0
    for table in tables:
        group.append(table)
        size += table.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group = []
            size = 0
    if group:
        yield pa.concat_tables(group)


def _write_npy(results: Iterable[Results], file: IO[bytes]) -> None:
    count = 0
    header: dict[str, Any] = {}
    for batch in results:
        if batch.kept:
            raise InputError("An npy file holds only numbers. To keep columns, write CSV, TSV or Parquet.")
        is_first = not header
        count += len(batch.values)
        shape = (count, *batch.values.shape[1:])
        header = {"descr": batch.values.dtype.str, "fortran_order": False, "shape": shape}
        if is_first:
            npy.write_array_header_1_0(file, header)
        file.write(batch.values.tobytes())
    file.seek(0)
    npy.write_array_header_1_0(file, header)  # NumPy pads a header so that the row count can grow in place.
