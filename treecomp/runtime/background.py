"""Background rows, and SHAP values against them."""

from __future__ import annotations

import copy
import math
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from treecomp.compiler import Task
from treecomp.errors import InputError, naming
from treecomp.forest import Array
from treecomp.inputs import Matching, Request, Rows, Unseen, open_rows, rereadable
from treecomp.inputs.rows import check_options
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.background_pieces import Cut, Piece, cut_into_pieces
from treecomp.runtime.linked_kernel import LinkedKernel
from treecomp.runtime.members import Members
from treecomp.runtime.scorer import Scorer
from treecomp.runtime.selector import CodeSelector
from treecomp.runtime.shap_kinds import PLAIN_VALUES, ShapValues
from treecomp.runtime.variants import VariantScorer

KEPT_BYTES = 1 << 30  # Of one background's pieces, for all its models. Further pieces are made in each call.
BACKGROUND_PLACE = "The background"


class Background:
    """Rows to explain others against, from a model's or an ensemble's `background`.

    It is reduced once for each model that it is used with. A pickle of it holds the rows and their weights.
    """

    def __init__(
        self, batches: list[Any], weights: Array, columns: Matching, unseen: Unseen, key: str
    ) -> None:
        self._batches = batches
        self._weights = weights
        self._options = CallOptions(True, columns, unseen, 1)
        self._key = key
        self._reductions: weakref.WeakKeyDictionary[CodeSelector, _Reduction] = weakref.WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<treecomp background of {len(self):,} rows>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._batches, self._weights, self._options.columns, self._options.unseen, self._key)


# Ray unpickles an argument anew for every task, and a worker should reduce it only once.
_recent_arrivals: BoundedCache[str, Background] = BoundedCache(2)


def _arrive(batches: list[Any], weights: Array, columns: Matching, unseen: Unseen, key: str) -> Background:
    """Return the background in a pickle. Pickles name this function, so it keeps its place and parameters."""
    known = _recent_arrivals.get(key)
    if known is not None:
        return known
    background = Background(copy.deepcopy(batches), np.array(weights), columns, unseen, key)
    return _recent_arrivals.add(key, background)


def make_background(
    rows: Any, weights: Any, members: Members, columns: Matching, unseen: Unseen
) -> Background:
    """Return a background with a copy of the rows, which their owner may then change."""
    rows = rereadable(rows)
    background = background_of_batches([rows], weights, members, columns, unseen)
    background._batches = [copy.deepcopy(rows)]
    return background


def as_background(given: Any, members: Members, columns: Matching, unseen: Unseen) -> Background | None:
    """Return what the option `background` stands for. Plain rows are read with the call's own options."""
    if given is None or isinstance(given, Background):
        return given
    return background_of_batches([rereadable(given)], None, members, columns, unseen)


def background_of_batches(
    batches: list[Any], weights: Any, members: Members, columns: Matching, unseen: Unseen
) -> Background:
    """Check the rows as a whole, and their weights. Each model checks their columns when it reduces them."""
    check_options(columns, unseen)
    row_count = 0
    with naming(BACKGROUND_PLACE, InputError):
        for batch in batches:
            rows = open_rows(batch, members.schemas_by_names if columns == "name" else [])
            row_count += rows.count
            if members.names is not None:
                check_shared_codes(rows, members.schemas, columns)
    if not row_count:
        raise InputError("The background has no rows. Give at least one.")
    return Background(batches, _scaled_weights(weights, row_count), columns, unseen, uuid.uuid4().hex)


@in_default_float_mode
def _scaled_weights(weights: Any, row_count: int) -> Array:
    """Return them with a sum of at most a half. Scaling by powers of two keeps whole numbers exact."""
    try:
        array = np.ones(row_count) if weights is None else np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The background's weights must be numbers: {error}") from None
    if array.shape != (row_count,):
        raise InputError(
            f"weights has shape {array.shape}, and the background has {row_count:,} rows. Give one each."
        )
    is_sound = np.isfinite(array) & (array >= 0)
    if not is_sound.all():
        row = int(is_sound.argmin())
        raise InputError(
            f"Row {row} of the background has the weight {array[row]}. Give a finite one, of at least 0."
        )
    if not array.any():
        raise InputError("The background's weights are all 0. Give some row a positive one.")
    array = np.ldexp(array, -math.frexp(array.max())[1])  # So that the sum cannot overflow.
    return np.ldexp(array, -math.frexp(array.sum())[1] - 1)


