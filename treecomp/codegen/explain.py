"""SHAP values of a block of rows, one row a lane. `plan/explain.py` says what is integrated.

Take a split whose first child has the part `share` of its cover, and a point t of the tree's quadrature.
A row that disagrees with an earlier split of the same feature gets here only with that feature unknown, and
goes first with chance `share`. For any other row, with `kept` the product of those earlier splits' shares,

    known = t / (t + kept * (1 - t))    is the chance that the feature is known, given that the row is here,
    first = share + known * pull        that it goes first; `pull` is 1 - share if it would, else -share.

Going down, a node's slot gets the chance of reaching it, times the point's weight. Coming up, that is
replaced by the node's expected value, and the feature gains reach * d(first)/dt * (the children's gap).
Nothing is divided by a cover and every chance is between 0 and 1, so long paths and empty nodes are safe.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from treecomp.codegen.bits import mask_type
from treecomp.codegen.function import Function, Tables
from treecomp.codegen.values import I8, U8, U64, Pointer, Record, Type, Value
from treecomp.plan import Shape
from treecomp.plan.explain import POINTS_AT_ONCE, VISIT_BITS, Visit
from treecomp.plan.layout import ALIGNMENT

STRIP_REGISTERS = 4  # A strip of rows fills this many, so that two values a row stay in x86's sixteen.
TILE_STRIPS = 2  # Strips that share a visit. More would push a tree's slots out of the first-level cache.


def workspace_size(shape: Shape, header: Record) -> Value:
    """How many reals the kernel needs for itself."""
    sizes = _sizes(shape, header)
    return sum(sizes[1:], sizes[0])


def _strip(shape: Shape) -> Type:
    real = Type.of(shape.precision)
    return real * (STRIP_REGISTERS * shape.mask_bytes // real.itemsize)


def _pitch(shape: Shape) -> int:
    """Values from one column's sums to the next. The spare line spreads them over the cache's sets."""
    return shape.block + ALIGNMENT // Type.of(shape.precision).itemsize


def _sizes(shape: Shape, header: Record) -> list[Value]:
    """Of the sums, the slots, the edges' masks and the forks' rates. Each keeps the next one aligned."""
    return [
        header.column_count * _pitch(shape),
        header.slot_count * (header.most_points + 1) * TILE_STRIPS * _strip(shape).lanes,
        (header.most_forks + 1) * (2 * shape.mask_bytes // Type.of(shape.precision).itemsize),
        header.most_forks * 2 * header.most_points.rounded_up(POINTS_AT_ONCE),
    ]


def emit_explain(module: ir.Module, name: str, shape: Shape) -> None:
    """Store, for each row and output, a value per used column and then the bias.

    `initial` is null, or replaces the base margins. `first` is the block's first row in it and in `out`.
    """
    f = Function(module, name, "ppiippp")
    start, masks, first, rows, initial, out, workspace = f.parameters
    tables, real = Tables(start), Type.of(shape.precision)
    explainer = _Explainer(f, shape, tables, masks, rows, workspace.cast(real))
    columns, outputs = tables.header.column_count, tables.header.output_count
    with f.range(0, outputs) as number:
        output = tables["explained_outputs"].at(number)
        explainer.clear()
        with f.each(tables["explained_trees"], output.first_tree, output.end_tree) as tree:
            explainer.add(tree)
        with f.range(0, rows) as row:
            place = (first + row) * outputs + number
            own = out.cast(real) + place * (columns + 1)
            with f.range(0, columns) as column:
                own[column] = explainer.sums[column * _pitch(shape) + row]
            own[columns] = (output.base + output.mean).to(real)
            with f.when(initial.address() != 0):
                own[columns] = initial.cast(real)[place] + output.mean.to(real)
    f.finish()


class _Explainer:
    """A slot has, for each strip of a tile, the pull at its node and then a value per point."""

    def __init__(
        self, f: Function, shape: Shape, tables: Tables, masks: Pointer, rows: Value, workspace: Pointer
    ) -> None:
        self.f, self.shape, self.tables, self.masks, self.rows = f, shape, tables, masks, rows
        self.real, self.strip = Type.of(shape.precision), _strip(shape)
        sums, slots, edges, _ = _sizes(shape, tables.header)
        self.sums = workspace
        self.slots = (workspace + sums).cast(self.strip)
        # The rows that agree with every split of an edge's feature down to that edge. The first has all rows.
        self.edges = (workspace + sums + slots).cast(mask_type(shape))
        self.rates = workspace + sums + slots + edges  # Per fork: `known` at each point, then its slopes.
        self.edges[0] = -1

    def clear(self) -> None:
        with self.f.range(0, self.tables.header.column_count) as column, self._strips(0, self.rows) as row:
            self._sum(column, row)[0] = 0

    def add(self, tree: Record) -> None:
        f, tile_rows = self.f, TILE_STRIPS * self.strip.lanes
        self.forks, self.point_count = self.tables["forks"] + tree.first_fork, tree.point_count
        self.padded_count = self.point_count.rounded_up(POINTS_AT_ONCE)
        weights, visits = self.tables["weights"] + tree.first_point, self.tables["visits"]
        with f.range(0, tree.fork_count) as number:
            self._prepare(number, self.tables["points"] + tree.first_point)
        with f.range(0, self.rows, tile_rows) as tile:
            end = (tile + tile_rows).at_most(self.rows)
            with self._strips(tile, end) as row, f.range(0, self.point_count) as point:
                self._slot(f.constant(0), row)[point] = weights[point].to(self.real)
            with f.range(tree.first_visit, tree.end_visit) as place:
                visit = visits[place].to(U64)
                for kind in f.cases(visit & (1 << VISIT_BITS) - 1, Visit):
                    with self._strips(tile, end) as row:
                        self._visit(kind, visit >> VISIT_BITS, row)

    def _prepare(self, number: Value, points: Pointer) -> None:
        """What a fork needs for the whole block. Rates are not stored in the tables, which they would swell."""
        fork = self.forks.at(number)
        agree = self.edges[fork.earlier]
        goes_second = self.masks.bytes_on(fork.mask).cast(agree.type)[0] ^ -fork.swapped
        self.edges[number * 2 + 1], self.edges[number * 2 + 2] = agree & ~goes_second, agree & goes_second
        kept, (known, slopes) = fork.kept, self._rates(number)
        with self.f.range(0, self.point_count, POINTS_AT_ONCE) as point:
            t = (points + point).lanes(POINTS_AT_ONCE)[0]
            inverse = t.like(1) / (t + (t.like(1) - t) * kept)
            (known + point).lanes(POINTS_AT_ONCE)[0] = (t * inverse).to(self.real)
            (slopes + point).lanes(POINTS_AT_ONCE)[0] = (inverse * inverse * kept).to(self.real)

    def _visit(self, kind: Visit, number: Value, row: Value) -> None:
        f, fork = self.f, self.forks.at(number)
        share, (known, slopes) = fork.share.to(self.real), self._rates(number)
        own, first, second = (self._slot(slot, row) for slot in (fork.slot, *_below(fork.slot)))
        if kind in (Visit.ENTER_STEM, Visit.ENTER_CROTCH):
            own[-1] = pull = self._pull(number, share, row)
            with f.range(0, self.point_count) as point:
                reach = own[point]
                first[point] = going_first = reach * _multiply_add(pull, known[point], share)
                if kind is Visit.ENTER_CROTCH:
                    second[point] = reach - going_first
            return

        total, leaf = f.variable(f.constant(0, self.strip)), fork.second_value.to(self.real)
        if kind is Visit.TWIG:  # The gap is the same at every point.
            gap = fork.first_value.to(self.real) - leaf
            pull, mean = self._pull(number, share, row) * gap, share * gap + leaf
            with f.range(0, self.point_count) as point:
                total.value = _multiply_add(own[point], slopes[point], total.value)
                own[point] = _multiply_add(pull, known[point], mean)
        else:
            pull = own[-1]
            with f.range(0, self.point_count) as point:
                other = second[point] if kind is Visit.LEAVE_CROTCH else leaf
                gap = first[point] - other
                total.value = _multiply_add(own[point] * gap, slopes[point], total.value)
                own[point] = _multiply_add(gap, _multiply_add(pull, known[point], share), other)
        sums = self._sum(fork.column, row)
        sums[0] = _multiply_add(total.value, pull, sums[0])

    def _pull(self, number: Value, share: Value, row: Value) -> Value:
        lanes, width, row = self.strip.lanes, self.shape.mask_bytes, row.to(U64)
        pull = self.f.constant(0, self.strip)
        for side, amount in ((1, share.like(1) - share), (2, -share)):
            words = (
                (self.edges + number * 2 + side).cast(U8).bytes_on(row & width - 1).cast(U64 * (lanes // 8))
            )
            signs = (words[0] << (row / width ^ 7)).view(I8 * lanes)
            pull = (signs < 0).select(pull.like(amount), pull)
        return pull

    @contextmanager
    def _strips(self, start: Value | int, end: Value) -> Iterator[Value]:
        with self.f.range(start, end, self.strip.lanes) as row:
            yield row

    def _rates(self, number: Value) -> tuple[Pointer, Pointer]:
        known = self.rates + number * 2 * self.padded_count
        return known, known + self.padded_count

    def _slot(self, slot: Value, row: Value) -> Pointer:
        strip = row.to(U64) / self.strip.lanes & TILE_STRIPS - 1
        return self.slots + ((slot * TILE_STRIPS + strip) * (self.point_count + 1) + 1)

    def _sum(self, column: Value, row: Value) -> Pointer:
        return (self.sums + column * _pitch(self.shape) + row).cast(self.strip)


def _below(slot: Value) -> tuple[Value, Value]:
    """Each depth has a pair of slots."""
    return (slot | 1) + 1, (slot | 1) + 2


def _multiply_add(value: Value, factor: Value, term: Value) -> Value:
    """Fused where the target can: the trainers' own SHAP values are not reproduced to the bit."""
    return value.intrinsic("fmuladd", value.like(factor), value.like(term))
