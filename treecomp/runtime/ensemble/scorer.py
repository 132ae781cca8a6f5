"""Run all of an ensemble's members on any input: by the native entry if it can, or else as a `Batch`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from treecomp.forest import Array
from treecomp.inputs import Request, Rows, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.arrays import reads_categories
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.rows import check_options
from treecomp.inputs.selection import Selection
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.cpus import check_thread_count
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.forks import cached_property
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.batch import Batch
from treecomp.runtime.ensemble.layout import Layout, SharedParts
from treecomp.runtime.ensemble.linked import EnsembleEntry
from treecomp.runtime.ensemble.statistics import Summarize, summarized_on_threads
from treecomp.runtime.linked_kernel import THREAD_SECONDS, useful_threads
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.results import without_single_axis
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.readers import (
    Field,
    Readers,
    fields_of,
    may_have_reader,
    rows_worth_reading,
)
from treecomp.runtime.threads import native_threads

_MOST_LAYOUTS = 128
_MOST_SHORTCUTS = 16
_LONGEST_ENTRY_SECONDS = 0.02  # Beyond that the general path adds little, and bounds the memory of quantiles.


class _Shortcut(NamedTuple):
    """A way for small calls: readers make a matrix of their input, and the entry scores it."""

    readers: Readers
    entry: EnsembleEntry  # For calls too short for a second thread.
    make_entry: Callable[..., EnsembleEntry]  # For longer ones. It is `LinkedEnsemble`'s, with a cache.
    layout: Layout  # Any with the entry's plan.
    selection: Selection | None  # Of that matrix. None if it has the caller's own columns, as an array does.


class EnsembleScorer:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._shared = SharedParts()
        self._layouts: BoundedCache[Hashable, Layout] = BoundedCache(_MOST_LAYOUTS)
        self._widths: dict[bool, int] = {}  # By whether the scores are raw.
        # By the options but for `n_jobs`.
        self._known_shortcuts: dict[Hashable, BoundedCache[Hashable, _Shortcut]] = {}
        self._shortcuts: dict[Hashable, tuple[_Shortcut, ...]] = {}  # The same, for threads to go through.

    def each(self, X: Any, options: CallOptions) -> Array:
        """Return (members, rows, width)."""
        outcome = self._start(X, None, None, options)
        if isinstance(outcome, Batch):
            return outcome.each()
        return outcome.reshape(len(outcome), -1, self._widths[options.raw])

    def summarized(self, X: Any, summarize: Summarize, count: int, options: CallOptions) -> Array:
        """Return (rows, statistics, width), for that count of statistics."""
        self._members.check_classes()
        outcome = self._start(X, None, None, options)
        if isinstance(outcome, Batch):
            return outcome.summarized(summarize, count)
        results = outcome.reshape(len(outcome), -1, self._widths[options.raw])
        return summarized_on_threads(summarize, results, count, options.n_jobs)

    def weighted_sum(self, X: Any, weights: Array | None, divisor: float, options: CallOptions) -> Array:
        """Return the sum over the divisor, with a last axis only for several outputs."""
        self._members.check_classes(weights)
        outcome = self._start(X, weights, divisor, options)
        if isinstance(outcome, Batch):
            return without_single_axis(outcome.weighted_sum(weights, divisor))
        return outcome

    def _start(
        self, X: Any, weights: Array | None, divisor: float | None, options: CallOptions
    ) -> Array | Batch:
        """Return the entry's result, or a batch that is still to be scored. This is one row's hot path."""
        _, columns, unseen, n_jobs = options
        check_options(columns, unseen)
        if n_jobs is not None:
            check_thread_count(n_jobs)
        for readers, entry, make_entry, layout, selection in self._shortcuts.get(options[:3], ()):
            matrix = X if selection is None and type(X) is np.ndarray else readers.read(X)
            if matrix is None:
                continue
            row_count = len(matrix) if matrix.ndim == 2 else 1
            scores = entry(matrix, weights, divisor)
            if scores is None:
                threads = useful_threads(layout.linked.seconds(row_count), n_jobs)
                long_entry = make_entry(most_seconds=_LONGEST_ENTRY_SECONDS, threads=native_threads(threads))
                scores = long_entry(matrix, weights, divisor)
            if scores is not None:
                layout.linked.count_call(row_count)
                return scores
            if selection is not None:
                return Batch(layout, selection, MatrixRows(matrix), options)
        return self._open(X, weights, options)

    @in_default_float_mode
    def _open(self, X: Any, weights: Array | None, options: CallOptions) -> Batch:
        raw, columns, unseen, n_jobs = options
        members = self._members
        X = rereadable(X)
        rows = open_rows(X, members.schemas_by_names if columns == "name" else [])
        if raw not in self._widths:
            assert members.names is not None
            members.link("scores", n_jobs)
            widths = [selector.kernel().plan.width(raw=raw) for selector in members.selectors]
            self._widths[raw] = common_width(members.names, widths)
        if isinstance(rows, SparseRows) and self._all_take_sparse_rows:
            rows = rows.as_stored(unseen)
        key = rows.layout, rows.keeps_tiny_values, columns, unseen
        layout = self._layouts.get(key)
        # Learning goes through all the members again, which a job with a single frame is spared.
        will_recur = layout is not None or isinstance(rows, DictRows)
        if layout is None:
            layout = self._layouts.add(key, Layout(members, rows, options, self._shared))
        layout.check(rows, weights)
        if will_recur and layout.fits_all_members and cpython.is_supported():
            self._learn(layout, X, rows, options)
        return Batch(layout, layout.selection, rows, options)

    @cached_property
    def _all_take_sparse_rows(self) -> bool:
        return self._members.take_sparse_rows()

    def _learn(self, layout: Layout, X: Any, rows: Rows, options: CallOptions) -> None:
        """Make the next small call with such input a quick one."""
        raw, columns, unseen, _ = options
        addresses = self._members.selectors[0].kernel().addresses
        if isinstance(rows, FrameRows) and may_have_reader(rows, columns):
            if not layout.fields:
                layout.fields = self._fields_of(layout, rows, options)
                layout.most_read_rows = rows_worth_reading(layout.fields, in_dicts=isinstance(rows, DictRows))
            if rows.count <= layout.most_read_rows:
                shortcut = self._shortcut(layout, options, None, len(layout.fields))
                shortcut.readers.learn(addresses, X, rows, layout.fields)
        elif isinstance(rows, MatrixRows) and (type(X), raw) not in layout.tried_shortcuts:
            layout.tried_shortcuts.add((type(X), raw))
            schemas = self._members.schemas
            if not any(reads_categories(schema, unseen) for schema in schemas):
                features = tuple(request.column for request in layout.requests)
                shortcut = self._shortcut(layout, options, features, schemas[0].feature_count)
                ways_to_round_lists = {(each.conventions, each.reads_float64) for each in schemas}
                if len(ways_to_round_lists) == 1:
                    shortcut.readers.learn_lists(addresses, X, schemas[0])

    def _fields_of(self, layout: Layout, rows: FrameRows, options: CallOptions) -> list[Field]:
        """Return all the members' fields. The first are one for each of the layout's requests, in order."""
        _, columns, unseen, _ = options
        fields: dict[Field, None] = {}
        for selector in self._members.selectors:
            matched = rows.match(selector.stored.schema, columns, unseen)
            fields.update(dict.fromkeys(fields_of(matched, selector.kernel().plan.features, unseen)))
        by_request = {field.request: field for field in fields if field.is_read}
        return list(dict.fromkeys([*map(by_request.__getitem__, layout.requests), *fields]))

    def _shortcut(
        self, layout: Layout, options: CallOptions, features: tuple[int, ...] | None, width: int
    ) -> _Shortcut:
        """Return the one for a matrix of that width, which has the requests at `features`, or else first."""
        known = self._known_shortcuts.setdefault(options[:3], BoundedCache(_MOST_SHORTCUTS))
        key = layout.linked, features, width
        shortcut = known.get(key)
        if shortcut is None:
            positions = np.arange(len(layout.requests)) if features is None else np.array(features, np.int64)
            selection = None
            if features is None:
                selection = Selection(len(positions), tuple(map(Request, positions.tolist())), positions)
            make_entry = partial(layout.linked.make_entry, positions, width, raw=options.raw)
            entry = make_entry(most_seconds=2 * THREAD_SECONDS)
            shortcut = known.add(key, _Shortcut(Readers(), entry, lru_cache(make_entry), layout, selection))
            self._shortcuts[options[:3]] = tuple(known.values())
        return shortcut
