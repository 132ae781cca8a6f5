"""Run one model on any input: by a native entry or reader where there is one, or else by the general path."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from treecomp.compiler import Task
from treecomp.forest import Array
from treecomp.inputs import Matching, Request, Rows, Unseen, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.arrays import reads_categories
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.kinds.sparse import SparseRows, adds_repeated_entries
from treecomp.inputs.names import match_columns
from treecomp.inputs.rows import check_options
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.cpus import check_thread_count
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import CallOptions, base_margins, iteration_range
from treecomp.runtime.linked_kernel import SPAN_SECONDS, LinkedKernel, useful_threads
from treecomp.runtime.results import without_single_axis
from treecomp.runtime.selector import CodeSelector
from treecomp.runtime.shap_kinds import ShapValues
from treecomp.runtime.small_calls.cpython import CsrArrays
from treecomp.runtime.small_calls.python_entry import PythonEntry, decline, make_python_entry
from treecomp.runtime.small_calls.readers import MOST_ROWS, Readers, fields_of, may_have_reader
from treecomp.runtime.threads import native_threads

_MOST_SHAP_ENTRIES = 64

Opened = tuple[LinkedKernel, Rows, tuple[Request, ...]]


class Scorer:
    def __init__(self, selector: CodeSelector) -> None:
        self._selector = selector
        self._schema = selector.stored.schema
        # The first call that links the code for scores sets these six.
        self._kernel: LinkedKernel | None = None
        self._default_iteration_count = 0
        self._final_entry: PythonEntry = decline
        self._raw_entry: PythonEntry = decline
        # The same for the caller's own arrays, which may hold labels where an entry takes codes.
        self.final_entry: PythonEntry = decline
        self.raw_entry: PythonEntry = decline
        self._takes_labels_in_arrays = self._schema.takes_labels_in_arrays
        # For a batch, of which the general path would take up to a fifth of the time, and all on one thread.
        self._span_entry = cache(partial(make_python_entry, schema=self._schema))
        self._shap_entries = BoundedCache(
            _MOST_SHAP_ENTRIES, partial(make_python_entry, schema=self._schema, raw=True)
        )
        self._default_readers = Readers()
        self._readers: dict[tuple[Matching, Unseen], Readers] = {("name", None): self._default_readers}
        self._csr_classes: set[type] = set()
        self._last_selection: tuple[object, tuple[Request, ...]] = None, ()

    def predict(
        self,
        X: Any,
        raw: bool,
        start_iteration: int,
        num_iteration: int | None,
        columns: Matching,
        unseen: Unseen,
        n_jobs: int | None,
    ) -> Array:
        """Score `X` by the native entry if that accepts it, or else by `run`. It is one row's hot path."""
        kernel = self._kernel
        if kernel is not None and (n_jobs is None or (type(n_jobs) is int and (n_jobs > 0 or n_jobs == -1))):
            first, end = 0, self._default_iteration_count
            if start_iteration != 0 or type(start_iteration) is not int or num_iteration is not None:
                iterations = iteration_range(kernel.plan, self._schema, start_iteration, num_iteration)
                first, end = iterations.start, iterations.stop
            is_default = columns == "name" and unseen is None
            matrix = (self._default_readers if is_default else self._readers_for(columns, unseen)).read(X)
            rows: object = X
            if matrix is not None:
                rows = matrix
            elif self._takes_labels_in_arrays or (unseen and reads_categories(self._schema, unseen)):
                rows = None  # Entries decline it.
            elif type(X) in self._csr_classes and X.shape[1:] == (self._schema.feature_count,):
                needs_sums = adds_repeated_entries(self._schema, X) and not X.has_canonical_format
                rows = None if needs_sums else CsrArrays((X.data, X.indices, X.indptr))
            scores = self._raw_entry(rows, first, end) if raw else self._final_entry(rows, first, end)
            if scores is None and type(rows) is np.ndarray:
                row_count = rows.size // self._schema.feature_count
                threads = useful_threads(row_count * kernel.plan.row_seconds, n_jobs)
                entry = self._span_entry(
                    kernel,
                    raw=bool(raw),
                    most_seconds=threads * SPAN_SECONDS,
                    threads=native_threads(threads),
                )
                scores = entry(rows, first, end)
            if scores is not None:
                return scores
            if matrix is not None:
                X = MatrixRows(matrix, holds_codes=True)
        options = CallOptions(bool(raw), columns, unseen, n_jobs)
        return without_single_axis(self.run("scores", X, start_iteration, num_iteration, options))

    def explain(
        self,
        kind: ShapValues,
        X: Any,
        start: int,
        count: int | None,
        options: CallOptions,
        base_margin: Any = None,
    ) -> Array:
        """Return the kernel's own (rows, width) result: by the native entry, or else by `run`."""
        _, columns, unseen, n_jobs = options
        if base_margin is None and self._selector.is_linked(kind.task):
            kernel = kind.only_kernel(self._selector.kernel(kind.task))
            matrix = self._readers_for(columns, unseen).read(X)
            if kernel is not None and (matrix is not None or not reads_categories(self._schema, unseen)):
                check_thread_count(-1 if n_jobs is None else n_jobs)
                iterations = iteration_range(kernel.plan, self._schema, start, count)
                entry = self._shap_entries[kernel]
                values = entry(X if matrix is None else matrix, iterations.start, iterations.stop)
                if values is not None:
                    return kind.finished(values if values.ndim == 2 else values[:, None], iterations)
            if matrix is not None:
                X = MatrixRows(matrix, holds_codes=True)
        return self.run(kind.task, X, start, count, options, base_margin, kind.run)

    @in_default_float_mode
    def run(
        self,
        task: Task,
        X: Any,
        start: int,
        count: int | None,
        options: CallOptions,
        base_margin: Any = None,
        run_kernel: Callable[..., Array] = LinkedKernel.run,
    ) -> Array:
        """Return the kernel's own (rows, width) result for `count` iterations, by the general path."""
        raw, columns, unseen, n_jobs = options
        schema = self._schema
        X = rereadable(X)
        matrix = self._readers_for(columns, unseen).read(X)
        if matrix is not None:
            X = MatrixRows(matrix, holds_codes=True)
        kernel, rows, requests = self.open(task, X, options)
        plan = kernel.plan
        iterations = iteration_range(plan, schema, start, count)
        margins = None
        if base_margin is not None:
            margins = base_margins(base_margin, schema, (rows.count, plan.output_count), plan.result_dtype)
        results = run_kernel(
            kernel, rows, requests, iterations=iterations, raw=raw, margins=margins, n_jobs=n_jobs
        )
        if rows is not X:
            self._learn(X, rows, columns, unseen)
        return results

    def open(self, task: Task, X: Any, options: CallOptions) -> Opened:
        """Return the kernel for these rows, and how it reads them."""
        _, columns, unseen, _ = options
        rows = open_rows(X, [self._schema] if columns == "name" else [])
        kernel = self._selector.kernel_for(rows, task)
        if kernel.plan.config.sparse and isinstance(rows, SparseRows):
            rows = rows.as_stored(unseen)
        return kernel, rows, self._select(rows, kernel.plan.features, columns, unseen)

    def native_calls(self, *, raw: bool) -> tuple[Callable[[Any], Array | None], PythonEntry]:
        """Return the reader of the last list of dicts, and the entry, both for the default options."""
        return self._default_readers.newest(list), self._raw_entry if raw else self._final_entry

    def _select(
        self, rows: Rows, features: tuple[int, ...], columns: Matching, unseen: Unseen
    ) -> tuple[Request, ...]:
        """Return `rows.select`, and keep it for a frame like this one. No thread could help with matching."""
        if not isinstance(rows, FrameRows):
            return rows.select(self._schema, features, columns, unseen)
        key = rows.layout, features, columns, unseen
        last_key, requests = self._last_selection
        if key != last_key:
            requests = rows.select(self._schema, features, columns, unseen)
            self._last_selection = key, requests
        return requests

    def _readers_for(self, columns: Matching, unseen: Unseen) -> Readers:
        check_options(columns, unseen)
        return self._readers.get((columns, unseen)) or self._readers.setdefault((columns, unseen), Readers())

    def _learn(self, X: Any, rows: Rows, columns: Matching, unseen: Unseen) -> None:
        """Make the next call with such input a quick one. The entry and the readers come with the scores."""
        schema = self._schema
        kernel = self._kernel
        if kernel is None:
            if not self._selector.is_at_hand("scores"):
                return
            kernel = self._selector.kernel()
            self._default_iteration_count = kernel.plan.default_iteration_count
            self._raw_entry = make_python_entry(kernel, schema, raw=True)
            self._final_entry = make_python_entry(kernel, schema, raw=False)
            if not self._takes_labels_in_arrays:
                self.raw_entry = self._raw_entry
                self.final_entry = self._final_entry
            self._kernel = kernel
        readers = self._readers_for(columns, unseen)
        if isinstance(rows, SparseRows):
            if X.format == "csr":
                self._csr_classes.add(type(X))
        elif self._takes_labels_in_arrays and not isinstance(rows, FrameRows):
            if isinstance(rows, MatrixRows) and rows.count <= MOST_ROWS:
                fields = fields_of(rows.match(schema, unseen), kernel.plan.features, unseen)
                readers.learn_label_array(kernel.addresses, X, fields)
        elif not isinstance(rows, FrameRows):
            if not reads_categories(schema, unseen):
                readers.learn_lists(kernel.addresses, X, schema)
        elif may_have_reader(rows, columns):
            fields = fields_of(rows.match(schema, columns, unseen), kernel.plan.features, unseen)
            locate = partial(match_columns, schema=schema, columns=columns)
            readers.learn(kernel.addresses, X, rows, [field.widened(schema) for field in fields], locate)
