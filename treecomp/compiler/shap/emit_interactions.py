"""Interaction values, which the pass for SHAP values gives with one addition.

A pair's interaction index is the integral of the expected value's mixed second derivative. So when the pass
leaves a split, each other feature above it gets the integral of the split's gain, times that feature's rate:

    (1 - z) / (t + z * (1 - t))   for the rows that agree with its last edge, where z is its path's fraction
    -1 / (1 - t)                  for the other rows

Entries (i, j) and (j, i) of the result each hold half of the index. The diagonal has a feature's SHAP value
less the rest of its line. The bias is in the last corner.
"""

from __future__ import annotations

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer, Record
from treecomp.compiler.llvm.scratch import Arrays
from treecomp.compiler.llvm.types import I64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.shap.emit_lanes import Lanes, multiply_add
from treecomp.compiler.shap.emit_results import ResultsOf
from treecomp.compiler.shap.emit_tree import Ascend, Strip, TreeExplainer
from treecomp.compiler.shap.tables import PLACES, POINTS_AT_ONCE
from treecomp.compiler.tables import record

_HELD_POINTS = 3  # Their gains stay in registers for all partners. Those that pad a rule are 0.
_PARTNER = record(edge_mask="<i8", rates="<i8", sum="<i8")  # Addresses, for a feature above a split.


