"""Plan an ensemble: where its members are, and which staged columns each of them reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.compiler.ensemble.plan_keys import Squad, plan_squad
from treecomp.compiler.ensemble.plan_ranks import SharedRanks, plan_shared_ranks
from treecomp.compiler.ensemble.tables import (
    MEMBER,
    MEMBER_CHANNEL,
    NO_ARRAY,
    PLAN,
    SQUAD,
    SQUAD_MEMBERS,
    STAGED_COLUMN,
    CodePart,
)
from treecomp.compiler.plan import Plan
from treecomp.compiler.tables import divide_up, records
from treecomp.forest import Array
from treecomp.process.forks import cached_property

TILE_BYTES = 1 << 18  # Half of a small second-level cache.
COLD_TILE_BYTES = 1 << 21  # For members too many to stay in any cache, since each tile fetches them all.
CACHED_CODE_BYTES = 1 << 22  # What a share of a last-level cache holds, beside the tables.
_HALF_COLD_CODE_BYTES = 1 << 24
_COLD_THREAD_ROWS = 8192  # Fetching such members takes about as long as scoring a tenth of these rows.
# A recoding is indexed by the row's code, and not searched, unless that makes it far longer.
_MOST_INDEXED_GROWTH = 8
_ALWAYS_INDEXED_CODES = 256

Recoding = tuple[tuple[float, float], ...]  # Values of the input in order, each with the member's code.
_Key = TypeVar("_Key", bound=Hashable)


class StagedColumn(NamedTuple):
    """One of the input's columns, as some members read it."""

    input: int
    recoding: Recoding | None = None
    missing_value: float | None = None
    unseen_code: float | None = None  # For a value that the recoding lacks. Otherwise it becomes NaN.
    code_part: CodePart = CodePart.WHOLE


@dataclass(frozen=True, kw_only=True)
class EnsemblePlan:
    """The arrays and numbers of a PLAN, which says what each is."""

    members: Array
    column_indices: Array
    staged_columns: Array
    input_count: int
    recodings: Array
    width: int
    raw_width: int
    block_rows: int  # The most of any member.
    row_kernel_below: int
    shared: SharedRanks | None = None
    squads: dict[int, Squad] = field(default_factory=dict)  # Those with shared keys, by their first members.

    @cached_property
    def are_cold(self) -> bool:
        """Whether the members are too many to stay in a cache. Otherwise fetching ahead only costs time."""
        return bool(self.members["cold_code_bytes"].sum() > CACHED_CODE_BYTES)

    @property
    def tile_rows(self) -> int:
        values_per_row = max(len(self.staged_columns), self.raw_width)
        return rows_within(COLD_TILE_BYTES if self.are_cold else TILE_BYTES, values_per_row, self.block_rows)

    @property
    def thread_rows(self) -> int:
        return _COLD_THREAD_ROWS if self.are_cold else self.block_rows

    def shared_ranks(self, plans: Sequence[Plan]) -> SharedRanks | None:
        """Return what `shared` may hold. It is None unless the members have enough columns in common."""
        return plan_shared_ranks(plans, self._first_columns, self.column_indices)

    def shared_keys(self, plans: Sequence[Plan]) -> dict[int, Squad]:
        """Return what `squads` may hold: those whose members have enough columns in common."""
        squads = {}
        for first in range(0, len(plans), SQUAD_MEMBERS):
            end = first + SQUAD_MEMBERS
            if squad := plan_squad(
                plans[first:end], self._first_columns[first : end + 1], self.column_indices
            ):
                squads[first] = squad
        return squads

    @property
    def _first_columns(self) -> Array:
        return np.append(self.members["first_column"], len(self.column_indices))

    def to_record(self, place: Callable[[Array], int]) -> Array:
        """Return a PLAN. `place` puts an array where native code can read it, and returns its offset."""
        members = self.members.copy()
        members["cold_code_bytes"] = (
            np.minimum(members["cold_code_bytes"], TILE_BYTES) if self.are_cold else 0
        )
        most_columns = max(int(members["column_count"].max()), 1)
        ranks = {} if self.shared is None else _place_shared_ranks(self.shared, members, place)
        keys = _place_squads(self.squads, members, place)
        return records(
            PLAN,
            1,
            members=place(members),
            member_count=len(members),
            column_indices=place(self.column_indices),
            most_columns=most_columns,
            staged_columns=place(self.staged_columns),
            staged_count=len(self.staged_columns),
            input_count=self.input_count,
            recodings=place(self.recodings),
            width=self.width,
            raw_width=self.raw_width,
            tile_rows=self.tile_rows,
            routed_rows=rows_within(TILE_BYTES, most_columns, WIDEST_BLOCK_ROWS),
            row_kernel_below=self.row_kernel_below,
            are_cold=self.are_cold,
            thread_rows=self.thread_rows,
            **ranks,
            **keys,
        )


