"""One tree's part of the SHAP values, by a depth-first pass with one row in each lane.

Take a split whose first child has the part `fraction` of its cover, and a point t of the tree's quadrature.
A row that disagrees with an earlier split on the same feature gets here only with that feature unknown, and
goes to the first child with chance `fraction`. For any other row:

    known = t / (t + earlier_fraction * (1 - t))   is the chance that the feature is known, given it is here
    first = fraction + known * pull                is the chance that it goes to the first child

where `pull` is 1 - fraction if the row's value sends it there, and otherwise -fraction. At a root with a
fraction of 0.75 and t = 0.5, a row that belongs in the second child has first = 0.75 - 0.5 * 0.75 = 0.375.

Going down, a node's slot gets the chance of reaching it, times the point's weight. Coming up, that is
replaced by the node's expected value, and the feature gains reach * d(first)/dt * (the children's gap).
Nothing is divided by a cover and every chance is between 0 and 1, so long paths and empty nodes are safe.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.shap.emit_edges import store_edge_masks
from treecomp.compiler.shap.emit_lanes import Lanes, multiply_add
from treecomp.compiler.shap.emit_results import Batch, Explainer, ResultsOf
from treecomp.compiler.shap.tables import POINTS_AT_ONCE, VISIT_KIND_BITS, ShapTables, Visit
from treecomp.compiler.table_view import TableView


class Strip(NamedTuple):
    """The vectors of one strip, step by step. The children have their reach, and later their values."""

    first_row: Value
    first_vector: Value  # In a sum.
    pulls: Pointer
    reach: Pointer
    value: Pointer
    first_child: Pointer
    second_child: Pointer


# Takes a vector's index in a strip's slot, its pull and `known`. It stores the split's expected
# value there, and returns the gain at those points, but for the factors pull and slope.
Ascend = Callable[[Value, Value, Value], Value]


class TreeExplainer(Explainer):
    # What a split has for each point. The slope is that of `known` in t.
    _RATES: tuple[str, ...] = ("known", "slope")

    def __init__(self, f: Function, lanes: Lanes) -> None:
        """Emit into a function with the parameters of EXPLAIN."""
        self._f = f
        self._lanes = lanes
        self._shap = TableView(f.arguments.tables, ShapTables)
        self.trees = self._shap.trees
        self.width = TableView(f.arguments.tables, ModelTables).column_count + 1
        self.sum_count: Value = self._shap.player_count

    @contextmanager
    def tiles(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over those of the block's rows. Yield each tile's first row, and how many it has."""
        f = self._f
        tile_rows = self._lanes.tile_rows
        with f.when(start < stop), scratch(f, self._arrays()) as self._memory:
            self._memory.edge_masks[0] = -1
            with f.range(start, stop, tile_rows) as self._first_row:
                self._row_count = (stop - self._first_row).at_most(tile_rows)
                self._load_mask = self._lanes.mask_loader(f.arguments.masks, self._first_row)
                yield self._first_row, self._row_count

    def _arrays(self) -> Arrays:
        lanes = self._lanes
        shap = self._shap
        most_points = shap.most_points.rounded_up(POINTS_AT_ONCE)
        return {
            "sums": (lanes.vector_type, self.sum_count * lanes.sum_vectors),
            "earlier_sums": (lanes.vector_type, self.sum_count * lanes.sum_vectors),
            # [slot][strip][the pull, and then each step][vector]
            "slots": (
                lanes.vector_type,
                self._slot_count() * self._slot_size(most_points / lanes.step_points),
            ),
            "edge_masks": (lanes.edge_mask_type, shap.most_splits * 2 + 1),
            "rates": (lanes.sum_type, shap.most_splits * len(self._RATES) * most_points),
        }

    def clear(self) -> None:
        self._f.zero(self._memory.sums, self.sum_count * self._lanes.sum_vectors)

    def end_batch(self, batch: Batch, results_of: ResultsOf, scale: Value) -> None:
        """Carry the sums over as vectors, and spread them over the rows' results only once."""
        f = self._f
        sums = self._memory.sums
        earlier_sums = self._memory.earlier_sums
        vector_count = self.sum_count * self._lanes.sum_vectors
        with f.when(~batch.is_first), f.range(0, vector_count) as vector:
            sums[vector] += earlier_sums[vector]
        with f.if_else(batch.is_last) as (last, earlier):
            with last:
                self._add_results(results_of, scale)
            with earlier, f.range(0, vector_count) as vector:
                earlier_sums[vector] = sums[vector]

    def _add_results(self, results_of: ResultsOf, scale: Value) -> None:
        with self._f.range(0, self._row_count) as row:
            results = results_of(row)
            with self._f.each(self._shap.shares, 0, self._shap.share_count) as share:
                factor = (share.fraction * scale).to(self._lanes.sum_type)
                results[share.column] += self._sum(share.player).cast(self._lanes.sum_type)[row] * factor

    def mean(self, tree: Record) -> Value:
        return tree.mean

    def add_tree(self, tree: Record) -> None:
        point_count = tree.point_count.to(I64).at_least(1)  # It is, so LLVM drops the tests for empty loops.
        step_points = self._lanes.step_points
        step_count = (point_count + (step_points - 1)) / step_points
        self._add_tree(tree, point_count.rounded_up(POINTS_AT_ONCE), step_count)

    def _add_tree(self, tree: Record, padded_points: Index, step_count: Index) -> None:
        f = self._f
        lanes = self._lanes
        self._splits = self._shap.splits + tree.first_split
        self._points = self._shap.points + tree.first_point
        self._padded_points = padded_points
        self._step_count = step_count
        weights = self._shap.weights + tree.first_point
        with f.when(tree.split_count > 0):
            with self._strips(f.constant(0)) as root, f.range(0, self._step_count) as step:
                weight = lanes.load_step(weights, step)
                for vector in range(lanes.strip_vectors):
                    root.reach[step * lanes.strip_vectors + vector] = weight
            self._visit_splits(tree)

    def _visit_splits(self, tree: Record) -> None:
        f = self._f
        with f.range(0, tree.split_count) as index:
            self._prepare_split(index)
        visits = self._shap.visits
        with f.range(tree.first_visit, tree.end_visit) as number:
            visit = visits[number].to(number.type)
            index = visit >> VISIT_KIND_BITS
            for kind in f.switch(visit & ((1 << VISIT_KIND_BITS) - 1), Visit):
                if kind is Visit.TWO_LEAVES:
                    self._visit_two_leaves(index)
                elif kind in (Visit.ENTER_ONE_LEAF, Visit.ENTER_NO_LEAF):
                    self._enter(index, second_is_leaf=kind is Visit.ENTER_ONE_LEAF)
                else:
                    self._leave(index, second_is_leaf=kind is Visit.LEAVE_ONE_LEAF)

    def _prepare_split(self, index: Value) -> None:
        """Compute its edge masks and rates. Stored rates would multiply the tables' size."""
        f = self._f
        split = self._splits.at(index)
        store_edge_masks(self._memory.edge_masks, index, split, goes_right=self._load_mask(split.mask))
        with f.range(0, self._padded_points, POINTS_AT_ONCE) as point:
            rates = self._rates_at(split, self._points.load_vector(point, POINTS_AT_ONCE))
            for name, rate in zip(self._RATES, rates, strict=True):
                self._rates(index, name).store_vector(point, rate.to(self._lanes.sum_type))

    def _rates_at(self, split: Record, t: Value) -> list[Value]:
        earlier_fraction = split.earlier_fraction
        inverse = t.like(1) / (t + (t.like(1) - t) * earlier_fraction)
        return [t * inverse, inverse * inverse * earlier_fraction]

    def _enter(self, index: Value, *, second_is_leaf: bool) -> None:
        """Divide the chance of reaching the split between its children, and keep the pulls."""
        lanes = self._lanes
        split = self._splits.at(index)
        fraction = lanes.broadcast(split.first_fraction)
        pull_first = fraction.like(1) - fraction
        pull_second = -fraction
        with self._strips(index) as strip:
            pulls = self._pulls(index, strip, pull_first, pull_second)
            for vector, pull in enumerate(pulls):
                strip.pulls[vector] = pull
            with self._f.range(0, self._step_count) as step:
                known = lanes.load_step(self._rates(index, "known"), step)
                for vector, pull in enumerate(pulls):
                    position = step * lanes.strip_vectors + vector
                    reach = strip.reach[position]
                    first_reach = reach * multiply_add(pull, known, fraction)
                    strip.first_child[position] = first_reach
                    if not second_is_leaf:
                        strip.second_child[position] = reach - first_reach

    def _leave(self, index: Value, *, second_is_leaf: bool) -> None:
        """Add the feature's gain, and replace the split's reach by its expected value."""
        split = self._splits.at(index)
        offset = self._lanes.broadcast(split.offset)
        second_leaf = self._lanes.broadcast(split.second_value)
        gains = self._gains_of(index)

        def ascend(position: Value, pull: Value, known: Value) -> Value:
            second_value = second_leaf if second_is_leaf else strip.second_child[position]
            gap = strip.first_child[position] - second_value
            reach = strip.reach[position]
            strip.value[position] = multiply_add(gap, multiply_add(pull, known, offset), second_value)
            return reach * gap

        with self._strips(index) as strip:
            pulls = [strip.pulls[vector] for vector in range(self._lanes.strip_vectors)]
            self._integrate(index, strip, pulls, ascend, gains)

    def _visit_two_leaves(self, index: Value) -> None:
        """Do as `_leave` does, with the steps left out that change nothing for the values 1 and 0."""
        split = self._splits.at(index)
        fraction = self._lanes.broadcast(split.first_fraction)
        scale = self._lanes.broadcast(split.scale)
        offset = self._lanes.broadcast(split.offset)
        pull_first = (fraction.like(1) - fraction) * scale
        pull_second = -fraction * scale
        gains = self._gains_of(index)

        def ascend(position: Value, pull: Value, known: Value) -> Value:
            reach = strip.reach[position]
            strip.value[position] = multiply_add(pull, known, offset)
            return reach

        with self._strips(index) as strip:
            self._integrate(index, strip, self._pulls(index, strip, pull_first, pull_second), ascend, gains)

    def _gains_of(self, index: Value) -> Pointer:
        """Return the sum of the gains of a split that the pass is about to leave."""
        return self._sum(self._splits.at(index).player)

    def _integrate(
        self, index: Value, strip: Strip, pulls: list[Value], ascend: Ascend, gains: Pointer
    ) -> None:
        """Ascend at each point, and add the integral of the gain to `gains`."""
        lanes = self._lanes
        integrals = [self._f.variable(pull.like(0)) for pull in pulls]
        with self._f.range(0, self._step_count) as step:
            known = lanes.load_step(self._rates(index, "known"), step)
            slopes = lanes.factors(self._rates(index, "slope"), step)
            for vector, (pull, integral) in enumerate(zip(pulls, integrals, strict=True)):
                gain = ascend(step * lanes.strip_vectors + vector, pull, known)
                integral.value = lanes.add_products(integral.value, gain, slopes)
        sums = gains + strip.first_vector
        for vector, (pull, integral) in enumerate(zip(pulls, integrals, strict=True)):
            sums[vector] = multiply_add(integral.value, pull, sums[vector])

    def _pulls(self, index: Value, strip: Strip, pull_first: Value, pull_second: Value) -> list[Value]:
        """Return a strip's pulls: one of the two in the rows that agree with that edge, and otherwise 0."""
        edge_masks = self._memory.edge_masks + index * 2
        go_first, go_second = (self._lanes.agreeing(edge_masks + edge, strip.first_row) for edge in (1, 2))
        return [
            first.select(pull_first, second.select(pull_second, 0))
            for first, second in zip(go_first, go_second, strict=True)
        ]

    @contextmanager
    def _strips(self, index: Value) -> Iterator[Strip]:
        """Loop over the tile's strips at a split. Its value takes the place of its reach."""
        f = self._f
        lanes = self._lanes
        slot = self._splits.at(index).slot
        first_child_slot = (slot | 1) + 1  # Each depth has a pair of slots.
        slot_size = self._slot_size(self._step_count)
        starts = [
            self._memory.slots + each * slot_size for each in (slot, first_child_slot, first_child_slot + 1)
        ]

        def strip_at(number: Value) -> Strip:
            first_vector = number * lanes.strip_vectors
            pulls, *children = (start + first_vector * (self._step_count + 1) for start in starts)
            steps = (each + lanes.strip_vectors for each in (pulls, pulls, *children))
            return Strip(self._first_row + number * lanes.strip_rows, first_vector, pulls, *steps)

        if lanes.tile_rows == lanes.strip_rows:
            yield strip_at(f.constant(0))
            return
        with f.range(0, (self._row_count + (lanes.strip_rows - 1)) / lanes.strip_rows) as number:
            yield strip_at(number)

    def _slot_count(self) -> Value:
        count: Value = self._shap.most_slots
        return count

    def _slot_size(self, step_count: Index) -> Index:
        lanes = self._lanes
        return (step_count + 1) * (lanes.strip_vectors * lanes.tile_rows // lanes.strip_rows)

    def _sum(self, index: Value) -> Pointer:
        sums: Pointer = self._memory.sums + index * self._lanes.sum_vectors
        return sums

    def _rates(self, index: Value, name: str) -> Pointer:
        """Return one of a split's _RATES, by point."""
        number = index * len(self._RATES) + self._RATES.index(name)
        rates: Pointer = self._memory.rates + number * self._padded_points
        return rates