class _Reduction:
    """What a background keeps for one model."""

    def __init__(self) -> None:
        self.cuts: list[Cut] = []
        self.pieces: dict[int, Piece] = {}
        self.byte_count = 0
        self.mean_scores: dict[range, Array] = {}  # By iterations.


class _AgainstBackground(ShapValues):
    task: Task = "background"

    def __init__(
        self, background: Background, selector: CodeSelector, scorer: Scorer | VariantScorer
    ) -> None:
        self._background = background
        self._scorer = scorer
        reductions = background._reductions
        self._reduction = reductions.get(selector) or reductions.setdefault(selector, _Reduction())

    def only_kernel(self, kernel: LinkedKernel) -> LinkedKernel | None:
        reduction = self._reduction
        is_one_piece = len(reduction.cuts) == len(reduction.pieces) == 1
        return reduction.pieces[0].kernel_from(kernel) if is_one_piece else None

    def check(self, kernel: LinkedKernel) -> None:
        self._mean_scores(range(kernel.plan.default_iteration_count))

    def finished(self, values: Array, iterations: range) -> Array:
        mean_scores = self._mean_scores(iterations)
        width = values.shape[1] // len(mean_scores)
        values[:, width - 1 :: width] = mean_scores  # The biases.
        return values

    def run(self, kernel: LinkedKernel, rows: Rows, requests: Sequence[Request], **options: Any) -> Array:
        iterations = options.get("iterations", range(kernel.plan.default_iteration_count))
        self._mean_scores(iterations)  # This finds what is wrong with the background.

        def part(index: int) -> Array:
            piece = self._piece(index, kernel)
            return piece.kernel_from(kernel).run(rows, requests, **options)

        values = part(0)
        for index in range(1, len(self._cuts(kernel))):
            values += part(index)
        return self.finished(values, iterations)

    def reduce(self, kernel: LinkedKernel) -> None:
        """Make the pieces that can be kept."""
        self.check(kernel)
        for index in range(len(self._cuts(kernel))):
            if self._piece(index, kernel) is not self._reduction.pieces.get(index):
                return

    def _cuts(self, kernel: LinkedKernel) -> list[Cut]:
        if not self._reduction.cuts:
            self._reduction.cuts = cut_into_pieces(kernel.plan, len(self._background))
        return self._reduction.cuts

    def _piece(self, index: int, kernel: LinkedKernel) -> Piece:
        background = self._background
        reduction = self._reduction
        if index in reduction.pieces:
            return reduction.pieces[index]
        opened = [self._scorer.open(self.task, batch, background._options) for batch in background._batches]
        piece = Piece(self._cuts(kernel)[index], opened, background._weights)
        kept_bytes = sum(each.byte_count for each in list(background._reductions.values()))
        if kept_bytes + piece.byte_count <= KEPT_BYTES:
            reduction.byte_count += piece.byte_count
            return reduction.pieces.setdefault(index, piece)
        return piece

    def _mean_scores(self, iterations: range) -> Array:
        known = self._reduction.mean_scores
        if iterations not in known:
            known[iterations] = self._score(iterations)
        return known[iterations]

    @in_default_float_mode
    def _score(self, iterations: range) -> Array:
        background = self._background
        with naming(BACKGROUND_PLACE, InputError):
            scores = [
                self._scorer.run("scores", batch, iterations.start, len(iterations), background._options)
                for batch in background._batches
            ]
        return np.average(np.concatenate(scores), axis=0, weights=background._weights)


def values_against(
    background: Background | None, selector: CodeSelector, scorer: Scorer | VariantScorer
) -> ShapValues:
    """Return the kind of values that a model has against that background, or against none."""
    return PLAIN_VALUES if background is None else _AgainstBackground(background, selector, scorer)


def reduce_now(background: Background, selector: CodeSelector, scorer: Scorer | VariantScorer) -> None:
    _AgainstBackground(background, selector, scorer).reduce(selector.kernel("background"))
