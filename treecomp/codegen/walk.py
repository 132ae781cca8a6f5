"""The walk: one row down several trees in step, with no branch on the data but the loop's end."""

from __future__ import annotations

from llvmlite import ir

from treecomp.codegen.bits import union
from treecomp.codegen.categorical import code_finder
from treecomp.codegen.function import Function, Tables
from treecomp.codegen.gather import each_type
from treecomp.codegen.sums import linear_value
from treecomp.codegen.values import F64, I64, U64, Pointer, Record, Type, Value
from treecomp.plan import Shape
from treecomp.plan.bounds import GREATEST_KEY, LEAST_KEY
from treecomp.plan.layout import COLUMN
from treecomp.plan.shape import SET_WORD, WALK_LANES


def scratch_words(header: Record) -> Value:
    """How many 8-byte words of scratch memory the walk needs: a row's values, then its keys."""
    return header.column_count + 1 + header.key_count + header.category_count


def emit_walk(module: ir.Module, name: str, shape: Shape) -> None:
    """Add one row's leaves to its sums, which are side by side."""
    f = Function(module, name, "ppipp")
    start, columns, row, sums, scratch = f.parameters
    tables, real = Tables(start), Type.of(shape.precision)
    sums, values = sums.cast(real), scratch.cast(F64)
    keys: Pointer = values.cast(I64) + tables.header.column_count
    with f.range(0, tables.header.column_count) as number:
        column = columns.cast(COLUMN).at(number)
        address = column.address + row * column.stride
        for type in each_type(f, column):
            values[number] = address.pointer(type)[0].to(F64)
    _make_keys(f, shape, tables, values, keys)

    nodes, roots, words, key_count = (
        tables["nodes"],
        tables["roots"],
        tables["set_words"],
        tables.header.key_count,
    )

    def goes_right(key_number: Value, bound: Value) -> Value:
        key = keys[key_number]
        if not shape.categorical:
            return (key > bound).to(I64)
        # Arithmetic in place of selects, which LLVM would turn into branches.
        is_category = (key_count - key_number) >> 63
        word = words[((bound.to(U64) / SET_WORD).to(I64) + key) & is_category]
        in_set = (word >> (bound.to(U64) & SET_WORD - 1)).to(I64) & is_category
        return (in_set | ((key > bound).to(I64) & ~is_category)) & 1

    with f.range(0, tables.header.output_count) as number:
        output, total = tables["outputs"].at(number), f.variable(sums[number])
        with f.range(output.first_root, output.end_root, WALK_LANES) as first:
            places = [f.variable(roots[first + lane].to(I64)) for lane in range(WALK_LANES)]
            with f.forever() as loop:
                for _ in range(2):
                    for place in places:
                        node = nodes.at(place.value)
                        place.value = node.left + goes_right(node.key, node.bound)
                loop.go_on_if(union([nodes.at(place.value).key for place in places]) != 0)
            for place in places:
                leaf = nodes.at(place.value).bound
                total.value += (
                    linear_value(f, tables, leaf, values, 1) if shape.linear else leaf.view(F64).to(real)
                )
        sums[number] = total.value
    f.finish()


def _make_keys(f: Function, shape: Shape, tables: Tables, values: Pointer, keys: Pointer) -> None:
    readings, key_count = tables["keys"], tables.header.key_count
    keys[0] = LEAST_KEY
    with f.range(0, key_count) as number:
        reading = readings.at(number)
        x = values[reading.column]
        bits = (x + 0.0).view(I64)
        present = -(abs(x) > reading.band).to(I64)
        keys[number + 1] = ((bits ^ ((bits >> 63) & GREATEST_KEY)) & present) | (reading.missing & ~present)
    if shape.categorical:
        with f.range(0, tables.header.category_count) as number:
            channel = tables["category_channels"].at(number)
            place = code_finder(tables, channel)(values[channel.column])
            keys[key_count + 1 + number] = tables["codes"][place].to(I64)