class InteractionExplainer(TreeExplainer):
    """It has a sum for each pair of places. That of a place with itself has the SHAP value."""

    _RATES = (*TreeExplainer._RATES, "first_edge", "second_edge")

    def __init__(self, f: Function, lanes: Lanes) -> None:
        super().__init__(f, lanes)
        options = f.arguments.options.cast(Type.of(PLACES))
        self._feature_count = options[0].to(I64)  # It is also the place of the other columns.
        self._places = options + 1
        self.width = (self._feature_count + 1) * (self._feature_count + 1)
        self.sum_count = _pair_index(self._feature_count, self._feature_count) + 1

    def _arrays(self) -> Arrays:
        lanes = self._lanes
        most_points = self._shap.most_points.rounded_up(POINTS_AT_ONCE)
        return {
            **super()._arrays(),
            "path": (I64, most_points * 2),  # By position: the last edge on that feature.
            "partners": (_PARTNER, most_points * 2),
            "line_sums": (I64, self._feature_count),  # The addresses of those in one line of the result.
            "failing_rates": (lanes.sum_type, most_points),
            "point_gains": (lanes.vector_type, most_points * lanes.strip_vectors),  # Laid out like a slot.
        }

    def _add_results(self, results_of: ResultsOf, scale: Value) -> None:
        f = self._f
        sum_type = self._lanes.sum_type
        count = self._feature_count
        half = (scale / 2).to(sum_type)
        line_sums = self._memory.line_sums
        with f.range(0, count) as place:
            self._make_twice_main_effect(place)
            with f.range(0, count) as other:
                line_sums[other] = self._sum(_pair_index(place, other)).address()
            with f.range(0, self._row_count) as row:
                line = results_of(row) + place * (count + 1)
                with f.range(0, count) as other:
                    line[other] = Pointer.from_address(line_sums[other], sum_type)[row] * half

    def _make_twice_main_effect(self, place: Value) -> None:
        """Replace a place's SHAP value by twice that, less its interaction indices."""
        f = self._f
        lanes = self._lanes
        diagonal = self._sum(_pair_index(place, place))
        with f.range(0, lanes.sum_vectors) as vector:
            diagonal[vector] *= 2
        with f.range(0, self._feature_count + 1) as other, f.when(other != place):
            indices = self._sum(_pair_index(place, other))
            with f.range(0, lanes.sum_vectors) as vector:
                diagonal[vector] -= indices[vector]

    def _visit_splits(self, tree: Record) -> None:
        self._f.zero(self._memory.point_gains, self._padded_points * self._lanes.strip_vectors)
        self._path_steps = self._shap.path_steps + tree.first_split
        with self._f.range(0, self._padded_points) as point:
            t = self._points[point]
            self._memory.failing_rates[point] = (t.like(1) / (t - 1)).to(self._lanes.sum_type)
        super()._visit_splits(tree)

    def _rates_at(self, split: Record, t: Value) -> list[Value]:
        first = split.earlier_fraction * split.first_fraction
        second = split.earlier_fraction - first
        edge_rates = [t.like(z.like(1) - z) / (t + (t.like(1) - t) * z) for z in (first, second)]
        return super()._rates_at(split, t) + edge_rates

    def _enter(self, index: Value, *, second_is_leaf: bool) -> None:
        self._arrive(index)
        super()._enter(index, second_is_leaf=second_is_leaf)

    def _visit_two_leaves(self, index: Value) -> None:
        self._arrive(index)
        super()._visit_two_leaves(index)

    def _arrive(self, index: Value) -> None:
        self._memory.path[self._path_steps.at(index).parent_position] = self._splits.at(index).edge_into

    def _gains_of(self, index: Value) -> Pointer:
        """List the split's partners too, and take its edges off the path."""
        f = self._f
        path = self._memory.path
        step = self._path_steps.at(index)
        place = self._place_of(index)
        path[step.position] = self._splits.at(index).earlier_edge
        partner_count = f.variable(0)
        with f.range(0, step.features_above) as position:
            edge = path[position]
            index_above = (edge - 1) >> 1
            place_above = self._place_of(index_above)
            rates = self._rates(index_above, "first_edge") + ((edge - 1) & 1) * self._padded_points
            self._memory.partners.at(partner_count.value).store(
                edge_mask=(self._memory.edge_masks + edge).address(),
                rates=rates.address(),
                sum=self._sum(_pair_index(place, place_above)).address(),
            )
            partner_count.value += (place_above != place).to(I64)  # Or else the next replaces it.
        self._partner_count = partner_count.value
        return self._sum(_pair_index(place, place))

    def _place_of(self, index: Value) -> Value:
        place: Value = self._places[self._splits.at(index).player].to(I64)
        return place

    def _integrate(
        self, index: Value, strip: Strip, pulls: list[Value], ascend: Ascend, gains: Pointer
    ) -> None:
        f = self._f
        lanes = self._lanes
        whole = [f.variable(pull.like(0)) for pull in pulls]
        failing = [f.variable(pull.like(0)) for pull in pulls]
        ones = [pulls[0].like(1)] * lanes.step_points
        with f.range(0, self._step_count) as step:
            known = lanes.load_step(self._rates(index, "known"), step)
            slope = lanes.load_step(self._rates(index, "slope"), step)
            failing_rates = lanes.factors(self._memory.failing_rates, step)
            for vector, pull in enumerate(pulls):
                position = step * lanes.strip_vectors + vector
                self._memory.point_gains[position] = gain = ascend(position, pull, known) * slope
                whole[vector].value = lanes.add_products(whole[vector].value, gain, ones)
                failing[vector].value = lanes.add_products(failing[vector].value, gain, failing_rates)
        own_sums = gains + strip.first_vector
        for vector, pull in enumerate(pulls):
            own_sums[vector] = multiply_add(whole[vector].value, pull, own_sums[vector])

        if_failing = [total.value for total in failing]
        held_gains = [self._step_gains(step) for step in range(-(-_HELD_POINTS // lanes.step_points))]
        with f.each(self._memory.partners, 0, self._partner_count) as partner:
            if_agreeing = self._integrals(Pointer.from_address(partner.rates, lanes.sum_type), held_gains)
            edge_mask = Pointer.from_address(partner.edge_mask, lanes.edge_mask_type)
            sums = Pointer.from_address(partner.sum, lanes.vector_type) + strip.first_vector
            for vector, agrees in enumerate(lanes.agreeing(edge_mask, strip.first_row)):
                integral = agrees.select(if_agreeing[vector], if_failing[vector])
                sums[vector] = multiply_add(integral, pulls[vector], sums[vector])

    def _integrals(self, rates: Pointer, held_gains: list[list[Value]]) -> list[Value]:
        """Return the integral of the gain without its pull times the rates, for each vector of the strip."""
        f = self._f
        lanes = self._lanes
        totals = [f.variable(f.constant(0, lanes.vector_type)) for _ in range(lanes.strip_vectors)]

        def add(step: Index, gains: list[Value]) -> None:
            factors = lanes.factors(rates, step)
            for total, gain in zip(totals, gains, strict=True):
                total.value = lanes.add_products(total.value, gain, factors)

        for held_step, gains in enumerate(held_gains):
            add(held_step, gains)
        with f.range(len(held_gains), self._step_count) as step:
            add(step, self._step_gains(step))
        return [total.value for total in totals]

    def _step_gains(self, step: Index) -> list[Value]:
        count = self._lanes.strip_vectors
        return [self._memory.point_gains[step * count + vector] for vector in range(count)]


def _pair_index(place: Value, other: Value) -> Value:
    """Return a pair's index in a triangle: (0, 0), (1, 0), (1, 1), (2, 0) and so on."""
    higher = place.at_least(other)
    return ((higher * (higher + 1)) >> 1) + place.at_most(other)
