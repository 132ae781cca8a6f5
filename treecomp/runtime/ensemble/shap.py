"""SHAP values of a blend. They are linear in the model, so they are the weighted mean of its members'."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import InputError, UnsupportedModelError
from treecomp.forest import Array, Schema
from treecomp.inputs import Matching, Request, Rows, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.names import is_numbered, match_columns
from treecomp.inputs.rows import check_options, even_spans
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.linked_kernel import SPANS_PER_THREAD, LinkedKernel, divide_rows, row_seconds
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.results import sparse_shap_values, wants_sparse_shap_values, without_single_axis
from treecomp.runtime.threads import run_spans

WEIGHT_REMEDY = "Or give it the weight 0."
_HELD_BYTES = 1 << 24
_ROWS_AT_ONCE = 64  # The kernel takes as long for fewer.


class _Part(NamedTuple):
    """One member's share."""

    kernel: LinkedKernel
    rows: Rows
    requests: Sequence[Request]
    columns: Array  # Of the result: one for each feature that it uses, and that of the bias.
    weight: float


def explain_blend(
    members: Members, feature_names: Sequence[str] | None, X: Any, weights: Array, options: CallOptions
) -> Any:
    """Return the weighted mean of the members' SHAP values. `feature_names` are the ensemble's."""
    _, columns, unseen, n_jobs = options
    check_options(columns, unseen)
    members.check_classes(weights)
    active = members.subset(np.flatnonzero(weights).tolist())
    assert active.names is not None
    rows = open_rows(rereadable(X), active.schemas_by_names if columns == "name" else [])
    link_for_explaining(active, n_jobs)
    kernels = [selector.kernel_for(rows, "explain") for selector in active.selectors]
    output_count = common_width(active.names, [kernel.plan.output_count for kernel in kernels])
    names = _result_names(rows, active.schemas, feature_names, columns)
    bias_column = active.schemas[0].feature_count if names is None else len(names)

    parts = []
    for index, (schema, kernel, weight) in enumerate(
        zip(active.schemas, kernels, weights[weights != 0], strict=True)
    ):
        plan = kernel.plan
        member_rows = rows.as_stored(unseen) if plan.config.sparse and isinstance(rows, SparseRows) else rows
        with active.naming(index):
            requests = member_rows.select(schema, plan.features, columns, unseen)
            positions = range(bias_column) if names is None else match_columns(names, schema, "name")
        result_columns = np.array([*(positions[feature] for feature in plan.features), bias_column])
        parts.append(_Part(kernel, member_rows, requests, result_columns, weight))
    check_shared_codes(rows, active.schemas, columns)

    used_columns = np.unique(np.concatenate([part.columns for part in parts]))
    values = _weighted_sum(parts, used_columns, output_count, n_jobs)
    values /= weights.sum()
    if all(wants_sparse_shap_values(schema, X) for schema in members.schemas):
        return sparse_shap_values(values, used_columns, bias_column + 1, X)
    all_values = np.zeros((rows.count, bias_column + 1, output_count))
    all_values[:, used_columns] = values.swapaxes(1, 2)
    return without_single_axis(all_values)


def link_for_explaining(members: Members, n_jobs: int | None) -> None:
    """Link the members' code for SHAP values. An error names the member that has none."""
    assert members.names is not None
    try:
        members.link("explain", n_jobs)
    except UnsupportedModelError:
        for name, selector in zip(members.names, members.selectors, strict=True):
            try:
                selector.kernel("explain")
            except UnsupportedModelError as error:
                cause = str(error).removeprefix("stored model: ")
                raise UnsupportedModelError(f"Member {name!r}: {cause} {WEIGHT_REMEDY}") from None
        raise


def _weighted_sum(
    parts: Sequence[_Part], used_columns: Array, output_count: int, n_jobs: int | None
) -> Array:
    """Return (rows, outputs, used columns), summed in member order."""
    row_count = parts[0].rows.count
    total = np.zeros((row_count, output_count, len(used_columns)))
    indices = [np.searchsorted(used_columns, part.columns) for part in parts]
    abandoned = threading.Event()  # A span may be long, so Ctrl-C stops the others between members.

    def weighted_values(part: _Part, span: range) -> Array:
        values = part.kernel.run(part.rows, part.requests, span=span)
        shaped = values.reshape(len(span), output_count, len(part.columns))
        return np.multiply(shaped, part.weight, dtype=np.float64)

    def add_span(start: int, stop: int) -> None:
        try:
            for part, part_indices in zip(parts, indices, strict=True):
                if abandoned.is_set():
                    return
                total[start:stop, :, part_indices] += weighted_values(part, range(start, stop))
        except BaseException:
            abandoned.set()
            raise

    seconds = sum(row_seconds(part.kernel.plan, part.rows) for part in parts)
    block_rows = max(part.kernel.plan.config.block_rows for part in parts)
    threads, span_rows = divide_rows(max(row_count, _ROWS_AT_ONCE), seconds, block_rows, n_jobs)
    if threads == 1 or len(parts) < threads or not 0 < row_count < threads * SPANS_PER_THREAD * block_rows:
        run_spans(add_span, even_spans(row_count, span_rows), threads)
        return total

    # With so few rows the threads share out the members, whose values wait here to be added in order.
    held: dict[int, Array] = {}

    def hold(index: int, _end: int) -> None:
        held[index] = weighted_values(parts[index], range(row_count))

    held_count = max(_HELD_BYTES // total.nbytes, threads)
    for first in range(0, len(parts), held_count):
        members = range(len(parts))[first : first + held_count]
        run_spans(hold, ((index, index + 1) for index in members), threads)
        for index in members:
            total[:, :, indices[index]] += held.pop(index)
    return total


def _result_names(
    rows: Rows, schemas: Sequence[Schema], feature_names: Sequence[str] | None, columns: Matching
) -> Sequence[str] | None:
    """Return the names of the result's features, or None if every member takes the columns by position."""
    if not isinstance(rows, FrameRows):
        return None if rows.count else feature_names
    if columns == "position" or not any(schema.feature_names for schema in schemas):
        return None
    if feature_names is not None:
        is_from_array = is_numbered(rows.names) and set(feature_names).isdisjoint(rows.names)
        return None if is_from_array else feature_names
    if isinstance(rows, DictRows):
        raise InputError(
            "Only some members have names for their features, so the SHAP values of a dict would "
            "have no order. Pass a data frame or an array."
        )
    return None if is_numbered(rows.names) else rows.names
