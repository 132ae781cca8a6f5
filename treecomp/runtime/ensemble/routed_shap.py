"""`explain_routed`: each row's SHAP values, from the member that its key names."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Array, starts
from treecomp.inputs import Request, Rows, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import is_column, is_list_of_dicts
from treecomp.inputs.rows import check_options
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.libraries import is_sparse
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.keys import MemberKeys, key_position_in, take_keys_from_dicts
from treecomp.runtime.ensemble.routed_layout import select_beside_keys
from treecomp.runtime.ensemble.routing import raise_with_row
from treecomp.runtime.ensemble.shap import KindOf, link_for_explaining
from treecomp.runtime.ensemble.shap_layout import Names, ShapLayout
from treecomp.runtime.linked_kernel import divide_rows, row_seconds, useful_threads
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.scorer import Scorer
from treecomp.runtime.threads import run_spans

_REMEDY = "Or route no row to it."
_MOST_LAYOUTS = 4
_SPAN_PYTHON_SECONDS = 100e-6  # What reading a span costs, during which no other thread can start one.


class RoutedExplainer:
    def __init__(self, members: Members, feature_names: Names) -> None:
        assert members.names is not None
        self.members = members
        self.names = members.names
        self.scorer_at = cache(lambda index: Scorer(members.selectors[index]))
        self.columns_of = BoundedCache(_MOST_LAYOUTS * len(self.names), self._columns_of)
        # By the kind of input, and then by member.
        self.requests = BoundedCache[Hashable, dict[int, Sequence[Request]]](_MOST_LAYOUTS, lambda _: {})
        self._keys = MemberKeys(members.names)
        self._feature_names = feature_names

    def explain(self, X: Any, keys: Any, default: Any, kind_of: KindOf, options: CallOptions) -> Any:
        _, columns, unseen, _ = options
        check_options(columns, unseen)
        schemas = self.members.schemas_by_names
        default_index = self._keys.default_index(default)
        data, keys = take_keys_from_dicts(rereadable(X), keys, columns)
        if isinstance(data, Mapping) and not is_sparse(data) and not any(map(is_column, data.values())):
            data = [data]
        if is_list_of_dicts(data) and columns == "name":
            member_of_row = self._keys.indices(keys, len(data), default_index)
            call = _Call(
                self, ShapLayout.for_dicts(schemas, self._feature_names), member_of_row, kind_of, options
            )
            call.explain_dicts(data)
            return call.result(X)

        rows = open_rows(data, schemas if columns == "name" else [])
        member_of_row = self._keys.indices_for(rows, keys, default_index)
        key_position = key_position_in(rows, keys)
        features = rows
        if isinstance(rows, FrameRows) and key_position is not None and self._feature_names is None:
            features = rows.without(key_position)
        layout = ShapLayout.for_rows(features, schemas, self._feature_names, columns)
        call = _Call(self, layout, member_of_row, kind_of, options)
        call.explain_rows(rows, key_position)
        return call.result(X)

    def _columns_of(self, key: tuple[ShapLayout, int, tuple[int, ...]]) -> Array:
        layout, index, features = key
        with self.members.naming(index):
            return layout.columns_of(self.members.selectors[index].stored.schema, features)


class _Call:
    """The rows of one call, sorted by their members, and their values so far."""

    def __init__(
        self,
        explainer: RoutedExplainer,
        layout: ShapLayout,
        member_of_row: Array,
        kind_of: KindOf,
        options: CallOptions,
    ) -> None:
        """Link the members that have rows."""
        self._explainer = explainer
        self._members = members = explainer.members
        self._layout = layout
        self._options = options
        self._order = np.argsort(member_of_row, kind="stable")
        self._sorted_members = member_of_row[self._order]
        indices, row_counts = np.unique(self._sorted_members, return_counts=True)
        bounds = starts(row_counts).tolist()
        self._spans = dict(zip(indices.tolist(), map(range, bounds, bounds[1:]), strict=True))
        self._rows_without_member = self._order[self._spans.pop(len(explainer.names), range(0))]

        self._kinds = {index: kind_of(index) for index in self._spans}
        self._task = kind_of(0).task
        if unlinked := [index for index in self._spans if not members.selectors[index].is_linked(self._task)]:
            link_for_explaining(members.subset(unlinked), self._task, options.n_jobs, _REMEDY)
        plans = {index: members.selectors[index].kernel(self._task).plan for index in self._spans}
        output_count = common_width(
            [explainer.names[index] for index in (0, *plans)],
            [
                members.selectors[0].kernel().plan.output_count,
                *(plan.output_count for plan in plans.values()),
            ],
        )
        columns = {index: explainer.columns_of[layout, index, plan.features] for index, plan in plans.items()}
        self._used_columns = np.unique(np.concatenate([*columns.values(), [layout.bias_column]]))
        self._places = {index: self._used_columns.searchsorted(own) for index, own in columns.items()}
        self._values = np.zeros((len(member_of_row), output_count, len(self._used_columns)))

    def explain_dicts(self, rows: Sequence[Any]) -> None:
        """Give each member a list of its own rows, which need only its own keys."""
        for index, span in self._spans.items():
            scorer = self._explainer.scorer_at(index)
            kind = self._kinds[index]
            with self._members.naming(index):
                kind.check(self._members.selectors[index].kernel(self._task))
            row_indices = self._order[span.start : span.stop]
            own_rows = list(map(rows.__getitem__, row_indices.tolist()))
            try:
                values = scorer.explain(kind, own_rows, 0, None, self._options)
            except InputError as error:
                raise_with_row(error, self._members, index, scorer, rows, row_indices, self._options.unseen)
            self._store(index, row_indices, values)

    def explain_rows(self, rows: Rows, key_position: int | None) -> None:
        """Threads share out the sorted rows, in spans that each belong to one member."""
        kernels = {
            index: self._members.selectors[index].kernel_for(rows, self._task) for index in self._spans
        }
        requests = self._explainer.requests[
            type(rows), rows.layout, rows.keeps_tiny_values, self._task, self._options[:3], key_position
        ]
        for index, kernel in kernels.items():
            with self._members.naming(index):
                if index not in requests:
                    schema = self._members.selectors[index].stored.schema
                    features = kernel.plan.features
                    requests[index] = select_beside_keys(rows, schema, features, key_position, self._options)
                self._kinds[index].check(kernel)
        sorted_rows = rows.take(self._order)
        seconds = {index: row_seconds(kernel.plan, rows) for index, kernel in kernels.items()}
        total_seconds = sum(seconds[index] * len(span) for index, span in self._spans.items())
        is_mostly_python = total_seconds < _SPAN_PYTHON_SECONDS * len(self._spans)
        threads = useful_threads(0 if is_mostly_python else total_seconds, self._options.n_jobs)

        def spans() -> Iterator[tuple[int, int]]:
            for index, span in self._spans.items():
                _, span_rows = divide_rows(rows.count, seconds[index], kernels[index].span_unit, threads)
                for start in span[::span_rows]:
                    yield start, min(start + span_rows, span.stop)

        def explain_span(start: int, stop: int) -> None:
            index = int(self._sorted_members[start])
            with self._members.naming(index):
                values = self._kinds[index].run(
                    kernels[index], sorted_rows, requests[index], span=range(start, stop)
                )
            self._store(index, self._order[start:stop], values)

        run_spans(explain_span, spans(), threads)

    def result(self, X: object) -> Any:
        self._values[self._rows_without_member, :, -1] = np.nan  # A sparse result has it only in the bias.
        result = self._layout.result(self._values, self._used_columns, self._members, X)
        if isinstance(result, np.ndarray):
            result[self._rows_without_member] = np.nan
        return result

    def _store(self, index: int, row_indices: Array, values: Array) -> None:
        places = self._places[index]
        by_column = values.reshape(len(row_indices), -1, len(places)).swapaxes(1, 2)
        self._values[row_indices[:, None], :, places] = by_column
