"""What a format's reader hands on: columns as the file holds them, and where each row came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from treecomp.errors import InputError


@dataclass(frozen=True, slots=True)
class Cells:
    count: int
    columns: dict[int, pa.Array]  # By place in the file.
    where: Callable[[int], str]  # A row's place for people: "rows.csv, line 7".
    progress: float | None


class CellError(Exception):
    """A value cannot be read. Whoever knows its file and column reports it."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row

    def located(self, cells: Cells, column: str) -> InputError:
        return InputError(f"{cells.where(self.row)}, {column}: {self}")
