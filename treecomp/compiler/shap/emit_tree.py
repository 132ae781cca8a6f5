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

The pass runs on a *tile* of a block's rows at a time, and each visit takes the tile a *strip* at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, Variable
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import ALIGNMENT, U8, U64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.masks import mask_type
from treecomp.compiler.shap.tables import POINTS_AT_ONCE, VISIT_KIND_BITS, ShapTables, Visit
from treecomp.compiler.table_view import TableView

_STRIP_VECTORS = 4  # So that two values for each row stay in x86's registers.
_TILE_BYTES = 1024  # Of one value for each row. More would overflow the first-level cache.


class _Sizes(NamedTuple):
    """Of the workspace's parts, in values of the sums' type. Each keeps the next one aligned."""

    gains: Value  # [player][row]
    slots: Value  # [slot][strip][the pull, and then each point][row]
    edge_masks: Value  # The rows that agree with every split on an edge's feature down to that edge.
    rates: Value  # [split][`known`, and then its slope][point]


class _Strip(NamedTuple):
    """The vectors of one strip, point by point, in a node's slot and in its children's."""

    first_row: Value
    node: Pointer
    first_child: Pointer
    second_child: Pointer

    @property
    def pulls(self) -> Pointer:
        return self.node + -_STRIP_VECTORS


def workspace_size(config: KernelConfig, tables: Pointer) -> Value:
    """Count the values of the sums' type that the kernel needs for itself."""
    sizes = _sizes(config, tables)
    return sizes.gains + sizes.slots + sizes.edge_masks + sizes.rates


