"""From staged numeric columns to one mask per condition: the rows that go right."""

from __future__ import annotations

from llvmlite import ir

from treecomp.codegen import permutes
from treecomp.codegen.bits import at_least, mask_type, transposed
from treecomp.codegen.function import Function, Tables
from treecomp.codegen.gather import pitch
from treecomp.codegen.values import BOOL, F32, F64, I32, I64, U8, Pointer, Record, Type, Value, joined
from treecomp.forest import ZERO_BAND
from treecomp.plan import Shape
from treecomp.plan.layout import NIBBLE_MASKS
from treecomp.plan.shape import GROUP_COLUMNS

ROWS_IN_STEP = 8


def emit_numeric(module: ir.Module, name: str, shape: Shape) -> None:
    """Make the masks of one group of columns."""
    f = Function(module, name, "pipip")
    start, group, staged, rows, masks = f.parameters
    tables, mask = Tables(start), mask_type(shape)
    padded = rows.rounded_up(shape.mask_bytes)
    bins, banded = f.stack(U8, shape.block), f.stack(F64, shape.block)
    for number in range(8):
        bins.cast(mask)[number] = 0
    firsts = tables["group_channels"]
    with f.each(tables["channels"], firsts[group], firsts[group + 1]) as channel:
        column = staged.cast(F64) + (channel.column & (GROUP_COLUMNS - 1)) * pitch(shape)
        zero_is_missing = channel.zero_is_missing != 0
        with f.when(zero_is_missing), f.range(0, padded, 8) as row:
            x = (column + row).lanes(8)[0]
            (banded + row).lanes(8)[0] = (abs(x) > ZERO_BAND).select(x, float("nan"))
        values = zero_is_missing.select(banded.address(), column.address()).pointer(F64)

        binner = _Binner(f, shape, tables, channel, values, padded, bins)
        missing = binner.by_permutes() if shape.permutes else binner.by_grid()
        planes = transposed([bins.cast(mask)[number] for number in range(8)])
        _emit_masks(f, tables, channel, planes, missing.view(mask), masks.cast(mask))
    f.finish()


def _emit_masks(
    f: Function, tables: Tables, channel: Record, planes: list[Value], missing: Value, masks: Pointer
) -> None:
    """bin > rank, when its high nibble is greater, or is no less and its low nibble is greater."""
    high, low = at_least(planes[4:]), at_least(planes[:4])
    missing_left = [missing.like(0), ~missing, *high[1:]]  # A missing value is in bin 0.
    missing_right = [mask | missing for mask in missing_left]
    nibbles = f.stack(missing.type, 2 * NIBBLE_MASKS + 16)
    for number, mask in enumerate(missing_left + missing_right + low[1:]):
        nibbles[number] = mask
    conditions = tables["conditions"]
    with f.range(channel.first_condition, channel.end_condition) as place:
        condition = conditions.at(place)
        pair = nibbles.bytes_on(condition.high)
        masks[place + 1] = pair[1] | (pair[0] & nibbles.bytes_on(condition.low)[0])


