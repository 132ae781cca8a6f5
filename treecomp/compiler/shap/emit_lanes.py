"""The two ways to spread the pass over a vector's lanes: by rows, or for one row by quadrature points.

Both do the same operations on a row in the same order, so its values have the same bits in any batch.
The pass runs on a *tile* of rows at a time. A visit takes the tile a *strip* at a time, and each strip
through the points a *step* at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.types import U8, U64, Type
from treecomp.compiler.llvm.values import Value, coerce
from treecomp.compiler.masks import mask_type
from treecomp.compiler.shap.tables import POINTS_AT_ONCE

_TILE_BYTES = 1024  # Of one value for each row. More would overflow the first-level cache.
_WIDEST_MASK_BYTES = 64


class Lanes(ABC):
    vector_type: Type
    edge_mask_type: Type
    strip_vectors: int
    strip_rows: int
    tile_rows: int
    step_points: int
    sum_vectors: int  # From one sum of a tile's rows to the next.

    def __init__(self, config: KernelConfig) -> None:
        self._config = config
        self.sum_type = Type.of(config.precision)
        self._lane_bits = Type("i", self.sum_type.bits)

    def broadcast(self, scalar: Value) -> Value:
        return coerce(scalar.builder, scalar.to(self.sum_type), self.vector_type)

    def factors(self, by_point: Pointer, step: Index) -> list[Value]:
        """Return a step's numbers as `add_products` takes them."""
        return [self.broadcast(by_point[step * self.step_points + each]) for each in range(self.step_points)]

    def add_products(self, total: Value, values: Value, factors: list[Value]) -> Value:
        """Add a row's value times the factor at each of a step's points, in order."""
        for at_point, factor in zip(self._by_point(values), factors, strict=True):
            total = multiply_add(at_point, factor, total)
        return total

    @abstractmethod
    def load_step(self, by_point: Pointer, step: Index) -> Value:
        """Return each lane's number, from one for each point."""

    @abstractmethod
    def mask_loader(self, masks: Pointer, first_row: Value) -> Callable[[Value], Value]:
        """Return what gives the tile's part of a block's mask, from the mask's offset."""

    @abstractmethod
    def agreeing(self, edge_mask: Pointer, first_row: Value) -> list[Value]:
        """Return, for each vector of the strip that starts at that row, the lanes that are in the mask."""

    @abstractmethod
    def _by_point(self, values: Value) -> list[Value]: ...

    def _place_of(self, mask: Pointer, row: Value) -> tuple[Pointer, Value]:
        """Return the byte of a mask that has the row, and the number of its bit. `masks.py` says why."""
        mask_bytes = self._config.mask_bytes
        row = row.to(U64)
        return mask.plus_bytes(row & (mask_bytes - 1)).cast(U8), row / mask_bytes

    def _shift_to_sign(self, bit: Value) -> Value:
        """Return the shift that moves that bit to a lane's sign."""
        return (bit ^ (self._lane_bits.bits - 1)).to(self._lane_bits)


class RowLanes(Lanes):
    strip_vectors = 4  # So that two values for each row stay in x86's registers.
    step_points = 1

    def __init__(self, config: KernelConfig) -> None:
        super().__init__(config)
        lanes = config.mask_bytes // self.sum_type.itemsize
        self.vector_type = self.sum_type * lanes
        self.edge_mask_type = mask_type(config)
        self.strip_rows = self.strip_vectors * lanes
        self.tile_rows = _TILE_BYTES // self.sum_type.itemsize
        self.sum_vectors = self.tile_rows // lanes + 1  # The spare one spreads them over the cache's sets.

    def load_step(self, by_point: Pointer, step: Index) -> Value:
        return self.broadcast(by_point[step])

    def mask_loader(self, masks: Pointer, first_row: Value) -> Callable[[Value], Value]:
        return lambda offset: masks.plus_bytes(offset).cast(self.edge_mask_type)[0]

    def agreeing(self, edge_mask: Pointer, first_row: Value) -> list[Value]:
        lanes = self.vector_type.lanes
        first_byte, bit = self._place_of(edge_mask, first_row)
        if self._config.mask_bytes == _WIDEST_MASK_BYTES:  # AVX-512 tests a whole strip in one instruction.
            agrees = (first_byte.cast(U8 * self.strip_rows)[0] & (bit.like(1) << bit).to(U8)) != 0
            return [agrees.shuffle(range(row, row + lanes)) for row in range(0, self.strip_rows, lanes)]
        shift = self._shift_to_sign(bit)
        row_bytes = first_byte.cast(U8 * lanes)
        return [(row_bytes[each].to(self._lane_bits) << shift) < 0 for each in range(self.strip_vectors)]

    def _by_point(self, values: Value) -> list[Value]:
        return [values]


class PointLanes(Lanes):
    """What does not depend on the point, such as a sum, is the same in every lane."""

    strip_vectors = strip_rows = tile_rows = sum_vectors = 1
    step_points = POINTS_AT_ONCE  # Those that pad a rule have the weight 0.

    def __init__(self, config: KernelConfig) -> None:
        super().__init__(config)
        self.vector_type = self.sum_type * POINTS_AT_ONCE
        self.edge_mask_type = self._lane_bits * POINTS_AT_ONCE

    def load_step(self, by_point: Pointer, step: Index) -> Value:
        return by_point.as_vectors(POINTS_AT_ONCE)[step].to(self.sum_type)

    def mask_loader(self, masks: Pointer, first_row: Value) -> Callable[[Value], Value]:
        row_bytes, bit = self._place_of(masks, first_row)
        shift = self._shift_to_sign(bit)
        return lambda offset: coerce(
            masks.builder, row_bytes[offset].to(self._lane_bits) << shift, self.edge_mask_type
        )

    def agreeing(self, edge_mask: Pointer, first_row: Value) -> list[Value]:
        return [edge_mask[0] < 0]

    def _by_point(self, values: Value) -> list[Value]:
        return [values.shuffle([lane] * POINTS_AT_ONCE) for lane in range(POINTS_AT_ONCE)]


def multiply_add(value: Value, factor: Value, term: Value) -> Value:
    """Multiply and add, fused where the target can: SHAP values are not the trainers' to the bit."""
    return value.intrinsic("fmuladd", factor, term)
