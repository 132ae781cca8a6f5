"""Tables that turn one row into keys: bytes that the row kernel compares with each split's rank.

A missing value has no bin, so it gets a key that sends it the right way. If the splits of rank 0 and 1 send
it right and that of rank 2 sends it left, the key 2 does. A channel has a further key only where none does.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.plan import Binning
from treecomp.compiler.binning.tables import CHANNEL
from treecomp.compiler.row.tables import KEY_GROUP, KEYS_PER_GROUP, KEYS_PER_LINE, RowBinTables
from treecomp.compiler.tables import divide_up, round_up
from treecomp.forest import Array, Forest

_HIGHEST_KEY = 255


class _Variant(IntEnum):
    """The keys that a channel may have."""

    SHARED = 0  # The bin. A missing value gets the highest one that goes left wherever it should.
    MISSING_RIGHT = 1  # The bin, for splits at which that would not go right.
    ONLY_MISSING_LEFT = 2  # For splits that send every number right, like the next.
    ALL_RIGHT = 3


class RowKeys(NamedTuple):
    tables: RowBinTables
    key: Array  # Per split, like the next.
    rank: Array

    def piece_count(self, keys_per_piece: int) -> int:
        """Count the pieces that hold the numeric keys; at least one."""
        return max(1, divide_up(self.tables.numeric_count, keys_per_piece))


def plan_row_bins(forest: Forest, binning: Binning) -> RowKeys:
    channels = binning.numeric.channels
    is_numeric = forest.is_numeric
    channel = binning.splits.channel[is_numeric]
    rank = binning.splits.rank[is_numeric]
    missing_goes_left = forest.default_left[is_numeric]

    all_numbers_go_right = rank < 0
    limits_missing_bin = missing_goes_left & ~all_numbers_go_right
    missing_bin = np.full(len(channels), _HIGHEST_KEY)
    np.minimum.at(missing_bin, channel[limits_missing_bin], rank[limits_missing_bin])
    needs_higher_key = ~missing_goes_left & (rank >= missing_bin[channel])
    variant = np.select(
        [all_numbers_go_right & missing_goes_left, all_numbers_go_right, needs_higher_key],
        [_Variant.ONLY_MISSING_LEFT, _Variant.ALL_RIGHT, _Variant.MISSING_RIGHT],
        _Variant.SHARED,
    )

    # The commonest keys come first, so that most steps look only among the first chunks.
    candidate = len(_Variant) * channel + variant
    use_counts = np.bincount(candidate, minlength=len(_Variant) * len(channels))
    by_use = np.argsort(-use_counts, kind="stable")
    numeric_count = int(np.count_nonzero(use_counts))
    groups = _key_groups(channels, missing_bin, by_use[:numeric_count])

    set_key_offset = len(groups) * KEYS_PER_GROUP - binning.first_set_mask
    key = binning.splits.mask + set_key_offset
    key[is_numeric] = np.argsort(by_use)[candidate]
    tables = RowBinTables(
        key_stride=round_up(max(binning.mask_count + set_key_offset, 1), KEYS_PER_LINE),
        set_key_offset=set_key_offset,
        numeric_count=numeric_count,
        group_count=len(groups),
        groups=groups,
    )
    return RowKeys(tables, key, binning.splits.rank.clip(0))


def _key_groups(channels: Array, missing_bin: Array, candidates: Array) -> Array:
    """Return the keys' groups. The last key is repeated to fill its group."""
    padded = np.arange(round_up(len(candidates), KEYS_PER_GROUP)).clip(max=len(candidates) - 1)
    channel, variant = np.divmod(candidates[padded].reshape(-1, KEYS_PER_GROUP), len(_Variant))
    groups = np.zeros(len(channel), KEY_GROUP)
    for name in set(KEY_GROUP.names or ()).intersection(CHANNEL.names or ()) - {"search_steps"}:
        groups[name] = channels[name][channel]
    groups["end_bound"] = groups["first_bound"] + channels["bound_count"][channel]
    groups["search_steps"] = channels["search_steps"][channel].max(axis=1)
    groups["missing"] = np.select(
        [variant == _Variant.SHARED, variant == _Variant.ONLY_MISSING_LEFT],
        [missing_bin[channel], 0],
        _HIGHEST_KEY,
    )
    groups["floor"] = np.where(variant >= _Variant.ONLY_MISSING_LEFT, _HIGHEST_KEY, 0)
    return groups
