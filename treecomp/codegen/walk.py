"""The walk: one row down several trees in step, with no branch on the data but the loop's end."""

from __future__ import annotations

from llvmlite import ir

from treecomp.codegen.bits import union
from treecomp.codegen.categorical import code_finder
from treecomp.codegen.function import Function, Tables
from treecomp.codegen.gather import each_type
from treecomp.codegen.numeric import Grid
from treecomp.codegen.sums import linear_value
from treecomp.codegen.values import BOOL, F32, F64, I64, U8, U32, Pointer, Record, Type, Value
from treecomp.forest import ZERO_BAND
from treecomp.plan import Shape
from treecomp.plan.layout import CHANNEL_KEYS, COLUMN
from treecomp.plan.shape import SET_WORD, WALK_LANES


def scratch_bytes(header: Record) -> Value:
    """A row's values, and then its keys."""
    return header.column_count * F64.itemsize + header.key_count


def emit_walk(module: ir.Module, name: str, shape: Shape) -> None:
    """Add one row's leaves to its sums, which are side by side."""
    f = Function(module, name, "ppipp")
    start, columns, row, sums, scratch = f.parameters
    tables, real = Tables(start), Type.of(shape.precision)
    sums, values = sums.cast(real), scratch.cast(F64)
    keys = (values + tables.header.column_count).cast(U8)
    with f.range(0, tables.header.column_count) as number:
        column = columns.cast(COLUMN).at(number)
        address = column.address + row * column.stride
        for type in each_type(f, column):
            values[number] = address.pointer(type)[0].to(F64)
    _numeric_keys(f, tables, values, keys)
    if shape.categorical:
        _category_keys(f, tables, values, keys)

    with f.range(0, tables.header.output_count) as number:
        output, total = tables["outputs"].at(number), f.variable(sums[number])
        with f.range(output.first_team, output.end_team) as team:
            first = tables["teams"][team]
            leaves = tables["node_values"].cast(I64 if shape.linear else real) + first
            for place in _walk_team(f, tables["nodes"] + first, keys):
                total.value += (
                    linear_value(f, tables, leaves[place], values, 1) if shape.linear else leaves[place]
                )
        sums[number] = total.value
    f.finish()


def _walk_team(f: Function, nodes: Pointer, keys: Pointer) -> list[Value]:
    """Return the leaf that each of a team's trees ends in."""
    places = [f.variable(lane) for lane in range(WALK_LANES)]
    with f.forever() as loop:
        for _ in range(2):
            for place in places:
                node = nodes + place.value
                place.value = ((keys[node.field("key")[0]].to(U32) + node.field("next")[0]) >> 8).to(I64)
        loop.go_on_if(union([(nodes + place.value).field("key")[0] for place in places]) != 0)
    return [place.value for place in places]


def _numeric_keys(f: Function, tables: Tables, values: Pointer, keys: Pointer) -> None:
    """Write the CHANNEL_KEYS bytes of each channel as one word."""
    words, channels = keys.cast(Type("u", 8 * CHANNEL_KEYS)), tables["channels"]
    words[0] = 0
    with f.range(0, tables.header.channel_count) as number:
        channel = channels.at(number)
        x, grid = values[channel.column], Grid(tables, channel)
        found = f.variable(grid.bounds_below(grid.cell(x.to(F32))))
        with f.range(1, channel.steps - 1) as step:
            found.value = grid.halved(found.value, x, channel.steps - step)
        for power in (1, 0):  # Needed or not: a spare step costs less than a branch.
            found.value = grid.halved(found.value, x, power)
        missing = x.is_nan() | ((abs(x) <= ZERO_BAND) & (channel.zero_is_missing != 0))
        words[number + 1] = (~missing).select(found.value * 0x0101 + 0x01010000, 0x0100FF00).to(U32)


def _category_keys(f: Function, tables: Tables, values: Pointer, keys: Pointer) -> None:
    """Spread the answers for each column's category to one byte per set."""
    header = tables.header
    with f.each(tables["category_channels"], 0, header.category_count) as channel:
        code = tables["codes"][code_finder(tables, channel)(values[channel.column])]
        answers, stride = tables["set_words"] + channel.first_word + code, channel.code_count
        own = (keys + (header.key_count - header.mask_count + channel.first_mask)).lanes(SET_WORD)
        with f.range(0, channel.word_count) as word:
            own[word] = answers[word * stride].view(BOOL * SET_WORD).to(U8)
