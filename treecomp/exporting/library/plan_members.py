"""Plan an ensemble's tables for one target: what `runtime/ensemble` makes for a call, but with offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treecomp.compiler import Plan
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.plan import SharedRanks, plan_shared_ranks
from treecomp.compiler.llvm.attachments import Attachment
from treecomp.compiler.tables import records
from treecomp.exporting.library.columns import Reading, Recoding
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.tables import NO_ARRAY, READING
from treecomp.exporting.standalone import TABLES, TREE_CODE
from treecomp.forest import Array, starts
from treecomp.runtime.ensemble.member_table import enter_shared_ranks, limit_fetching, member_records
from treecomp.runtime.ensemble.tiles import rows_in_tile
from treecomp.targets import Target

# A recoding is indexed by the row's code, and not searched, unless that makes it far longer.
_MOST_INDEXED_GROWTH = 8
_ALWAYS_INDEXED_CODES = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class EnsemblePlan:
    data: Attachment
    code: Attachment
    configs: list[KernelConfig]  # The distinct ones. The first also gives the ensemble kernels.
    # MEMBER records, with an index into `configs` for the driver, and offsets into `data` and `code`.
    members: Array
    readings: Array  # A READING for each staged column.
    unchanged_count: int  # The first so many are columns of the row, and the rest are made from those.
    recodings: Array
    column_numbers: Array
    most_columns: int  # Of one member.
    feature_count: int
    width: int
    raw_width: int
    tile_rows: int
    shared: SharedRanks | None


def plan_ensemble(library: Library, target: Target) -> EnsemblePlan:
    plans = library.plans(target)
    used = [
        [readings[feature] for feature in plan.features]
        for plan, readings in zip(plans, library.row.readings, strict=True)
    ]
    unchanged = [Reading(column) for column in sorted({each.column for own in used for each in own})]
    staged = {reading: number for number, reading in enumerate(unchanged)}
    column_numbers = np.array(
        [staged.setdefault(each, len(staged)) for own in used for each in own], np.int64
    )
    first_columns = starts(list(map(len, used)))
    readings, recodings = _plan_readings(staged)

    data = Attachment(TABLES)
    code = Attachment(TREE_CODE, is_code=True)
    configs = list(dict.fromkeys(plan.config for plan in plans))
    members = _place_members(plans, configs, data, code)
    members["first_column"] = first_columns[:-1]
    shared = plan_shared_ranks(plans, first_columns, column_numbers, configs[0].block_rows)
    if shared is not None:
        numbers = np.arange(len(plans))
        enter_shared_ranks(
            members, numbers, shared, data.add(shared.member_channels), data.add(shared.digit_offsets)
        )

    raw_width = library.width(raw=True)
    block_rows = max(config.block_rows for config in configs)
    tile_blocks = max(rows_in_tile(members, max(len(staged), raw_width)) // block_rows, 1)
    return EnsemblePlan(
        data=data,
        code=code,
        configs=configs,
        members=members,
        readings=readings,
        unchanged_count=len(unchanged),
        recodings=recodings,
        column_numbers=column_numbers,
        most_columns=max(1, *map(len, used)),
        feature_count=len(library.row.columns),
        width=library.width(raw=False),
        raw_width=raw_width,
        tile_rows=tile_blocks * block_rows,
        shared=shared,
    )


def _place_members(
    plans: Sequence[Plan], configs: list[KernelConfig], data: Attachment, code: Attachment
) -> Array:
    tree_code = [plan.tree_code() for plan in plans]
    members = member_records(
        plans,
        driver=[configs.index(plan.config) for plan in plans],
        tables=[data.add(plan.tables) for plan in plans],
        tree_code=list(map(code.add, tree_code)),
        cold_code_bytes=list(map(len, tree_code)),
    )
    limit_fetching(members)
    return members


def _plan_readings(staged: dict[Reading, int]) -> tuple[Array, Array]:
    """Return the READING records, and the array that has their keys and codes."""
    readings = records(
        READING,
        len(staged),
        feature=[reading.column for reading in staged],
        source=[staged[Reading(reading.column)] for reading in staged],
        first_key=NO_ARRAY,
        first_code=NO_ARRAY,
        missing_value=[math.nan if each.missing_value is None else each.missing_value for each in staged],
    )
    values: list[float] = []
    for record, reading in zip(readings, staged, strict=True):
        if reading.recoding is None:
            continue
        keys, codes = _keys_and_codes(reading.recoding)
        record["code_count"] = len(codes)
        record["first_code"] = len(values)
        values += [*codes, math.nan]
        if keys is not None:
            record["first_key"] = len(values)
            values += [*keys, math.nan]
    return readings, np.array(values, np.float64)


def _keys_and_codes(recoding: Recoding) -> tuple[list[float] | None, list[float]]:
    """There are no keys if the codes can be indexed by the row's value."""
    codes = dict(recoding)
    limit = max(_ALWAYS_INDEXED_CODES, _MOST_INDEXED_GROWTH * len(codes))
    if all(0 <= key < limit and key == int(key) for key in codes):
        return None, [codes.get(key, math.nan) for key in range(int(max(codes, default=-1)) + 1)]
    return list(codes), list(codes.values())
