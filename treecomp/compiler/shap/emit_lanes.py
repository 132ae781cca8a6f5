"""The two ways to spread the pass over a vector's lanes: by rows, or for one row by quadrature points.

Both do the same operations on a row in the same order, so its values have the same bits in any batch.
The pass runs on a *tile* of rows at a time. A visit takes the tile a *strip* at a time, and each strip
through the points a *step* at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.types import U8, U64, Type
from treecomp.compiler.llvm.values import Value, coerce
from treecomp.compiler.masks import mask_type
from treecomp.compiler.shap.tables import POINTS_AT_ONCE

_TILE_BYTES = 1024  # Of one value for each row. More would overflow the first-level cache.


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
    def load_mask(self, mask: Pointer, first_row: Value) -> Value:
        """Return what the edge masks keep of a block's mask, for the tile that starts at that row."""

    @abstractmethod
    def agreeing(self, edge_mask: Pointer, first_row: Value) -> list[Value]:
        """Return, for each vector of the strip that starts at that row, the lanes that are in the mask."""

    @abstractmethod
    def _by_point(self, values: Value) -> list[Value]: ...

    def _in_sign_bits(self, mask: Pointer, first_row: Value, lanes: int, vector: int = 0) -> Value:
        """Return integers whose signs are the rows' bits. `masks.py` says where those are."""
        mask_bytes = self._config.mask_bytes
        first_row = first_row.to(U64)
        row_bytes = mask.plus_bytes(first_row & (mask_bytes - 1)).cast(U8 * lanes)[vector]
        shift = (first_row / mask_bytes) ^ (self._lane_bits.bits - 1)  # bits - 1 - the rows' bit
        return row_bytes.to(self._lane_bits) << shift.to(self._lane_bits)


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

    def load_mask(self, mask: Pointer, first_row: Value) -> Value:
        return mask.cast(self.edge_mask_type)[0]

    def agreeing(self, edge_mask: Pointer, first_row: Value) -> list[Value]:
        lanes = self.vector_type.lanes
        return [
            self._in_sign_bits(edge_mask, first_row, lanes, each) < 0 for each in range(self.strip_vectors)
        ]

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

    def load_mask(self, mask: Pointer, first_row: Value) -> Value:
        return coerce(mask.builder, self._in_sign_bits(mask, first_row, lanes=0), self.edge_mask_type)

    def agreeing(self, edge_mask: Pointer, first_row: Value) -> list[Value]:
        return [edge_mask[0] < 0]

    def _by_point(self, values: Value) -> list[Value]:
        return [values.shuffle([lane] * POINTS_AT_ONCE) for lane in range(POINTS_AT_ONCE)]


def multiply_add(value: Value, factor: Value, term: Value) -> Value:
    """Multiply and add, fused where the target can: SHAP values are not the trainers' to the bit."""
    return value.intrinsic("fmuladd", factor, term)
