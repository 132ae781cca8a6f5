"""Decide when an ensemble's members share their binning, and rank a tile's values for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treecomp.compiler.ensemble.plan import SharedRanks, plan_shared_ranks, search_cycles
from treecomp.compiler.ensemble.tables import RANK_COLUMNS
from treecomp.compiler.tables import aligned_empty, divide_up
from treecomp.forest import Array
from treecomp.process.forks import cached_property
from treecomp.runtime.ensemble.member_table import enter_shared_ranks
from treecomp.runtime.linked_kernel import LinkedKernel

# Planning takes about as long as sharing saves on this many rows, so it waits until that many have come.
ROWS_BEFORE_PLANNING = 2048
FEWEST_ROWS = 32  # In a call. Fewer mostly go to the row kernel, which takes no masks.


class TileRanker(NamedTuple):
    """The shared channels that one call needs."""

    shared: SharedRanks
    channels: Array
    kernel: LinkedKernel  # Any member's that has the planned size of block.

    def rank(self, staged: Array) -> Array:
        """Return the digit masks of a tile, whose columns are the rows of `staged`."""
        config = self.kernel.plan.config
        row_count = staged.shape[1]
        mask_count = divide_up(row_count, config.block_rows) * self.shared.masks_per_block
        digit_masks = aligned_empty(mask_count * config.mask_bytes)
        RANK_COLUMNS.bind(self.kernel.addresses["shared_ranks"])(
            channels=self.channels.ctypes.data,
            channel_count=len(self.channels),
            bounds=self.shared.bounds.ctypes.data,
            staged=staged.ctypes.data,
            row_count=row_count,
            masks_per_block=self.shared.masks_per_block,
            digit_masks=digit_masks.ctypes.data,
        )
        return digit_masks


class SharedBinning:
    """For one way in which the members read the staged columns."""

    def __init__(self, kernels: Sequence[LinkedKernel], first_columns: Array, column_numbers: Array) -> None:
        self._kernels = kernels
        self._first_columns = first_columns
        self._column_numbers = column_numbers
        self._rows_so_far = 0

    @cached_property
    def _shared(self) -> SharedRanks | None:
        plans = [kernel.plan for kernel in self._kernels]
        return plan_shared_ranks(plans, self._first_columns, self._column_numbers, plans[0].config.block_rows)

    def share(
        self, member_table: Array, numbers: Array, staged_number: Array, row_count: int
    ) -> TileRanker | None:
        """If sharing pays for this call, enter it in the table of the members with those numbers.

        `staged_number` has each column's number among those that the call stages, or -1.
        """
        if row_count < FEWEST_ROWS:
            return None
        self._rows_so_far += row_count
        shared = self._shared if self._rows_so_far >= ROWS_BEFORE_PLANNING else None
        if shared is None:
            return None
        channels = shared.channels.copy()
        channels["column"] = staged_number[channels["column"]]
        channels = channels[channels["column"] >= 0]
        if shared.saved_cycles[numbers].sum() <= search_cycles(channels):
            return None
        enter_shared_ranks(
            member_table,
            numbers,
            shared,
            shared.member_channels.ctypes.data,
            shared.digit_offsets.ctypes.data,
        )
        return TileRanker(shared, channels, self._kernels[0])
