"""Copy a tile's columns to one matrix of float64, as the members read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from treecomp.forest import Array
from treecomp.inputs import Request, Rows
from treecomp.process.forks import cached_property
from treecomp.runtime.ensemble.label_tables import LabelTable
from treecomp.runtime.linked_kernel import check_status


class Stager:
    def __init__(
        self,
        stage_columns: Callable[..., int],
        requests: tuple[Request, ...],
        tables: Sequence[LabelTable] = (),
    ) -> None:
        """`stage_columns` is the kernel. There is a request for each staged column; `tables` serve some."""
        self._stage_columns = stage_columns
        self.requests = requests
        self._tables = tables

    @cached_property
    def _plain_numbers(self) -> Array:
        """Of the staged columns that no table serves."""
        served = np.concatenate([table.staged_numbers for table in self._tables])
        return np.delete(np.arange(len(self.requests)), served)

    @cached_property
    def _plain_requests(self) -> tuple[Request, ...]:
        return tuple(self.requests[number] for number in self._plain_numbers.tolist())

    def columns_read(self) -> tuple[Request, ...]:
        """What a tile takes from the input."""
        if not self._uses_tables():
            return self.requests
        return (*self._plain_requests, *(table.request for table in self._tables))

    def stage(self, rows: Rows, start: int, stop: int) -> Array:
        """Return (columns, rows)."""
        if not self._uses_tables():
            return self._stage_requests(rows, self.requests, start, stop)
        staged = np.empty((len(self.requests), stop - start))
        for table in self._tables:
            codes = table.codes(rows, start, stop)
            if codes is None:
                return self._stage_requests(rows, self.requests, start, stop)
            staged[table.staged_numbers] = codes
        staged[self._plain_numbers] = self._stage_requests(rows, self._plain_requests, start, stop)
        return staged

    def _uses_tables(self) -> bool:
        return bool(self._tables) and not any(table.is_full for table in self._tables)

    def _stage_requests(self, rows: Rows, requests: tuple[Request, ...], start: int, stop: int) -> Array:
        piece = rows.piece(requests, start, stop)
        staged = np.empty((len(requests), stop - start))
        status = self._stage_columns(
            columns=piece.table.ctypes.data,
            column_count=len(requests),
            row_count=stop - start,
            staged=staged.ctypes.data,
        )
        check_status(status)
        return staged