class TreeExplainer:
    def __init__(self, f: Function, config: KernelConfig) -> None:
        """Emit into a function with the parameters of EXPLAIN."""
        args = f.arguments
        self._f = f
        self._config = config
        self._shap = TableView(args.tables, ShapTables)
        self._masks = args.masks.cast(mask_type(config))
        self._row_count = args.row_count
        self._sum_type = Type.of(config.precision)
        self._lanes = _lanes(config)
        self._strip_rows = _STRIP_VECTORS * self._lanes

        sizes = _sizes(config, args.tables)
        self._gains: Pointer = args.workspace.cast(self._sum_type)
        self._slots = (self._gains + sizes.gains).as_vectors(self._lanes)
        self._edge_masks = (self._gains + sizes.gains + sizes.slots).cast(mask_type(config))
        self._rates = self._gains + sizes.gains + sizes.slots + sizes.edge_masks
        self._edge_masks[0] = -1  # All rows agree with no edge at all.

    def gains_of(self, player: Value) -> Pointer:
        """Return, by row, what the trees added since `clear_gains`."""
        return self._gains + player * _gains_stride(self._config)

    def clear_gains(self) -> None:
        f = self._f
        with (
            f.range(0, self._shap.player_count) as player,
            f.range(0, self._row_count, self._strip_rows) as row,
        ):
            self.gains_of(player).fill(row, self._strip_rows, 0)

    def add_gains(self, tree: Record) -> None:
        f = self._f
        self._splits = self._shap.splits + tree.first_split
        self._point_count = tree.point_count.at_least(1)  # It is, so LLVM drops the tests for empty loops.
        self._strip_size = (self._point_count + 1) * _STRIP_VECTORS
        points = self._shap.points + tree.first_point
        weights = self._shap.weights + tree.first_point
        visits = self._shap.visits
        with f.range(0, tree.split_count) as index:
            self._prepare_split(index, points)

        tile_rows = _tile_rows(self._config)
        with f.range(0, self._row_count, tile_rows) as first_row:
            self._tile = first_row, (first_row + tile_rows).at_most(self._row_count)
            with self._strips(f.constant(0)) as root, f.range(0, self._point_count) as point:
                root.node.cast(self._sum_type * self._strip_rows)[point] = weights[point].to(self._sum_type)
            with f.range(tree.first_visit, tree.end_visit) as step:
                visit = visits[step].to(U64)
                index = visit >> VISIT_KIND_BITS
                for kind in f.switch(visit & ((1 << VISIT_KIND_BITS) - 1), Visit):
                    if kind is Visit.TWO_LEAVES:
                        self._visit_two_leaves(index)
                    elif kind in (Visit.ENTER_ONE_LEAF, Visit.ENTER_NO_LEAF):
                        self._enter(index, second_is_leaf=kind is Visit.ENTER_ONE_LEAF)
                    else:
                        self._leave(index, second_is_leaf=kind is Visit.LEAVE_ONE_LEAF)

    def _prepare_split(self, index: Value, points: Pointer) -> None:
        """Compute a split's masks and rates for the block. Stored rates would multiply the tables' size."""
        split = self._splits.at(index)
        agreeing = self._edge_masks[split.earlier_edge]
        goes_second = self._masks.plus_bytes(split.mask)[0] ^ -split.first_is_right
        self._edge_masks[index * 2 + 1] = agreeing & ~goes_second
        self._edge_masks[index * 2 + 2] = agreeing & goes_second

        earlier_fraction = split.earlier_fraction
        known, slopes = self._rates_of(index)
        with self._f.range(0, self._point_count, POINTS_AT_ONCE) as point:
            t = points.load_vector(point, POINTS_AT_ONCE)
            inverse = t.like(1) / (t + (t.like(1) - t) * earlier_fraction)
            known.store_vector(point, (t * inverse).to(self._sum_type))
            slopes.store_vector(point, (inverse * inverse * earlier_fraction).to(self._sum_type))

    def _enter(self, index: Value, *, second_is_leaf: bool) -> None:
        """Divide the chance of reaching the split between its children."""
        split = self._splits.at(index)
        known, _ = self._rates_of(index)
        fraction = self._broadcast(split.first_fraction)
        pull_first = fraction.like(1) - fraction
        pull_second = -fraction
        with self._strips(split.slot) as strip:
            pulls = self._pulls(index, strip.first_row, pull_first, pull_second)
            for vector, pull in enumerate(pulls):
                strip.pulls[vector] = pull
            with self._f.range(0, self._point_count) as point:
                known_chance = self._broadcast(known[point])
                for vector, pull in enumerate(pulls):
                    position = point * _STRIP_VECTORS + vector
                    reach = strip.node[position]
                    first_reach = reach * _multiply_add(pull, known_chance, fraction)
                    strip.first_child[position] = first_reach
                    if not second_is_leaf:
                        strip.second_child[position] = reach - first_reach

    def _leave(self, index: Value, *, second_is_leaf: bool) -> None:
        """Add the feature's gain, and replace the split's reach by its expected value."""
        split = self._splits.at(index)
        rates = self._rates_of(index)
        fraction = self._broadcast(split.first_fraction)
        second_leaf = self._broadcast(split.second_value)
        gains = self.gains_of(split.player)

        with self._strips(split.slot) as strip:
            pulls = [strip.pulls[vector] for vector in range(_STRIP_VECTORS)]
            for position, pull, integral, known, slope in self._integrate(strip, pulls, rates, gains):
                second_value = second_leaf if second_is_leaf else strip.second_child[position]
                gap = strip.first_child[position] - second_value
                integral.value = _multiply_add(strip.node[position] * gap, slope, integral.value)
                strip.node[position] = _multiply_add(gap, _multiply_add(pull, known, fraction), second_value)

    def _visit_two_leaves(self, index: Value) -> None:
        """Visit a split as `_leave` does. The gap is the same at every point, so it goes into the pull."""
        split = self._splits.at(index)
        rates = self._rates_of(index)
        fraction = self._broadcast(split.first_fraction)
        second_leaf = self._broadcast(split.second_value)
        gains = self.gains_of(split.player)
        gap = self._broadcast(split.first_value) - second_leaf
        pull_first = (fraction.like(1) - fraction) * gap
        pull_second = -fraction * gap
        mean = fraction * gap + second_leaf

        with self._strips(split.slot) as strip:
            pulls = self._pulls(index, strip.first_row, pull_first, pull_second)
            for position, pull, integral, known, slope in self._integrate(strip, pulls, rates, gains):
                integral.value = _multiply_add(strip.node[position], slope, integral.value)
                strip.node[position] = _multiply_add(pull, known, mean)

    def _integrate(
        self, strip: _Strip, pulls: list[Value], rates: tuple[Pointer, Pointer], gains: Pointer
    ) -> Iterator[tuple[Value, Value, Variable, Value, Value]]:
        """Yield each vector of the strip at each point, and then add its integral's gain to `gains`."""
        integrals = [self._f.variable(pull.like(0)) for pull in pulls]
        with self._f.range(0, self._point_count) as point:
            known, slope = (self._broadcast(rate[point]) for rate in rates)
            for vector, (pull, integral) in enumerate(zip(pulls, integrals, strict=True)):
                yield point * _STRIP_VECTORS + vector, pull, integral, known, slope
        vectors = (gains + strip.first_row).as_vectors(self._lanes)
        totals = [integral.value for integral in integrals]
        for vector, (pull, total) in enumerate(zip(pulls, totals, strict=True)):
            vectors[vector] = _multiply_add(total, pull, vectors[vector])

    def _pulls(self, index: Value, first_row: Value, pull_first: Value, pull_second: Value) -> list[Value]:
        """Return a strip's pulls: one of the two in the rows that agree with that edge, and otherwise 0."""
        mask_bytes = self._config.mask_bytes
        lane_type = Type("i", self._sum_type.bits)
        first_row = first_row.to(U64)
        row_bit = first_row / mask_bytes
        shift_to_sign = (row_bit ^ (lane_type.bits - 1)).to(lane_type)  # bits - 1 - row_bit
        pulls = [pull_first.like(0)] * _STRIP_VECTORS
        for edge, edge_pull in ((1, pull_first), (2, pull_second)):
            edge_mask = self._edge_masks + index * 2 + edge
            row_bytes = edge_mask.plus_bytes(first_row & (mask_bytes - 1)).cast(U8 * self._lanes)
            for vector in range(_STRIP_VECTORS):
                agrees = (row_bytes[vector].to(lane_type) << shift_to_sign) < 0
                pulls[vector] = agrees.select(edge_pull, pulls[vector])
        return pulls

    @contextmanager
    def _strips(self, slot: Value) -> Iterator[_Strip]:
        """Loop over the tile's strips."""
        first_child_slot = (slot | 1) + 1  # Each depth has a pair of slots.
        slot_size = self._strip_size * (_tile_rows(self._config) // self._strip_rows)
        slot_starts = [
            self._slots + each * slot_size for each in (slot, first_child_slot, first_child_slot + 1)
        ]
        offset = self._f.variable(_STRIP_VECTORS)  # Past the pulls.
        with self._f.range(*self._tile, self._strip_rows) as first_row:
            yield _Strip(first_row, *(start + offset.value for start in slot_starts))
            offset.value += self._strip_size

    def _rates_of(self, index: Value) -> tuple[Pointer, Pointer]:
        """Return, by point, `known` and its slope in t."""
        padded_points = self._point_count.rounded_up(POINTS_AT_ONCE)
        return self._rates + index * 2 * padded_points, self._rates + (index * 2 + 1) * padded_points

    def _broadcast(self, scalar: Value) -> Value:
        return self._f.constant(0, self._sum_type * self._lanes).like(scalar.to(self._sum_type))


def _sizes(config: KernelConfig, tables: Pointer) -> _Sizes:
    shap = TableView(tables, ShapTables)
    return _Sizes(
        gains=shap.player_count * _gains_stride(config),
        slots=shap.most_slots * (shap.most_points + 1) * _tile_rows(config),
        edge_masks=(shap.most_splits + 1) * 2 * _lanes(config),
        rates=shap.most_splits * 2 * shap.most_points.rounded_up(POINTS_AT_ONCE),
    )


def _lanes(config: KernelConfig) -> int:
    """Count the values in a vector, which is as wide as a mask."""
    return config.block_rows // Type.of(config.precision).bits


def _tile_rows(config: KernelConfig) -> int:
    return _TILE_BYTES // Type.of(config.precision).itemsize


def _gains_stride(config: KernelConfig) -> int:
    """Count the values between two players' gains. A spare cache line spreads them over the cache's sets."""
    return config.block_rows + ALIGNMENT // Type.of(config.precision).itemsize


def _multiply_add(value: Value, factor: Value, term: Value) -> Value:
    """Multiply and add, fused where the target can: SHAP values are not the trainers' to the bit."""
    return value.intrinsic("fmuladd", factor, term)
