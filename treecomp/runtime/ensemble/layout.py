"""How all of an ensemble's members read input of one layout."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import chain, compress

import numpy as np

from treecomp.compiler.ensemble.plan import StagedColumn, index_distinct, plan_ensemble
from treecomp.errors import InputError
from treecomp.forest import Array, starts
from treecomp.inputs import Request, Rows
from treecomp.inputs.labels.coder import ColumnCoder
from treecomp.inputs.labels.rule import Encoding
from treecomp.inputs.selection import Selection
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.process.bounded_cache import BoundedCache
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.linked import LinkedEnsemble, describe_members
from treecomp.runtime.linked_kernel import row_seconds
from treecomp.runtime.members import Members
from treecomp.runtime.small_calls.readers import Field


class SharedParts:
    """What an ensemble's layouts have in common, so that a new one costs little time and memory."""

    def __init__(self) -> None:
        self.linked: BoundedCache[Hashable, LinkedEnsemble] = BoundedCache(16)
        self.coders: BoundedCache[tuple[Encoding, ...], ColumnCoder] = BoundedCache(1024, ColumnCoder)


class Layout:
    def __init__(self, members: Members, rows: Rows, options: CallOptions, shared: SharedParts) -> None:
        """`rows` stands for all input with its layout."""
        self._members = members
        self._options = options
        kernels = [selector.kernel_for(rows, "scores") for selector in members.selectors]
        plans = [kernel.plan for kernel in kernels]
        self._row_seconds = np.array([row_seconds(plan, rows) for plan in plans])

        # The features of each member that cannot read these rows. That is no error if its weight is zero.
        self._misfits: dict[int, tuple[int, ...]] = {}
        member_requests: list[tuple[Request, ...]] = []
        for index, (schema, plan) in enumerate(zip(members.schemas, plans, strict=True)):
            try:
                member_requests.append(rows.select(schema, plan.features, options.columns, options.unseen))
            except InputError:
                member_requests.append(())
                self._misfits[index] = plan.features
        self._codes_conflict = False  # Between any members, though some may get the weight zero.
        try:
            fitting = [schema for index, schema in enumerate(members.schemas) if index not in self._misfits]
            check_shared_codes(rows, fitting, options.columns)
        except InputError:
            self._codes_conflict = True

        # Those for one column stay together, for the readers.
        by_column: dict[int, list[Request]] = {}
        for request in chain(*member_requests):
            by_column.setdefault(request.column, []).append(request)
        self.requests, (_, *indices) = index_distinct([chain(*by_column.values()), *member_requests])
        self.selection = Selection.of(rows, self.requests, shared.coders)
        self._request_counts = np.array(list(map(len, indices)))
        self._request_indices = np.fromiter(chain(*indices), np.int64)
        staged = tuple(
            StagedColumn(index, None, each.reading.missing_value) for index, each in enumerate(self.requests)
        )
        key = rows.keeps_tiny_values, staged, self._request_counts.tobytes(), self._request_indices.tobytes()
        linked = shared.linked.get(key)
        if linked is None:
            first_columns = starts(self._request_counts)[:-1]
            records = describe_members(kernels, driver=np.arange(len(plans)), first_column=first_columns)
            drivers = np.array([kernel.addresses["driver"] for kernel in kernels], np.int64)
            ensemble_plan = plan_ensemble(records, staged, self._request_indices, plans)
            linked = shared.linked.add(key, LinkedEnsemble(ensemble_plan, kernels, drivers))
        self.linked = linked
        # What small calls have learned: a frame's fields, and each class of matrix with its `raw_score`.
        self.fields: list[Field] = []
        self.most_read_rows = 0.0
        self.tried_shortcuts: set[tuple[type, bool]] = set()

    @property
    def fits_all_members(self) -> bool:
        return not (self._misfits or self._codes_conflict)

    def check(self, rows: Rows, weights: Array | None) -> None:
        """Raise an InputError unless the rows fit all the members that have a weight."""
        members = self._members
        _, columns, unseen, _ = self._options
        for index, features in self._misfits.items():
            if weights is None or weights[index]:
                with members.naming(index):  # It fails again, with a message about these very rows.
                    rows.select(members.selectors[index].stored.schema, features, columns, unseen)
                raise AssertionError("rows of one layout must fit a member alike")
        if self._codes_conflict:
            active = members.schemas if weights is None else compress(members.schemas, weights)
            check_shared_codes(rows, active, columns)

    def needed_by(self, weights: Array) -> Array:
        """Return, for each request, whether a member with a weight makes it."""
        is_needed = np.zeros(len(self.requests), bool)
        is_needed[self._request_indices[np.repeat(weights != 0, self._request_counts)]] = True
        return is_needed

    def row_seconds(self, weights: Array | None = None) -> float:
        return float(self._row_seconds.sum(where=True if weights is None else weights != 0))
