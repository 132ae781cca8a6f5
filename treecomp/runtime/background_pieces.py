"""Reduce a background for one model, a *piece* at a time: a range of groups whose patterns fit in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treecomp.compiler import Plan, costs
from treecomp.compiler.background.tables import LIST, PATTERNS_AT_ONCE, PIECE, WORD_BITS, BackgroundTables
from treecomp.compiler.tables import records
from treecomp.forest import Array, starts
from treecomp.runtime.linked_kernel import LinkedKernel
from treecomp.runtime.scorer import Opened

# While it is made, with room for every pattern. The last group may pass this. Each piece bins the rows anew.
PIECE_BYTES = 1 << 27
_WORD_BYTES = 2
_PATTERN_BYTES = _WORD_BYTES + 8


class Cut(NamedTuple):
    """Where a piece lies, and the most that its leaves may need."""

    groups: range
    most_patterns: Array  # By leaf, like the next.
    deep_words: Array

    @property
    def list_starts(self) -> Array:
        """Where each leaf's patterns start while there is room for all."""
        return np.where(self.deep_words > 0, starts(self.deep_words)[:-1], starts(self.most_patterns)[:-1])


class Piece:
    def __init__(self, cut: Cut, batches: Sequence[Opened], weights: Array) -> None:
        """Reduce the batches' rows, whose weights add up to at most a half."""
        self._options = records(
            PIECE,
            1,
            first_group=cut.groups.start,
            end_group=cut.groups.stop,
            total_weight=weights.sum(),
            row_count=len(weights),
        )
        self._arrays: dict[str, Array] = {}
        self._hold(
            lists=records(LIST, len(cut.most_patterns), start=cut.list_starts),
            patterns=np.empty(cut.most_patterns.sum() + PATTERNS_AT_ONCE, np.uint16),
            weights=np.empty(cut.most_patterns.sum()),
            deep_patterns=np.empty(cut.deep_words.sum() + PATTERNS_AT_ONCE, np.uint16),
            row_weights=weights,
        )
        for kernel, rows, requests in batches:
            reducing = kernel.given(self._options, width=0, row_seconds=kernel.plan.row_seconds)
            for start, stop in rows.spans(requests, kernel.tile_rows):
                reducing.run(rows, requests, span=range(start, stop))

        count = self._arrays["lists"]["count"].sum()
        self._hold(
            patterns=self._arrays["patterns"][: count + PATTERNS_AT_ONCE].copy(),
            weights=self._arrays["weights"][:count].copy(),
        )
        self.byte_count = sum(array.nbytes for name, array in self._arrays.items() if name != "row_weights")
        self._deep_seconds = costs.seconds(costs.DEEP_PATTERN * cut.deep_words.sum())
        self._kernels: dict[LinkedKernel, LinkedKernel] = {}

    def kernel_from(self, kernel: LinkedKernel) -> LinkedKernel:
        """Return the kernel that explains rows against this piece. Use it only while the piece is held."""
        if kernel not in self._kernels:
            row_seconds = kernel.plan.row_seconds + self._deep_seconds
            given = kernel.given(self._options, width=kernel.width(raw=True), row_seconds=row_seconds)
            self._kernels.setdefault(kernel, given)
        return self._kernels[kernel]

    def _hold(self, **arrays: Array) -> None:
        self._arrays |= arrays
        for name, array in arrays.items():
            self._options[name] = array.ctypes.data


def cut_into_pieces(plan: Plan, row_count: int) -> list[Cut]:
    """Return at least one. They depend on nothing else, so neither does the order of a row's sums."""
    groups = BackgroundTables.read_array(
        plan.tables, "groups", BackgroundTables.section(plan.tables)["group_count"]
    )
    leaf_starts = starts(groups["end_leaf"].astype(np.int64) - groups["first_leaf"])
    depths = BackgroundTables.read_array(plan.tables, "leaves", leaf_starts[-1])["depth"].astype(np.int64)
    is_deep = np.repeat(groups["is_deep"] != 0, np.diff(leaf_starts))
    most_patterns = np.where(is_deep, 0, np.minimum(1 << depths.clip(max=WORD_BITS), row_count))
    deep_words = np.where(is_deep, -(-depths // WORD_BITS) * row_count, 0)

    bytes_before = starts(_PATTERN_BYTES * most_patterns + _WORD_BYTES * deep_words)[leaf_starts[:-1]]
    first_groups = [0, *(np.flatnonzero(np.diff(bytes_before // PIECE_BYTES)) + 1).tolist()]
    cuts = []
    for first, end in zip(first_groups, [*first_groups[1:], len(groups)], strict=True):
        leaves = slice(leaf_starts[first], leaf_starts[end])
        cuts.append(Cut(range(first, end), most_patterns[leaves], deep_words[leaves]))
    return cuts
