"""SHAP values of a blend. They are linear in the model, so they are the weighted mean of its members'."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.compiler import Task
from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array
from treecomp.inputs import Request, Rows, open_rows, rereadable
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.rows import check_options, even_spans
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.shap_layout import Names, ShapLayout
from treecomp.runtime.linked_kernel import SPANS_PER_THREAD, LinkedKernel, divide_rows, row_seconds
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.shap_kinds import ShapValues
from treecomp.runtime.threads import run_spans

KindOf = Callable[[int], ShapValues]  # By a member's index. They all have the same task.

WEIGHT_REMEDY = "Or give it the weight 0."
_HELD_BYTES = 1 << 24
_ROWS_AT_ONCE = 16  # The kernel takes about as long for one.


class _Part(NamedTuple):
    """One member's share."""

    kind: ShapValues
    kernel: LinkedKernel
    rows: Rows
    requests: Sequence[Request]
    columns: Array  # Of the result: one for each feature that it uses, and that of the bias.
    weight: float


def explain_blend(
    members: Members, feature_names: Names, X: Any, weights: Array, kind_of: KindOf, options: CallOptions
) -> Any:
    """Return the weighted mean of the members' SHAP values. `feature_names` are the ensemble's."""
    _, columns, unseen, n_jobs = options
    check_options(columns, unseen)
    members.check_classes(weights)
    indices = np.flatnonzero(weights).tolist()
    active = members.subset(indices)
    assert active.names is not None
    rows = open_rows(rereadable(X), active.schemas_by_names if columns == "name" else [])
    task = kind_of(indices[0]).task
    link_for_explaining(active, task, n_jobs)
    kernels = [selector.kernel_for(rows, task) for selector in active.selectors]
    output_count = common_width(active.names, [kernel.plan.output_count for kernel in kernels])
    layout = ShapLayout.for_rows(rows, active.schemas, feature_names, columns)

    parts = []
    for index, schema, kernel in zip(indices, active.schemas, kernels, strict=True):
        plan = kernel.plan
        kind = kind_of(index)
        member_rows = rows.as_stored(unseen) if plan.config.sparse and isinstance(rows, SparseRows) else rows
        with members.naming(index):
            requests = member_rows.select(schema, plan.features, columns, unseen)
            result_columns = layout.columns_of(schema, plan.features)
            kind.check(kernel)
        parts.append(_Part(kind, kernel, member_rows, requests, result_columns, weights[index]))
    check_shared_codes(rows, active.schemas, columns)

    used_columns = np.unique(np.concatenate([part.columns for part in parts]))
    values = _weighted_sum(parts, used_columns, output_count, n_jobs)
    values /= weights.sum()
    return layout.result(values, used_columns, members, X)


def link_for_explaining(
    members: Members, task: Task, n_jobs: int | None, remedy: str = WEIGHT_REMEDY
) -> None:
    """Link the members' code for a kind of SHAP values. An error names the member that has none."""
    assert members.names is not None
    try:
        members.link(task, n_jobs)
    except UnsupportedModelError:
        for name, selector in zip(members.names, members.selectors, strict=True):
            try:
                selector.kernel(task)
            except UnsupportedModelError as error:
                cause = str(error).removeprefix("stored model: ")
                raise UnsupportedModelError(f"Member {name!r}: {cause} {remedy}") from None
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
        values = part.kind.run(part.kernel, part.rows, part.requests, span=span)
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
    block_rows = max(part.kernel.span_unit for part in parts)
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
