"""What a shard costs on each kind of node, as learned from those that it has scored."""

from __future__ import annotations

import statistics
from collections import deque
from typing import NamedTuple

from treecomp.compiler.config import WIDEST_BLOCK_ROWS

_RECENT_SHARDS = 5
_LEAST_ROW_SECONDS = 1e-10


class ShardCost(NamedTuple):
    fixed_seconds: float  # Mostly for reading the model's tables from memory, which any shard does.
    row_seconds: float

    def seconds(self, row_count: float) -> float:
        return self.fixed_seconds + row_count * self.row_seconds


class _Timing(NamedTuple):
    row_count: int
    seconds: float


class CostHistory:
    """Fits a `ShardCost` to the times of one kind of call on one kind of node.

    The line goes through the shortest shard. Its slope is the median of those to the recent shards, so it
    follows a lasting change of speed, and ignores a shard that was held up.
    """

    def __init__(self) -> None:
        self.cost: ShardCost | None = None  # None until two shards have been timed, since one may be held up.
        self.longest_rows = 0
        self._shortest: _Timing | None = None
        self._recent: deque[_Timing] = deque(maxlen=_RECENT_SHARDS)

    def add(self, row_count: int, seconds: float) -> None:
        if row_count < WIDEST_BLOCK_ROWS:  # Fewer rows may take another kernel.
            return
        timing = _Timing(row_count, seconds)
        self._shortest = min(self._shortest or timing, timing)
        self._recent.append(timing)
        self.longest_rows = max(self.longest_rows, row_count)
        if len(self._recent) > 1:
            self.cost = _fitted(self._shortest, list(self._recent))


def _fitted(shortest: _Timing, recent: list[_Timing]) -> ShardCost:
    longer = [timing for timing in recent if timing.row_count >= 2 * shortest.row_count]
    if not longer:  # Nothing tells the two costs apart.
        row_seconds = statistics.median_low(seconds / row_count for row_count, seconds in recent)
        return ShardCost(0, max(row_seconds, _LEAST_ROW_SECONDS))
    slopes = [(each.seconds - shortest.seconds) / (each.row_count - shortest.row_count) for each in longer]
    # If the shortest shard was held up, the slopes are too flat, or even negative.
    flattest = statistics.median_low(seconds / row_count for row_count, seconds in longer) / 2
    row_seconds = max(statistics.median_low(slopes), flattest)
    fixed_seconds = shortest.seconds - shortest.row_count * row_seconds
    return ShardCost(max(fixed_seconds, 0), max(row_seconds, _LEAST_ROW_SECONDS))
