"""A plan with its code linked. Native code checks nothing, so every buffer is made to fit here."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from treecomp.compiler import Plan, costs
from treecomp.compiler.interface import DRIVER, MISSING_VALUE
from treecomp.compiler.objects import Objects
from treecomp.compiler.tables import divide_up, records, round_up
from treecomp.compiler.threads.tables import ROW_PIECES
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.inputs import Request, Rows
from treecomp.inputs.kinds.sparse import CsrRows
from treecomp.inputs.rows import even_spans
from treecomp.process.cpus import thread_count
from treecomp.runtime.executable import executable_copy
from treecomp.runtime.linking import link
from treecomp.runtime.threads import lend_pool_kernel, run_pieces, run_spans

THREAD_SECONDS = 250e-6  # Less work than this is not worth waking a thread for.
SPAN_SECONDS = 20e-3  # Ctrl-C is noticed between spans.
SHARED_SPAN_SECONDS = 0.1  # The same where threads share a span, and wait for each other at its end.
SPANS_PER_THREAD = 4  # So that a slow thread does not hold up the rest.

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
        lend_pool_kernel(self.addresses)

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
        out = np.empty((row_count, plan.width(raw=raw, iterations=iterations)), plan.result_dtype)
        out_address = out.ctypes.data

        def run_span(start: int, stop: int) -> None:
            piece = rows.piece(requests, start, stop)
            status = self._driver(
                tables=self.tables_address,
                tree_code=self.tree_code_address,
                first_iteration=iterations.start,
                end_iteration=iterations.stop,
                columns=piece.table.ctypes.data,
                row_count=stop - start,
                margins=0 if margins is None else margins[start:].ctypes.data,
                mask_maker=0,
                out=out_address + (start - first_row) * out.strides[0],
                raw=raw,
            )
            check_status(status)

        def share_span(start: int, stop: int) -> None:
            piece = rows.piece(requests, start, stop)
            first_rows = _cut_into_pieces(stop - start, plan.config.block_rows, threads)
            fields = {
                "driver": self.addresses["driver"],
                "tables": self.tables_address,
                "tree_code": self.tree_code_address,
                "first_iteration": iterations.start,
                "end_iteration": iterations.stop,
                "columns": piece.table.ctypes.data,
                "column_count": len(piece.table),
                "margins": 0 if margins is None else margins[start:].ctypes.data,
                "margin_stride": 0 if margins is None else margins.strides[0],
                "out_stride": out.strides[0],
                "out": out_address + start * out.strides[0],
                "raw": raw,
                "first_rows": first_rows.ctypes.data,
            }
            context = records(ROW_PIECES, 1, **fields)
            do_piece = self.addresses["threads_rows"]
            check_status(run_pieces(do_piece, context.ctypes.data, len(first_rows) - 1, threads))

        if span is not None:
            run_span(span.start, span.stop)
            return out
        seconds = row_seconds(plan, rows)
        threads, span_rows = divide_rows(rows.count, seconds, plan.config.block_rows, n_jobs)
        if threads > 1 and rows.is_in_place(requests):
            span_blocks = int(SHARED_SPAN_SECONDS / seconds / plan.config.block_rows) + 1
            for start, stop in even_spans(rows.count, threads * span_blocks * plan.config.block_rows):
                share_span(start, stop)
        else:
            run_spans(run_span, rows.spans(requests, span_rows), threads)
        return out


@functools.lru_cache(maxsize=64)
def _cut_into_pieces(row_count: int, block_rows: int, threads: int) -> Array:
    """Return each piece's first row, and then the count of rows.

    In each round, the threads take equal pieces of about half of what is left, as in the *factoring* of
    Hummel, Schonberg and Flynn. So most rows are in long pieces, and the threads still end together.
    """
    first_rows = [0]
    while (rows_left := row_count - first_rows[-1]) > 0:
        even_share = divide_up(rows_left, threads)
        length = round_up(even_share // 2, block_rows) if even_share > block_rows else round_up(even_share, 8)
        first_rows += [*range(first_rows[-1], row_count, length), row_count][1 : threads + 1]
    return np.array(first_rows, np.int64)


def row_seconds(plan: Plan, rows: Rows) -> float:
    """Return a rough cost in large batches."""
    if isinstance(rows, CsrRows):
        return plan.sparse_row_seconds + rows.entries_per_row * costs.SPARSE_ENTRY / costs.CYCLES_PER_SECOND
    return plan.row_seconds


def check_status(status: int) -> None:
    """Raise the error that native code has reported, if any."""
    if status & MISSING_VALUE:
        raise InputError(
            "The data contains NaN or another missing value, for which the model's trainer has no answer. "
            "Fill in the missing values, as you did for training."
        )
    if status:
        raise MemoryError("treecomp could not allocate its working memory.")


def divide_rows(
    row_count: int,
    row_seconds: float,
    block_rows: int,
    n_jobs: int | None,
    span_seconds: float = SPAN_SECONDS,
) -> tuple[int, int]:
    """Return how many threads to use, and the most rows of a span, which is a whole number of blocks."""
    useful_threads = max(int(row_count * row_seconds / THREAD_SECONDS), 1)
    threads = 1
    if (
        useful_threads > 1 or n_jobs is not None
    ):  # Reading the process's limits takes longer than a small call.
        threads = min(thread_count(n_jobs), useful_threads)
    span_rows = span_seconds / row_seconds
    if threads > 1:
        even_part = row_count / threads / SPANS_PER_THREAD
        span_rows = min(span_rows, max(even_part, THREAD_SECONDS / row_seconds))
    return threads, block_rows * int(span_rows // block_rows + 1)