def plan_ensemble(
    members: Array, columns: Sequence[StagedColumn], column_indices: Array, plans: Sequence[Plan]
) -> EnsemblePlan:
    """Plan for those MEMBER records, whose `first_column` is into `column_indices`, which pick `columns`.

    `plans` are the members'. For routing, which has no tiles, any one of them will do.
    """
    input_count = max((column.input for column in columns), default=-1) + 1
    unchanged = map(StagedColumn, range(input_count))
    staged, (_, staged_indices) = index_distinct([unchanged, columns])
    recodings: list[float] = []
    staged_records = [_staged_record(column, recodings) for column in staged]
    return EnsemblePlan(
        members=members,
        column_indices=np.array(staged_indices, np.int64).take(column_indices),
        staged_columns=np.array(staged_records, STAGED_COLUMN),
        input_count=input_count,
        recodings=np.array(recodings, np.float64),
        width=plans[0].width(raw=False),
        raw_width=plans[0].width(raw=True),
        block_rows=max(plan.config.block_rows for plan in plans),
        row_kernel_below=_row_kernel_below(plans, int(members["cold_code_bytes"].sum())),
    )


def _row_kernel_below(plans: Sequence[Plan], code_bytes: int) -> int:
    """Return the rows from which blocks are quicker for the members together.

    All take the same way, since each way has work that they share. The more code, the less is in a cache.
    """
    cold_share = code_bytes / (code_bytes + _HALF_COLD_CODE_BYTES)
    with_rows = [plan for plan in plans if plan.row_kernel_below]
    if not with_rows:
        return 0
    limits = [
        (1 - cold_share) * plan.row_kernel_below + cold_share * plan.cold_row_kernel_below
        for plan in with_rows
    ]
    return round(np.average(limits, weights=[plan.single_row_seconds for plan in with_rows]))


def member_records(plans: Sequence[Plan], **other_fields: Any) -> Array:
    """Return a MEMBER for each, with what its plan says."""
    return records(
        MEMBER,
        len(plans),
        table_bytes=[plan.tables.size for plan in plans],
        end_iteration=[plan.default_iteration_count for plan in plans],
        column_count=[len(plan.features) for plan in plans],
        reads_values=[plan.config.reads_values for plan in plans],
        is_float32=[plan.result_dtype == "float32" for plan in plans],
        **other_fields,
    )


def index_distinct(lists: Iterable[Iterable[_Key]]) -> tuple[list[_Key], list[list[int]]]:
    """Return the distinct items of all the lists, and each list as indices into those."""
    index_of: dict[_Key, int] = {}
    indices = [[index_of.setdefault(item, len(index_of)) for item in items] for items in lists]
    return list(index_of), indices


def rows_within(byte_count: int, values_per_row: int, block_rows: int) -> int:
    """Return how many rows of float64 fit in so many bytes: whole blocks, and at least one."""
    return block_rows * max(byte_count // (8 * max(values_per_row, 1) * block_rows), 1)


def _place_shared_ranks(shared: SharedRanks, members: Array, place: Callable[[Array], int]) -> dict[str, Any]:
    """Enter the shared ranks in the members' records, and return the fields for the PLAN."""
    channel_offsets = shared.first_channels[:-1] * MEMBER_CHANNEL.itemsize
    digit_offsets = shared.first_offsets[:-1] * shared.digit_offsets.itemsize
    members["channels"] = place(shared.member_channels) + channel_offsets
    members["channel_count"] = np.diff(shared.first_channels)
    members["digit_offsets"] = place(shared.digit_offsets) + digit_offsets
    members["saved_cycles"] = shared.saved_cycles
    return {
        "channels": place(shared.channels),
        "channel_count": len(shared.channels),
        "bounds": place(shared.bounds),
        "masks_per_block": shared.masks_per_block,
        "ranking_cycles": shared.ranking_cycles,
    }


def _place_squads(squads: dict[int, Squad], members: Array, place: Callable[[Array], int]) -> dict[str, Any]:
    """Enter the shared keys in the members' records, and return the fields for the PLAN."""
    table = np.zeros(divide_up(len(members), SQUAD_MEMBERS), SQUAD)
    members["first_key"] = NO_ARRAY
    for first_member, squad in squads.items():
        members["first_key"][first_member : first_member + SQUAD_MEMBERS] = squad.first_keys
        (table[first_member // SQUAD_MEMBERS],) = records(
            SQUAD,
            1,
            key_count=squad.key_count,
            channel_count=len(squad.arrays["channels"]),
            **{name: place(array) for name, array in squad.arrays.items()},
        )
    return {
        "squads": place(table),
        "most_squad_keys": table["key_count"].max(),
        "most_squad_channels": table["channel_count"].max(),
    }


def _staged_record(column: StagedColumn, recodings: list[float]) -> tuple[float, ...]:
    """Return the fields of a STAGED_COLUMN, and append its codes and keys to `recodings`."""
    missing_value = math.nan if column.missing_value is None else column.missing_value
    if column.recoding is None:
        return column.input, column.code_part, NO_ARRAY, NO_ARRAY, 0, missing_value
    codes = dict(column.recoding)
    unseen_code = math.nan if column.unseen_code is None else column.unseen_code
    first_code = len(recodings)
    limit = max(_ALWAYS_INDEXED_CODES, _MOST_INDEXED_GROWTH * len(codes))
    if all(0 <= key < limit and key == int(key) for key in codes):
        code_count = int(max(codes, default=-1)) + 1
        recodings += [codes.get(key, unseen_code) for key in range(code_count + 1)]
        return column.input, column.code_part, NO_ARRAY, first_code, code_count, missing_value
    recodings += [*codes.values(), unseen_code, *codes, math.nan]
    return column.input, column.code_part, first_code + len(codes) + 1, first_code, len(codes), missing_value
