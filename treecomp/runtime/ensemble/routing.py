"""`predict_routed`: read the keys, and give each row to its member by the quickest way for that input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.errors import InputError, listed
from treecomp.forest import Array, Schema, starts
from treecomp.inputs import Matching, Rows, Unseen, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import is_list_of_dicts
from treecomp.inputs.kinds.single_values import NOT_SINGLE, single_cell, single_item
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.labels.rule import LabelError
from treecomp.inputs.rows import check_options
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.cpus import check_thread_count
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.ensemble.keys import UNKNOWN, MemberKeys, take_keys_from_dicts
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
        self._scorers: dict[int, Scorer] = {}
        self._layouts: BoundedCache[Hashable, RoutedLayout] = BoundedCache(_MOST_LAYOUTS)
        # For final and then for raw scores: the reader and the entry of each member that has scored dicts.
        self._native_calls: tuple[dict[int, tuple[Callable[..., Any], ...]], ...] = {}, {}
        self._most_few_rows = _FEW_ROWS + _FEW_ROWS_EACH * len(self._names)
        self._all_give_float64 = True  # Of those members.
        # Opening a dict goes through the models' names, so each list of those is given once.
        by_names = {(each.feature_names, each.feature_count, each.library): each for each in members.schemas}
        self._schemas: list[Schema] = list(by_names.values())
        self._all_have_names = all(schema.feature_names for schema in self._schemas)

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
        if not isinstance(keys, str):
            key = single_item(keys)
        elif columns == "name" and self._all_have_names:  # So the keys' column is in no member's way.
            key = single_cell(X, keys)
        else:
            key = NOT_SINGLE
        if key is not NOT_SINGLE:
            number = self._keys.index_of(key)
            if default is not None:
                default_number = self._keys.default_number(default)
                number = default_number if number == UNKNOWN else number
            if 0 <= number < len(self._names):
                scorer = self._scorers.get(number) or self._scorer(number)
                try:
                    scores = scorer.predict(X, raw, 0, None, columns, unseen, n_jobs)
                except InputError as error:
                    raise InputError(f"Member {self._names[number]!r}: {error}") from None
                if len(scores) == 1:
                    return scores if scores.dtype is _FLOAT64 else _widened([scores])
        return without_single_axis(self._predict_rows(X, keys, default, bool(raw), columns, unseen, n_jobs))

    def _predict_few_dicts(
        self, rows: list[Any], keys: Any, default: Any, raw: bool, n_jobs: int | None
    ) -> Array | None:
        """Return None for anything unusual, or for a member that `_predict_dicts` has not yet called."""
        if type(rows[0]) is not dict:
            return None
        if n_jobs is not None:
            check_thread_count(n_jobs)
        calls = self._native_calls[bool(raw)]
        default_index = self._keys.default_number(default)
        try:
            if type(keys) is str:
                keys = [row[keys] for row in rows]
            elif type(keys) is np.ndarray and keys.dtype.kind in "iU":
                keys = keys.tolist()
            if type(keys) not in (list, tuple) or len(rows) > _FEW_ROWS + _FEW_ROWS_EACH * len(set(keys)):
                return None
            indices: Any = map(self._keys.__getitem__, keys)
            if default_index != UNKNOWN:
                indices = [default_index if index == UNKNOWN else index for index in indices]
            row_calls = zip(rows, map(calls.__getitem__, indices), strict=True)
            scores = [entry(read([row])) for row, (read, entry) in row_calls]
            joined = np.concatenate(scores) if self._all_give_float64 else _widened(scores)
        except (LookupError, TypeError, ValueError, LabelError):
            return None
        return joined

    @in_default_float_mode
    def _predict_rows(
        self,
        X: Any,
        keys: Any,
        default: Any,
        raw: bool,
        columns: Matching,
        unseen: Unseen,
        n_jobs: int | None,
    ) -> Array:
        check_options(columns, unseen)
        default_number = self._keys.default_number(default)
        X, keys = take_keys_from_dicts(rereadable(X), keys, columns)
        if is_list_of_dicts(X) and columns == "name":
            member_of_row = self._keys.numbers(keys, len(X), default_number)
            return self._predict_dicts(X, member_of_row, raw, unseen, n_jobs)

        rows = open_rows(X, self._schemas if columns == "name" else [])
        key_position = None
        if not isinstance(keys, str):
            member_of_row = self._keys.numbers(keys, rows.count, default_number)
        elif isinstance(X, list | tuple) and not X:
            member_of_row = np.zeros(0, np.int32)
        else:
            frame, key_position = _find_keys(rows, keys)
            member_of_row = self._keys.numbers_in(
                keys, *frame.column(key_position), rows.count, default_number
            )

        numbers, out = self._start(member_of_row, raw, n_jobs)
        if len(numbers):
            if isinstance(rows, SparseRows) and self._members.subset(numbers.tolist()).take_sparse_rows():
                rows = rows.as_stored(unseen)
            key = type(rows), rows.layout, rows.keeps_tiny_values, raw, columns, unseen, key_position
            layout = self._layouts.get(key)
            if layout is None:
                layout = self._layouts.add(
                    key, RoutedLayout(self._members, raw, columns, unseen, key_position)
                )
            layout.score(rows, member_of_row, numbers, out, n_jobs)
        return out

    def _start(self, member_of_row: Array, raw: bool, n_jobs: int | None) -> tuple[Array, Array]:
        """Link the members that have rows. Return their numbers, and room for the results."""
        row_counts = np.bincount(member_of_row, minlength=len(self._names) + 1)
        numbers = np.flatnonzero(row_counts[:-1])
        self._members.subset([0, *numbers.tolist()]).link("scores", n_jobs)
        width = self._members.selectors[0].kernel().plan.width(raw=raw)
        out = np.empty((len(member_of_row), width))
        if row_counts[-1]:
            out[member_of_row == len(self._names)] = np.nan
        return numbers, out

    def _predict_dicts(
        self, rows: Sequence[Any], member_of_row: Array, raw: bool, unseen: Unseen, n_jobs: int | None
    ) -> Array:
        """Each member gets a list of its own rows, which need only its own keys."""
        numbers, out = self._start(member_of_row, raw, n_jobs)
        order = np.argsort(member_of_row, kind="stable")
        sorted_rows = list(map(rows.__getitem__, order.tolist()))
        first_rows = starts(np.bincount(member_of_row)).tolist()
        for number in numbers.tolist():
            own = slice(first_rows[number], first_rows[number + 1])
            scorer = self._scorer(number)
            try:
                scores = scorer.predict(sorted_rows[own], raw, 0, None, "name", unseen, n_jobs)
            except InputError as error:
                fault = _first_fault(scorer, rows, order[own], unseen) or f": {error}"
                raise InputError(f"Member {self._names[number]!r}{fault}") from None
            scores = scores.reshape(len(scores), -1)
            common_width([self._names[0], self._names[number]], [out.shape[1], scores.shape[1]])
            out[order[own]] = scores
            self._all_give_float64 &= scores.dtype is _FLOAT64
            self._native_calls[raw][number] = scorer.native_calls(raw=raw)
        return out

    def _scorer(self, number: int) -> Scorer:
        if number not in self._scorers:
            self._scorers[number] = Scorer(self._members.selectors[number])
        return self._scorers[number]


@in_default_float_mode
def _widened(parts: list[Array]) -> Array:
    return np.concatenate(parts, dtype=np.float64)


def _find_keys(rows: Rows, name: str) -> tuple[FrameRows, int]:
    """Return the rows as a frame, and the position of the column of that name."""
    if not isinstance(rows, FrameRows):
        raise InputError(f"keys={name!r} names a column, and the data's have no names. Give one key a row.")
    if name not in rows.names:
        raise InputError(
            f"keys={name!r} names no column of the data. Use one of {listed(rows.names)}, "
            "or give one key a row."
        )
    if rows.names.count(name) > 1:
        raise InputError(f"The data has more than one column called {name!r}. Drop or rename all but one.")
    return rows, rows.names.index(name)


def _first_fault(scorer: Scorer, rows: Sequence[Any], row_numbers: Array, unseen: Unseen) -> str | None:
    """A member counts only its own rows, so find the bad one again, by the caller's count."""
    for number in row_numbers.tolist():
        if not isinstance(rows[number], Mapping):
            kind = type(rows[number]).__name__
            return f": Row 0 is a dict, but row {number} is a {kind}. Make them all dicts."
        try:
            scorer.predict(rows[number], False, 0, None, "name", unseen, 1)
        except InputError as error:
            return f", row {number}: {error}"
    return None
