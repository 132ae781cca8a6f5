"""From the conditions' masks to the leaf that each row reaches in each tree of a chunk."""

from __future__ import annotations

from llvmlite import ir

from treecomp.codegen.bits import mask_type, number_planes, transposed, union
from treecomp.codegen.function import Function, Tables, Variable
from treecomp.codegen.values import BOOL, I16, I32, I64, U8, U16, U32, U64, Pointer, Record, Type, Value
from treecomp.plan import Shape
from treecomp.plan.layout import TREE
from treecomp.plan.shape import CHUNK_TREES


def reached_type(shape: Shape) -> Type:
    """What routing leaves for a row and a tree: a place in `leaves` if deep, else the leaf's number."""
    return U32 if shape.deep else U8


def emit_route(module: ir.Module, name: str, shape: Shape) -> None:
    """Fill `reached`, one block's worth per tree."""
    f = Function(module, name, "ppipip")
    start, trees, count, masks, rows, reached = f.parameters
    tables, mask, width = Tables(start), mask_type(shape), shape.mask_bytes
    masks, reached = masks.cast(mask), reached.cast(reached_type(shape))
    slots = f.stack(mask, shape.slots + 1)
    steps, twigs = tables["steps"], tables["twig_masks"]
    stragglers = _Stragglers(f, shape, tables, rows) if shape.deep else None
    with f.range(0, count) as number:
        tree = trees.cast(TREE).at(number)
        first, octets = tree.first_step, tree.octets
        _fill_slots(f, steps + first, octets, masks, slots)
        numbers = [
            part.view(U8 * width) for part in _leaf_numbers(f, shape, octets, slots, twigs + first, masks)
        ]
        out = reached + number * shape.block
        if stragglers is None:
            for part, bytes_ in enumerate(numbers):
                out.lanes(width)[part] = bytes_
        else:
            first_leaf = tree.first_leaf.to(U32)
            for part, bytes_ in enumerate(numbers):
                out.lanes(width)[part] = bytes_.to(U32) + first_leaf
            stragglers.collect(tree, slots, reached, number * shape.block)
    if stragglers is not None:
        stragglers.descend(masks, reached)
    f.finish()


def _fill_slots(f: Function, steps: Pointer, octets: Value, masks: Pointer, slots: Pointer) -> None:
    """Leave in each slot the rows that end there. The left child reuses its parent's slot."""
    slots[0] = -1
    with f.range(0, octets * 8, 8) as first:
        own_steps, made = steps + first, slots + first + 1
        for number in range(8):
            step = own_steps.cast(U64)[number]  # `parent` and `mask` in one load.
            parent = slots.bytes_on(step.to(U32))
            arrived, goes_right = parent[0], masks.bytes_on(step >> 32)[0]
            parent[0] = arrived & ~goes_right
            made[number] = arrived & goes_right  # Stored last: a padding step's parent is this slot.


def _leaf_numbers(
    f: Function, shape: Shape, octets: Value, slots: Pointer, twigs: Pointer, masks: Pointer
) -> list[Value]:
    """Return each row's slot, as eight vectors of bytes. With twigs: twice that, plus the side it takes."""
    empty, most_octets = f.constant(0, mask_type(shape)), (shape.slots >> shape.twigs) // 8
    low = [f.variable(empty) for _ in range(3 + shape.twigs)]
    in_octet = f.stack(empty.type, most_octets)
    for number in range(most_octets):
        in_octet[number] = empty
    with f.range(0, octets) as octet:
        own = [(slots + octet * 8)[number] for number in range(8)]
        planes, in_octet[octet] = number_planes(own)
        if shape.twigs:
            offsets = twigs + octet * 8
            planes.insert(0, union([rows & masks.bytes_on(offsets[n])[0] for n, rows in enumerate(own)]))
        for total, plane in zip(low, planes, strict=True):
            total.value |= plane
    high, _ = number_planes([in_octet[number] for number in range(most_octets)])
    return transposed(([total.value for total in low] + high + [empty] * 5)[:8])


class _Stragglers:
    """The few rows that go on below a tree's sliced top. They descend together, one level a pass."""

    def __init__(self, f: Function, shape: Shape, tables: Tables, rows: Value) -> None:
        self.f, self.shape, self.tables = f, shape, tables
        self.cells = f.stack(U16, CHUNK_TREES * shape.block + 8)  # Places in `reached`.
        self.count: Variable = f.variable(0)
        width = shape.mask_bytes
        row = f.constant(range(width), I16 * width)
        present = [(row + bit * width < rows.to(I16)).to(U8) << bit for bit in range(8)]
        self.present = union(present).view(mask_type(shape))

    def collect(self, tree: Record, slots: Pointer, reached: Pointer, first_cell: Value) -> None:
        f, width = self.f, self.shape.mask_bytes
        opened = f.variable(self.present.like(0))
        open_slots = self.tables["open_slots"]
        with f.range(tree.first_open, tree.end_open) as number:
            opened.value |= slots.bytes_on(open_slots[number])[0]
        # Reorder the bits by row, so that a bit's place is the row's number.
        bytes_, words = (opened.value & self.present).view(U8 * width), f.stack(Type("u", width), 8)
        for bit in range(8):
            words[bit] = ((bytes_ & 1 << bit) != 0).view(Type("u", width))
        with f.range(0, self.shape.block // 64) as number:
            word, cell = f.variable(words.cast(U64)[number]), first_cell + number * 64
            end = self.count.value + word.value.intrinsic("ctpop").to(I64)
            with f.forever() as loop:  # Eight at a time, wanted or not: the count is hard to predict.
                for lane in range(8):
                    lowest = word.value.intrinsic("cttz", f.constant(0, BOOL))
                    self.cells[self.count.value + lane] = (cell + lowest.to(I64)).to(U16)
                    word.value &= word.value - 1
                self.count.value += 8
                loop.go_on_if(word.value != 0)
            self.count.value = end

    def descend(self, masks: Pointer, reached: Pointer) -> None:
        """Until a row reaches a leaf, its cell holds ~(its branch), but at first the branch itself."""
        f, width = self.f, self.shape.mask_bytes
        branches, places = self.tables["branches"], reached.cast(I32)
        flip = f.variable(f.constant(0, I32))
        with f.forever() as loop:
            loop.go_on_if(self.count.value > 0)
            kept = f.variable(0)
            with f.range(0, self.count.value) as number:
                cell = self.cells[number].to(U64)
                branch = branches + (places[cell] ^ flip.value).to(U32)
                byte = masks.bytes_on(branch.at(0).mask).cast(U8)[cell & width - 1]
                goes_right = (byte.to(U64) >> ((cell / width) & 7)) & 1
                places[cell] = child = branch.field("left")[goes_right]
                self.cells[kept.value] = cell.to(U16)
                kept.value += (child < 0).to(I64)
            self.count.value, flip.value = kept.value, -1
