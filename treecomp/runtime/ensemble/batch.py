"""Score one call's rows with all the members, on the general path."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from treecomp.compiler.ensemble.plan import rows_within
from treecomp.compiler.tables import divide_up, round_up
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.inputs import Rows
from treecomp.inputs.kinds.sparse import CsrRows
from treecomp.inputs.selection import Selection
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.layout import Layout
from treecomp.runtime.ensemble.statistics import Summarize, summarized_on_threads
from treecomp.runtime.linked_kernel import SPANS_PER_THREAD, useful_threads
from treecomp.runtime.threads import run_spans

SPAN_SECONDS = 0.5  # A member's tables come from memory once a span, so spans are as long as Ctrl-C allows.
_HELD_RESULT_BYTES = 1 << 24  # The most that all members' results for a span may take.
_CODE_BYTES = 1 << 22  # The same for its codes.
_PRUNING_SECONDS = 1e-3  # Where skipped members save less time, finding their columns does not pay.


class Batch:
    """Python cuts the rows into spans. Native code cuts those into tiles, and shares out the work."""

    def __init__(self, layout: Layout, selection: Selection, rows: Rows, options: CallOptions) -> None:
        self._layout = layout
        self._selection = selection
        self._rows = rows
        self._options = options
        plan = layout.linked.plan
        self._member_count = len(plan.members)
        self._width = plan.raw_width if options.raw else plan.width
        if not isinstance(rows, CsrRows):
            layout.linked.count_call(rows.count)

    @in_default_float_mode
    def each(self) -> Array:
        """Return (members, rows, width)."""
        out = np.empty((self._member_count, self._rows.count, self._width))
        self._for_each_span(
            lambda start, stop, threads: self._score(start, stop, threads, out[0, start:], out[0].size)
        )
        return out

    def summarized(self, summarize: Summarize, statistic_count: int) -> Array:
        """Return (rows, statistics, width)."""
        out = np.empty((self._rows.count, statistic_count, self._width))

        def score_span(start: int, stop: int, threads: int) -> None:
            results = np.empty((self._member_count, stop - start, self._width))
            self._score(start, stop, threads, results, results[0].size)
            out[start:stop] = summarized_on_threads(summarize, results, statistic_count, threads)

        self._for_each_span(score_span, held_results=self._member_count * self._width)
        return out

    @in_default_float_mode
    def weighted_sum(self, weights: Array | None, divisor: float) -> Array:
        """Return (rows, width), summed in member order. A member whose weight is zero refuses nothing."""
        layout = self._layout
        out = np.empty((self._rows.count, self._width))

        def score_span(start: int, stop: int, threads: int) -> None:
            self._score(start, stop, threads, out[start:], 0, weights, divisor)

        if weights is None or weights.all():
            self._for_each_span(score_span)
            return out
        if self._rows.count * (layout.row_seconds() - layout.row_seconds(weights)) < _PRUNING_SECONDS:
            with suppress(InputError):  # It may be for a column that only a skipped member reads.
                self._for_each_span(score_span, weights)
                return out
        self._selection = self._selection.only(layout.needed_by(weights))
        self._for_each_span(score_span, weights)
        return out

    def _for_each_span(
        self, work: Callable[..., None], weights: Array | None = None, held_results: int = 0
    ) -> None:
        """Call `work(start, stop, threads)` for each span, with the threads that native code may use."""
        layout = self._layout
        plan = layout.linked.plan
        block_rows = plan.block_rows
        row_count = self._rows.count
        row_seconds = layout.row_seconds(weights) or layout.row_seconds()
        # A few rows cost more each than many do.
        seconds = row_count * row_seconds
        if not isinstance(self._rows, CsrRows):
            seconds = layout.linked.seconds(row_count) * row_seconds / layout.row_seconds()
        threads = useful_threads(seconds, self._options.n_jobs)

        span_rows = round_up(int(SPAN_SECONDS / row_seconds) + 1, block_rows)
        if held_results:
            span_rows = min(
                span_rows, plan.tile_rows, rows_within(_HELD_RESULT_BYTES, held_results, block_rows)
            )
        if code_count := self._selection.code_count:
            span_rows = min(span_rows, rows_within(_CODE_BYTES, code_count, block_rows))
        needs_python = (
            held_results or code_count or not self._rows.is_in_place(self._selection.plain_requests)
        )
        if needs_python and row_count >= threads * min(span_rows, plan.thread_rows):
            # Each thread takes spans of its own, so that they share that work too.
            span_count = threads * min(max(row_count // (threads * plan.thread_rows), 1), SPANS_PER_THREAD)
            even_rows = round_up(divide_up(row_count, span_count), block_rows) if threads > 1 else span_rows
            run_spans(
                partial(work, threads=1),
                self._selection.spans(self._rows, min(span_rows, even_rows)),
                threads,
            )
            return
        for start, stop in self._selection.spans(self._rows, span_rows * threads):
            work(start, stop, threads)

    def _score(
        self,
        start: int,
        stop: int,
        threads: int,
        out: Array,
        member_stride: int,
        weights: Array | None = None,
        divisor: float = 1,
    ) -> None:
        self._layout.linked.score_tiles(
            self._selection.piece(self._rows, start, stop),
            out,
            weights,
            is_sparse=isinstance(self._rows, CsrRows),
            count=stop - start,
            threads=threads,
            raw=self._options.raw,
            member_stride=member_stride,
            divisor=divisor,
        )
