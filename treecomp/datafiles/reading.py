"""The stages from the files of a data set to batches of rows."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from treecomp.datafiles.columnar import read_columnar
from treecomp.datafiles.csv.delimited import DelimitedReader
from treecomp.datafiles.features import FeatureReader
from treecomp.datafiles.json_lines import JsonReader
from treecomp.datafiles.npy import read_npy, split_keys
from treecomp.datafiles.numbers import NumberReader
from treecomp.datafiles.options import ReadOptions
from treecomp.datafiles.parts import DataPart
from treecomp.datafiles.routes import RouteReader
from treecomp.datafiles.selection import Cells, ColumnSelector
from treecomp.datafiles.source import DataFile, EmptyFileError, Format, open_data_file
from treecomp.errors import InputError
from treecomp.forest import Array, Forest, Schema


class Batch(NamedTuple):
    rows: Any  # `FileRows` or an array.
    kept: dict[str, pa.Array]
    progress: float | None  # The fraction of the data that has been read, if its size is known.
    file_name: str
    keys: Array | None = None  # With --route: the name of each row's member, or None if it gets NaN.


def read_parts(
    parts: Sequence[DataPart],
    schemas: Sequence[Schema],
    options: ReadOptions,
    routes: RouteReader | None = None,
    forests: Sequence[Forest] = (),
) -> Generator[Batch, None, None]:
    """Yield the rows of all the files, in order. There is always at least one batch.

    `routes` reads the column `options.route`. `forests` are those of the models that hash their labels.
    """
    reader = _DataSetReader(parts, ColumnSelector(schemas, options), routes, forests)
    has_batches = False
    for index, part in enumerate(parts):
        for batch in reader.read(part):
            has_batches = True
            yield batch._replace(progress=batch.progress and (index + batch.progress) / len(parts))
    if not has_batches:
        yield reader.empty_batch()


class _DataSetReader:
    def __init__(
        self,
        parts: Sequence[DataPart],
        selector: ColumnSelector,
        routes: RouteReader | None,
        forests: Sequence[Forest],
    ) -> None:
        self._routes = routes
        self._options = selector.options
        self._selector = selector
        self._features = FeatureReader(selector.schemas, selector.options, forests)
        self._json = JsonReader(parts, self._selector)
        self._first_in_folder: dict[str, tuple[str, Format]] = {}
        self._no_rows: Cells | None = None  # Of a file that has only columns.
        self._no_columns: EmptyFileError | None = None

    def read(self, part: DataPart) -> Iterator[Batch]:
        """Yield a file's batches. A table with no rows gives none, so that its types do not matter."""
        try:
            with open_data_file(part) as file:
                self._check_format(part, file)
                yield from self._read_npy(file) if file.format is Format.NPY else self._read_table(file)
        except EmptyFileError as error:
            self._no_columns = self._no_columns or error

    def empty_batch(self) -> Batch:
        """Return a batch that gives the output its header, for when no file had rows."""
        if self._no_rows is None:
            raise InputError(str(self._no_columns))
        self._features.start_file(self._no_rows)
        return self._batch(self._no_rows)

    def _check_format(self, part: DataPart, file: DataFile) -> None:
        """Refuse a file of another format than its folder's first. It may be a stray, such as scores."""
        if part.folder is None or not file.head:
            return
        first_name, first_format = self._first_in_folder.setdefault(part.folder, (file.name, file.format))
        if file.format is not first_format:
            raise InputError(
                f"{file.name} is not a {first_format.value} file, as {first_name} is. Move what is not data "
                "out of the folder, or choose the files with a glob."
            )

    def _read_npy(self, file: DataFile) -> Iterator[Batch]:
        if self._options.keep or self._options.keep_all:
            raise InputError(f"{file.name} is an npy file, so no columns can be kept. Give CSV or Parquet.")
        first_row = 1

        def where(row: int) -> str:
            return f"{file.name}, row {first_row + row}"

        for rows, progress in read_npy(file):
            if self._routes is None or self._options.route is None:
                yield Batch(rows, {}, progress, file.name)
                continue
            features, cells = split_keys(file, rows, self._options.route, self._selector.schemas)
            keys = self._routes.read(
                pa.array(cells.tolist()), {}, where, NumberReader("."), has_lost_type=False
            )
            yield Batch(features, {}, progress, file.name, keys)
            first_row += len(rows)

    def _read_table(self, file: DataFile) -> Iterator[Batch]:
        is_first = True
        for stored_cells in self._read_cells(file):
            cells = stored_cells.with_partitions()
            if not len(cells.row_numbers):
                self._no_rows = self._no_rows or cells
                continue
            if is_first:
                self._features.start_file(cells)
                is_first = False
            yield self._batch(cells)

    def _read_cells(self, file: DataFile) -> Iterator[Cells]:
        if file.format is Format.DELIMITED:
            return DelimitedReader(file, self._selector).read(self._features.conversion)
        if file.format is Format.JSON_LINES:
            return self._json.read(file)
        return read_columnar(file, self._selector)

    def _batch(self, cells: Cells) -> Batch:
        kept = {kept_name: cells.columns[column] for kept_name, column in cells.selection.kept.items()}
        keys = self._read_keys(cells)
        return Batch(self._features.read(cells), kept, cells.progress, cells.selection.file_name, keys)

    def _read_keys(self, cells: Cells) -> Array | None:
        column = cells.selection.key
        if self._routes is None or column is None:
            return None
        misfits = self._features.misfits
        where = cells.where(column)
        numbers = self._features.number_reader(cells, column)
        keys = self._routes.read(
            cells.columns[column], misfits, where, numbers, has_lost_type=cells.has_lost_type(column)
        )
        if not cells.selection.inputs:  # The rows all get NaN, but this is likelier to be the wrong file.
            raise InputError(f"{cells.selection.file_name}: no member can read it. {misfits[0]}")
        return keys
