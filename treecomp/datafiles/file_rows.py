"""A batch of a table's rows, as `predict` takes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import pyarrow as pa

from treecomp.inputs.columns import CategoryColumn, Column
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.arrow import arrow_column, arrow_content, arrow_dtype
from treecomp.inputs.labels.coder import RefusedRow
from treecomp.inputs.labels.distinct import Factorized
from treecomp.inputs.labels.rule import NULL
from treecomp.inputs.request import Reading, Values


class FileLabels(NamedTuple):
    cells: Factorized
    where: Callable[[int], str]  # Gives the place of a row.

    def sliced(self, rows: slice) -> FileLabels:
        kept = range(len(self.cells.indices))[rows]
        return FileLabels(
            self.cells._replace(indices=self.cells.indices[rows]), lambda row: self.where(kept[row])
        )


class FileRows(FrameRows):
    def __init__(self, table: pa.Table, labels: Mapping[str, FileLabels]) -> None:
        """Wrap a table. `labels` has the cells of some columns, for the models that read labels there."""
        self._table = table
        self._labels = labels
        self.dtypes = tuple(map(arrow_dtype, table.schema.types))  # As pandas would read them.
        names = tuple(table.column_names)

        def open_column(position: int) -> Column:
            name = names[position]
            stored = arrow_column(name, table.column(position), NULL)
            return _LabelColumn(stored, labels[name]) if name in labels else stored

        contents = tuple(map(arrow_content, table.schema.types))
        super().__init__(len(table), names, contents, lambda positions: map(open_column, positions))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> FileRows:
        return FileRows(
            self._table[rows], {name: column.sliced(rows) for name, column in self._labels.items()}
        )


class _LabelColumn(CategoryColumn):
    """Some models may take the same column for plain numbers."""

    def __init__(self, stored: Column, labels: FileLabels) -> None:
        super().__init__(stored.name, *labels.cells)
        self._stored = stored
        self._where = labels.where

    def numbers(self, start: int, stop: int, reading: Reading) -> Values:
        return self._stored.numbers(start, stop, reading)

    def describe(self, row: int, refusal: RefusedRow) -> str:
        return f"{self._where(row)}: it holds {refusal}"