class _Binner:
    """Ways to store each value's bin. Each returns the mask of the missing values, as bytes."""

    def __init__(
        self,
        f: Function,
        shape: Shape,
        tables: Tables,
        channel: Record,
        values: Pointer,
        rows: Value,
        bins: Pointer,
    ) -> None:
        self.f, self.tables, self.channel = f, tables, channel
        self.values, self.rows, self.bins = values, rows, bins
        self.block, self.width = shape.block, shape.mask_bytes

    def _narrow(self, row: Value, lanes: int) -> list[Value]:
        """Load the values of one vector of bytes as float32, in vectors of `lanes`."""
        return [(self.values + row).lanes(lanes)[number].to(F32) for number in range(self.width // lanes)]

    def _missing_bits(self, narrow: list[Value], row: Value) -> Value:
        bit = (row.like(1) << (row / self.width)).to(U8)
        is_nan = joined([x.is_nan().to(I32) for x in narrow]) != 0
        return is_nan.view(Type("i", 1, self.width)).to(U8) & bit

    def by_grid(self) -> Value:
        """A monotone map finds a cell, a table the bounds below it, and a short search the rest."""
        f, channel = self.f, self.channel
        cells, missing = f.stack(I32, self.block), f.variable(f.constant(0, U8 * self.width))
        origin, scale, least, most = channel.origin, channel.scale, channel.least, channel.most
        with f.range(0, self.rows, self.width) as row:
            narrow = self._narrow(row, 8)
            for number, x in enumerate(narrow):
                place = ((x - origin) * scale).at_least(least).at_most(most)
                (cells + row).lanes(8)[number] = place.to(I32) + (place.view(I32 * 8) >> 31)
            missing.value |= self._missing_bits(narrow, row)
        steps = channel.steps
        for known in (1, 2):
            with f.when(steps == known):
                self._search(cells, known)
        with f.when(steps > 2):
            self._search(cells, steps)
        return missing.value

    def _search(self, cells: Pointer, steps: Value | int) -> None:
        f = self.f
        below = self.tables["cells"] + self.channel.cell_zero
        bounds = self.tables["bounds"] + self.channel.first_bound
        with f.range(0, self.rows, ROWS_IN_STEP) as row:
            values, own_cells, bins = self.values + row, cells + row, self.bins + row

            def halved(lane: int, found: Value, power: Value | int) -> Value:
                probe = bounds + ((found.like(1) << power) - 1)
                return found + ((values[lane] > probe[found]).to(I64) << power)

            if isinstance(steps, int):
                for lane in range(ROWS_IN_STEP):
                    found = below[own_cells[lane]].to(I64)
                    for power in reversed(range(steps)):
                        found = halved(lane, found, power)
                    bins[lane] = found.to(U8)
            else:
                searches = [f.variable(below[own_cells[lane]].to(I64)) for lane in range(ROWS_IN_STEP)]
                with f.range(1, steps + 1) as step:
                    for lane, search in enumerate(searches):
                        search.value = halved(lane, search.value, steps - step)
                for lane, search in enumerate(searches):
                    bins[lane] = search.value.to(U8)

    def by_permutes(self) -> Value:
        """Search in float32. Rounding keeps order, so only a value that equals a pivot is in doubt."""
        f, lanes = self.f, permutes.LANES
        pivots, levels = self.tables["pivots"] + self.channel.first_pivot, self.channel.levels
        missing, tied = f.variable(f.constant(0, U8 * self.width)), f.variable(f.constant(0, BOOL * lanes))
        top = permutes.load_table(pivots, 32)  # The first five levels.
        with f.range(0, self.rows, self.width) as row:
            narrow = self._narrow(row, lanes)
            places = [f.variable(f.constant(1, I32 * lanes)) for _ in narrow]

            def descend(table: list[Value]) -> None:
                for x, place in zip(narrow, places, strict=True):
                    pivot, twice = permutes.look_up(table, place.value), place.value + place.value
                    place.value = (x > pivot).select(twice + 1, twice)
                    tied.value |= x == pivot

            with f.range(0, levels.at_most(5)):
                descend(top)
            for level in (5, 6, 7):
                with f.when(levels > level):
                    descend(permutes.load_table(pivots + (1 << level), 1 << level))
            first_leaf = (levels.like(1) << levels).to(I32)
            for number, place in enumerate(places):
                (self.bins + row).lanes(lanes)[number] = (place.value - first_leaf).to(U8)
            missing.value |= self._missing_bits(narrow, row)
        # A model that rounds its input to float32 has no doubt: the tie goes left.
        with f.when((tied.value.view(Type("u", lanes)) != 0) & (self.tables.header.rounds_input == 0)):
            self.by_grid()
        return missing.value
