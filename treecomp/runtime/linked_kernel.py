"""A plan with its code linked. Native code checks nothing, so every buffer is made to fit here."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treecomp.compiler import Plan, Task, costs
from treecomp.compiler.background.tables import BackgroundTables
from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.config import SHAP_TASKS
from treecomp.compiler.interface import DRIVER, REFUSED_VALUE
from treecomp.compiler.objects import Objects
from treecomp.compiler.threads.tables import SHARING
from treecomp.compiler.walk.tables import WalkTables
from treecomp.errors import RefusedValueError
from treecomp.forest import Array
from treecomp.inputs import Request, Rows
from treecomp.inputs.kinds.sparse import CsrRows, SparseRows
from treecomp.inputs.rows import even_spans
from treecomp.process.cpus import thread_count
from treecomp.process.forks import cached_property
from treecomp.process.memory import empty_result
from treecomp.runtime.executable import executable_copy
from treecomp.runtime.linking import link
from treecomp.runtime.threads import lend_pool_kernel, native_threads, run_spans

THREAD_SECONDS = 250e-6  # Less work than this is not worth waking a thread for.
SPAN_SECONDS = 20e-3  # Ctrl-C is noticed between spans.
SHARED_SPAN_SECONDS = 0.1  # The same where threads share a span, and wait for each other at its end.
SPANS_PER_THREAD = 4  # So that a slow thread does not hold up the rest.
_LONGEST_TILE_SECONDS = 2.0
_QUICKLY_COPIED_CELLS = 1 << 20

_bind_driver = functools.cache(DRIVER.bind)  # Thousands of models share a few drivers.


class LinkedKernel:
    def __init__(self, plan: Plan, objects: Objects, tree_code: Array | None = None) -> None:
        """`tree_code` is an executable copy of the plan's, if the caller has made one."""
        self.plan = plan
        self.addresses = link(objects)
        self.tables_address = plan.tables.ctypes.data
        self.tree_code = executable_copy(plan.tree_code()) if tree_code is None else tree_code
        self.tree_code_address = self.tree_code.ctypes.data
        self._driver = _bind_driver(self.addresses["driver"])
        self._given_width: int | None = None
        lend_pool_kernel(self.addresses)

    def given(self, options: Array, *, width: int, row_seconds: float) -> LinkedKernel:
        """Return the kernel of a SHAP task with its options, and with what follows from those."""
        kernel = copy.copy(self)
        kernel.tree_code = options
        kernel.tree_code_address = options.ctypes.data
        single_row_seconds = max(self.plan.single_row_seconds, row_seconds)
        kernel.plan = replace(
            self.plan,
            row_seconds=row_seconds,
            sparse_row_seconds=row_seconds,
            single_row_seconds=single_row_seconds,
        )
        kernel._given_width = width
        return kernel

    def width(self, *, raw: bool, iterations: range | None = None) -> int:
        """Count a row's values in the result."""
        if self._given_width is None:
            return self.plan.width(raw=raw, iterations=iterations)
        return self._given_width

    def run(
        self,
        rows: Rows,
        requests: Sequence[Request],
        *,
        iterations: range | None = None,
        raw: bool = True,
        margins: Array | None = None,
        span: range | None = None,
        n_jobs: int | None = None,
    ) -> Array:
        """Return (rows, width) results, of all rows or those in `span`. `margins` is from `base_margins`."""
        plan = self.plan
        if iterations is None:
            iterations = range(plan.default_iteration_count)
        assert 0 <= iterations.start <= iterations.stop <= plan.iteration_count
        first_row = 0 if span is None else span.start
        row_count = rows.count if span is None else len(span)
        shape = row_count, self.width(raw=raw, iterations=iterations)
        out = empty_result(shape, np.dtype(plan.result_dtype), memory_remedy(plan.config.task))
        out_address = out.ctypes.data
        margin_stride = 0 if margins is None else margins.strides[0]

        def run_span(start: int, stop: int, threads: int = 1) -> None:
            piece = rows.piece(requests, start, stop)
            driver = self._driver
            tables = self.tables_address
            if threads > 1:
                sharing = self.sharing(native_threads(threads), out.strides[0], margin_stride, len(requests))
                driver = _bind_driver(self.addresses["threads_driver"])
                tables = sharing.ctypes.data
            status = driver(
                tables=tables,
                tree_code=self.tree_code_address,
                first_iteration=iterations.start,
                end_iteration=iterations.stop,
                columns=piece.table.ctypes.data,
                row_count=stop - start,
                margins=0 if margins is None else margins[start:].ctypes.data,
                mask_maker=0,
                few_rows=0,
                out=out_address + (start - first_row) * out.strides[0],
                raw=raw,
            )
            check_status(status)

        if span is not None:
            run_span(span.start, span.stop)
            return out
        seconds = row_seconds(plan, rows)
        block_rows = self.span_unit
        threads, span_rows = divide_rows(rows.count, seconds, block_rows, n_jobs)
        shared_rows = threads * block_rows * int(SHARED_SPAN_SECONDS / seconds / block_rows + 1)
        if threads > 1 and rows.is_in_place(requests):
            shared_spans = even_spans(rows.count, shared_rows)
        elif threads > 1 and rows.count <= self._most_rows_copied_by_one(rows, threads):
            shared_spans = rows.spans(requests, shared_rows)
        else:
            run_spans(run_span, rows.spans(requests, span_rows), threads)
            return out
        for start, stop in shared_spans:
            run_span(start, stop, useful_threads((stop - start) * seconds, threads))
        return out

    def _most_rows_copied_by_one(self, rows: Rows, threads: int) -> int:
        """Return up to how many rows the caller alone converts input that kernels cannot read in place.

        Beyond that, each thread converts and scores spans of its own, and they take turns with the GIL.
        """
        too_few_to_share_evenly = threads * SPANS_PER_THREAD * self.plan.config.block_rows
        if isinstance(rows, SparseRows):  # Making these dense can take longer than scoring them.
            return too_few_to_share_evenly
        return max(_QUICKLY_COPIED_CELLS // max(len(self.plan.features), 1), too_few_to_share_evenly)

    @property
    def span_unit(self) -> int:
        """The rows of which a span has a multiple. Against a background, fewer than a tile cost more each."""
        block_rows = self.plan.config.block_rows
        if self.plan.config.task != "background":
            return block_rows
        return min(
            self.tile_rows, block_rows * int(_LONGEST_TILE_SECONDS / self.plan.row_seconds / block_rows + 1)
        )

    @cached_property
    def tile_rows(self) -> int:
        """The rows that the kernels take through the trees together. A large model is read once for those."""
        config = self.plan.config
        if config.task == "background":
            return int(BackgroundTables.section(self.plan.tables)["tile_rows"])
        if config.task in SHAP_TASKS:
            return config.block_rows
        if config.walk:
            return int(WalkTables.section(self.plan.tables)["tile_rows"])
        return int(BlockTables.section(self.plan.tables)["most_tile_blocks"]) * config.block_rows

    def sharing(self, threads: int, out_stride: int, margin_stride: int = 0, column_count: int = 0) -> Array:
        """Return the SHARING that the sharing drivers take as tables. `threads` is from `native_threads`."""
        drivers = self.addresses["driver"], self.addresses["driver_matrix"]
        model = *drivers, self.tables_address, self.tile_rows
        return np.array([(threads, *model, out_stride, margin_stride, column_count)], SHARING)


def row_seconds(plan: Plan, rows: Rows) -> float:
    """Return a rough cost in large batches."""
    if isinstance(rows, CsrRows):
        return plan.sparse_row_seconds + rows.entries_per_row * costs.SPARSE_ENTRY / costs.CYCLES_PER_SECOND
    return plan.row_seconds


def memory_remedy(task: Task) -> str:
    """Return what to do about a result that is too large."""
    fewer_features = (
        ", or name only the features that you need, with features=" if task == "interactions" else ""
    )
    return f"Pass fewer rows at a time{fewer_features}."


def check_status(status: int) -> None:
    """Raise the error that native code has reported, if any."""
    if status & REFUSED_VALUE:
        raise RefusedValueError(
            "The data contains NaN or another missing value, for which the model's trainer has no answer. "
            "Fill in the missing values, as you did for training."
        )
    if status:
        raise MemoryError("treecomp could not allocate its working memory.")


def useful_threads(seconds: float, n_jobs: int | None) -> int:
    """Return how many threads to use for work that takes one about so long."""
    most = max(int(seconds / THREAD_SECONDS), 1)
    if most == 1 and n_jobs is None:
        return 1  # Reading the process's limits takes longer than a small call.
    return min(thread_count(n_jobs), most)


def divide_rows(
    row_count: int,
    row_seconds: float,
    block_rows: int,
    n_jobs: int | None,
    span_seconds: float = SPAN_SECONDS,
) -> tuple[int, int]:
    """Return how many threads to use, and the most rows of a span, which is a whole number of blocks."""
    threads = useful_threads(row_count * row_seconds, n_jobs)
    span_rows = span_seconds / row_seconds
    if threads > 1:
        even_part = row_count / threads / SPANS_PER_THREAD
        span_rows = min(span_rows, max(even_part, THREAD_SECONDS / row_seconds))
    return threads, block_rows * int(span_rows // block_rows + 1)
