"""`predict_routed`: read the keys, and give each row to its member by the quickest way for that input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Array, starts
from treecomp.inputs import Matching, Unseen, open_rows, rereadable
from treecomp.inputs.kinds.dicts import is_list_of_dicts, open_dicts
from treecomp.inputs.kinds.single_values import NOT_SINGLE, single_cell, single_item
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.labels.rule import LabelError
from treecomp.inputs.rows import check_options
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.cpus import check_thread_count
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.ensemble.keys import UNKNOWN, MemberKeys, key_position_in, take_keys_from_dicts
from treecomp.runtime.ensemble.routed_layout import RoutedLayout
from treecomp.runtime.members import Members, common_width
from treecomp.runtime.results import without_single_axis
from treecomp.runtime.scorer import Scorer

_MOST_LAYOUTS = 128
# A list of dicts is scored row by row up to this length, plus so many rows for each member that has some.
_FEW_ROWS = 32
_FEW_ROWS_EACH = 3
_FLOAT64 = np.dtype(np.float64)


class Router:
    def __init__(self, members: Members) -> None:
        assert members.names is not None
        self._members = members
        self._names = members.names
        self._keys = MemberKeys(members.names)
        self._scorers = BoundedCache[int, Scorer](
            len(self._names), lambda index: Scorer(members.selectors[index])
        )
        self._layouts: BoundedCache[Hashable, RoutedLayout] = BoundedCache(_MOST_LAYOUTS)
        # For final and then for raw scores: the reader and the entry of each member that has scored dicts.
        self._native_calls: tuple[dict[int, tuple[Callable[..., Any], ...]], ...] = {}, {}
        self._most_few_rows = _FEW_ROWS + _FEW_ROWS_EACH * len(self._names)
        self._all_give_float64 = True  # Of those members.
        self._all_have_names = all(schema.feature_names for schema in members.schemas_by_names)

    def predict(
        self,
        X: Any,
        keys: Any,
        default: Any,
        raw: bool,
        columns: Matching,
        unseen: Unseen,
        n_jobs: int | None,
    ) -> Array:
        """Score one row, or a few dicts, by their members' own calls, and other rows by the routed loop.

        This is the hot path for a request.
        """
        if type(X) is list and 1 < len(X) <= self._most_few_rows and columns == "name" and unseen is None:
            few_scores = self._predict_few_dicts(X, keys, default, raw, n_jobs)
            if few_scores is not None:
                return few_scores
        if type(keys) is not str:  # A subclass finds no single item, and takes the general path.
            key = single_item(keys)
        elif columns == "name" and self._all_have_names:  # So the keys' column is in no member's way.
            key = single_cell(X, keys)
        else:
            key = NOT_SINGLE
        if key is not NOT_SINGLE:
            index = self._keys.get(key) or self._keys.index_of(key)  # The first spares a call.
            if default is not None:
                default_index = self._keys.default_index(default)
                index = default_index if index == UNKNOWN else index
            if 0 <= index < len(self._names):
                try:
                    scores = self._scorers[index].predict(X, raw, 0, None, columns, unseen, n_jobs)
                except InputError as error:
                    raise type(error)(f"Member {self._names[index]!r}: {error}") from None
                if len(scores) == 1:
                    return scores if scores.dtype is _FLOAT64 else _widened([scores])
        options = CallOptions(bool(raw), columns, unseen, n_jobs)
        return without_single_axis(self._predict_rows(X, keys, default, options))

    def _predict_few_dicts(
        self, rows: list[Any], keys: Any, default: Any, raw: bool, n_jobs: int | None
    ) -> Array | None:
        """Score them row by row. Return None for anything unusual, or a member new to `_predict_dicts`."""
        if type(rows[0]) is not dict:
            return None
        if n_jobs is not None:
            check_thread_count(n_jobs)
        calls = self._native_calls[bool(raw)]
        default_index = UNKNOWN if default is None else self._keys.default_index(default)
        try:
            if type(keys) is str:
                keys = map(itemgetter(keys), rows)
            elif type(keys) is np.ndarray and keys.dtype.kind in "iU":
                keys = keys.tolist()
            elif type(keys) not in (list, tuple):
                return None
            indices = list(map(self._keys.__getitem__, keys))
            if len(rows) > _FEW_ROWS and len(rows) > _FEW_ROWS + _FEW_ROWS_EACH * len(set(indices)):
                return None
            if default_index != UNKNOWN:
                indices = [default_index if index == UNKNOWN else index for index in indices]
            row_calls = zip(rows, map(calls.__getitem__, indices), strict=True)
            scores = [entry(read((row,))) for row, (read, entry) in row_calls]
            return np.concatenate(scores) if self._all_give_float64 else _widened(scores)
        except (LookupError, TypeError, ValueError, LabelError):
            return None

    @in_default_float_mode
    def _predict_rows(self, X: Any, keys: Any, default: Any, options: CallOptions) -> Array:
        _, columns, unseen, n_jobs = options
        check_options(columns, unseen)
        default_index = self._keys.default_index(default)
        X, keys = take_keys_from_dicts(rereadable(X), keys, columns)
        if is_list_of_dicts(X) and columns == "name":
            member_of_row = self._keys.indices(keys, len(X), default_index)
            return self._predict_dicts(X, member_of_row, options)

        rows = open_rows(X, self._members.schemas_by_names if columns == "name" else [])
        member_of_row = self._keys.indices_for(rows, keys, default_index)
        active, out = self._start(member_of_row, options)
        if len(active):
            if isinstance(rows, SparseRows) and self._members.subset(active.tolist()).take_sparse_rows():
                rows = rows.as_stored(unseen)
            key_position = key_position_in(rows, keys)
            key = type(rows), rows.layout, rows.keeps_tiny_values, options[:3], key_position
            layout = self._layouts.get(key)
            if layout is None:
                layout = self._layouts.add(key, RoutedLayout(self._members, options, key_position))
            layout.score(rows, member_of_row, active, out, n_jobs)
        return out

    def _start(self, member_of_row: Array, options: CallOptions) -> tuple[Array, Array]:
        """Link the members that have rows. Return their indices, and room for the results."""
        row_counts = np.bincount(member_of_row, minlength=len(self._names) + 1)
        active = np.flatnonzero(row_counts[:-1])
        self._members.subset([0, *active.tolist()]).link("scores", options.n_jobs)
        width = self._members.selectors[0].kernel().plan.width(raw=options.raw)
        out = np.empty((len(member_of_row), width))
        if row_counts[-1]:
            out[member_of_row == len(self._names)] = np.nan
        return active, out

    def _predict_dicts(self, rows: Sequence[Any], member_of_row: Array, options: CallOptions) -> Array:
        """Give each member a list of its own rows, which need only its own keys."""
        raw, _, unseen, n_jobs = options
        active, out = self._start(member_of_row, options)
        order = np.argsort(member_of_row, kind="stable")
        sorted_rows = list(map(rows.__getitem__, order.tolist()))
        first_rows = starts(np.bincount(member_of_row)).tolist()
        for index in active.tolist():
            span = slice(first_rows[index], first_rows[index + 1])
            scorer = self._scorers[index]
            try:
                scores = scorer.predict(sorted_rows[span], raw, 0, None, "name", unseen, n_jobs)
            except InputError as error:
                raise_with_row(error, self._members, index, scorer, rows, order[span], unseen)
            scores = scores.reshape(len(scores), -1)
            common_width([self._names[0], self._names[index]], [out.shape[1], scores.shape[1]])
            out[order[span]] = scores
            self._all_give_float64 &= scores.dtype is _FLOAT64
            self._native_calls[raw][index] = scorer.native_calls(raw=raw)
        return out


@in_default_float_mode
def _widened(parts: list[Array]) -> Array:
    return np.concatenate(parts, dtype=np.float64)


def raise_with_row(
    error: InputError,
    members: Members,
    index: int,
    scorer: Scorer,
    rows: Sequence[Any],
    row_indices: Array,
    unseen: Unseen,
) -> NoReturn:
    """Raise an error about a member's own dicts again, with its name and the bad row's index among all."""
    assert members.names is not None
    open_dicts(rows, members.schemas_by_names)  # Refuses a row that is no dict.
    fault = _first_fault(scorer, rows, row_indices, unseen) or f": {error}"
    raise type(error)(f"Member {members.names[index]!r}{fault}") from None


def _first_fault(scorer: Scorer, rows: Sequence[Any], row_indices: Array, unseen: Unseen) -> str | None:
    """Find a member's bad row again, by the caller's count. The member counts only its own."""
    for index in row_indices.tolist():
        try:
            scorer.predict(rows[index], False, 0, None, "name", unseen, 1)
        except InputError as error:
            return f", row {index}: {error}"
    return None
