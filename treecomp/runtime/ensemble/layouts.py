"""Find the `TileScorer` for an ensemble's input. One is kept for each of the last few layouts."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from treecomp.inputs import Matching, Rows, Unseen, open_rows, rereadable
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.inputs.kinds.matrix import MatrixRows
from treecomp.inputs.kinds.sparse import SparseRows
from treecomp.inputs.rows import check_options
from treecomp.process.forks import cached_property
from treecomp.runtime.ensemble.tiles import TileScorer
from treecomp.runtime.members import Members
from treecomp.runtime.small_calls.readers import Field, Readers, fields_of, may_have_reader

_MOST_LAYOUTS = 8

_Options = tuple[bool, Matching, Unseen]  # Whether scores are raw, and then as the methods take them.


@dataclass
class _Layout:
    options: _Options
    scorer: TileScorer
    # For named columns: the readers' fields, and a scorer of their matrix.
    fields: list[Field] = field(default_factory=list)
    readers: Readers = field(default_factory=Readers)
    matrix_scorer: TileScorer | None = None


class TileScorers:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._schemas = members.schemas
        self._layouts: dict[Hashable, _Layout] = {}  # The newest comes last.

    def prepare(
        self, X: Any, raw: bool, columns: Matching, unseen: Unseen, n_jobs: int | None
    ) -> tuple[Rows, TileScorer]:
        check_options(columns, unseen)
        options = raw, columns, unseen
        X = rereadable(X)
        for known in reversed(self._layouts.values()):
            if known.matrix_scorer and known.options == options:
                matrix = known.readers.read(X)
                if matrix is not None:
                    return MatrixRows(matrix), known.matrix_scorer

        rows = open_rows(X, self._schemas if columns == "name" else [])
        if not self._layouts:
            self._members.link("scores", n_jobs)
        if isinstance(rows, SparseRows) and self._all_take_sparse_rows:
            rows = rows.as_stored(unseen)
        key = rows.layout, rows.keeps_tiny_values, options
        layout = self._layouts.get(key)
        # Learning goes through all the members again, which a job with a single frame is spared.
        will_recur = layout is not None or isinstance(rows, DictRows)
        if layout is None:
            layout = _Layout(options, TileScorer(self._members, rows, raw, columns, unseen))
            # A new dict, so that other threads need no lock.
            self._layouts = dict([*self._layouts.items(), (key, layout)][-_MOST_LAYOUTS:])
        if will_recur and isinstance(rows, FrameRows) and layout.scorer.fits_all_members:
            self._learn(layout, X, rows)
        return rows, layout.scorer

    @cached_property
    def _all_take_sparse_rows(self) -> bool:
        return self._members.take_sparse_rows()

    def _learn(self, layout: _Layout, X: Any, rows: FrameRows) -> None:
        _, columns, unseen = layout.options
        if not may_have_reader(rows, columns):
            return
        if layout.matrix_scorer is None:
            fields: dict[Field, None] = {}
            for selector, schema in zip(self._members.selectors, self._schemas, strict=True):
                used = selector.kernel().plan.features
                fields.update(dict.fromkeys(fields_of(rows.match(schema, columns, unseen), used, unseen)))
            layout.fields = list(fields)
            column_of = {each.request: column for column, each in enumerate(fields) if each.is_read}
            layout.matrix_scorer = layout.scorer.reading_matrix(column_of)
        layout.readers.learn(self._members.selectors[0].kernel().addresses, X, rows, layout.fields)
