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
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays, scratch
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.shap.emit_edges import store_edge_masks
from treecomp.compiler.shap.emit_lanes import Lanes, multiply_add
from treecomp.compiler.shap.emit_results import Explainer, ResultsOf
from treecomp.compiler.shap.tables import POINTS_AT_ONCE, VISIT_KIND_BITS, ShapTables, Visit
from treecomp.compiler.table_view import TableView


class Strip(NamedTuple):
    """The vectors of one strip, step by step, in a node's slot and in its children's."""

    first_row: Value
    first_vector: Value  # In a sum.
    pulls: Pointer
    node: Pointer
    first_child: Pointer
    second_child: Pointer


# Takes a vector's index in a strip's slot, its pull and `known`. It replaces the split's reach by its
# expected value there, and returns the gain at those points, but for the factors pull and slope.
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
                yield self._first_row, self._row_count

    def _arrays(self) -> Arrays:
        lanes = self._lanes
        shap = self._shap
        most_points = shap.most_points.rounded_up(POINTS_AT_ONCE)
        return {
            "sums": (lanes.vector_type, self.sum_count * lanes.sum_vectors),
            # [slot][strip][the pull, and then each step][vector]
            "slots": (lanes.vector_type, shap.most_slots * self._slot_size(most_points / lanes.step_points)),
            "edge_masks": (lanes.edge_mask_type, shap.most_splits * 2 + 1),
            "rates": (lanes.sum_type, shap.most_splits * len(self._RATES) * most_points),
        }

    def clear(self) -> None:
        self._f.zero(self._memory.sums, self.sum_count * self._lanes.sum_vectors)

    def add_results(self, results_of: ResultsOf, scale: Value) -> None:
        with self._f.range(0, self._row_count) as row:
            results = results_of(row)
            with self._f.each(self._shap.shares, 0, self._shap.share_count) as share:
                factor = (share.fraction * scale).to(self._lanes.sum_type)
                results[share.column] += self._sum(share.player).cast(self._lanes.sum_type)[row] * factor

    def mean(self, tree: Record) -> Value:
        return tree.mean

    def add_tree(self, tree: Record) -> None:
        f = self._f
        lanes = self._lanes
        self._splits = self._shap.splits + tree.first_split
        point_count = tree.point_count.at_least(1)  # It is, so LLVM drops the tests for empty loops.
        self._padded_points = point_count.rounded_up(POINTS_AT_ONCE)
        self._step_count = (point_count + (lanes.step_points - 1)) / lanes.step_points
        self._prepare_tree(tree)

        weights = self._shap.weights + tree.first_point
        with self._strips(f.constant(0)) as root, f.range(0, self._step_count) as step:
            weight = lanes.load_step(weights, step)
            for vector in range(lanes.strip_vectors):
                root.node[step * lanes.strip_vectors + vector] = weight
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

    def _prepare_tree(self, tree: Record) -> None:
        """Compute the splits' edge masks and rates. Stored rates would multiply the tables' size."""
        f = self._f
        self._points = self._shap.points + tree.first_point
        with f.range(0, tree.split_count) as index:
            split = self._splits.at(index)
            goes_right = self._lanes.load_mask(f.arguments.masks.plus_bytes(split.mask), self._first_row)
            store_edge_masks(self._memory.edge_masks, index, split, goes_right)
            with f.range(0, self._padded_points, POINTS_AT_ONCE) as point:
                rates = self._rates_at(split, self._points.load_vector(point, POINTS_AT_ONCE))
                for name, rate in zip(self._RATES, rates, strict=True):
                    self._rates(index, name).store_vector(point, rate.to(self._lanes.sum_type))

    def _rates_at(self, split: Record, t: Value) -> list[Value]:
        earlier_fraction = split.earlier_fraction
        inverse = t.like(1) / (t + (t.like(1) - t) * earlier_fraction)
        return [t * inverse, inverse * inverse * earlier_fraction]

    def _enter(self, index: Value, *, second_is_leaf: bool) -> None:
        """Divide the chance of reaching the split between its children."""
        lanes = self._lanes
        split = self._splits.at(index)
        fraction = lanes.broadcast(split.first_fraction)
        pull_first = fraction.like(1) - fraction
        pull_second = -fraction
        with self._strips(split.slot) as strip:
            pulls = self._pulls(index, strip, pull_first, pull_second)
            for vector, pull in enumerate(pulls):
                strip.pulls[vector] = pull
            with self._f.range(0, self._step_count) as step:
                known = lanes.load_step(self._rates(index, "known"), step)
                for vector, pull in enumerate(pulls):
                    position = step * lanes.strip_vectors + vector
                    reach = strip.node[position]
                    first_reach = reach * multiply_add(pull, known, fraction)
                    strip.first_child[position] = first_reach
                    if not second_is_leaf:
                        strip.second_child[position] = reach - first_reach

    def _leave(self, index: Value, *, second_is_leaf: bool) -> None:
        """Add the feature's gain, and replace the split's reach by its expected value."""
        split = self._splits.at(index)
        fraction = self._lanes.broadcast(split.first_fraction)
        second_leaf = self._lanes.broadcast(split.second_value)
        gains = self._gains_of(index)

        def ascend(position: Value, pull: Value, known: Value) -> Value:
            second_value = second_leaf if second_is_leaf else strip.second_child[position]
            gap = strip.first_child[position] - second_value
            reach = strip.node[position]
            strip.node[position] = multiply_add(gap, multiply_add(pull, known, fraction), second_value)
            return reach * gap

        with self._strips(split.slot) as strip:
            pulls = [strip.pulls[vector] for vector in range(self._lanes.strip_vectors)]
            self._integrate(index, strip, pulls, ascend, gains)

    def _visit_two_leaves(self, index: Value) -> None:
        """Visit a split as `_leave` does. The gap is the same at every point, so it goes into the pull."""
        split = self._splits.at(index)
        fraction = self._lanes.broadcast(split.first_fraction)
        second_leaf = self._lanes.broadcast(split.second_value)
        gap = self._lanes.broadcast(split.first_value) - second_leaf
        pull_first = (fraction.like(1) - fraction) * gap
        pull_second = -fraction * gap
        mean = fraction * gap + second_leaf
        gains = self._gains_of(index)

        def ascend(position: Value, pull: Value, known: Value) -> Value:
            reach = strip.node[position]
            strip.node[position] = multiply_add(pull, known, mean)
            return reach

        with self._strips(split.slot) as strip:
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
    def _strips(self, slot: Value) -> Iterator[Strip]:
        """Loop over the tile's strips."""
        f = self._f
        lanes = self._lanes
        first_child_slot = (slot | 1) + 1  # Each depth has a pair of slots.
        slot_size = self._slot_size(self._step_count)
        starts = [
            self._memory.slots + each * slot_size for each in (slot, first_child_slot, first_child_slot + 1)
        ]

        def strip_at(number: Value) -> Strip:
            first_vector = number * lanes.strip_vectors
            pulls, *children = (start + first_vector * (self._step_count + 1) for start in starts)
            steps = (each + lanes.strip_vectors for each in (pulls, *children))
            return Strip(self._first_row + number * lanes.strip_rows, first_vector, pulls, *steps)

        if lanes.tile_rows == lanes.strip_rows:
            yield strip_at(f.constant(0))
            return
        with f.range(0, (self._row_count + (lanes.strip_rows - 1)) / lanes.strip_rows) as number:
            yield strip_at(number)

    def _slot_size(self, step_count: Value) -> Value:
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
