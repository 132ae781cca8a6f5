"""Describe linked members to the ensemble kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from treecomp.compiler import Plan
from treecomp.compiler.ensemble.plan import SharedRanks
from treecomp.compiler.ensemble.tables import MEMBER, MEMBER_CHANNEL
from treecomp.compiler.tables import records
from treecomp.forest import Array
from treecomp.runtime.linked_kernel import LinkedKernel

CACHED_CODE_BYTES = 1 << 22  # What a share of a last-level cache holds, beside the tables.
_MOST_FETCHED_BYTES = 1 << 18  # Half of a small second-level cache.


def describe_members(kernels: Sequence[LinkedKernel]) -> Array:
    """A MEMBER for each, but for its `first_column`. It holds addresses in the kernels, so keep those."""
    return member_records(
        [kernel.plan for kernel in kernels],
        driver=[kernel.addresses["driver"] for kernel in kernels],
        tables=[kernel.tables_address for kernel in kernels],
        tree_code=[kernel.tree_code_address for kernel in kernels],
        cold_code_bytes=[kernel.tree_code.size for kernel in kernels],
    )


def member_records(plans: Sequence[Plan], **other_fields: Any) -> Array:
    """A MEMBER for each, with what its plan says."""
    return records(
        MEMBER,
        len(plans),
        end_iteration=[plan.default_iteration_count for plan in plans],
        column_count=[len(plan.features) for plan in plans],
        is_float32=[plan.result_dtype == "float32" for plan in plans],
        **other_fields,
    )


def enter_shared_ranks(
    member_table: Array, numbers: Array, shared: SharedRanks, channels_address: int, offsets_address: int
) -> None:
    """For the members with those numbers. The addresses are of `member_channels` and `digit_offsets`."""
    member_table["channels"] = channels_address + shared.first_channels[numbers] * MEMBER_CHANNEL.itemsize
    member_table["channel_count"] = np.diff(shared.first_channels)[numbers]
    member_table["digit_offsets"] = (
        offsets_address + shared.first_offsets[numbers] * shared.digit_offsets.itemsize
    )


def limit_fetching(member_table: Array) -> None:
    """Call it once on the members that run together. Fetching only costs time if all stay in a cache."""
    sizes = member_table["cold_code_bytes"]
    are_cold = sizes.sum() > CACHED_CODE_BYTES
    member_table["cold_code_bytes"] = np.minimum(sizes, _MOST_FETCHED_BYTES) if are_cold else 0
